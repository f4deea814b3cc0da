"""Every build of the kernel gives the same bytes, and none makes a memory error."""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lit_loaders.kernel import build
from lit_loaders.kernel.library import Kernel, kernel
from lit_loaders.kernel.renderer import Jpeg, Renderer
from tests.support import SOAK
from tests.support.jpegs import content, damaged, random_jpeg, random_plan

HARNESS = ["-I", build.FOLDER, Path(__file__).with_name("harness.c"), "-DKERNEL_EXACT_BUFFERS"]


@pytest.fixture(scope="module")
def cases():
    """Each is a source, a plan and the shape of the output. Half of the JPEGs are damaged."""
    dice, found = np.random.default_rng(0), []
    for number in range(500):
        data, height, width = random_jpeg(dice, 400 if number % 25 == 0 else 120)
        for variant in (data, data, damaged(dice, data), damaged(dice, data)):
            orientation = int(dice.choice([1, dice.integers(1, 9)]))
            sides = (width, height) if orientation > 4 else (height, width)
            plan, size = random_plan(dice, *sides, int(dice.choice([1, 1, 1, 2, 4, 8])))
            found.append(
                (Jpeg(variant, *sides, orientation, dice.random() < 0.3), plan, (*size, int(dice.choice([1, 3, 3]))))
            )
        pixels = np.tile(content(dice, height, width), 3)[..., : dice.integers(1, 8)].copy("CF"[number % 5 == 0])
        plan, size = random_plan(dice, height, width)
        found.append((pixels, plan, (*size, pixels.shape[2])))
    return found


def outputs(runner, cases):
    results = []
    for source, plan, shape in cases:
        (renderer := Renderer(runner)).add(source, plan, out := np.zeros(shape, np.uint8))
        results.append(bytes([renderer.run()[0][0]]) + out.tobytes())
    return results


class Recorder:
    """A stand-in for the library that keeps the requests, for harness.c."""

    def __init__(self):
        self.requests = []

    def render(self, requests, count):
        self.requests.append(bytes(8) + requests[8:])


def check_program(command, cases):
    outputs(recorder := Recorder(), cases)
    sources = [source.data if isinstance(source, Jpeg) else source.tobytes("A") for source, _, _ in cases]
    stream = [
        request + struct.pack("q", len(data)) + data for request, data in zip(recorder.requests, sources, strict=True)
    ]
    result = subprocess.run(command, input=b"".join(stream), capture_output=True, timeout=200)
    assert result.returncode == 0, result.stderr.decode()
    assert result.stderr == b""
    assert hash(result.stdout) == hash(b"".join(outputs(kernel(), cases)))


@pytest.mark.slow
def test_every_library_that_runs_here_gives_the_same_bytes(cases):
    best = outputs(kernel(), cases)
    for variant in build.variants()[: build.variants().index(kernel().variant)]:
        other = outputs(Kernel(variant), cases)
        assert [number for number in range(len(cases)) if other[number] != best[number]] == [], variant
    assert 0.6 < np.mean([result[0] for result in best]) < 0.9


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.soak
def test_sanitizers_find_nothing(cases, tmp_path):
    # Clang's sanitizers are often a package of their own, and GCC's are not.
    compiler = ["gcc"] if shutil.which("gcc") else build.system_compiler()
    # Optimising takes longer than the run does.
    flags = ["-O1" if SOAK else "-O0", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    build.compile_sources(compiler, kernel().variant, tmp_path / "harness", *HARNESS, *flags)
    check_program([tmp_path / "harness"], cases)


@pytest.mark.skipif(not os.environ.get("LIT_LOADERS_TEST_ARM"), reason="`make arm-check` runs it, with qemu-user")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("variant", ["neon", "portable"])
def test_aarch64_gives_the_same_bytes(cases, tmp_path, variant):
    compiler = [*build.zig_compiler(), "-target", "aarch64-linux-musl"]
    build.compile_sources(compiler, variant, tmp_path / "harness", *HARNESS, *build.STRICT)
    check_program(["qemu-aarch64", tmp_path / "harness"], cases)
