"""Every build of the kernel gives the same bytes, and none makes a memory error."""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lit_loaders.kernel import build, operations
from lit_loaders.kernel.library import Kernel, kernel
from lit_loaders.kernel.renderer import Jpeg, Renderer, Resampling
from tests.support import SOAK
from tests.support.jpegs import content, damaged, random_jpeg, random_plan

HARNESS = ["-I", build.FOLDER, Path(__file__).with_name("harness.c"), "-DKERNEL_EXACT_BUFFERS"]
SCALINGS = np.float32([[0.25, 0.001, 3, 7], [0.5, 0, 9, 3], [1, 0.01, -1, 0.3]])  # as in harness.c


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
        whole = Resampling((0, 0, height, width), (height, width))
        found.append((Jpeg(data, height, width, 1), whole, (height, width, 3)))
        pixels = np.tile(content(dice, height, width), 3)[..., : dice.integers(1, 8)].copy("CF"[number % 5 == 0])
        plan, size = random_plan(dice, height, width)
        found.append((pixels, plan, (*size, pixels.shape[2])))
    return found


def random_operation(dice, shape):
    """An operation for pixels of a shape, and the shape after it."""
    height, width, channels = shape
    match int(dice.integers(9)):
        case 0:
            return operations.look_up(dice.bytes(768)), shape
        case 1:
            return operations.enhance(operations.Kind(dice.integers(1, 5)), dice.uniform(-1, 3)), shape
        case 2:
            return operations.shift_hue(int(dice.integers(256))), shape
        case 3:
            return operations.MIRROR, shape
        case 4:
            return [operations.TO_GREY, operations.TO_RGB][channels == 1], (height, width, 4 - channels)
        case 5:
            return operations.pillow_gaussian_blur(*dice.choice([0.3, 1, 2, 5, 63], 2)), shape
        case 6:
            sizes = [2 * int(dice.integers(side)) + 1 for side in (width, height)]
            return operations.gaussian_blur(sizes, dice.uniform(0.1, 9, 2)), shape
    matrix = dice.normal([1, 0, 0, 0, 1, 0], [0.3, 0.4, 9, 0.4, 0.3, 9]) * dice.choice([1, 1, 1, 0, 1e30], 6)
    size = dice.integers(1, 100, 2).tolist()
    return operations.warp(matrix, *size, int(dice.choice([0, 2, 3])), dice.bytes(3)), (*size, channels)


@pytest.fixture(scope="module")
def chains():
    """Each is pixels, some operations and the shape of the output."""
    dice = np.random.default_rng(0)
    found = []
    for _ in range(300):
        sides = dice.integers(1, dice.choice([4, 70, 140]), 2).tolist()
        shape = (*sides, int(dice.choice([1, 3, 3])))
        pixels = dice.integers(0, 256, shape, np.uint8)
        chain = []
        for _ in range(dice.integers(1, 4)):
            operation, shape = random_operation(dice, shape)
            chain.append(operation)
        found.append((pixels, chain, shape))
    return found


def chain_outputs(runner, chains):
    """The bytes that harness.c writes for each chain."""
    results = []
    for pixels, chain, shape in chains:
        result = b"\1" + operations.apply(runner, pixels, chain, shape).tobytes()
        result += np.uint32(operations.histogram(runner, pixels)).tobytes()
        for is_planar in (False, True):
            floats = np.empty(pixels.size, np.float32)
            operations.to_floats(runner, pixels, SCALINGS[: pixels.shape[2]].tobytes(), floats, is_planar)
            result += floats.tobytes()
        results.append(result)
    return results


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


def check_output(command, stream, expected):
    result = subprocess.run(command, input=b"".join(stream), capture_output=True, timeout=200)
    assert result.returncode == 0, result.stderr.decode()
    assert result.stderr == b""
    assert hash(result.stdout) == hash(b"".join(expected))


def check_program(command, cases, chains):
    outputs(recorder := Recorder(), cases)
    sources = [source.data if isinstance(source, Jpeg) else source.tobytes("A") for source, _, _ in cases]
    stream = [
        request + struct.pack("q", len(data)) + data for request, data in zip(recorder.requests, sources, strict=True)
    ]
    check_output(command, stream, outputs(kernel(), cases))

    stream = []
    for pixels, chain, shape in chains:
        stream += [struct.pack("PPq4i", 0, 0, np.prod(shape), *pixels.shape, len(chain)), pixels.tobytes(), *chain]
    check_output([*command, "chains"], stream, chain_outputs(kernel(), chains))


@pytest.mark.slow
def test_every_library_that_runs_here_gives_the_same_bytes(cases, chains):
    best = outputs(kernel(), cases) + chain_outputs(kernel(), chains)
    for variant in build.variants()[: build.variants().index(kernel().variant)]:
        other = outputs(Kernel(variant), cases) + chain_outputs(Kernel(variant), chains)
        assert [number for number in range(len(best)) if other[number] != best[number]] == [], variant
    assert 0.6 < np.mean([result[0] for result in best[: len(cases)]]) < 0.9


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.soak
def test_sanitizers_find_nothing(cases, chains, tmp_path):
    # Clang's sanitizers are often a package of their own, and GCC's are not.
    compiler = ["gcc"] if shutil.which("gcc") else build.system_compiler()
    # Optimising takes longer than the run does.
    flags = ["-O1" if SOAK else "-O0", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    build.compile_sources(compiler, kernel().variant, tmp_path / "harness", *HARNESS, *flags)
    check_program([tmp_path / "harness"], cases, chains)


@pytest.mark.skipif(not os.environ.get("LIT_LOADERS_TEST_ARM"), reason="`make arm-check` runs it, with qemu-user")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("variant", ["neon", "portable"])
def test_aarch64_gives_the_same_bytes(cases, chains, tmp_path, variant):
    compiler = [*build.zig_compiler(), "-target", "aarch64-linux-musl"]
    build.compile_sources(compiler, variant, tmp_path / "harness", *HARNESS, *build.STRICT)
    check_program(["qemu-aarch64", tmp_path / "harness"], cases, chains)
