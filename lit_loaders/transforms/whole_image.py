"""The crop that cuts nothing."""

from dataclasses import dataclass

import numpy as np
from PIL import ImageOps
from torchvision import transforms

from lit_loaders._base.checks import check_choice, check_integer, check_range
from lit_loaders._base.errors import SetupError
from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.base import Crop, Size, Step, draws, shrink_factor
from lit_loaders.transforms.crops import torchvision_mode
from lit_loaders.transforms.resize import INTERPOLATIONS, resample


@dataclass(frozen=True, kw_only=True)
class WholeImage(Crop):
    """A resize that keeps all of the image, for data in which the edges matter.

    Args:
        size: The output size, as one side or (height, width). By default it is the DataModule's.
        then: A transform on PIL images, or a list of them, to run after the crop.
        fit: "pad" keeps the aspect, and centres the image between two bars. "stretch" fills the output.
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
        for value in self.fill if isinstance(self.fill, tuple) and self.fill else [self.fill]:
            check_integer("fill", value, 0)
            check_range("fill", value, 0, 255)

    @property
    def is_random(self) -> bool:
        return 0 < self.flip < 1 or 0 < self.vflip < 1

    def resampling(self, image: LazyImage, seed: int, size: Size) -> Resampling | None:
        plan, is_upside_down = self._plan(image, seed, size)
        return plan if plan.resized == size and not is_upside_down else None

    def render(self, image: LazyImage, seed: int, out: Array) -> None:
        height, width, channels = out.shape
        if np.size(self.fill) not in (1, channels):
            raise SetupError(f"fill={self.fill} needs one value, or one for each of the {channels} channel(s).")
        plan, is_upside_down = self._plan(image, seed, (height, width))
        rows, columns = plan.resized
        resample(image, plan, pixels := np.empty((rows, columns, channels), np.uint8))
        out[:] = np.full((width, channels), self.fill, np.uint8)  # numpy repeats a row far faster than a pixel
        top, left = (height - rows) // 2, (width - columns) // 2
        out[top : top + rows, left : left + columns] = pixels[::-1] if is_upside_down else pixels

    def torchvision_steps(self, size: Size) -> list[Step]:
        resize = transforms.Resize(size, torchvision_mode(self.interpolation))
        fit = resize if self.fit == "stretch" else lambda image: ImageOps.pad(image, size[::-1], color=self.fill)
        return [fit, transforms.RandomHorizontalFlip(self.flip), transforms.RandomVerticalFlip(self.vflip)]

    def _plan(self, image: LazyImage, seed: int, size: Size) -> tuple[Resampling, bool]:
        """The resampling of the image without its bars, and whether it is then turned upside down."""
        if self.fit == "pad":
            scale = min(size[0] / image.height, size[1] / image.width)
            size = max(1, round(image.height * scale)), max(1, round(image.width * scale))
        shrink = shrink_factor(image, self.interpolation, min(image.height / size[0], image.width / size[1]), 2)
        draw = draws(seed)
        plan = Resampling(
            (0, 0, image.height, image.width), size, (0, 0), self.interpolation, draw() < self.flip, shrink
        )
        return plan, draw() < self.vflip
