"""The kernel's resize, against Pillow's."""

import io

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from lit_loaders.kernel.library import kernel
from lit_loaders.kernel.renderer import Jpeg, Renderer, Resampling
from tests.support import error_between
from tests.support.jpegs import as_jpeg, content, drawing, random_jpeg, random_plan


def rendered(source, plan, size, channels=3):
    renderer, out = Renderer(kernel()), np.empty((*size, channels), np.uint8)
    renderer.add(source, plan, out)
    assert renderer.run()[0][0]
    return out


def by_pillow(pixels, plan, size):
    (top, left, bottom, right), (y, x) = plan.box, plan.offset
    planes = [Image.fromarray(plane) for plane in np.moveaxis(pixels[top:bottom, left:right], 2, 0)]
    (rows, columns), method = plan.resized, Image.Resampling[plan.interpolation.upper()]
    # Recent releases go down first for some shapes, which clamps bicubic's overshoot at another point.
    resized = [plane.resize((columns, plane.height), method).resize((columns, rows), method) for plane in planes]
    return np.stack(resized, 2)[y : y + size[0], x : x + size[1]][:, :: -1 if plan.flip else 1].astype(int)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 13])
def test_any_plan_on_any_number_of_channels_is_within_rounding_of_pillow(channels):
    dice, errors = np.random.default_rng(channels), []
    for case in range(80):
        height, width = dice.integers(1, dice.choice([10, 200]), size=2).tolist()
        pixels = np.concatenate([content(dice, height, width) for _ in range(0, channels, 3)], 2)[..., :channels].copy()
        plan, size = random_plan(dice, height, width)
        error = np.abs(rendered(pixels, plan, size, channels) - by_pillow(pixels, plan, size))
        assert error.max() <= 2, case
        errors.append(error.mean())
    assert np.mean(errors) < 0.05


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_saturated_drawings_stay_close_to_pillow(interpolation, subsampling):
    data = as_jpeg(drawing(np.random.default_rng(0), 333, 501), subsampling=subsampling, quality=90)
    for top, left, bottom, right in [(0, 0, 333, 501), (7, 9, 100, 120), (31, 101, 330, 400), (0, 0, 333, 250)]:
        plan = Resampling((top, left, bottom, right), (224, 224), interpolation=interpolation)
        crop = Image.open(io.BytesIO(data)).crop((left, top, right, bottom))
        expected = crop.resize((224, 224), Image.Resampling[interpolation.upper()])
        assert error_between(rendered(Jpeg(data, 333, 501, 1), plan, (224, 224)), expected) < 0.35


def test_a_reduction_by_thousands_keeps_the_mean():
    pixels = np.broadcast_to((np.arange(60_000) % 2 * 200).astype(np.uint8)[None, :, None], (2, 60_000, 3))
    assert rendered(pixels, Resampling((0, 0, 2, 60_000), (1, 2)), (1, 2)).ravel().tolist() == pytest.approx(
        [100] * 6, abs=1
    )


def test_a_jpeg_and_its_pixels_in_any_layout_give_the_same_bytes():
    dice = np.random.default_rng(0)
    for case in range(60):
        data, height, width = random_jpeg(dice)
        pixels, (plan, size) = simplejpeg.decode_jpeg(data), random_plan(dice, height, width)
        layouts = [
            pixels,
            np.asfortranarray(pixels),
            pixels[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
            np.pad(pixels, [(1, 1), (2, 2), (0, 1)])[1:-1, 2:-2, :3],
        ]
        expected = rendered(Jpeg(data, height, width, 1), plan, size)
        assert all(np.array_equal(rendered(layout, plan, size), expected) for layout in layouts), case


@pytest.mark.parametrize("box", [(0, 0, 9, 8), (-1, 0, 8, 8), (4, 4, 4, 8), (0, 0, 8, 2**31 - 1)])
def test_a_box_outside_the_image_is_declined(box):
    renderer = Renderer(kernel())
    renderer.add(np.zeros((8, 8, 3), np.uint8), Resampling(box, (4, 4)), np.empty((4, 4, 3), np.uint8))
    assert not renderer.run()[0][0]


@pytest.mark.parametrize(
    "out", [np.empty((4, 4, 1), np.uint8), np.empty((4, 8, 3), np.uint8)[:, ::2], np.empty((4, 4, 3))]
)
def test_an_output_that_the_kernel_would_overrun_is_refused(out):
    with pytest.raises(ValueError, match="contiguous output"):
        Renderer(kernel()).add(np.zeros((8, 8, 3), np.uint8), Resampling((0, 0, 8, 8), (4, 4)), out)
