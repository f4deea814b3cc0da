"""Each recognised recipe against the library's own transform."""

import random
import time

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms as v1
from torchvision.models import ResNet50_Weights, Swin_T_Weights
from torchvision.transforms import v2

from lit_loaders import EvalCrop, TrainCrop
from lit_loaders.transforms.steps import run_step
from tests.support import encoded, joined, module, photo, python, rendered

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
FLOATS = [v1.ToTensor(), v1.Normalize(MEAN, STD)]
V2_FLOATS = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]


def timm(size=32, **options):
    from timm.data import create_transform

    return create_transform(size, **({"mean": MEAN, "std": STD, "color_jitter": None} | options))


def albumentations(make, normalize=None):
    import albumentations as library
    from albumentations.pytorch import ToTensorV2

    return library.Compose([*make(library), library.Normalize(**normalize or {"mean": MEAN, "std": STD}), ToTensorV2()])


class Preset:
    """As in torchvision's reference scripts."""

    def __init__(self, steps):
        self.transforms = v1.Compose(steps)

    def __call__(self, img):
        return self.transforms(img)


class Negating(Preset):
    def __call__(self, img):
        return -self.transforms(img)


def to_rgb(image):
    return image.convert("RGB")


CENTRE = [v1.Resize(36), v1.CenterCrop(32)]
FIXED = {
    "timm": timm,
    "timm, bicubic": lambda: timm(interpolation="bicubic", crop_pct=0.95),
    "timm, squash": lambda: timm(crop_mode="squash"),
    "timm, oblong": lambda: timm((3, 24, 40)),
    "timm, no augmentation": lambda: timm(is_training=True, no_aug=True),
    "weights": ResNet50_Weights.IMAGENET1K_V2.transforms,
    "weights, bicubic": Swin_T_Weights.DEFAULT.transforms,
    "preset": lambda: Preset([*CENTRE, *FLOATS]),
    "CLIP": lambda: v1.Compose([*CENTRE, to_rgb, *FLOATS]),
    "ToImage": lambda: v2.Compose([v2.ToImage(), v2.Resize(36), v2.CenterCrop(32), *V2_FLOATS, v2.ToPureTensor()]),
    "ToTensor first": lambda: v1.Compose([v1.ToTensor(), *CENTRE, v1.Normalize(MEAN, STD)]),
    "grey": lambda: v1.Compose([v1.Grayscale(), v1.Resize((30, 20)), v1.ToTensor(), v1.Normalize(0.5, 0.25)]),
    "floats from a step": lambda: v1.Compose([*CENTRE, lambda image: np.float32(image) / 255, *FLOATS]),
    "A.Resize": lambda: albumentations(lambda a: [a.Resize(24, 30)]),
    "A.CenterCrop": lambda: albumentations(lambda a: [a.SmallestMaxSize(35), a.CenterCrop(32, 30)]),
    "A, cubic": lambda: albumentations(lambda a: [a.Resize(35, 37, 2), a.CenterCrop(32, 32), a.InvertImg(p=1)]),
    "A, ToFloat": lambda: albumentations(lambda a: [a.Resize(9, 9), a.ToFloat(255)], {"max_pixel_value": 1}),
    "weights after ToImage": lambda: v2.Compose(
        [v2.ToImage(), Swin_T_Weights.DEFAULT.transforms(), v2.RandomErasing(0)]
    ),
    "A, 0 to 255": lambda: albumentations(lambda a: [a.Resize(9, 9, 3)], {"mean": 99, "std": 60, "max_pixel_value": 1}),
}


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.usefixtures("with_and_without_kernel")
def test_a_fixed_recipe_is_fused_and_gives_the_librarys_pixels(pets, name):
    data = module(predict=pets / "ant", eval_transform=(recipe := FIXED[name]()))
    expected = torch.stack([run_step(recipe, Image.open(path)) for path in data.sample_names("predict")])
    images = joined(data.predict_dataloader())[0]
    assert "is fused" in data.describe()
    assert images.shape == expected.shape
    grey_levels = (images - expected).abs() * 255 * 0.25
    assert grey_levels.max() < (0.01 if name.startswith("A") else 3.5)
    assert grey_levels.mean() < 0.5


RANDOM = {
    "timm": lambda: timm(is_training=True, scale=(0.3, 0.9), ratio=(0.5, 1.5), hflip=0.3, vflip=0.2),
    "timm, random filter and erasing": lambda: timm(is_training=True, interpolation="random", re_prob=0.5),
    "ToImage and erasing": lambda: v2.Compose(
        [v2.ToImage(), v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), *V2_FLOATS, v2.RandomErasing()]
    ),
    "flip first": lambda: v1.Compose([v1.RandomHorizontalFlip(0.2), v1.RandomResizedCrop(32), *FLOATS]),
    "RandomCrop": lambda: v1.Compose([v1.Resize(48), v1.RandomCrop(32), v1.RandomHorizontalFlip(0.7), *FLOATS]),
    "RandomCrop of a square": lambda: v1.Compose([v1.Resize((40, 40)), v1.RandomCrop(32), *FLOATS]),
    "A.RandomResizedCrop": lambda: albumentations(
        lambda a: [a.RandomResizedCrop((32, 32), (0.2, 1)), a.HorizontalFlip(p=0.4), a.VerticalFlip()]
    ),
    "A.RandomCrop": lambda: albumentations(lambda a: [a.SmallestMaxSize(48), a.RandomCrop(32, 32), a.HorizontalFlip()]),
}


def edges(images):
    """The box, the flips and the erased share of crops of an image whose red and green are its rows and columns."""
    erased = (images == 0).all(1)
    pixels = (images * torch.tensor(STD)[:, None, None] + torch.tensor(MEAN)[:, None, None]) * 255
    pixels = pixels.masked_fill(erased[:, None], torch.nan)
    top, bottom = (pixels[:, 0, row].nanmean(1) for row in (0, -1))
    left, right = (pixels[:, 1, :, column].nanmean(1) for column in (0, -1))
    area, erased = (bottom - top) * (right - left), erased.float().mean((1, 2))
    return torch.stack([top, bottom, left, right, area, erased]).numpy()


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_recipe_is_fused_with_the_librarys_distribution_of_boxes_and_flips(name):
    pixels, recipe = np.zeros((150, 200, 3), np.uint8), RANDOM[name]()
    pixels[:, :, :2] = np.indices((150, 200)).transpose(1, 2, 0)
    torch.manual_seed(0), random.seed(0)
    if hasattr(recipe, "set_random_state"):
        recipe.set_random_state(np.random.default_rng(0), random.Random(0))
    theirs = edges(torch.stack([run_step(recipe, Image.fromarray(pixels)) for _ in range(600)]))
    data = module(
        train=(pixels[None], [0]), train_transform=recipe, sampling={"samples_per_epoch": 600}, batch_size=100
    )
    ours = edges(joined(data.train_dataloader())[0])
    assert "is fused" in data.describe()
    # Where a crop has few places, rounding would tell the two apart.
    noise = np.random.default_rng(0).normal(size=(2, 6, 600)) * [[1], [1], [1], [1], [300], [0]]
    pairs = zip(ours + noise[0], theirs + noise[1], strict=True)
    assert min(ks_2samp(*(one[~np.isnan(one)] for one in pair)).pvalue for pair in pairs) > 0.001


def test_a_random_filter_gives_each_filters_pixels_half_of_the_time():
    def crops(interpolation):
        settings = {"sampling": {"samples_per_epoch": 200}, "train_transform": TrainCrop(interpolation=interpolation)}
        return joined(module(train=(np.asarray(photo(0))[None], [0]), **settings).train_dataloader())[0]

    is_bilinear, is_bicubic = ((crops("random") == crops(name)).flatten(1).all(1) for name in ("bilinear", "bicubic"))
    assert (is_bilinear | is_bicubic).all()
    assert 75 < is_bilinear.sum() < 125


def test_an_albumentations_crop_has_opencvs_pixels_of_its_box():
    import cv2

    pixels, crop = np.asarray(photo(0, 200, 300)), TrainCrop(interpolation="cv2_linear")
    for seed in range(4):
        (top, left, bottom, right), flip = crop.choose(200, 300, seed)
        expected = cv2.resize(pixels[top:bottom, left:right], (40, 32))[:, :: -1 if flip else 1]
        assert np.array_equal(rendered(crop, encoded(Image.fromarray(pixels), "PNG"), (32, 40), seed), expected)


def test_albumentations_steps_are_applied_independently_of_each_other():
    import albumentations as a

    pixels = np.arange(4, dtype=np.uint8).reshape(1, 2, 2, 1)
    recipe = a.Compose([a.HorizontalFlip(), a.VerticalFlip()])
    data = module(train=(pixels, [0]), train_transform=recipe, sampling={"samples_per_epoch": 200})
    assert joined(data.train_dataloader())[0][:, 0, 0, 0].bincount(minlength=4).min() > 30


OWN_CROPS = {
    "a crop that pads": lambda: v1.Compose([v1.Resize(20), v1.CenterCrop(32), *FLOATS]),
    "max_size": lambda: v1.Compose([v1.Resize(30, max_size=40), v1.CenterCrop(20), *FLOATS]),
    "a class": lambda: Negating([*CENTRE, *FLOATS]),
    "timm, border": lambda: timm(crop_mode="border"),
    "a subclass": lambda: v1.Compose([type("Own", (v1.Resize,), {"__module__": "mine"})((9, 9)), *FLOATS]),
    "a built-in crop in a function": lambda: lambda image: EvalCrop(size=20, then=FLOATS)(image),
}
UNFUSED = {
    "interpolation nearest. Use bilinear": lambda: v1.Compose(
        [v1.Resize((9, 9), v1.InterpolationMode.NEAREST), *FLOATS]
    ),
    "Pass antialias=True": lambda: v2.Compose([v2.ToImage(), v2.Resize((9, 9), antialias=False), *V2_FLOATS]),
    "Pad comes before Resize": lambda: v1.Compose([v1.Pad(3), *CENTRE, *FLOATS]),
    "resizes floats": lambda: v1.Compose([v1.ToTensor(), v1.Resize((9, 9), v1.InterpolationMode.BICUBIC)]),
    "Use WholeImage": lambda: albumentations(lambda a: [a.LongestMaxSize(32), a.PadIfNeeded(32, 32)]),
    "area_for_downscale": lambda: albumentations(lambda a: [a.Resize(9, 9, area_for_downscale="image")]),
    "needs all of the image's pixels": lambda: lambda image: torch.tensor(np.float32(image)[:9, :9]),
}


def check_against_library(pets, recipe):
    data = module(predict=pets / "ant", eval_transform=recipe)
    expected = torch.stack([run_step(recipe, Image.open(path)) for path in data.sample_names("predict")])
    grey_levels = (joined(data.predict_dataloader())[0] - expected).abs() * 255 * 0.25
    assert grey_levels.max() < 3
    assert grey_levels.mean() < 0.05
    return data.describe()


@pytest.mark.parametrize("name", OWN_CROPS)
def test_a_crop_that_is_not_recognised_is_fused_all_the_same(pets, name):
    assert "is fused" in check_against_library(pets, OWN_CROPS[name]())


@pytest.mark.parametrize("reason", UNFUSED)
def test_a_recipe_that_needs_the_whole_image_gets_it_and_the_reason_is_given(pets, reason):
    description = check_against_library(pets, UNFUSED[reason]())
    assert "not fused" in description
    assert reason in description


@pytest.mark.parametrize("name", [*OWN_CROPS, *UNFUSED])
def test_without_the_kernel_such_a_recipe_gives_exactly_the_librarys_floats(pets, name, monkeypatch):
    monkeypatch.setenv("LIT_LOADERS_KERNEL", "off")
    data = module(predict=pets / "ant", eval_transform=(recipe := (OWN_CROPS | UNFUSED)[name]()))
    expected = torch.stack([run_step(recipe, Image.open(path)) for path in data.sample_names("predict")])
    assert torch.equal(joined(data.predict_dataloader())[0], expected)
    assert "not fused" in data.describe()


def test_the_stall_report_gives_the_reason(pets):
    data = module(
        pets, train_transform=[v1.GaussianBlur(9), v1.RandomResizedCrop(16), lambda image: time.sleep(0.005) or image]
    )
    list(data.train_dataloader())
    assert "GaussianBlur comes before RandomResizedCrop" in data.report().verdict


@pytest.mark.parametrize(
    ("recipe", "was_contiguous"),
    [(lambda: v1.Compose([*CENTRE, *FLOATS]), False), (lambda: EvalCrop(then=FLOATS), True)]
    + [(FIXED[name], True) for name in ("timm", "weights", "preset", "CLIP", "ToImage", "A.Resize")],
)
def test_a_recipes_floats_keep_the_first_releases_strides_unless_channels_last_is_given(pets, recipe, was_contiguous):
    if recipe is timm and type(timm().transforms[2]) is v1.ToTensor:
        pytest.skip("this timm uses torchvision's steps alone")
    for settings, expected in (
        ({}, was_contiguous),
        ({"channels_last": True}, False),
        ({"channels_last": False}, True),
    ):
        images, _ = next(iter(module(valid=pets, eval_transform=recipe(), **settings).val_dataloader()))
        assert images.is_contiguous() == expected


def test_a_stacked_ten_crop_is_normalised(pets):
    def stacked(convert):
        return [v1.Resize(20), v1.TenCrop(16), lambda crops: torch.stack(list(map(convert, crops)))]

    settings = {"normalize": True, "mean": MEAN, "std": STD}
    images, expected = (
        joined(module(valid=pets, eval_transform=stacked(convert), **settings).val_dataloader())[0]
        for convert in (v1.PILToTensor(), v1.Compose(FLOATS))
    )
    assert images.shape == (36, 10, 3, 16, 16)
    torch.testing.assert_close(images, expected)


@pytest.mark.slow
def test_no_library_is_imported_unless_it_is_in_use(pets):
    script = f"""
import sys
from lit_loaders import ImageDataModule
next(iter(ImageDataModule({str(pets)!r}, num_workers=0).train_dataloader()))
print(sorted(sys.modules.keys() & {{"timm", "albumentations", "cv2"}}))
"""
    assert python("-c", script).stdout.strip() == "[]"
