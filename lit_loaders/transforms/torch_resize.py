"""Resampling without the native kernel, through torch's antialiased resize for uint8, which matches Pillow's."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders.images.jpeg import shrunk
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.images.pillow import to_pil
from lit_loaders.kernel.renderer import Resampling

# `interpolate` runs the same functions, but cannot write into the batch, and that costs a third more.
_FUNCTIONS: dict[str, Any] = {
    "bilinear": torch._C._nn._upsample_bilinear2d_aa,
    "bicubic": torch._C._nn._upsample_bicubic2d_aa,
}


def resample_with_torch(image: LazyImage, plan: Resampling, out: Array) -> None:
    """Carries out a plan that resizes a box to the output, or one that resizes the whole image and cuts a part out."""
    if plan.resized == out.shape[:2]:
        box = Box(*((edge + plan.shrink // 2) // plan.shrink for edge in plan.box))
        _resize(image.region(box, plan.shrink), out, plan.interpolation)
    else:
        _resize_and_cut(image, plan, out)
    if plan.flip:
        mirror(out)


def mirror(pixels: Array) -> None:
    """Flips in place. numpy takes ten times as long over three-byte pixels."""
    batch = _as_batch(pixels)
    batch.copy_(batch.flip(3))


def _resize_and_cut(image: LazyImage, plan: Resampling, out: Array) -> None:
    (rows, columns), (top, left), shrink, size = plan.resized, plan.offset, plan.shrink, out.shape[:2]
    bottom, right = top + size[0], left + size[1]
    height, width = shrunk(image.height, shrink), shrunk(image.width, shrink)
    down, across = rows * shrink / image.height, columns * shrink / image.width
    # torch takes no offset, so it resizes from the corner to the output's far edges, and the filter's reach.
    needed = Box(0, 0, min(height, _reach(bottom, down)), min(width, _reach(right, across)))
    pixels = image.region(needed, shrink)
    if top > size[0] or left > size[1]:
        # For a long strip that would be mostly waste, and possibly gigabytes.
        box = left / across, top / down, min(right / across, needed.right), min(bottom / down, needed.bottom)
        for channel in range(out.shape[2]):  # Pillow would take a fourth for alpha
            plane = to_pil(pixels[:, :, channel : channel + 1])
            strip = plane.resize((size[1], size[0]), Image.Resampling[plan.interpolation.upper()], box)
            out[:, :, channel] = np.asarray(strip)
        return
    # torch skips an axis whose length stays the same, whatever its zoom.
    corner = np.empty((bottom + (bottom == needed.bottom), right + (right == needed.right), out.shape[2]), np.uint8)
    _resize(pixels, corner, plan.interpolation, (down, across))
    out[:] = corner[top:bottom, left:right]


def _reach(edge: int, zoom: float) -> int:
    return math.ceil(edge / zoom + 2 * max(1 / zoom, 1)) + 1


def _resize(
    pixels: Array, out: Array, interpolation: str, zoom: tuple[float, float] | tuple[None, None] = (None, None)
) -> None:
    """Fills `out`. With a `zoom` (down, across), both top left corners meet and the far edges need not."""
    if pixels.shape == out.shape:
        np.copyto(out, pixels)
    else:
        own = pixels if pixels.flags.c_contiguous and pixels.flags.writeable else pixels.copy()
        _FUNCTIONS[interpolation](_as_batch(own), out.shape[:2], False, *zoom, out=_as_batch(out))


def _as_batch(pixels: Array) -> torch.Tensor:
    """1 x C x H x W with the exact channels-last strides, which select torch's fast path."""
    height, width, channels = pixels.shape
    strides = (height * width * channels, 1, width * channels, channels)
    return torch.from_numpy(pixels).as_strided((1, channels, height, width), strides)
