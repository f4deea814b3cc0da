"""Antialiased resizing that matches Pillow's, through torch's SIMD kernel for uint8."""

from typing import Any

import numpy as np
import torch

from lit_loaders.images.lazy import Array

# `interpolate` runs the same kernels, but cannot write into the batch, and that costs a third more.
KERNELS: dict[str, Any] = {
    "bilinear": torch._C._nn._upsample_bilinear2d_aa,
    "bicubic": torch._C._nn._upsample_bicubic2d_aa,
}


def _as_batch(pixels: Array) -> torch.Tensor:
    """1 x C x H x W with the exact channels-last strides, which select the fast kernel."""
    height, width, channels = pixels.shape
    strides = (height * width * channels, 1, width * channels, channels)
    return torch.from_numpy(pixels).as_strided((1, channels, height, width), strides)


def _own(pixels: Array) -> Array:
    return pixels if pixels.flags.c_contiguous and pixels.flags.writeable else pixels.copy()


def resize(
    pixels: Array, out: Array, interpolation: str, zoom: tuple[float, float] | tuple[None, None] = (None, None)
) -> None:
    """Fills `out`. With a `zoom` (down, across), both top left corners meet and the far edges need not."""
    if pixels.shape == out.shape:
        np.copyto(out, pixels)
    else:
        KERNELS[interpolation](_as_batch(_own(pixels)), out.shape[:2], False, *zoom, out=_as_batch(out))


def mirror(pixels: Array) -> None:
    """Flips in place. numpy takes ten times as long over three-byte pixels."""
    batch = _as_batch(pixels)
    batch.copy_(batch.flip(3))
