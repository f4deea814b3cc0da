"""Compiles the kernel: one portable library, and one for each set of vector instructions.

The wheel's build runs this file before any dependency is installed, so it imports the standard library alone.
Run as a script, it builds the libraries beside their source, and treats warnings as errors.
"""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent
SUFFIX = ".dll" if os.name == "nt" else ".so"
_AVX2_FLAGS = ["-DKERNEL_AVX2", "-mavx2", "-mbmi", "-mbmi2", "-mmovbe"]
_AVX512_FLAGS = ["-DKERNEL_AVX512", *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl", "vbmi", "vbmi2"))]
VARIANT_FLAGS = {
    "portable": [],
    "ssse3": ["-DKERNEL_SSSE3", "-mssse3"],
    "avx2": _AVX2_FLAGS,
    "avx512": [*_AVX2_FLAGS, *_AVX512_FLAGS, "-mprefer-vector-width=512"],
    "neon": ["-DKERNEL_NEON"],
}
# Fused multiply-adds would round differently on some processors. Without traps, loops that choose between two floats
# can be vectorised.
FLAGS = ["-std=gnu11", "-O3", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden"]
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wno-unused-parameter", "-Werror"]

_LIBRARY_FLAGS = ["-shared", "-fPIC"]
_VECTOR_VARIANTS = {
    "x86_64": ["ssse3", "avx2", "avx512"],
    "amd64": ["ssse3", "avx2", "avx512"],
    "aarch64": ["neon"],
    "arm64": ["neon"],
}
# On Windows, gcc does not align the stack for AVX, so Zig is used unless $CC is set.
_USUAL_COMPILERS = [] if os.name == "nt" else ["clang", "cc", "gcc"]
_PROBE_SOURCE = "#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n"
_MAX_ERROR_CHARACTERS = 4000


class BuildError(Exception):
    """An error for a kernel that could not be compiled."""


def variants() -> list[str]:
    """The names of the libraries for this architecture, from the slowest to the fastest."""
    architecture = platform.machine().lower()
    return ["portable", *_VECTOR_VARIANTS.get(architecture, [])]


def sources() -> list[Path]:
    """The kernel's C files. The libraries, the fuzzer and the tests' harness are all compiled from this list."""
    return sorted(FOLDER.glob("*.c"))


def library_name(variant: str) -> str:
    """The file name of a library. It holds a hash of the source, so that an outdated library is never loaded."""
    source_hash = hashlib.sha256()
    for path in sorted(FOLDER.glob("*.[ch]")):
        source_hash.update(path.read_bytes())
    return f"kernel-{variant}-{source_hash.hexdigest()[:12]}{SUFFIX}"


def system_compiler() -> list[str] | None:
    """The command of the first compiler that can build a library here. $CC is tried before the usual names."""
    candidates = list(_USUAL_COMPILERS)
    if os.environ.get("CC"):
        candidates.insert(0, os.environ["CC"])
    for candidate in candidates:
        compiler = shlex.split(candidate, posix=os.name != "nt")
        if shutil.which(compiler[0]) and _can_build_library(compiler):
            return compiler
    return None


def _can_build_library(compiler: Sequence[str]) -> bool:
    """Tries a compiler on a tiny library. Some systems have a `cc` without headers, or a mere stub."""
    command = [*compiler, *FLAGS, *_LIBRARY_FLAGS, "probe.c", "-o", "probe" + SUFFIX]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text(_PROBE_SOURCE)
        result = subprocess.run(command, cwd=folder, capture_output=True)
    return result.returncode == 0


def zig_compiler() -> list[str] | None:
    """The command of Zig's C compiler, if the ziglang package is installed."""
    if importlib.util.find_spec("ziglang") is None:
        return None
    # Without -mcpu, Zig would use every instruction that this very processor has.
    return [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]


def compile_sources(compiler: Sequence[str], variant: str, output: Path, *extra_arguments: str | Path) -> None:
    """Compiles the kernel's C files into `output`, with any further flags and files in `extra_arguments`."""
    _run([*compiler, *FLAGS, *VARIANT_FLAGS[variant], *sources(), *extra_arguments, "-o", output])


def build_library(compiler: Sequence[str], variant: str, library: Path, *flags: str) -> Path:
    """Compiles one variant into the file `library`, and returns that."""
    with tempfile.TemporaryDirectory(dir=library.parent) as drafts:
        objects = [Path(drafts, source.stem + ".o") for source in sources()]
        for source, output in zip(sources(), objects, strict=True):
            _run([*compiler, *FLAGS, *VARIANT_FLAGS[variant], "-fPIC", "-g0", *flags, "-c", source, "-o", output])
        # Linking is a step of its own, since Zig takes minutes to build a C runtime for each set of instructions.
        draft = Path(drafts, library.name)
        _run([*compiler, *_LIBRARY_FLAGS, "-O3", "-g0", *flags, *objects, "-o", draft])
        # The library is replaced and not overwritten, so a running job keeps the file that it has mapped.
        return draft.replace(library)


def _run(command: Sequence[str | Path]) -> None:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        last_errors = result.stderr[-_MAX_ERROR_CHARACTERS:]
        raise BuildError(f"{command[0]} could not compile the kernel:\n{last_errors}")


def build(folder: Path, *flags: str) -> list[Path]:
    """Compiles every variant into `folder`, and removes outdated libraries there. Returns the new libraries."""
    compiler = system_compiler() or zig_compiler()
    if compiler is None:
        raise BuildError("There is no C compiler. Install one, or the ziglang package.")

    def build_variant(variant: str) -> Path:
        return build_library(compiler, variant, folder / library_name(variant), *flags)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        libraries = list(threads.map(build_variant, variants()))

    for outdated in set(folder.glob(f"kernel-*{SUFFIX}")) - set(libraries):
        outdated.unlink()
    return libraries


def main() -> None:
    try:
        libraries = build(FOLDER, *STRICT)
    except BuildError as error:
        sys.exit(str(error))
    for library in libraries:
        print(library)


if __name__ == "__main__":
    main()
