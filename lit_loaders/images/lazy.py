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
    """A rectangle of pixels. `bottom` and `right` are exclusive, like the end of a slice."""

    top: int
    left: int
    bottom: int
    right: int


class LazyImage(ABC):
    """An image whose size is known, and whose pixels are decoded when a region is requested.

    Attributes:
        height: The height of the upright image.
        width: The width of the upright image.
        seconds: The total time spent on this image in decoders and in the native kernel.
        notices: Warnings about the image. The caller shows them, since it knows the sample's name.
        kernel_input: The file, if it is a JPEG that the kernel may be able to decode.
        is_declined: Whether the image is a JPEG that the kernel leaves to another decoder.
        was_scaled: Whether its values had another type than uint8, and were scaled to that.
    """

    height: int
    width: int
    seconds = 0.0
    notices: Sequence[Notice] = ()
    kernel_input: Jpeg | None = None
    is_declined = False
    was_scaled = False

    def can_shrink(self, factor: int) -> bool:
        """Whether the decoder can deliver the image `factor` times smaller, at a lower cost."""
        return False

    def region(self, box: Box, shrink: int = 1) -> Array:
        """Returns the H x W x C pixels of a box, which may be read-only and strided.

        The image is decoded `shrink` times smaller, and the box is in the coordinates of that smaller image.
        """
        start_time = time.perf_counter()
        pixels = self._decode(box, shrink)
        self.seconds += time.perf_counter() - start_time
        return pixels

    def whole(self) -> Array:
        """Returns all H x W x C pixels."""
        return self.region(Box(0, 0, self.height, self.width))

    def decode_and_verify(self) -> Array:
        """Returns all pixels, after every check for damage that the format allows."""
        return self.whole()

    @abstractmethod
    def _decode(self, box: Box, shrink: int) -> Array:
        """Implements `region`, which adds the timing."""


class DecodedImage(LazyImage):
    """A LazyImage whose pixels are in memory already."""

    def __init__(self, pixels: Array, notices: Sequence[Notice] = (), was_scaled: bool = False) -> None:
        self._pixels = pixels
        self.was_scaled = was_scaled
        self.notices = notices
        self.height, self.width = pixels.shape[:2]

    def _decode(self, box: Box, shrink: int) -> Array:
        return self._pixels[box.top : box.bottom, box.left : box.right]


def check_size(height: int, width: int, options: DecodeOptions) -> None:
    """Raises an ImageError if an image is empty, or has more than `options.max_pixels` pixels."""
    if height == 0 or width == 0:
        raise ImageError(f"the image is {width} x {height} pixels")
    if height * width > options.max_pixels:
        raise ImageError(
            f"the image claims {width} x {height} pixels, over the limit of {options.max_pixels:,}. "
            "If that is real, raise decode={'max_pixels': ...}"
        )
