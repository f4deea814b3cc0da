"""The crop that resizes the whole image, and cuts nothing off."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ImageOps
from torchvision import transforms

from lit_loaders._base.checks import check_choice, check_integer, check_range
from lit_loaders._base.errors import SetupError
from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.base import Crop, Size, Step, random_stream
from lit_loaders.transforms.crops import torchvision_mode
from lit_loaders.transforms.resize import INTERPOLATIONS, resample, shrink_factor


@dataclass(frozen=True, kw_only=True)
class WholeImage(Crop):
    """A resize that keeps all of the image, for data in which the edges matter.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
        fit: "pad" keeps the aspect ratio, and centres the image between two bars. "stretch" fills the output.
        fill: The bars' value from 0 to 255, or one for each channel.
        flip: The probability of a horizontal flip.
        vflip: The probability of a vertical flip.
        interpolation: "bilinear" or "bicubic", which are antialiased, or one of OpenCV's filters.
    """

    fit: str = "pad"
    fill: int | tuple[int, ...] = 0
    flip: float = 0
    vflip: float = 0
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("fit", self.fit, ["pad", "stretch"])
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_range("flip", self.flip, 0, 1)
        check_range("vflip", self.vflip, 0, 1)
        if isinstance(self.fill, list):
            object.__setattr__(self, "fill", tuple(self.fill))
        if isinstance(self.fill, tuple) and len(self.fill) > 0:
            for value in self.fill:
                _check_fill(value)
        else:
            _check_fill(self.fill)

    @property
    def is_random(self) -> bool:
        return 0 < self.flip < 1 or 0 < self.vflip < 1

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling | None:
        plan, is_upside_down = self._plan(image, seed, size)
        # A Resampling can neither add bars nor flip vertically.
        has_bars = plan.resized != size
        if has_bars or is_upside_down:
            return None
        return plan

    def render(self, image: LazyImage, seed: int, out: Array) -> None:
        height, width, channels = out.shape
        if np.size(self.fill) not in (1, channels):
            raise SetupError(f"fill={self.fill} needs one value, or one for each of the {channels} channel(s).")
        plan, is_upside_down = self._plan(image, seed, (height, width))
        rows, columns = plan.resized
        pixels = np.empty((rows, columns, channels), np.uint8)
        resample(image, plan, pixels)
        if is_upside_down:
            pixels = pixels[::-1]

        # numpy repeats a row far faster than a pixel.
        out[:] = np.full((width, channels), self.fill, np.uint8)
        top = (height - rows) // 2
        left = (width - columns) // 2
        out[top : top + rows, left : left + columns] = pixels

    def torchvision_steps(self, size: Size) -> list[Step]:
        fit: Step
        if self.fit == "stretch":
            fit = transforms.Resize(size, torchvision_mode(self.interpolation))
        else:
            height, width = size
            fit = functools.partial(ImageOps.pad, size=(width, height), color=self.fill)
        return [fit, transforms.RandomHorizontalFlip(self.flip), transforms.RandomVerticalFlip(self.vflip)]

    def _plan(self, image: LazyImage, seed: int, size: Size) -> tuple[Resampling, bool]:
        """Returns the Resampling of the image without its bars, and whether to flip the result vertically."""
        rows, columns = size
        if self.fit == "pad":
            scale = min(rows / image.height, columns / image.width)
            rows = max(1, round(image.height * scale))
            columns = max(1, round(image.width * scale))
        reduction = min(image.height / rows, image.width / columns)
        shrink = shrink_factor(image, self.interpolation, reduction, headroom=2)

        # A seed gives the same flips in every release, so the order of these draws must not change.
        draw = random_stream(seed)
        flip = draw() < self.flip
        is_upside_down = draw() < self.vflip

        whole_box = (0, 0, image.height, image.width)
        plan = Resampling(whole_box, (rows, columns), (0, 0), self.interpolation, flip, shrink)
        return plan, is_upside_down


def _check_fill(value: Any) -> None:
    check_integer("fill", value, 0)
    check_range("fill", value, 0, 255)
