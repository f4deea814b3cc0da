"""Runs libFuzzer on the kernel, with AddressSanitizer and UBSan, from seeds that the tests' generator makes.

    python -m scripts.fuzz SECONDS

It needs clang with its sanitizer runtimes. The corpus, and any input that fails, stay in build/fuzz.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from lit_loaders.kernel import build
from lit_loaders.kernel.library import kernel
from tests.support.jpegs import random_jpeg

PROJECT = Path(__file__).resolve().parent.parent
CHOICES = 16  # as in fuzz_target.c


def main(seconds: str) -> int:
    folder, dice = PROJECT / "build/fuzz", np.random.default_rng(0)
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number in range(300):
        (folder / f"corpus/seed{number}").write_bytes(dice.bytes(CHOICES) + random_jpeg(dice, 70)[0])
    flags = ["-O1", "-g", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-DKERNEL_EXACT_BUFFERS"]
    target = ["-I", build.FOLDER, PROJECT / "tests/kernel/fuzz_target.c"]
    build.compile_sources(["clang"], kernel().variant, folder / "fuzzer", *target, *flags)
    options = [f"-max_total_time={seconds}", "-max_len=16384", "-timeout=10", "-print_final_stats=1"]
    return subprocess.run([folder / "fuzzer", *options, "corpus"], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 2 else __doc__)
