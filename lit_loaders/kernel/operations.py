"""The kernel's operations on grey and RGB pixels. Each function here packs one, and `apply` runs a chain of them.

A function returns None for arguments beyond the kernel's limits. The caller then leaves the work to the library.
"""

import enum
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_loaders.kernel.library import Kernel
from lit_loaders.kernel.renderer import Array

# One of kernel.h's Operations.
Operation = bytes

# The limits and the layouts in kernel.h.
CHANNELS = (1, 3)
_MAX_SIDE = 1 << 14
_MAX_PIXELS = 1 << 26
_MAX_BLUR_RADIUS = 63
_MAX_FACTOR = 1000
_OPERATION = struct.Struct("=q768s")
_CHAIN = struct.Struct("@PPq4i")
_BOX_BLUR = struct.Struct("=2fi")
_GAUSSIAN_WEIGHTS = struct.Struct(f"={4 * (_MAX_BLUR_RADIUS + 1)}s")
_SCALING_BYTES = 16
_WARP = struct.Struct("=6d3i4s")

# Pillow approximates a Gaussian with this many box blurs.
_GAUSSIAN_PASSES = 3
# A weight below this, relative to the centre's, changes a pixel by less than a hundredth of a grey level.
_NEGLIGIBLE_WEIGHT = 2e-5


class Kind(enum.IntEnum):
    """The kinds of operation, in the order of kernel.h."""

    LOOK_UP = 0
    BRIGHTNESS = enum.auto()
    CONTRAST = enum.auto()
    SATURATION = enum.auto()
    SHARPNESS = enum.auto()
    HUE = enum.auto()
    TO_GREY = enum.auto()
    TO_RGB = enum.auto()
    MIRROR = enum.auto()
    BOX_BLUR = enum.auto()
    GAUSSIAN_BLUR = enum.auto()
    WARP = enum.auto()


TO_GREY = _OPERATION.pack(Kind.TO_GREY, b"")
TO_RGB = _OPERATION.pack(Kind.TO_RGB, b"")
MIRROR = _OPERATION.pack(Kind.MIRROR, b"")


def fits(height: int, width: int) -> bool:
    """Whether the kernel takes an image of this size."""
    return 0 < height <= _MAX_SIDE and 0 < width <= _MAX_SIDE and height * width <= _MAX_PIXELS


def look_up(tables: bytes) -> Operation:
    """Maps each channel through its 256 bytes of `tables`."""
    return _OPERATION.pack(Kind.LOOK_UP, tables)


def enhance(kind: Kind, factor: float) -> Operation | None:
    """Adjusts the brightness, contrast, saturation or sharpness, as Pillow's ImageEnhance does."""
    if not -_MAX_FACTOR <= factor <= _MAX_FACTOR:
        return None
    return _OPERATION.pack(kind, struct.pack("=f", factor))


def shift_hue(shift: int) -> Operation:
    """Adds to each pixel's hue, on a circle of 256."""
    return _OPERATION.pack(Kind.HUE, bytes([shift % 256]))


def box_blur(across: float, down: float, passes: int = 1) -> Operation | None:
    """Pillow's BoxBlur with these radii, applied `passes` times."""
    if not (0 <= across <= _MAX_BLUR_RADIUS and 0 <= down <= _MAX_BLUR_RADIUS):
        return None
    return _OPERATION.pack(Kind.BOX_BLUR, _BOX_BLUR.pack(across, down, passes))


def pillow_gaussian_blur(across: float, down: float) -> Operation | None:
    """Pillow's GaussianBlur with these standard deviations."""
    if not (0 <= across <= _MAX_BLUR_RADIUS and 0 <= down <= _MAX_BLUR_RADIUS):
        return None
    return box_blur(_box_radius(across), _box_radius(down), _GAUSSIAN_PASSES)


def _box_radius(sigma: float) -> float:
    """The radius of a box whose passes have a Gaussian's variance. Its fraction is the share of one more pixel."""
    variance = sigma * sigma / _GAUSSIAN_PASSES
    # A box of the whole radius r has the variance r (r + 1) / 3.
    whole = math.floor((math.sqrt(12 * variance + 1) - 1) / 2)
    missing = (2 * whole + 1) * (variance - whole * (whole + 1) / 3)
    return whole + missing / (2 * ((whole + 1) ** 2 - variance))


def gaussian_blur(kernel_sizes: Sequence[int], sigmas: Sequence[float]) -> Operation | None:
    """torchvision's gaussian_blur. Both arguments are for the axis across and then the axis down."""
    radii = []
    packed_weights = b""
    for size, sigma in zip(kernel_sizes, sigmas, strict=True):
        weights = [math.exp(-0.5 * (distance / sigma) ** 2) for distance in range(size // 2 + 1)]
        weights = [weight for weight in weights if weight > _NEGLIGIBLE_WEIGHT]
        if len(weights) > _MAX_BLUR_RADIUS + 1:
            return None
        total = 2 * sum(weights) - weights[0]
        shares = [weight / total for weight in weights]
        radii.append(len(weights) - 1)
        packed_weights += _GAUSSIAN_WEIGHTS.pack(struct.pack(f"={len(shares)}f", *shares))
    return _OPERATION.pack(Kind.GAUSSIAN_BLUR, struct.pack("=2i", *radii) + packed_weights)


def warp(matrix: Sequence[float], height: int, width: int, pillow_filter: int, fill: bytes) -> Operation:
    """Pillow's affine transform to an image of a size that `fits`. `fill` has a byte for each channel."""
    return _OPERATION.pack(Kind.WARP, _WARP.pack(*matrix, height, width, pillow_filter, fill))


def apply(kernel: Kernel, pixels: Array, operations: Sequence[Operation], shape: tuple[int, int, int]) -> Array:
    """Returns H x W x C pixels after the operations, which give them this shape."""
    pixels = np.ascontiguousarray(pixels)
    out = np.empty(shape, np.uint8)
    chain = _CHAIN.pack(pixels.ctypes.data, out.ctypes.data, out.size, *pixels.shape, len(operations))
    if not kernel.apply(chain, b"".join(operations)):
        raise MemoryError("The kernel has no memory for an augmentation.")
    return out


def histogram(kernel: Kernel, pixels: Array) -> list[int]:
    """The 256 counts of each channel of H x W x C pixels, in one list."""
    pixels = np.ascontiguousarray(pixels)
    height, width, channels = pixels.shape
    counts = np.empty(256 * channels, np.uint32)
    kernel.library.lit_histogram(pixels.ctypes.data, height * width, channels, counts.ctypes.data)
    values: list[int] = counts.tolist()
    return values


def to_floats(kernel: Kernel, pixels: Array, scalings: bytes, out: np.ndarray, is_planar: bool) -> None:
    """Writes H x W x C pixels as floats into `out`, which is C x H x W if `is_planar`.

    `scalings` holds one of kernel.h's Scalings for each channel.
    """
    _call_on_floats(kernel.library.lit_to_floats, pixels, scalings, out, is_planar)


def are_floats_of(kernel: Kernel, pixels: Array, scalings: bytes, floats: np.ndarray, is_planar: bool) -> bool:
    """Whether `floats` hold just what `to_floats` would write into them."""
    return bool(_call_on_floats(kernel.library.lit_are_floats_of, pixels, scalings, floats, is_planar))


def _call_on_floats(function: Any, pixels: Array, scalings: bytes, floats: np.ndarray, is_planar: bool) -> Any:
    pixels = np.ascontiguousarray(pixels)
    channels = pixels.shape[-1]
    floats_fit = floats.dtype == np.float32 and floats.size == pixels.size and floats.flags.carray
    pixels_fit = pixels.dtype == np.uint8 and channels in CHANNELS and len(scalings) == _SCALING_BYTES * channels
    if not floats_fit or not pixels_fit:
        raise ValueError("The kernel takes grey or RGB uint8 pixels, and contiguous float32 values of their size.")
    return function(pixels.ctypes.data, pixels.size // channels, channels, scalings, is_planar, floats.ctypes.data)
