#!/usr/bin/env bash
# Runs Windows' Python under Wine, in this checkout. Usage: windows_check.sh FOLDER PYTHON_ARGUMENTS...
#
# It needs wine, micromamba, and uv and ziglang in the Python on the PATH. FOLDER gets a Windows environment of about
# 3 GB, which later runs use again.
set -euo pipefail
mkdir -p "$1"
folder="$(cd "$1" && pwd)"
shift
cd "$(dirname "$0")/.."

export WINEPREFIX="$folder/prefix" WINEDEBUG=-all
# No installers or debugger, and conda's C runtime, since Wine's lacks functions that numpy calls.
export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b"
export KMP_AFFINITY=disabled
unset PYTHONDONTWRITEBYTECODE

if [ ! "$folder/installed" -nt pyproject.toml ]; then
  [ -d "$folder/python" ] || micromamba create -y -q -p "$folder/python" --platform win-64 -c conda-forge python=3.11
  python -m uv pip install --python-version 3.11 --python-platform x86_64-pc-windows-msvc \
    --target "$folder/python/Lib/site-packages" -r pyproject.toml --extra dev
  wine winecfg -v win10
  # Wine 8 lacks this library, from which every wheel that was built with Rust takes its random numbers.
  python -m ziglang cc -target x86_64-windows-gnu -mcpu=baseline -O3 -g0 -shared -o "$folder/python/bcryptprimitives.dll" -x c - <<'C'
__declspec(dllimport) unsigned char SystemFunction036(void *buffer, unsigned long size);
__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) { return SystemFunction036(buffer, size); }
C
  touch "$folder/installed"
fi

python - <<'PYTHON'
from lit_loaders.kernel import build

for variant in build.variants():
    library = (build.FOLDER / build.library_name(variant)).with_suffix(".dll")
    if not library.exists():
        compiler = [*build.zig_compiler(), "-target", "x86_64-windows-gnu"]
        build.build_library(compiler, variant, library)
PYTHON

WINEPATH="$(winepath -w "$folder/python");$(winepath -w "$folder/python/Library/bin")"
PYTHONPATH="$(winepath -w "$PWD")"
export WINEPATH PYTHONPATH
# Python fails under Wine unless all three of its streams are pipes.
echo | wine "$folder/python/python.exe" "$@" 2>&1 | cat
