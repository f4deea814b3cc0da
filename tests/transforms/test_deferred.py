"""The image that a user's code gets: it behaves as Pillow's own, and its crop reaches the kernel."""

import copy
import io
import pickle

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat
from torch.utils.data import default_collate
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lit_loaders import SampleError, TrainCrop
from tests.support import (
    SOAK,
    Items,
    deferred,
    differences,
    encoded,
    joined,
    module,
    photo,
    recorded_decodes,
    run_natively,
    same,
)

JPEG = encoded(photo(0, 90, 120), quality=95)


def opened(data=JPEG):
    return Image.fromarray(np.array(Image.open(io.BytesIO(data))))


def in_place(change):
    def call(image):
        change(image)
        return image

    return call


def random_call(dice):
    """One of Pillow's calls, which suits a grey or RGB image of any size."""
    shares = np.sort(dice.random((2, 2)), axis=0).ravel()
    size = tuple(dice.integers(1, 70, 2).tolist())
    resample = int(dice.choice([0, 1, 2, 2, 3, 3]))
    method = int(dice.choice([0, 0, 0, 1, 2, 3, 4, 5, 6]))

    def box(image):
        left, top, right, bottom = shares * (image.size * 2)
        return int(left), int(top), int(right) + 1, int(bottom) + 1

    calls = [
        lambda image: image.crop(box(image)),
        lambda image: image.crop(box(image)),
        lambda image: image.crop((-2, 1.4, image.width * 0.7 + 1, image.height + 3)),
        lambda image: image.resize(size, resample),
        lambda image: image.resize(size, resample, box(image)),
        lambda image: ImageOps.fit(image, size),
        lambda image: image.transpose(method),
        lambda image: image.transpose(method),
        lambda image: image.convert("L"),
        lambda image: image.convert("RGB"),
        lambda image: image.rotate(20, fillcolor="white"),
        lambda image: image.filter(ImageFilter.GaussianBlur),
        lambda image: image.filter(ImageFilter.MedianFilter),
        lambda image: ImageOps.invert(image),
        lambda image: ImageOps.exif_transpose(image),
        lambda image: ImageChops.darker(image, ImageOps.mirror(image)),
        lambda image: pickle.loads(pickle.dumps(image)) if size[0] < 9 else copy.copy(image),
        in_place(lambda image: image.paste("blue", box(image))),
        in_place(lambda image: image.putpixel((0, 0), 9)),
        in_place(lambda image: image.thumbnail(size)),
        in_place(lambda image: ImageDraw.Draw(image).line(box(image), "white")),
        in_place(lambda image: image.load().__setitem__((0, 0), 200)),
    ]
    return calls[dice.integers(len(calls))]


@pytest.fixture
def width_first(monkeypatch):
    """Has Pillow resize in the kernel's order. The bicubic overshoot is clipped between the passes, so order shows."""
    resize = Image.Image.resize

    def in_two_passes(image, size, resample=None, box=None, reducing_gap=None):
        left, top, right, bottom = box or (0, 0, *image.size)
        reduction = max((right - left) / size[0], (bottom - top) / size[1])
        if resample != Image.Resampling.BICUBIC or (reducing_gap and reduction >= 2 * reducing_gap):
            return resize(image, size, resample, box, reducing_gap)
        narrowed = resize(image, (size[0], image.height), resample, (left, 0, right, image.height))
        return resize(narrowed, size, resample, (0, top, size[0], bottom))

    monkeypatch.setattr(Image.Image, "resize", in_two_passes)


@pytest.mark.soak
def test_any_program_of_pillows_calls_leaves_every_image_as_pillow_would(width_first):
    for seed in range(5000 if SOAK else 300):
        dice = np.random.default_rng(seed)
        ours = [deferred(JPEG)]
        theirs = [opened()]
        for _ in range(7):
            # Calls on earlier images too, so that a change in place must not show in those derived from them.
            chosen = int(dice.integers(max(0, len(ours) - 3), len(ours)))
            call = random_call(dice)
            ours.append(call(ours[chosen]))
            theirs.append(call(theirs[chosen]))
        for our_image, their_image in zip(ours, theirs, strict=True):
            assert our_image.mode == their_image.mode, seed
            assert differences(our_image, their_image).max() <= 4, seed
            assert differences(our_image, their_image).mean() <= 1, seed


@pytest.mark.parametrize(
    "read",
    [
        lambda image: (image.size, image.mode, image.getbands(), image.format, bool(image.readonly)),
        lambda image: (image.histogram(), image.getextrema(), image.getbbox(), image.entropy(), image.getpalette()),
        lambda image: (image.tobytes(), image.tobytes("raw", "BGR"), image.getpixel((3, 4))),
        lambda image: (image.split(), image.getchannel("G"), image.convert("HSV"), image.quantize(8), image.reduce(2)),
        lambda image: (ImageStat.Stat(image).mean, image.histogram(image.convert("1"))),
        lambda image: (encoded(image, "PNG"), np.array(image).tolist(), np.asarray(image).flags.writeable),
        lambda image: (image == opened(), opened() == image, image != opened().rotate(9), image == image.copy()),
        lambda image: (type(copy.deepcopy(image)) is Image.Image, pickle.loads(pickle.dumps(image))),
        lambda image: (Image.blend(image, image.rotate(90), 0.3), ImageEnhance.Contrast(image).degenerate),
        lambda image: in_place(lambda image: image.putalpha(9))(image).crop((1, 1, 9, 9)).resize((5, 5)),
        lambda image: in_place(lambda image: image.putpalette(range(255)))(image.convert("L")).convert("RGB"),
        lambda image: in_place(lambda image: image.info.update(dpi=3))(image).rotate(9).crop((0, 0, 2, 2)).info["dpi"],
        lambda image: v2.RandomRotation((30, 30), fill={Image.Image: 200})(image),
    ],
)
def test_it_answers_as_pillows_image_does(read):
    assert read(deferred(JPEG)) == read(opened())


@pytest.mark.parametrize(
    "misuse",
    [
        lambda image: image.crop((9, 0, 3, 3)),
        lambda image: image.resize((0, 3)),
        lambda image: image.resize((3.5, 3)),
        lambda image: image.resize((3, 3), 99),
        lambda image: image.resize((3, 3), box=(0, 0, 500, 9)),
        lambda image: image.rotate(9, Image.Resampling.LANCZOS),
        lambda image: image.rotate(9, fillcolor="no colour"),
        lambda image: image.point([1, 2, 3]),
        lambda image: image.transpose(9),
        lambda image: image.filter("blur"),
        lambda image: in_place(Image.Image.close)(image).rotate(9),
        lambda image: in_place(Image.Image.close)(image).crop((0, 0, 3, 3)),
        lambda image: v1.functional.adjust_hue(image, 0.7),
        lambda image: v1.functional.gaussian_blur(image, 4),
        lambda image: v1.functional.gaussian_blur(image, 301),
    ],
)
def test_a_wrong_call_raises_the_librarys_error(misuse):
    with pytest.raises(Exception) as expected:
        misuse(opened())
    with pytest.raises(expected.type) as found:
        run_natively(misuse, JPEG)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: v1.Compose([v1.RandomResizedCrop(16), v1.RandomHorizontalFlip(1)])(image.convert("RGB")),
        lambda image: v2.Compose([v2.Resize(20), v2.CenterCrop(16), v2.RandomHorizontalFlip(1)])(image),
        lambda image: ImageOps.mirror(ImageOps.exif_transpose(image)).resize((16, 16)),
        lambda image: ImageOps.mirror(ImageOps.fit(image, (16, 16))),
        lambda image: TrainCrop(size=16, flip=1)(image),
    ],
)
def test_a_crop_a_resize_and_a_flip_are_one_request_whatever_calls_them(transform):
    torch.manual_seed(0)
    with recorded_decodes() as plans:
        image = run_natively(transform, JPEG)
    torch.manual_seed(0)
    assert differences(image, transform(opened())).max() <= 2
    assert [(plan.resizes, plan.flip) for plan in plans] == [(True, True)]


class ManyViews:
    def __init__(self):
        self.view = v1.Compose([v1.RandomResizedCrop(16), v1.ColorJitter(0.4), v1.ToTensor()])

    def __call__(self, image):
        return [self.view(image) for _ in range(5)]


def test_the_views_of_an_image_share_one_decode_and_the_same_pixels_at_any_worker_count(pets):
    with recorded_decodes() as plans:
        batches = list(module(ImageFolder(pets, ManyViews())).train_dataloader())
    assert len(plans) == 36 + 1  # the first image's second view shows that there are several
    assert same(batches, list(module(ImageFolder(pets, ManyViews()), num_workers=2).train_dataloader()))


def test_a_collate_fn_gets_the_datasets_items_and_the_crop_is_fused(pets):
    def collate(items):
        assert {(type(image), type(label)) for image, label in items} == {(torch.Tensor, int)}
        return default_collate(items)

    dataset = ImageFolder(pets, v1.Compose([v1.Resize((9, 9)), v1.ToTensor()]))
    data = module(valid=dataset, collate_fn=collate)
    with recorded_decodes() as plans:
        images, _ = joined(data.val_dataloader())
    assert [plan.resized for plan in plans] == [(9, 9)] * 36
    assert (images - torch.stack([image for image, _ in dataset])).abs().max() < 1.5 / 255
    assert "is fused" in data.describe()


def test_a_collate_fn_gets_plain_pil_images(pets):
    data = module(valid=ImageFolder(pets, v1.Resize(9)), collate_fn=lambda items: type(items[0][0]) is Image.Image)
    assert all(data.val_dataloader())


def small(image):
    return image.resize((8, 8))


def catching(image):
    try:
        return np.array(small(image))
    except Exception:
        return np.zeros((8, 8, 3), np.uint8)


def renaming(image):
    try:
        return np.array(small(image))
    except Exception:
        raise KeyError("mine") from None


@pytest.mark.parametrize("transform", [small, catching, renaming])
@pytest.mark.parametrize("in_dataset", [False, True])
def test_damage_that_shows_within_the_users_code_names_the_file_and_obeys_on_error(pets, transform, in_dataset):
    path = pets / "bee/03.jpg"
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 3 // 4] + b"\xff\xd9")
    settings = {"valid": ImageFolder(pets, transform)} if in_dataset else {"valid": pets, "eval_transform": transform}
    with pytest.raises(SampleError, match=r"bee/03\.jpg.*damaged"):
        list(module(**settings).val_dataloader())
    skipping = module(**settings, on_error="skip")
    assert len(joined(skipping.val_dataloader())[1]) == 35


def test_an_image_that_the_users_code_keeps_outlives_its_sources_memory():
    memory = np.zeros((8, 8, 3), np.uint8)
    kept = []

    def read(index):
        memory[:] = index
        return memory, 0

    def keep(image):
        kept.append(image.crop((0, 0, 4, 4)))
        return image

    list(module(valid=Items(read), eval_transform=keep).val_dataloader())
    assert [image.getpixel((0, 0))[0] for image in kept] == list(range(8))


class MakesNewSteps:
    def __init__(self):
        self.steps = v1.Compose([v1.ColorJitter(0.4)])

    def __call__(self, image):
        self.steps = v1.Compose([v1.RandomResizedCrop(64), v1.ColorJitter(0.4), v1.ToTensor()])
        return self.steps(image)


@pytest.mark.slow
@pytest.mark.soak
@pytest.mark.parametrize("transform", [ManyViews, MakesNewSteps] if SOAK else [ManyViews])
def test_memory_stays_flat(pets, transform):
    samples = 10_000 if SOAK else 400
    loader = module(pets, train_transform=transform(), sampling={"samples_per_epoch": samples}).train_dataloader()
    sizes = []
    for _ in range(3):
        sum(1 for _ in loader)
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[2] - sizes[1] < 2 << 20
