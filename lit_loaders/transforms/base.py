"""The base classes of crops: transforms that are fused with decoding, so that only the pixels they need are decoded."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.seeding import Seeds
from lit_loaders._base.serialization import is_users_class, savable, to_plain
from lit_loaders.images.lazy import Array, DecodedImage, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.deferred import is_native
from lit_loaders.transforms.resize import OPENCV_INTERPOLATIONS, resample
from lit_loaders.transforms.steps import as_step_list, pixels_of, run_step, run_steps

# (height, width)
Size = tuple[int, int]
# A transform on PIL images, or one from Albumentations. With type arguments here, LightningCLI would reject classes.
Step = Callable  # type: ignore[type-arg]

_SEED_LIMIT = 1 << 62
# The user's `random` module gets a sample's plain seed, so a crop changes the seed to get other numbers.
_CROP_SEED_MASK = 0x5DEECE66D


def as_size(name: str, value: Any) -> Size:
    """Checks the argument `name`, which is one side or (height, width), and returns it as (height, width)."""
    sides = value if isinstance(value, list | tuple) else [value]
    if len(sides) not in (1, 2):
        raise UsageError(f"{name} must be a whole number or (height, width), not {value!r}.")
    for side in sides:
        check_integer(name, side, 1)
    return int(sides[0]), int(sides[-1])


@dataclass(frozen=True, kw_only=True)
class Crop(ABC):
    """The base class of crops. A subclass implements `render`, and may override the other methods.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
    """

    size: int | Size | None = None
    then: list[Any] | Step | Sequence[Step] | None = None

    def __init_subclass__(cls) -> None:
        savable(cls)

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", as_size("size", self.size))

    def __call__(self, image: Image.Image) -> Any:
        """Applies the crop as an ordinary transform. It needs a `size`, and draws its seed from torch's generator.

        Args:
            image: A PIL image.

        Returns:
            A PIL image, or the result of `then`.
        """
        name = type(self).__name__
        if self.size is None:
            raise UsageError(f"{name} needs a size to be called on an image, as in {name}(size=224).")
        if not isinstance(image, Image.Image):
            raise UsageTypeError(
                f"{name} takes a PIL image, not a {type(image).__name__}. Put it first in the transform."
            )
        size = as_size("size", self.size)
        seed = 0
        if self.is_random:
            seed = int(torch.randint(_SEED_LIMIT, ()))
        result = self._deferred_crop(image, seed, size)
        if result is not None:
            for step in self.later_steps:
                result = run_step(step, result)
            return result

        pixels = pixels_of(image)
        cropped = np.empty((*size, pixels.shape[2]), np.uint8)
        self.render(DecodedImage(pixels), seed, cropped)
        return run_steps(self.later_steps, cropped)

    def _deferred_crop(self, image: Image.Image, seed: int, size: Size) -> Any:
        """Crops a DeferredImage through its own methods, so that it is not decoded whole. None for any other case."""
        if not is_native(image) or self.is_user_defined:
            return None
        of_same_size = DecodedImage(np.empty((image.height, image.width, 0), np.uint8))
        plan = self.resampling(of_same_size, seed, size)
        if plan is None or plan.interpolation in OPENCV_INTERPOLATIONS:
            return None
        top, left, bottom, right = plan.box
        result = image.crop((left, top, right, bottom))
        result = result.resize(plan.resized[::-1], Image.Resampling[plan.interpolation.upper()])
        top, left = plan.offset
        result = result.crop((left, top, left + size[1], top + size[0]))
        if plan.flip:
            return result.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return result

    @abstractmethod
    def render(self, image: LazyImage, seed: int, out: Array) -> None:
        """Writes the crop of an image into `out` (H x W x C). The same seed must give the same pixels."""

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling | None:
        """Describes `render` as one Resampling, if it is one. The kernel can then render many images in one call."""
        return None

    def torchvision_steps(self, size: Size) -> list[Step]:
        """Returns the equivalent torchvision transforms, for comparisons with a stock DataLoader."""
        raise NotImplementedError(f"{type(self).__name__} has no equivalent in torchvision.")

    def renders_batches(self, image_size: Size, size: Size) -> bool:
        """Whether `render_batch` can crop images of `image_size` to `size`."""
        return False

    def render_batch(self, images: Array, seeds: Seeds, out: Array) -> None:
        """Renders N x H x W x C images as `render` would, but without a Python loop over them."""
        raise NotImplementedError

    @property
    def later_steps(self) -> list[Any]:
        """`then` as a list."""
        return [step for step in as_step_list(self.then) if step is not None]

    @property
    def is_random(self) -> bool:
        """Whether the crop uses its seed. If not, its results can be cached, and loaded ahead for any epoch."""
        return True

    @property
    def is_user_defined(self) -> bool:
        """Whether this is a user's subclass, of which nothing can be assumed."""
        return is_users_class(type(self))

    def saved(self) -> dict[str, Any]:
        """Returns the crop's class and arguments as plain values for a checkpoint, without `size` and `then`."""
        fields: dict[str, Any] = to_plain(self, list)
        del fields["size"]
        del fields["then"]
        return fields


class ResizingCrop(Crop):
    """The base class of crops that are one resize of a box. A subclass implements `resampling`."""

    @abstractmethod
    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling: ...

    def render(self, image: LazyImage, seed: int, out: Array) -> None:
        height, width = out.shape[:2]
        plan = self.resampling(image, seed, (height, width))
        resample(image, plan, out)


def random_stream(seed: int) -> Callable[[], float]:
    """Returns a function that draws a crop's next random number from 0 to 1."""
    # Of the generator's methods, only `random()` keeps its results across Python versions.
    return random.Random(seed ^ _CROP_SEED_MASK).random
