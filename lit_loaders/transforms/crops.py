"""Crops: transforms that are fused with decoding, so that only the pixels that they need are decoded."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torchvision import transforms

from lit_loaders.errors import ImageError, SetupError, check_choice, check_integer, check_range
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.kernel.library import kernel
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.plain import TARGET, from_plain, is_users_class, savable, to_plain
from lit_loaders.seeding import Seeds, seeds_at
from lit_loaders.transforms.resize import INTERPOLATIONS, resample
from lit_loaders.transforms.torch_resize import mirror

Size = tuple[int, int]
# A transform on PIL images, or one of Albumentations'. LightningCLI rejects classes where this has arguments.
Step = Callable  # type: ignore[type-arg]
# Below these sizes, scaling in the decoder saves too little to be worth a difference from Pillow. The native kernel's
# resize costs so little that it can stay closer, with more headroom too.
_LARGE_PIXELS, _KERNEL_LARGE_PIXELS, _KERNEL_HEADROOM = 500_000, 4_000_000, 3


def as_size(name: str, value: Any) -> Size:
    sides = tuple(value) if isinstance(value, list | tuple) else (value,)
    if len(sides) not in (1, 2):
        raise ValueError(f"{name} must be a whole number or (height, width), not {value!r}.")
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

    # A crop that is not random ignores its seed, so its results can be cached, and loaded ahead for any epoch.
    is_random: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        savable(cls)

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", as_size("size", self.size))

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
    def is_users(self) -> bool:
        """Whether this is a user's subclass, of which nothing can be assumed."""
        return is_users_class(type(self))

    def saved(self) -> dict[str, Any]:
        """The crop without `size` and `then`, as a checkpoint holds it. `restored_crop` reads that."""
        fields: dict[str, Any] = to_plain(self, list)
        return {name: value for name, value in fields.items() if name not in ("size", "then")}


class ResizingCrop(Crop):
    """The base class of crops that are one resize of a box. A subclass implements `resampling`."""

    @abstractmethod
    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling: ...

    def render(self, image: LazyImage, seed: int, out: Array) -> None:
        resample(image, self.resampling(image, seed, (out.shape[0], out.shape[1])), out)


def restored_crop(saved: dict[str, Any]) -> Crop:
    crop = from_plain({TARGET: "lit_loaders.EvalCrop"} | saved)
    if not isinstance(crop, Crop):
        raise ValueError(f"The checkpoint has a crop that this release does not know: {saved}. Upgrade lit-loaders.")
    return crop


def _shrink_factor(image: LazyImage, reduction: float, headroom: float) -> int:
    """How many times smaller to decode. The decoder's filter is crude, so `headroom` is left to the resize."""
    pixels = image.height * image.width
    if pixels < _LARGE_PIXELS or (kernel() and pixels < _KERNEL_LARGE_PIXELS):
        return 1
    headroom = _KERNEL_HEADROOM if kernel() else headroom
    return next((factor for factor in (8, 4, 2) if reduction >= factor * headroom and image.can_shrink(factor)), 1)


@dataclass(frozen=True, kw_only=True)
class TrainCrop(ResizingCrop):
    """A random crop that is resized and flipped, as by torchvision's RandomResizedCrop and RandomHorizontalFlip.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
        scale: The least and the greatest share of the image's area that the crop covers.
        ratio: The least and the greatest width of the crop over its height.
        flip: The probability of a horizontal flip.
        interpolation: "bilinear" or "bicubic". Both are antialiased.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: float = 0.5
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_range("flip", self.flip, 0, 1)
        for name in ("scale", "ratio"):
            bounds = tuple(getattr(self, name))
            if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] or not bounds[name == "scale"]:
                raise ValueError(f"{name} must be (low, high) with 0 < low <= high, not {bounds}.")
            object.__setattr__(self, name, (float(bounds[0]), float(bounds[1])))

    def choose(self, height: int, width: int, seed: int) -> tuple[Box, bool]:
        """The box that a seed gives, and whether it is flipped."""
        # Only `random()` keeps its stream across Python versions. The user's `random` gets the plain seed.
        draw = random.Random(seed ^ 0x5DEECE66D).random
        flip = draw() < self.flip
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for _ in range(10):
            area = height * width * (least + (most - least) * draw())
            aspect = narrowest * (widest / narrowest) ** draw()
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = int(draw() * (height - rows + 1)), int(draw() * (width - columns + 1))
                return Box(top, left, top + rows, left + columns), flip
        rows, columns = max(1, min(height, round(width / narrowest))), max(1, min(width, round(height * widest)))
        top, left = (height - rows) // 2, (width - columns) // 2
        return Box(top, left, top + rows, left + columns), flip

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling:
        box, flip = self.choose(image.height, image.width, seed)
        reduction = min((box.bottom - box.top) / size[0], (box.right - box.left) / size[1])
        return Resampling(box, size, (0, 0), self.interpolation, flip, _shrink_factor(image, reduction, 1.5))

    def torchvision_steps(self, size: Size) -> list[Step]:
        mode = transforms.InterpolationMode(self.interpolation)
        crop = transforms.RandomResizedCrop(size, self.scale, self.ratio, mode)
        return [crop, transforms.RandomHorizontalFlip(self.flip)]


@dataclass(frozen=True, kw_only=True)
class EvalCrop(ResizingCrop):
    """A resize and a centre crop, as by torchvision's Resize and CenterCrop.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
        fraction: The share of the short side that is kept. The image is resized to size / fraction.
        resize: The short side, or (height, width), to resize to. It takes the place of `fraction`.
        interpolation: "bilinear" or "bicubic". Both are antialiased.
    """

    fraction: float = 0.875
    resize: int | Size | None = None
    interpolation: str = "bilinear"

    is_random: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_range("fraction", self.fraction, 0.01, 1)
        if self.resize is not None:
            sides = as_size("resize", self.resize)
            object.__setattr__(self, "resize", sides[0] if isinstance(self.resize, int) else sides)

    def resized(self, height: int, width: int, size: Size) -> Size:
        if isinstance(self.resize, tuple):
            rows, columns = self.resize
        else:
            least_rows, least_columns = (self.resize or int(side / self.fraction + 1e-6) for side in size)
            if least_rows * width >= least_columns * height:
                rows, columns = least_rows, least_rows * width // height
            else:
                rows, columns = least_columns * height // width, least_columns
        if rows < size[0] or columns < size[1]:
            raise SetupError(f"resize={self.resize} gives {rows} x {columns}, which is smaller than the crop {size}.")
        return rows, columns

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling:
        if self.resize == size == (image.height, image.width):  # as for every image of a cache of finished crops
            return Resampling((0, 0, *size), size)
        rows, columns = self.resized(image.height, image.width, size)
        offset = round((rows - size[0]) / 2), round((columns - size[1]) / 2)
        shrink = _shrink_factor(image, min(image.height / rows, image.width / columns), 2)
        return Resampling((0, 0, image.height, image.width), (rows, columns), offset, self.interpolation, False, shrink)

    def torchvision_steps(self, size: Size) -> list[Step]:
        mode = transforms.InterpolationMode(self.interpolation)
        return [transforms.Resize(self.resize or int(max(size) / self.fraction), mode), transforms.CenterCrop(size)]

    def renders_batches(self, image_size: Size, size: Size) -> bool:
        return image_size == size == self.resized(*image_size, size)

    def render_batch(self, images: Array, seeds: Seeds, out: Array) -> None:
        out[:] = images

    def saved(self) -> dict[str, Any]:
        # Checkpoint state 1 knew no other crop, so it does not name this one.
        return {name: value for name, value in super().saved().items() if name != TARGET}


@dataclass(frozen=True, kw_only=True)
class PadCrop(Crop):
    """CIFAR's augmentation, for images that have the right size already: pad with black, crop at random, and flip.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
        padding: The pixels added on each side.
        flip: The probability of a horizontal flip.
    """

    padding: int = 4
    flip: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("padding", self.padding, 0)
        check_range("flip", self.flip, 0, 1)

    def render(self, image: LazyImage, seed: int, out: Array) -> None:
        self.render_batch(image.whole()[None], np.array([seed], np.uint64), out[None])

    def torchvision_steps(self, size: Size) -> list[Step]:
        return [transforms.RandomCrop(size, self.padding), transforms.RandomHorizontalFlip(self.flip)]

    def renders_batches(self, image_size: Size, size: Size) -> bool:
        return image_size == size

    def render_batch(self, images: Array, seeds: Seeds, out: Array) -> None:
        count, height, width, channels = images.shape
        if images.shape != out.shape:
            raise ImageError(
                f"PadCrop does not resize, and the image is {height} x {width} where the size is {out.shape[1:3]}. "
                "Set image_size to match, or use TrainCrop"
            )
        draws, pad = seeds_at(0, seeds), self.padding
        tops, lefts = (((draws >> np.uint64(shift)) & np.uint64(0xFFFFF)).astype(np.int64) for shift in (0, 20))
        flipped = np.flatnonzero((draws >> np.uint64(40)) < self.flip * (1 << 24))
        padded = np.zeros((count, height + 2 * pad, width + 2 * pad, channels), np.uint8)
        padded[:, pad : pad + height, pad : pad + width] = images
        rows = padded.reshape(count, height + 2 * pad, -1)
        windows = np.lib.stride_tricks.sliding_window_view(rows, (height, width * channels), axis=(1, 2))
        crops = windows[np.arange(count), tops % (2 * pad + 1), lefts % (2 * pad + 1) * channels]
        out[:] = crops.reshape(out.shape)
        if len(flipped):
            chosen = out[flipped].reshape(-1, width, channels)
            mirror(chosen)
            out[flipped] = chosen.reshape(-1, height, width, channels)
