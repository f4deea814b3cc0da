"""Float images that travel as uint8 pixels. The loader converts, normalises and erases them on the device."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_loaders.images.lazy import Array
from lit_loaders.kernel import operations
from lit_loaders.kernel.library import kernel
from lit_loaders.transforms.normalization import Normalization

# For any byte, the product with this is exact. Adding the product with the rest of 1 / 255 then rounds only once, and
# so gives the same float as a division.
_EXACT_PART = 0x010101 / (1 << 24)


class Conversion(NamedTuple):
    """The arithmetic of a library's steps from uint8 to normalised floats, which is followed to the last bit.

    Attributes:
        divides: True if they divide by 255, and False if they multiply by 1 / 255.
        normalization: The mean and std. Each has one value for each channel.
    """

    divides: bool
    normalization: Normalization

    @classmethod
    def to_unit_range(cls, channels: int, divides: bool) -> "Conversion":
        """The conversion to floats from 0 to 1."""
        return cls(divides, ((0.0,) * channels, (1.0,) * channels))


class Erasure(NamedTuple):
    """A rectangle of a float image that is overwritten. `values` are C x H x W floats, or broadcast to that."""

    rows: slice
    columns: slice
    values: np.ndarray


class PendingFloats:
    """A C x H x W float image within a sample, as H x W x C pixels and the steps that are still to be applied."""

    def __init__(self, pixels: Array, conversion: Conversion, erasures: Sequence[Erasure] = ()) -> None:
        self.pixels = pixels
        self.conversion = conversion
        self.erasures = erasures

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.compute(channels_last=False)

    def compute(self, channels_last: bool) -> np.ndarray:
        """Returns the floats, in new memory."""
        height, width, channels = self.pixels.shape
        if channels_last:
            out = np.empty((height, width, channels), np.float32).transpose(2, 0, 1)
        else:
            out = np.empty((channels, height, width), np.float32)
        self.write(out)
        return out

    def equals(self, floats: np.ndarray) -> bool:
        """Whether a C x H x W float32 array holds this image."""
        native_kernel = kernel()
        is_planar = floats.flags.c_contiguous
        in_memory_order = floats if is_planar else floats.transpose(1, 2, 0)
        has_same_shape = floats.shape == self.pixels.transpose(2, 0, 1).shape
        if native_kernel is None or self.erasures or not has_same_shape or not in_memory_order.flags.carray:
            return np.array_equal(floats, self.compute(channels_last=not is_planar))
        scalings = _scalings(self.conversion).tobytes()
        return operations.are_floats_of(native_kernel, self.pixels, scalings, in_memory_order, is_planar)

    def write(self, out: np.ndarray) -> None:
        """Writes the floats into a C x H x W array, which is contiguous or has channels-last strides."""
        scalings = _scalings(self.conversion)
        native_kernel = kernel()
        if native_kernel is None:
            scale, fine_scale, mean, std = scalings.T[:, :, None, None]
            planes = self.pixels.transpose(2, 0, 1).astype(np.float32)
            np.divide(planes * scale + planes * fine_scale - mean, std, out=out)
        elif out.flags.c_contiguous:
            operations.to_floats(native_kernel, self.pixels, scalings.tobytes(), out, is_planar=True)
        else:
            in_memory_order = out.transpose(1, 2, 0)
            operations.to_floats(native_kernel, self.pixels, scalings.tobytes(), in_memory_order, is_planar=False)
        for erasure in self.erasures:
            out[:, erasure.rows, erasure.columns] = erasure.values


@functools.lru_cache(maxsize=64)
def _scalings(conversion: Conversion) -> np.ndarray:
    """C x 4 floats, which are kernel.h's Scaling for each channel."""
    scale = _EXACT_PART if conversion.divides else 1 / 255
    fine_scale = 1 / 255 - scale
    means, stds = conversion.normalization
    return np.array([(scale, fine_scale, mean, std) for mean, std in zip(means, stds, strict=True)], np.float32)
