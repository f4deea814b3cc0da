"""Published training recipes, written as their users write them."""

import random
from collections.abc import Callable
from typing import NamedTuple

from PIL import ImageFilter, ImageOps
from torchvision import transforms
from torchvision.transforms import InterpolationMode

from benchmarks.peers import STOCK_TRAIN, TO_FLOAT, timm_recipe

CROP = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]


def trivial_augment(size=224):
    """torchvision's recipe for its IMAGENET1K_V2 weights."""
    augment = transforms.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR)
    crop = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
    return transforms.Compose([*crop, augment, *TO_FLOAT, transforms.RandomErasing(0.1)])


def colour_jitter():
    return transforms.Compose([*CROP, transforms.ColorJitter(0.4, 0.4, 0.4, 0.1), *TO_FLOAT])


def function_around_compose(image):
    """The form of Hugging Face's examples."""
    return STOCK_TRAIN(image.convert("RGB"))


class Blur:
    def __init__(self, probability):
        self.probability = probability

    def __call__(self, image):
        if random.random() >= self.probability:
            return image
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


class Solarize:
    def __init__(self, probability):
        self.probability = probability

    def __call__(self, image):
        if random.random() >= self.probability:
            return image
        return ImageOps.solarize(image)


class MultiCrop:
    """DINO's two global views, and any number of its local ones."""

    def __init__(self, local_views):
        self.first = self.view(224, (0.4, 1), Blur(1))
        self.second = self.view(224, (0.4, 1), Blur(0.1), Solarize(0.2))
        self.local = self.view(96, (0.05, 0.4), Blur(0.5))
        self.local_views = local_views

    @staticmethod
    def view(size, scale, *last_steps):
        crop = transforms.RandomResizedCrop(size, scale, interpolation=InterpolationMode.BICUBIC)
        jitter = transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8)
        colours = transforms.Compose([transforms.RandomHorizontalFlip(), jitter, transforms.RandomGrayscale(0.2)])
        return transforms.Compose([crop, colours, *last_steps, transforms.Compose(TO_FLOAT)])

    def __call__(self, image):
        views = [self.first(image), self.second(image)]
        return views + [self.local(image) for _ in range(self.local_views)]


class Recipe(NamedTuple):
    title: str
    make: Callable


RECIPES = {
    "crop": Recipe("A crop and a flip", lambda: STOCK_TRAIN),
    "randaugment": Recipe("timm's RandAugment, erasing", lambda: timm_recipe(re_prob=0.25, re_mode="pixel")),
    "trivial_augment": Recipe("TrivialAugment, erasing", trivial_augment),
    "jitter": Recipe("ColorJitter", colour_jitter),
    "function": Recipe("A function around a Compose", lambda: function_around_compose),
    "two_views": Recipe("Two views in a class", lambda: MultiCrop(0)),
    "ten_views": Recipe("Ten views, as in DINO", lambda: MultiCrop(8)),
}
