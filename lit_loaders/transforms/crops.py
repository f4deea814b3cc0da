"""The crops that cut a part out of an image."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torchvision import transforms

from lit_loaders._base.checks import check_choice, check_integer, check_range
from lit_loaders._base.errors import ImageError, SetupError, UsageError
from lit_loaders._base.seeding import Seeds, seeds_at
from lit_loaders._base.serialization import TARGET
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.base import Crop, ResizingCrop, Size, Step, as_size, draws, shrink_factor
from lit_loaders.transforms.resize import INTERPOLATIONS, OPENCV_INTERPOLATIONS
from lit_loaders.transforms.torch_resize import mirror


def torchvision_mode(interpolation: str) -> Any:
    """The nearest of torchvision's filters."""
    return transforms.InterpolationMode("bicubic" if "cubic" in interpolation else "bilinear")


@dataclass(frozen=True, kw_only=True)
class TrainCrop(ResizingCrop):
    """A random crop that is resized and flipped, as by torchvision's RandomResizedCrop and RandomHorizontalFlip.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
        scale: The least and the greatest share of the image's area that the crop covers.
        ratio: The least and the greatest width of the crop over its height.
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
        for name in ("scale", "ratio"):
            bounds = tuple(getattr(self, name))
            if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] or not bounds[name == "scale"]:
                raise UsageError(f"{name} must be (low, high) with 0 < low <= high, not {bounds}.")
            object.__setattr__(self, name, (float(bounds[0]), float(bounds[1])))

    def choose(self, height: int, width: int, seed: int) -> tuple[Box, bool]:
        """The box that a seed gives, and whether it is flipped."""
        draw = draws(seed)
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
        interpolation = self.interpolation
        if interpolation == "random":
            interpolation = "bicubic" if seed.bit_count() % 2 else "bilinear"
        return Resampling(box, size, (0, 0), interpolation, flip, shrink_factor(image, interpolation, reduction, 1.5))

    def torchvision_steps(self, size: Size) -> list[Step]:
        crop = transforms.RandomResizedCrop(size, self.scale, self.ratio, torchvision_mode(self.interpolation))
        return [crop, transforms.RandomHorizontalFlip(self.flip)]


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
        if self.resize is not None:
            sides = as_size("resize", self.resize)
            object.__setattr__(self, "resize", sides[0] if isinstance(self.resize, int) else sides)

    @property
    def is_random(self) -> bool:
        return False

    def at_size(self, own: Size, size: Size) -> "EvalCrop":
        """The crop that keeps the same share of the image at `size` as this one does at its `own` size."""
        if isinstance(self.resize, tuple):
            return replace(self, resize=(self.resize[0] * size[0] // own[0], self.resize[1] * size[1] // own[1]))
        return self if self.resize is None else replace(self, resize=None, fraction=max(own) / self.resize)

    def resized(self, height: int, width: int, size: Size) -> Size:
        rows, columns = self.resize if isinstance(self.resize, tuple) else self.covering(height, width, size)
        if rows < size[0] or columns < size[1]:
            raise SetupError(f"resize={self.resize} gives {rows} x {columns}, which is smaller than the crop {size}.")
        return rows, columns

    def covering(self, height: int, width: int, size: Size) -> Size:
        """The size to resize to where the aspect is kept. With OpenCV's filters, it is rounded as by Albumentations."""
        least_rows, least_columns = (
            self.resize if isinstance(self.resize, int) else int(side / self.fraction + 1e-6) for side in size
        )
        if self.interpolation in OPENCV_INTERPOLATIONS:
            scale = max(least_rows / height, least_columns / width)
            return round(height * scale), round(width * scale)
        if least_rows * width >= least_columns * height:
            return least_rows, least_rows * width // height
        return least_columns * height // width, least_columns

    def choose(self, spare_rows: int, spare_columns: int, seed: int) -> tuple[Size, bool]:
        """Where in the resized image the crop starts, and whether it is flipped."""
        if self.interpolation in OPENCV_INTERPOLATIONS:
            return (spare_rows // 2, spare_columns // 2), False
        return (round(spare_rows / 2), round(spare_columns / 2)), False

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling:
        # This holds for every image of a cache of finished crops.
        if self.resize == size == (image.height, image.width) and not self.is_random:
            return Resampling((0, 0, *size), size)
        rows, columns = self.resized(image.height, image.width, size)
        offset, flip = self.choose(rows - size[0], columns - size[1], seed)
        shrink = shrink_factor(image, self.interpolation, min(image.height / rows, image.width / columns), 2)
        return Resampling((0, 0, image.height, image.width), (rows, columns), offset, self.interpolation, flip, shrink)

    def torchvision_steps(self, size: Size) -> list[Step]:
        mode = torchvision_mode(self.interpolation)
        return [transforms.Resize(self.resize or int(max(size) / self.fraction), mode), transforms.CenterCrop(size)]

    def renders_batches(self, image_size: Size, size: Size) -> bool:
        return not self.is_random and image_size == size == self.resized(*image_size, size)

    def render_batch(self, images: Array, seeds: Seeds, out: Array) -> None:
        out[:] = images

    def saved(self) -> dict[str, Any]:
        # Checkpoint state 1 knew no other crop, so it does not name this one.
        return {name: value for name, value in super().saved().items() if name != TARGET or type(self) is not EvalCrop}


@dataclass(frozen=True, kw_only=True)
class ResizeRandomCrop(EvalCrop):
    """The fused form of a recipe's Resize, RandomCrop and flip. It is not exported."""

    flip: float = 0.0

    @property
    def is_random(self) -> bool:
        return True

    def choose(self, spare_rows: int, spare_columns: int, seed: int) -> tuple[Size, bool]:
        draw = draws(seed)
        return (int(draw() * (spare_rows + 1)), int(draw() * (spare_columns + 1))), draw() < self.flip

    def torchvision_steps(self, size: Size) -> list[Step]:
        resize = super().torchvision_steps(size)[0]
        return [resize, transforms.RandomCrop(size), transforms.RandomHorizontalFlip(self.flip)]


@dataclass(frozen=True, kw_only=True)
class KeepRatioCrop(EvalCrop):
    """The fused form of timm's ResizeKeepRatio and a centre crop. `resize` is the least (height, width)."""

    def resized(self, height: int, width: int, size: Size) -> Size:
        least_rows, least_columns = as_size("resize", self.resize)
        reduction = min(height / least_rows, width / least_columns)
        return round(height / reduction), round(width / reduction)


@dataclass(frozen=True, kw_only=True)
class RoundedDownCrop(EvalCrop):
    """The fused form of a Hugging Face image processor, which rounds the crop's offset down."""

    def choose(self, spare_rows: int, spare_columns: int, seed: int) -> tuple[Size, bool]:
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
        count, height, width, channels = images.shape
        if images.shape != out.shape:
            raise ImageError(
                f"PadCrop does not resize, and the image is {height} x {width} where the size is {out.shape[1:3]}. "
                "Set image_size to match, or use TrainCrop"
            )
        bits, pad = seeds_at(0, seeds), self.padding
        tops, lefts = (((bits >> np.uint64(shift)) & np.uint64(0xFFFFF)).astype(np.int64) for shift in (0, 20))
        flipped = np.flatnonzero((bits >> np.uint64(40)) < self.flip * (1 << 24))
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
