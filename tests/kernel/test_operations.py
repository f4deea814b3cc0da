"""Each native operation against its library."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torchvision.transforms import functional as F

from lit_loaders.kernel import operations
from lit_loaders.kernel.library import kernel
from lit_loaders.transforms.native.runner import StepRunner
from tests.support import SOAK, differences, photo, run_natively, without_pillow

SIZES = [(1, 1), (1, 7), (9, 1), (2, 2), (3, 3), (2, 65), (17, 5), (31, 33), (63, 129), (70, 64)]


@pytest.fixture(scope="module")
def all_colours():
    numbers = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)
    return Image.fromarray(numbers[:, :, :3].copy())


def images(mode):
    """Photos and noise of each of the sizes."""
    dice = np.random.default_rng(0)
    for height, width in SIZES:
        yield photo(0, height, width).convert(mode)
        yield Image.fromarray(dice.integers(0, 256, (height, width, 3), np.uint8)).convert(mode)


def errors(transform, image):
    with without_pillow():
        pixels = StepRunner().run([transform], np.atleast_3d(np.asarray(image)), len(image.getbands()), marks=True)
    return differences(pixels.array, np.atleast_3d(np.asarray(transform(image))))


COLOUR_OPERATIONS = {
    "brightness": lambda image: F.adjust_brightness(image, 1.37),
    "contrast": lambda image: F.adjust_contrast(image, 0.61),
    "saturation": lambda image: F.adjust_saturation(image, 1.83),
    "less saturation": lambda image: ImageEnhance.Color(image).enhance(0.3),
    "grey": lambda image: F.rgb_to_grayscale(image, 3),
    "invert": ImageOps.invert,
    "solarize": lambda image: ImageOps.solarize(image, 100),
    "posterize": lambda image: ImageOps.posterize(image, 3),
    "equalize": ImageOps.equalize,
    "autocontrast": lambda image: ImageOps.autocontrast(image, cutoff=2),
}
FILTERS = {
    "sharpness": lambda image: F.adjust_sharpness(image, 1.9),
    "less sharpness": lambda image: ImageEnhance.Sharpness(image).enhance(0.2),
    "smooth": lambda image: image.filter(ImageFilter.SMOOTH),
    "box": lambda image: image.filter(ImageFilter.BoxBlur((2.3, 0))),
    "wide box": lambda image: image.filter(ImageFilter.BoxBlur(63)),
    "gamma": lambda image: F.adjust_gamma(image, 0.7),
    "a table of floats": lambda image: image.point(lambda value: 1.5 * value - 40),
    "mirror": lambda image: ImageOps.mirror(ImageOps.invert(image)),
    "flip": ImageOps.flip,
    "quarter turn": lambda image: image.rotate(90, expand=True),
    "half turn": lambda image: image.rotate(180),
    "three quarters": lambda image: image.transpose(Image.Transpose.ROTATE_270),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COLOUR_OPERATIONS)
def test_a_colour_operation_equals_pillows_on_all_colours(all_colours, name):
    assert not errors(COLOUR_OPERATIONS[name], all_colours).any()


@pytest.mark.slow
@pytest.mark.soak
@pytest.mark.parametrize("factor", [-0.5, -0.31, -0.004, 0, 0.1, 0.25, 0.5] if SOAK else [-0.1])
def test_the_hue_is_within_a_grey_level_of_pillows_on_nearly_all_colours(all_colours, factor):
    found = errors(lambda image: F.adjust_hue(image, factor), all_colours)
    assert found.mean() < 0.002
    assert (found > 1).mean() < 0.0005


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("name", COLOUR_OPERATIONS | FILTERS)
def test_an_operation_equals_pillows_at_any_size(name, mode):
    for image in images(mode):
        assert not errors((COLOUR_OPERATIONS | FILTERS)[name], image).any(), image.size


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_both_blurs_are_within_rounding_of_their_libraries(mode):
    dice = np.random.default_rng(0)
    for image in images(mode):
        radius = float(dice.choice([0, 0.1, 0.7, 1.4, 2, 9]) * dice.uniform(0.9, 1.1))
        found = errors(lambda image, radius=radius: image.filter(ImageFilter.GaussianBlur(radius)), image)
        assert found.max() <= 1
        assert found.mean() < 0.03

        sizes = [2 * int(dice.integers(min(side, 12))) + 1 for side in image.size]
        sigmas = dice.uniform(0.1, 4, 2).tolist()
        found = errors(lambda image, sizes=sizes, sigmas=sigmas: F.gaussian_blur(image, sizes, sigmas), image)
        assert found.max() <= 1
        assert found.mean() < 0.03


def affine(dice, kind, resample, fill):
    """A rotation, shear, translation or scaling, with random amounts."""
    amount = dice.uniform(-1, 1)
    options = {"resample": resample, "fillcolor": fill}
    if kind == "rotate":
        expand = dice.random() < 0.3
        return lambda image: image.rotate(180 * amount, expand=expand, **options)
    matrix = {
        "shear x": (1, amount, 0, 0, 1, 0),
        "shear y": (1, 0, 0, amount, 1, 0),
        "translate": (1, 0, 9 * amount, 0, 1, round(4 * amount) / 2),
        "scale": (1 + round(amount, 1), 0, -2, 0, 0.7, 0.15),
    }[kind]
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix, **options)


@pytest.mark.parametrize("resample", ["NEAREST", "BILINEAR", "BICUBIC"])
@pytest.mark.parametrize("kind", ["rotate", "shear x", "shear y", "translate", "scale"])
def test_an_affine_transform_is_within_a_grey_level_of_pillows_at_any_size(kind, resample):
    dice = np.random.default_rng(0)
    found = []
    for mode, fill in [("RGB", None), ("RGB", (124, 116, 104)), ("RGB", "red"), ("RGB", 77), ("L", 200)]:
        for image in images(mode):
            found.append(errors(affine(dice, kind, Image.Resampling[resample], fill), image).ravel())
    found = np.concatenate(found)
    assert found.max() <= (0 if resample == "NEAREST" else 1)
    assert found.mean() < 0.05


@pytest.mark.parametrize("resample", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
def test_a_flat_image_keeps_its_value_exactly(resample):
    flat = Image.new("RGB", (40, 30), (255, 200, 1))
    rotated = run_natively(lambda image: image.rotate(33, resample, fillcolor=(255, 200, 1)), flat)
    assert rotated == flat


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: image.filter(ImageFilter.GaussianBlur(200)),
        lambda image: F.adjust_brightness(image, 1e6),
        lambda image: F.gaussian_blur(image.resize((150, 2), 0), [141, 1], 90.0),
        lambda image: image.transform((20_000, 1), Image.Transform.AFFINE, (0.001, 0, 0, 0, 1, 0)),
    ],
)
def test_an_operation_beyond_the_kernels_limits_is_left_to_the_library(transform):
    assert run_natively(transform, photo(0)) == transform(photo(0))


def test_the_kernel_refuses_a_chain_whose_output_does_not_fit():
    with pytest.raises(MemoryError):
        operations.apply(kernel(), np.zeros((4, 4, 1), np.uint8), [operations.TO_RGB], (4, 4, 1))
