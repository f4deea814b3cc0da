"""Images whose pixels are decoded on demand."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lit_loaders._base.errors import ImageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.kernel.renderer import Array as Array
from lit_loaders.kernel.renderer import Jpeg

Buffer = bytes | bytearray | memoryview


class Box(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` lie just outside it."""

    top: int
    left: int
    bottom: int
    right: int


class LazyImage(ABC):
    """An image whose size is known, and whose pixels are decoded when a region is asked for.

    `height` and `width` are those of the upright image. `seconds` adds up the time spent decoding, and in the native
    kernel. `notices` are for the user, and whoever knows the sample's name shows them. `jpeg` is the file, if the
    kernel may be able to decode it, and `is_declined` says that the kernel leaves this JPEG to another decoder.
    """

    height: int
    width: int
    seconds = 0.0
    notices: Sequence[Notice] = ()
    jpeg: Jpeg | None = None
    is_declined = False

    def can_shrink(self, factor: int) -> bool:
        """Whether the decoder can deliver the image `factor` times smaller, at a lower cost."""
        return False

    def region(self, box: Box, shrink: int = 1) -> Array:
        """H x W x C pixels of `box`, on the grid of the shrunk image. They may be read-only, and strided."""
        began = time.perf_counter()
        pixels = self._decode(box, shrink)
        self.seconds += time.perf_counter() - began
        return pixels

    def whole(self) -> Array:
        return self.region(Box(0, 0, self.height, self.width))

    def verified(self) -> Array:
        """The whole image, after every check for damage that its format allows."""
        return self.whole()

    @abstractmethod
    def _decode(self, box: Box, shrink: int) -> Array: ...


class DecodedImage(LazyImage):
    """A LazyImage whose pixels are in memory already."""

    def __init__(self, pixels: Array, notices: Sequence[Notice] = ()) -> None:
        self._pixels = pixels
        self.notices = notices
        self.height, self.width = pixels.shape[:2]

    def _decode(self, box: Box, shrink: int) -> Array:
        return self._pixels[box.top : box.bottom, box.left : box.right]


def check_size(height: int, width: int, options: DecodeOptions) -> None:
    if not height or not width:
        raise ImageError(f"the image is {width} x {height} pixels")
    if height * width > options.max_pixels:
        raise ImageError(
            f"the image claims {width} x {height} pixels, over the limit of {options.max_pixels:,}. "
            "If that is real, raise decode={'max_pixels': ...}"
        )
