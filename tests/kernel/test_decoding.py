"""The kernel's JPEG decoding, against libjpeg-turbo."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import simplejpeg
from PIL import Image, ImageOps

from lit_loaders import CacheOptions, DecodeOptions
from lit_loaders.images.opening import open_image
from lit_loaders.kernel.library import kernel, why_no_kernel
from lit_loaders.kernel.renderer import Jpeg, Renderer, Resampling
from lit_loaders.packs.encode import Encoding
from tests.support import photo
from tests.support.jpegs import as_jpeg, damaged, random_box, random_jpeg

PHOTO = np.asarray(photo(0).resize((96, 64)))


def decoded(jpeg, box=None, channels=3, shrink=1):
    """A box of the image, or None if the kernel declines it."""
    box = box or (0, 0, jpeg.height, jpeg.width)
    size = (box[2] - box[0]) // shrink, (box[3] - box[1]) // shrink
    renderer, out = Renderer(kernel()), np.empty((*size, channels), np.uint8)
    renderer.add(jpeg, Resampling(box, size, shrink=shrink), out)
    return out if renderer.run()[0][0] else None


def cut(pixels, box):
    return pixels[box[0] : box[2], box[1] : box[3]]


def test_the_kernel_is_built():
    assert why_no_kernel() is None, "Run `make kernel`."


@pytest.mark.parametrize("seed", range(4))
def test_any_box_of_any_baseline_jpeg_equals_libjpeg_turbos(seed):
    dice = np.random.default_rng(seed)
    for case in range(120):
        data, height, width = random_jpeg(dice, 400 if case % 20 == 0 else 160)
        for channels in (3, 3, 1):
            box, expected = (
                random_box(dice, height, width),
                simplejpeg.decode_jpeg(data, {3: "rgb", 1: "gray"}[channels]),
            )
            assert np.array_equal(decoded(Jpeg(data, height, width, 1), box, channels), cut(expected, box)), case


def test_real_photos_equal_libjpeg_turbos(real_data):
    for path in sorted(real_data.glob("imagenet-sample/*.JPEG"))[::3]:
        expected = simplejpeg.decode_jpeg(data := path.read_bytes())
        assert np.array_equal(decoded(Jpeg(data, *expected.shape[:2], 1)), expected), path.name


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("tiled", [False, True])
def test_each_orientation_is_undone(orientation, tiled):
    dice, exif = np.random.default_rng(orientation), Image.Exif()
    exif[0x0112] = orientation
    for case in range(12):
        pixels = np.asarray(photo(case).resize(dice.integers(9, 150, size=2).tolist()))
        data = as_jpeg(pixels[..., 0] if case % 4 == 3 else pixels, subsampling=case % 3, exif=exif)
        image = open_image(Encoding(CacheOptions(), DecodeOptions())(data) if tiled else data, DecodeOptions())
        upright = (
            image.whole() if tiled else np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
        )
        box = random_box(dice, image.height, image.width)
        assert np.array_equal(decoded(image.kernel_input, box), cut(upright, box)), case


@pytest.mark.parametrize("shrink", [2, 4, 8])
@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("orientation", [1, 6])
def test_scaling_gives_the_mean_of_each_square_of_pixels(shrink, subsampling, orientation):
    data = as_jpeg(np.asarray(photo(1).resize((328, 248))) // 2 + 64, subsampling=subsampling, quality=95)
    whole = np.rot90(simplejpeg.decode_jpeg(data, fastupsample=True), -(orientation == 6))
    box = 24, 40, 200, 248
    expected = cut(whole, box).reshape(176 // shrink, shrink, 208 // shrink, shrink, 3).mean((1, 3))
    error = np.abs(decoded(Jpeg(data, *whole.shape[:2], orientation), box, shrink=shrink) - expected)
    assert error.mean() < 0.5
    assert error.max() < 3


def changed(data, marker, offset, value):
    at = data.index(marker) + offset
    return data[:at] + bytes([value]) + data[at + 1 :]


PLAIN, RESTARTED = as_jpeg(PHOTO, subsampling=1), as_jpeg(PHOTO, restart_marker_blocks=2)
Image.fromarray(PHOTO).convert("CMYK").save(_cmyk := io.BytesIO(), "JPEG")
DOUBTFUL = {
    "progressive": as_jpeg(PHOTO, progressive=True),
    "arithmetic": changed(PLAIN, b"\xff\xc0", 1, 0xC9),
    "12 bits": changed(PLAIN, b"\xff\xc0", 4, 12),
    "CMYK": _cmyk.getvalue(),
    "stored as RGB": as_jpeg(PHOTO, keep_rgb=True),
    "4:4:0": changed(PLAIN, b"\xff\xc0", 11, 0x12),
    "4:1:1": changed(PLAIN, b"\xff\xc0", 11, 0x41),
    "too few blocks": PLAIN[:-40] + PLAIN[-2:],
    "too many blocks": PLAIN[:-2] + PLAIN[-42:],
    "a bad code": PLAIN[:-200] + b"\xff\x00" * 4 + PLAIN[-192:],
    "no end marker": PLAIN[:-2],
    "a short interval far from the box": RESTARTED[:-12] + RESTARTED[-2:],
    "a bad code far from the box": RESTARTED[:-30] + b"\xff\x00" * 4 + RESTARTED[-22:],
    "no Huffman tables": PLAIN.replace(b"\xff\xc4", b"\xff\xe5"),
    "a restart marker out of turn": changed(RESTARTED, b"\xff\xd5", 1, 0xD6),
    "a short restart interval": RESTARTED[: RESTARTED.index(b"\xff\xd0") - 5]
    + RESTARTED[RESTARTED.index(b"\xff\xd0") :],
}


@pytest.mark.parametrize("kind", DOUBTFUL)
def test_a_doubtful_file_is_declined_although_the_box_is_at_its_start(kind):
    assert decoded(Jpeg(DOUBTFUL[kind], 64, 96, 1), (0, 0, 8, 8)) is None


def test_fill_bytes_before_markers_are_taken():
    filled = RESTARTED.replace(b"\xff\xc0", b"\xff\xff\xc0").replace(b"\xff\xd1", b"\xff\xff\xff\xd1")
    assert np.array_equal(decoded(Jpeg(filled, 64, 96, 1)), simplejpeg.decode_jpeg(RESTARTED))


@pytest.mark.slow
def test_a_damaged_file_is_declined_or_libjpeg_turbo_takes_it_too():
    dice, taken, equal = np.random.default_rng(0), 0, 0
    for case in range(150):
        sound, height, width = random_jpeg(dice, 80)
        for _ in range(10):
            if (ours := decoded(Jpeg(data := damaged(dice, sound), height, width, 1))) is None:
                continue
            theirs = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
            assert theirs.shape == ours.shape, case
            taken, equal = taken + 1, equal + np.array_equal(ours, theirs)
    # Coefficients that no encoder writes overflow 16 bits, and then libjpeg-turbo's own variants disagree.
    assert equal > 0.9 * taken > 50


def test_threads_decode_at_once():
    cases = [random_jpeg(np.random.default_rng(seed), 300) for seed in range(16)]
    barrier = threading.Barrier(4)

    def all_equal(_):
        barrier.wait()
        pairs = [(decoded(Jpeg(*case, 1)), simplejpeg.decode_jpeg(case[0])) for case in cases * 3]
        return all(np.array_equal(*pair) for pair in pairs)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(all_equal, range(4)))


@pytest.mark.slow
def test_memory_is_given_back_after_a_huge_image_and_never_taken_for_a_false_size():
    data, process = as_jpeg(np.zeros((8000, 8000), np.uint8)), psutil.Process()
    renderer, before = Renderer(kernel()), process.memory_info().rss
    renderer.add(Jpeg(data, 8000, 8000, 1), Resampling((0, 0, 8000, 8000), (8, 8)), np.empty((8, 8, 1), np.uint8))
    assert renderer.run()[0][0]
    assert process.memory_info().rss - before < 24 << 20
    false = changed(changed(PLAIN, b"\xff\xc0", 5, 0xF0), b"\xff\xc0", 7, 0xF0)
    assert decoded(Jpeg(false, 0xF040, 0xF060, 1), (0, 0, 8, 8)) is None
