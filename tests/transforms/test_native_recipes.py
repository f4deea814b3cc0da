"""Libraries' and users' transforms reach the kernel unchanged, and give their own results for the same draws."""

import functools
import inspect
import pickle
import random
import time

import numpy as np
import PIL.ImageEnhance
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lit_loaders import TrainCrop
from lit_loaders._base.seeding import seed_globals
from lit_loaders.images.lazy import DecodedImage
from lit_loaders.transforms.native.runner import StepRunner
from tests.support import differences, joined, module, photo, run_natively, same, without_pillow

BILINEAR = v1.InterpolationMode.BILINEAR
IMAGE = photo(0, 61, 75)


def of_both_versions(name, make):
    return {f"v1 {name}": functools.partial(make, v1), f"v2 {name}": functools.partial(make, v2)}


def timm_policy(policy, **options):
    from timm.data import create_transform

    return v1.Compose(create_transform(32, is_training=True, auto_augment=policy, **options).transforms[2:-2])


def lightly(name):
    import lightly.transforms

    return getattr(lightly.transforms, name)()


def single_operations(library):
    steps = [
        library.RandomInvert(),
        library.RandomPosterize(3),
        library.RandomSolarize(100),
        library.RandomAdjustSharpness(2),
        library.RandomAutocontrast(),
        library.RandomEqualize(),
        library.RandomGrayscale(0.5),
        library.RandomVerticalFlip(),
        library.Grayscale(3),
    ]
    return library.RandomChoice(steps)


TRANSFORMS = {
    **of_both_versions("ColorJitter", lambda T: T.ColorJitter(0.4, 0.4, 0.4, 0.1)),
    **of_both_versions("RandAugment", lambda T: T.RandAugment(fill=128)),
    **of_both_versions("TrivialAugmentWide", lambda T: T.TrivialAugmentWide(interpolation=BILINEAR)),
    **of_both_versions("AutoAugment", lambda T: T.AutoAugment(interpolation=v1.InterpolationMode.BICUBIC)),
    **of_both_versions("GaussianBlur", lambda T: T.RandomApply([T.GaussianBlur((23, 5))], 0.8)),
    **of_both_versions("RandomRotation", lambda T: T.RandomRotation(40, BILINEAR, expand=True, fill=(1, 2, 3))),
    **of_both_versions("RandomAffine", lambda T: T.RandomAffine(20, (0.1, 0.2), (0.8, 1.2), 10)),
    **of_both_versions("single operations", single_operations),
    "Sequential": lambda: torch.nn.Sequential(v1.RandomApply(torch.nn.ModuleList([v1.ColorJitter(hue=0.2)]))),
    "timm RandAugment": lambda: timm_policy("rand-m9-mstd0.5-inc1", interpolation="bicubic"),
    "timm AutoAugment": lambda: timm_policy("original", interpolation="random"),
    "timm 3a": lambda: timm_policy("3a", color_jitter=0.3),
}


def pixels_and_draws(run, seed):
    """A transform's result, and the next draw of each generator after it."""
    seed_globals(seed)
    return run(), (random.random(), np.random.rand(), torch.rand(()).item())


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_librarys_transform_never_leaves_the_kernel_and_makes_the_librarys_draws(name):
    transform = TRANSFORMS[name]()
    before = pickle.dumps(transform)
    runner = StepRunner()
    errors = []
    for seed in range(60):
        expected, expected_draws = pixels_and_draws(lambda: transform(IMAGE), seed)
        with without_pillow():
            run = functools.partial(runner.run, [transform], np.asarray(IMAGE), 3, marks=True)
            pixels, draws = pixels_and_draws(run, seed)
        assert draws == expected_draws
        errors.append(differences(pixels.array, expected).mean())
    assert np.mean(errors) < 0.03
    assert max(errors) < 0.5
    assert pickle.dumps(transform) == before


@pytest.mark.parametrize("name", ["DINOTransform", "SimCLRTransform", "BYOLTransform", "SwaVTransform"])
def test_lightlys_transforms_never_leave_the_kernel(name):
    transform = lightly(name)
    expected, expected_draws = pixels_and_draws(lambda: transform(IMAGE), 0)
    with without_pillow():
        views, draws = pixels_and_draws(lambda: run_natively(transform, IMAGE), 0)
    assert draws == expected_draws
    assert [(type(view), view.stride()) for view in views] == [(type(view), view.stride()) for view in expected]
    assert max((view - other).abs().mean() for view, other in zip(views, expected, strict=True)) < 0.1 / 255 / 0.22


JITTER = v1.Compose([v1.ColorJitter((0.5, 0.5))])
DARKER = ImageEnhance.Brightness(IMAGE).enhance(0.5)


def darken(image, factor=0.5):
    return ImageEnhance.Brightness(image).enhance(factor)


def around_global(image):
    return JITTER(image)


def around_closure(steps):
    return lambda image: steps(image)


class Holder:
    def __init__(self, **members):
        vars(self).update(members)

    def method(self, image):
        return self.step(image)


class ByName:
    def __init__(self):
        self.steps = {"train": [(darken, 0.5)]}

    def __call__(self, image):
        for step, factor in self.steps["train"]:
            image = self.apply(step, image, factor)
        return image

    def apply(self, step, image, factor):
        return step(image, factor)


class AsModule(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.jitter = v2.ColorJitter((0.5, 0.5))

    def forward(self, image):
        return self.jitter(image)


class WithClassAttribute:
    steps = JITTER

    def __call__(self, image):
        return self.steps(image)


@pytest.mark.parametrize(
    "transform",
    [
        darken,
        around_global,
        around_closure(JITTER),
        lambda image, steps=JITTER: steps(image),
        lambda image: PIL.ImageEnhance.Brightness(image).enhance(0.5),
        lambda image: v2.functional.adjust_brightness(image, 0.5),
        functools.partial(darken, factor=0.5),
        v1.Lambda(darken),
        Holder(step=JITTER).method,
        ByName(),
        AsModule(),
        WithClassAttribute(),
    ],
)
def test_a_step_reaches_the_kernel_wherever_the_user_keeps_it(transform):
    with without_pillow():
        pixels = StepRunner().run([transform], np.asarray(IMAGE), 3, marks=True)
    assert np.array_equal(pixels.array, DARKER)


class Counting:
    def __init__(self):
        self.steps = [v1.ColorJitter((0.5, 0.5))]
        self.calls = 0

    def __call__(self, image):
        self.calls += 1
        for step in self.steps:
            image = step(image)
        return image


def test_a_transform_keeps_its_own_state_and_follows_every_change_to_it():
    transform = Counting()
    runner = StepRunner()

    def run():
        return runner.run([transform], DecodedImage(np.asarray(IMAGE)), 3, marks=False)

    assert run() == DARKER
    transform.steps[0].brightness = (0.25, 0.25)
    assert run() == darken(IMAGE, 0.25)
    transform.steps.append(darken)
    assert run() == darken(darken(IMAGE, 0.25))
    transform.steps = []
    assert run() == IMAGE
    assert transform.calls == 4
    assert type(transform) is Counting


def test_a_closure_follows_an_assignment_to_its_variable():
    steps = JITTER
    runner = StepRunner()

    def transform(image):
        return steps(image)

    assert runner.run([transform], np.asarray(IMAGE), 3, marks=False) == DARKER
    steps = v1.ColorJitter((0.25, 0.25))
    assert runner.run([transform], np.asarray(IMAGE), 3, marks=False) == darken(IMAGE, 0.25)


def test_a_closure_follows_a_helper_that_assigns_to_its_variable():
    step = JITTER

    def choose():
        nonlocal step
        step = v1.Compose([v1.ColorJitter((0.25, 0.25))])

    def transform(image):
        choose()
        return step(image)

    assert run_natively(transform, IMAGE) == darken(IMAGE, 0.25)


class Rotating:
    def __init__(self, steps):
        self.steps = steps
        self.last = None
        self.counts = {"step": JITTER, "calls": 0}

    def __call__(self, image):
        self.steps = self.steps[1:] + self.steps[:1]
        self.last = self.steps[0]
        self.counts["calls"] += 1
        return self.last(image)


def test_a_transform_that_stores_its_steps_keeps_the_originals():
    steps = [JITTER, v1.Compose([darken]), darken]
    transform = Rotating(steps)
    runner = StepRunner()
    for _ in range(3):
        assert runner.run([transform], np.asarray(IMAGE), 3, marks=False) == DARKER
    assert list(map(id, [*transform.steps, transform.last])) == list(map(id, [*steps, JITTER]))
    assert transform.counts["calls"] == 3


def test_a_change_to_a_bound_list_or_a_functions_attribute_is_seen():
    def apply(image, steps):
        for step in steps:
            image = step(image)
        return image

    def with_attribute(image):
        return darken(image, with_attribute.factor)

    def setting_attribute(image):
        with_attribute.factor = 0.25
        return with_attribute(image)

    with_attribute.factor = 1
    assert run_natively(setting_attribute, IMAGE) == darken(IMAGE, 0.25)
    steps = [darken]
    runner = StepRunner()
    transforms = [functools.partial(apply, steps=steps), lambda image, steps=steps: apply(image, steps)]
    for expected in (DARKER, darken(DARKER)):
        for transform in transforms:
            assert runner.run([transform], np.asarray(IMAGE), 3, marks=False) == expected
        steps.append(darken)


CALLS = 0
FACTORS = {darken: 0.5}
ENHANCERS = [ImageEnhance.Brightness]
RANGES = {ImageEnhance.Brightness: 0.5}


def counting_in_a_global(image):
    global CALLS
    CALLS += 1
    return JITTER(image)


def test_a_function_that_assigns_to_a_global_does_so():
    before = CALLS
    assert run_natively(counting_in_a_global, IMAGE) == DARKER
    assert before + 1 == CALLS


class Registered:
    subclasses = ()

    def __init_subclass__(cls):
        Registered.subclasses += (cls,)

    def __call__(self, image):
        return JITTER(image)


class WithSlots:
    __slots__ = ("steps",)

    def __init__(self):
        self.steps = JITTER

    def __call__(self, image):
        return self.steps(image)


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: darken(image, FACTORS[darken]),
        lambda image: darken(image) if darken.__name__ == "darken" and darken in {*FACTORS} else image,
        lambda image: JITTER(image) if type(JITTER.transforms[0]) is v1.ColorJitter else image,
        lambda image: JITTER(image) if JITTER.__class__ is v1.Compose and isinstance(JITTER, v1.Compose) else image,
        lambda image: pickle.loads(pickle.dumps(JITTER))(image),
        lambda image: v2.Compose([v2.ColorJitter((0.5, 0.5))])(image, torch.tensor(3))[0],
        lambda image: v1.functional.adjust_brightness(img=image, brightness_factor=0.5),
        lambda image: ENHANCERS[0](image).enhance(RANGES[ENHANCERS[0]]),
        lambda image: next(kind(image).enhance(0.5) for kind in RANGES if kind == ImageEnhance.Brightness),
        lambda image: next(step(image) for step in FACTORS if step is darken),
        lambda image: darken(image) if inspect.isfunction(darken) else image,
        lambda image: darken(eval("ImageEnhance.Color")(image).enhance(1)),
        Registered(),
        WithSlots(),
    ],
)
def test_code_that_inspects_its_steps_sees_the_originals(transform):
    assert run_natively(transform, IMAGE) == DARKER
    assert Registered.subclasses == ()


def median(image):
    return image.filter(ImageFilter.MedianFilter(3))


def dawdle(image):
    time.sleep(0.003)
    return image


class Blur:
    def __call__(self, image):
        return image.filter(ImageFilter.GaussianBlur(1))


class Wrapper:
    def __init__(self, steps):
        self.steps = v1.Compose(steps)

    def __call__(self, image):
        return self.steps(image.convert("RGB"))


@pytest.mark.parametrize("wrap", [v1.Compose, Wrapper])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_description_and_the_report_name_the_native_steps_and_the_slowest_other(pets, wrap, workers):
    jitter = v1.RandomApply([v1.ColorJitter(0.4)])
    steps = [v1.RandomResizedCrop(16), median, jitter, dawdle, v1.RandomPerspective(p=1), Blur(), v1.ToTensor()]
    data = module(ImageFolder(pets, wrap(steps)), num_workers=workers)
    description = data.describe()
    list(data.train_dataloader())
    for text in (description, str(data.report())):
        native, _, others = text.partition("Native steps: ")[2].partition("Not native: ")
        assert "RandomApply(ColorJitter), Blur" in native
        assert others.startswith("dawdle, which is the slowest")
        assert "median" in others
        assert "RandomPerspective" in others
    assert "is fused" in description
    assert "the slowest step that is not native is dawdle" in data.report().verdict


def test_describing_leaves_the_transform_and_the_generators_as_they_were(pets):
    transform = Counting()
    data = module(pets, train_transform=TrainCrop(then=transform))
    description, draws = pixels_and_draws(data.describe, 0)
    assert "Native steps: Counting." in description
    assert draws == pixels_and_draws(str, 0)[1]
    assert transform.calls == 0


def test_describing_calls_no_function_in_this_process(pets):
    calls = []
    description = module(pets, train_transform=lambda image: calls.append(1) or darken(image)).describe()
    assert "Native steps" in description
    assert calls == []


def test_without_the_kernel_no_step_is_native_and_the_transform_gets_a_plain_image(pets, monkeypatch):
    monkeypatch.setenv("LIT_LOADERS_KERNEL", "off")
    types = set()

    def look(image):
        types.add(id(type(image)))
        return image

    data = module(pets, train_transform=TrainCrop(then=[look, v1.ColorJitter(0.4)]))
    list(data.train_dataloader())
    assert types == {id(Image.Image)}
    assert "Native steps" not in data.describe()


def test_a_whole_recipe_gives_the_same_batches_at_any_worker_count_and_in_preprocess(pets):
    transform = Wrapper([v1.Resize((20, 20)), v1.GaussianBlur(5, 1.0), Blur(), v1.ToTensor(), v1.Normalize(0.5, 0.2)])
    data = module(valid=ImageFolder(pets, transform))
    images, _ = joined(data.val_dataloader())
    assert same(images, joined(module(valid=ImageFolder(pets, transform), num_workers=2).val_dataloader())[0])
    assert same(images[0], pickle.loads(pickle.dumps(data.preprocess))(pets / "ant/00.jpg"))
