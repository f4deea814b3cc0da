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
from lit_loaders.kernel.library import kernel
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.resize import OPENCV_INTERPOLATIONS, resample
from lit_loaders.transforms.steps import pixels_of, run_steps

Size = tuple[int, int]
# A transform on PIL images, or one of Albumentations'. LightningCLI rejects classes where this has arguments.
Step = Callable  # type: ignore[type-arg]
# Below these sizes, scaling in the decoder saves too little to be worth a difference from Pillow. The native kernel's
# resize costs so little that it can stay closer, with more headroom too.
_LARGE_PIXELS, _KERNEL_LARGE_PIXELS, _KERNEL_HEADROOM = 500_000, 4_000_000, 3


def as_size(name: str, value: Any) -> Size:
    sides = tuple(value) if isinstance(value, list | tuple) else (value,)
    if len(sides) not in (1, 2):
        raise UsageError(f"{name} must be a whole number or (height, width), not {value!r}.")
    for side in sides:
        check_integer(name, side, 1)
    return int(sides[0]), int(sides[-1])


@dataclass(frozen=True, kw_only=True)
class Crop(ABC):
    """The base class of crops. A subclass implements `render`, and answers every other question about itself here.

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
        """The crop as an ordinary transform. It needs a `size`, and draws its seed from torch's generator.

        Args:
            image: A PIL image.

        Returns:
            A PIL image, or whatever `then` makes of it.
        """
        name = type(self).__name__
        if self.size is None:
            raise UsageError(f"{name} needs a size to be called on an image, as in {name}(size=224).")
        if not isinstance(image, Image.Image):
            raise UsageTypeError(
                f"{name} takes a PIL image, not a {type(image).__name__}. Put it first in the transform."
            )
        whole = pixels_of(image)
        pixels = np.empty((*as_size("size", self.size), whole.shape[2]), np.uint8)
        self.render(DecodedImage(whole), int(torch.randint(1 << 62, ())) if self.is_random else 0, pixels)
        return run_steps(self.later_steps, pixels)

    @abstractmethod
    def render(self, image: LazyImage, seed: int, out: Array) -> None:
        """Fills `out` (H x W x C) as a pure function of the seed."""

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling | None:
        """What `render` does, if that is one resampling. The images of a task then go to the kernel together."""
        return None

    def torchvision_steps(self, size: Size) -> list[Step]:
        """The torchvision transforms that do the same, for comparisons with a stock DataLoader."""
        raise NotImplementedError(f"{type(self).__name__} has no equivalent in torchvision.")

    def renders_batches(self, image_size: Size, size: Size) -> bool:
        """Whether `render_batch` can crop images of `image_size` to `size`."""
        return False

    def render_batch(self, images: Array, seeds: Seeds, out: Array) -> None:
        """The same as `render` on each of N x H x W x C images, with no Python for each image."""
        raise NotImplementedError

    @property
    def later_steps(self) -> list[Any]:
        """`then` as a list."""
        steps = self.then if isinstance(self.then, list | tuple) else [self.then]
        return [step for step in steps if step is not None]

    @property
    def is_random(self) -> bool:
        """A crop that is not random ignores its seed, so its results can be cached, and loaded ahead for any epoch."""
        return True

    @property
    def is_users(self) -> bool:
        """Whether this is a user's subclass, of which nothing can be assumed."""
        return is_users_class(type(self))

    def saved(self) -> dict[str, Any]:
        """The crop without `size` and `then`, as a checkpoint holds it."""
        fields: dict[str, Any] = to_plain(self, list)
        return {name: value for name, value in fields.items() if name not in ("size", "then")}


class ResizingCrop(Crop):
    """The base class of crops that are one resize of a box. A subclass implements `resampling`."""

    @abstractmethod
    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling: ...

    def render(self, image: LazyImage, seed: int, out: Array) -> None:
        resample(image, self.resampling(image, seed, (out.shape[0], out.shape[1])), out)


def draws(seed: int) -> Callable[[], float]:
    """A crop's stream of random numbers from 0 to 1."""
    # Only `random()` keeps its stream across Python versions. The user's `random` gets the plain seed.
    return random.Random(seed ^ 0x5DEECE66D).random


def shrink_factor(image: LazyImage, interpolation: str, reduction: float, headroom: float) -> int:
    """How many times smaller to decode. The decoder's filter is crude, so `headroom` is left to the resize."""
    if interpolation in OPENCV_INTERPOLATIONS:  # these sample single pixels, which would be others
        return 1
    pixels = image.height * image.width
    if pixels < _LARGE_PIXELS or (kernel() and pixels < _KERNEL_LARGE_PIXELS):
        return 1
    headroom = _KERNEL_HEADROOM if kernel() else headroom
    return next((factor for factor in (8, 4, 2) if reduction >= factor * headroom and image.can_shrink(factor)), 1)
