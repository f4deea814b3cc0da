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
from pathlib import Path

FOLDER = Path(__file__).parent
SUFFIX = ".dll" if os.name == "nt" else ".so"
VARIANT_FLAGS = {
    "portable": [],
    "ssse3": ["-DKERNEL_SSSE3", "-mssse3"],
    "avx2": ["-DKERNEL_AVX2", "-mavx2", "-mbmi", "-mbmi2", "-mmovbe"],
    "neon": ["-DKERNEL_NEON"],
}
# Fused multiply-adds would round the resize's weights differently on some processors.
FLAGS = ["-std=gnu11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"]
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wno-unused-parameter", "-Werror"]
_VECTORS = {"x86_64": ["ssse3", "avx2"], "amd64": ["ssse3", "avx2"], "aarch64": ["neon"], "arm64": ["neon"]}


class BuildError(Exception):
    """An error for a kernel that could not be compiled."""


def variants() -> list[str]:
    """The libraries for this architecture, from the slowest to the fastest."""
    return ["portable", *_VECTORS.get(platform.machine().lower(), [])]


def sources() -> list[Path]:
    return sorted(FOLDER.glob("*.c"))


def library_name(variant: str) -> str:
    """The name holds a hash of the source, so that an outdated library is never loaded."""
    text = b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]")))
    return f"kernel-{variant}-{hashlib.sha256(text).hexdigest()[:12]}{SUFFIX}"


def system_compiler() -> list[str] | None:
    """The first compiler that can build a library here. Some systems have a `cc` without headers, or a mere stub."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text("#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n")
        for name in filter(None, [os.environ.get("CC"), "clang", "cc", "gcc"]):
            command = shlex.split(name, posix=os.name != "nt")
            probe = [*command, *FLAGS, "-shared", "-fPIC", "probe.c", "-o", "probe" + SUFFIX]
            if shutil.which(command[0]) and not subprocess.run(probe, cwd=folder, capture_output=True).returncode:
                return command
    return None


def zig_compiler() -> list[str] | None:
    # Without -mcpu, Zig would use every instruction that this very processor has.
    return [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"] if importlib.util.find_spec("ziglang") else None


def compile_sources(compiler: Sequence[str], variant: str, output: Path, *more: str | Path) -> None:
    command = [*compiler, *FLAGS, *VARIANT_FLAGS[variant], *sources(), *more, "-o", output]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BuildError(f"{compiler[0]} could not compile the kernel:\n{result.stderr[-4000:]}")


def build(folder: Path, *flags: str) -> list[Path]:
    """Puts the libraries into `folder`, and removes outdated ones."""
    compiler = system_compiler() or zig_compiler()
    if compiler is None:
        raise BuildError("There is no C compiler. Install one, or the ziglang package.")
    libraries = []
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        for variant in variants():
            draft = Path(drafts, library_name(variant))
            compile_sources(compiler, variant, draft, "-shared", "-fPIC", "-g0", *flags)
            libraries.append(draft.replace(folder / draft.name))  # a running job keeps the file that it has mapped
    for outdated in set(folder.glob(f"kernel-*{SUFFIX}")) - set(libraries):
        outdated.unlink()
    return libraries


if __name__ == "__main__":
    try:
        print(*build(FOLDER, *STRICT), sep="\n")
    except BuildError as error:
        sys.exit(str(error))
