"""The crops that cut a part out of an image.

A seed gives the same box in every release, so the order and the arithmetic of the random draws must not change.
"""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torchvision import transforms

from lit_loaders import _compat
from lit_loaders._base.checks import check_choice, check_integer, check_range
from lit_loaders._base.errors import ImageError, SetupError, UsageError
from lit_loaders._base.seeding import Seeds, seeds_at
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.base import Crop, ResizingCrop, Size, Step, as_size, random_stream
from lit_loaders.transforms.resize import INTERPOLATIONS, OPENCV_INTERPOLATIONS, shrink_factor
from lit_loaders.transforms.torch_resize import mirror

# (top, left)
Offset = tuple[int, int]

# Like RandomResizedCrop, TrainCrop falls back to a centre crop after this many boxes that do not fit.
_BOX_ATTEMPTS = 10
# Keeps a quotient that should be a whole number from being rounded down to the one below.
_ROUNDING_SLACK = 1e-6
# PadCrop splits 64 random bits into the top offset, the left offset and the flip, from the lowest bit up.
_OFFSET_BITS = 20
_FLIP_BITS = 24


def torchvision_mode(interpolation: str) -> Any:
    """The InterpolationMode of torchvision that is closest to one of our filters."""
    if "cubic" in interpolation:
        return transforms.InterpolationMode.BICUBIC
    return transforms.InterpolationMode.BILINEAR


@dataclass(frozen=True, kw_only=True)
class TrainCrop(ResizingCrop):
    """A random crop that is resized and flipped, as by torchvision's RandomResizedCrop and RandomHorizontalFlip.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
        scale: The lower and upper bounds of the crop's area, as a fraction of the image's area.
        ratio: The lower and upper bounds of the crop's aspect ratio, which is its width over its height.
        flip: The probability of a horizontal flip.
        interpolation: "bilinear" or "bicubic", which are antialiased, "random" for either, or one of OpenCV's filters.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: float = 0.5
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("interpolation", self.interpolation, [*INTERPOLATIONS, "random"])
        check_range("flip", self.flip, 0, 1)
        object.__setattr__(self, "scale", _as_bounds("scale", self.scale, may_start_at_zero=True))
        object.__setattr__(self, "ratio", _as_bounds("ratio", self.ratio, may_start_at_zero=False))

    def choose(self, height: int, width: int, seed: int) -> tuple[Box, bool]:
        """Returns the box to crop from an image of this size, and whether to flip it."""
        draw = random_stream(seed)
        flip = draw() < self.flip
        min_scale, max_scale = self.scale
        min_ratio, max_ratio = self.ratio
        for _ in range(_BOX_ATTEMPTS):
            area = height * width * (min_scale + (max_scale - min_scale) * draw())
            aspect_ratio = min_ratio * (max_ratio / min_ratio) ** draw()  # uniform on a logarithmic scale
            rows = round(math.sqrt(area / aspect_ratio))
            columns = round(math.sqrt(area * aspect_ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top = int(draw() * (height - rows + 1))
                left = int(draw() * (width - columns + 1))
                return Box(top, left, top + rows, left + columns), flip
        return self._centre_box(height, width), flip

    def _centre_box(self, height: int, width: int) -> Box:
        """The largest centred box whose aspect ratio is within the bounds."""
        min_ratio, max_ratio = self.ratio
        rows = max(1, min(height, round(width / min_ratio)))
        columns = max(1, min(width, round(height * max_ratio)))
        top = (height - rows) // 2
        left = (width - columns) // 2
        return Box(top, left, top + rows, left + columns)

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling:
        box, flip = self.choose(image.height, image.width, seed)
        interpolation = self.interpolation
        if interpolation == "random":
            # The seed's parity decides, so that this choice takes no draw and the boxes stay the same.
            interpolation = "bicubic" if seed.bit_count() % 2 else "bilinear"
        rows, columns = size
        reduction = min((box.bottom - box.top) / rows, (box.right - box.left) / columns)
        shrink = shrink_factor(image, interpolation, reduction, headroom=1.5)
        return Resampling(box, size, (0, 0), interpolation, flip, shrink)

    def torchvision_steps(self, size: Size) -> list[Step]:
        crop = transforms.RandomResizedCrop(size, self.scale, self.ratio, torchvision_mode(self.interpolation))
        return [crop, transforms.RandomHorizontalFlip(self.flip)]


def _as_bounds(name: str, value: Any, *, may_start_at_zero: bool) -> tuple[float, float]:
    """Checks the argument `name`, which is (low, high), and returns it as floats."""
    with contextlib.suppress(TypeError, ValueError):  # it is not a pair of numbers
        low, high = value
        is_low_valid = low > 0 or (may_start_at_zero and low == 0)
        if is_low_valid and low <= high and high > 0:
            return float(low), float(high)
    raise UsageError(f"{name} must be (low, high) with 0 < low <= high, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class EvalCrop(ResizingCrop):
    """A resize and a centre crop, as by torchvision's Resize and CenterCrop.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
        fraction: The share of the short side that is kept. The image is resized to size / fraction.
        resize: The short side, or (height, width), to resize to. It takes the place of `fraction`.
        interpolation: "bilinear" or "bicubic", which are antialiased, or one of OpenCV's filters.
    """

    fraction: float = 0.875
    resize: int | Size | None = None
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_range("fraction", self.fraction, 0.01, 1)
        if isinstance(self.resize, int):
            short_side, _ = as_size("resize", self.resize)
            object.__setattr__(self, "resize", short_side)
        elif self.resize is not None:
            object.__setattr__(self, "resize", as_size("resize", self.resize))

    @property
    def is_random(self) -> bool:
        return False

    @property
    def stretches(self) -> bool:
        """Whether the resize changes the aspect ratio."""
        return isinstance(self.resize, tuple)

    def at_size(self, old_size: Size, size: Size) -> "EvalCrop":
        """Returns a crop that keeps the same share of the image at `size` as this one keeps at `old_size`."""
        if self.resize is None:
            return self
        if isinstance(self.resize, int):
            return replace(self, resize=None, fraction=max(old_size) / self.resize)
        rows = self.resize[0] * size[0] // old_size[0]
        columns = self.resize[1] * size[1] // old_size[1]
        return replace(self, resize=(rows, columns))

    def resized(self, height: int, width: int, size: Size) -> Size:
        """The size to which an image is resized before a crop of `size` is cut from it."""
        if isinstance(self.resize, tuple):
            rows, columns = self.resize
        else:
            rows, columns = self._resized_keeping_ratio(height, width, size)
        if rows < size[0] or columns < size[1]:
            raise SetupError(f"resize={self.resize} gives {rows} x {columns}, which is smaller than the crop {size}.")
        return rows, columns

    def _resized_keeping_ratio(self, height: int, width: int, size: Size) -> Size:
        """The smallest size with the image's aspect ratio that covers `resize`, or else `size / fraction`."""
        if isinstance(self.resize, int):
            min_rows = self.resize
            min_columns = self.resize
        else:
            min_rows = int(size[0] / self.fraction + _ROUNDING_SLACK)
            min_columns = int(size[1] / self.fraction + _ROUNDING_SLACK)

        # Albumentations rounds the long side to the nearest pixel, and torchvision rounds it down.
        if self.interpolation in OPENCV_INTERPOLATIONS:
            scale = max(min_rows / height, min_columns / width)
            return round(height * scale), round(width * scale)
        if min_rows * width >= min_columns * height:
            return min_rows, min_rows * width // height
        return min_columns * height // width, min_columns

    def choose(self, spare_rows: int, spare_columns: int, seed: int) -> tuple[Offset, bool]:
        """Returns the crop's offset in a resized image that is this much larger than it, and whether to flip it."""
        # Albumentations rounds the offset down, and torchvision rounds it to the nearest pixel.
        if self.interpolation in OPENCV_INTERPOLATIONS:
            return (spare_rows // 2, spare_columns // 2), False
        return (round(spare_rows / 2), round(spare_columns / 2)), False

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling:
        whole_box = (0, 0, image.height, image.width)
        # Every image in a cache of finished crops needs only to be copied.
        if self.resize == size == (image.height, image.width) and not self.is_random:
            return Resampling(whole_box, size)
        rows, columns = self.resized(image.height, image.width, size)
        offset, flip = self.choose(rows - size[0], columns - size[1], seed)
        reduction = min(image.height / rows, image.width / columns)
        shrink = shrink_factor(image, self.interpolation, reduction, headroom=2)
        return Resampling(whole_box, (rows, columns), offset, self.interpolation, flip, shrink)

    def torchvision_steps(self, size: Size) -> list[Step]:
        resized_size = self.resize or int(max(size) / self.fraction)
        resize = transforms.Resize(resized_size, torchvision_mode(self.interpolation))
        return [resize, transforms.CenterCrop(size)]

    def renders_batches(self, image_size: Size, size: Size) -> bool:
        # Only a crop that changes nothing can be applied to a whole batch.
        if self.is_random or image_size != size:
            return False
        height, width = image_size
        return self.resized(height, width, size) == size

    def render_batch(self, images: Array, seeds: Seeds, out: Array) -> None:
        out[:] = images

    def saved(self) -> dict[str, Any]:
        fields = super().saved()
        if type(self) is EvalCrop:
            return _compat.eval_crop_as_first_release_saved_it(fields)
        return fields


@dataclass(frozen=True, kw_only=True)
class ResizeRandomCrop(EvalCrop):
    """The fused form of a recipe's Resize, RandomCrop and RandomHorizontalFlip. It is not exported."""

    flip: float = 0.0

    @property
    def is_random(self) -> bool:
        return True

    def choose(self, spare_rows: int, spare_columns: int, seed: int) -> tuple[Offset, bool]:
        draw = random_stream(seed)
        top = int(draw() * (spare_rows + 1))
        left = int(draw() * (spare_columns + 1))
        flip = draw() < self.flip
        return (top, left), flip

    def torchvision_steps(self, size: Size) -> list[Step]:
        resize, _centre_crop = super().torchvision_steps(size)
        return [resize, transforms.RandomCrop(size), transforms.RandomHorizontalFlip(self.flip)]


@dataclass(frozen=True, kw_only=True)
class KeepRatioCrop(EvalCrop):
    """The fused form of timm's ResizeKeepRatio and a centre crop. `resize` is the minimum (height, width)."""

    @property
    def stretches(self) -> bool:
        return False

    def resized(self, height: int, width: int, size: Size) -> Size:
        min_rows, min_columns = as_size("resize", self.resize)
        reduction = min(height / min_rows, width / min_columns)
        return round(height / reduction), round(width / reduction)


@dataclass(frozen=True, kw_only=True)
class RoundedDownCrop(EvalCrop):
    """The fused form of a Hugging Face image processor, which rounds the crop's offset down."""

    def choose(self, spare_rows: int, spare_columns: int, seed: int) -> tuple[Offset, bool]:
        return (spare_rows // 2, spare_columns // 2), False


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
        _, height, width, channels = images.shape
        if images.shape != out.shape:
            raise ImageError(
                f"PadCrop does not resize, and the image is {height} x {width} where the size is {out.shape[1:3]}. "
                "Set image_size to match, or use TrainCrop"
            )
        random_bits = seeds_at(0, seeds)
        tops = self._offsets(random_bits)
        lefts = self._offsets(random_bits >> np.uint64(_OFFSET_BITS))
        out[:] = self._pad_and_crop(images, tops, lefts)

        flip_draws = random_bits >> np.uint64(2 * _OFFSET_BITS)
        flipped_indices = np.flatnonzero(flip_draws < self.flip * (1 << _FLIP_BITS))
        if len(flipped_indices) > 0:
            # Stacked into one tall image, they are all flipped in one call.
            stacked = out[flipped_indices].reshape(-1, width, channels)
            mirror(stacked)
            out[flipped_indices] = stacked.reshape(-1, height, width, channels)

    def _offsets(self, random_bits: np.ndarray) -> np.ndarray:
        """Turns the lowest bits of each number into an offset from 0 to twice the padding."""
        lowest_bits = random_bits & np.uint64((1 << _OFFSET_BITS) - 1)
        return np.asarray(lowest_bits.astype(np.int64) % (2 * self.padding + 1))

    def _pad_and_crop(self, images: Array, tops: np.ndarray, lefts: np.ndarray) -> Array:
        count, height, width, channels = images.shape
        padding = self.padding
        padded = np.zeros((count, height + 2 * padding, width + 2 * padding, channels), np.uint8)
        padded[:, padding : padding + height, padding : padding + width] = images

        # With the columns and channels as one axis, each row of a crop is copied in one piece.
        rows = padded.reshape(count, height + 2 * padding, -1)
        windows = np.lib.stride_tricks.sliding_window_view(rows, (height, width * channels), axis=(1, 2))
        crops: Array = windows[np.arange(count), tops, lefts * channels]
        return crops.reshape(images.shape)
