"""Resamples without the native kernel, with torch's antialiased resize for uint8, which matches Pillow's."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders.images.jpeg import ceil_div
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.images.pillow import to_pil
from lit_loaders.kernel.renderer import Resampling

# `interpolate` runs the same functions, but cannot write into the batch, and the copy costs a third more.
_RESIZE_FUNCTIONS: dict[str, Any] = {
    "bilinear": torch._C._nn._upsample_bilinear2d_aa,
    "bicubic": torch._C._nn._upsample_bicubic2d_aa,
}
# The radius in pixels of bicubic, which is the wider filter.
_FILTER_RADIUS = 2


def resample_with_torch(image: LazyImage, plan: Resampling, out: Array) -> None:
    """Carries out a plan that resizes a box to the output, or one that resizes the whole image and crops it."""
    if plan.resized == out.shape[:2]:
        # Each edge is rounded to the nearest pixel of the shrunk image.
        edges = [(edge + plan.shrink // 2) // plan.shrink for edge in plan.box]
        pixels = image.region(Box(*edges), plan.shrink)
        _resize(pixels, out, plan.interpolation)
    else:
        _resize_and_crop(image, plan, out)
    if plan.flip:
        mirror(out)


def mirror(pixels: Array) -> None:
    """Flips H x W x C pixels horizontally, in place. numpy takes ten times as long with three-byte pixels."""
    batch = _as_batch(pixels)
    batch.copy_(batch.flip(3))


def _resize_and_crop(image: LazyImage, plan: Resampling, out: Array) -> None:
    """Fills `out` with a part of the resized image.

    torch's resize takes no offset, so the image is resized from its top left corner to the crop's far edges.
    """
    height, width, channels = out.shape
    top, left = plan.offset
    bottom = top + height
    right = left + width

    # The scales lead from the decoded image, which is shrunk, to the resized one.
    resized_rows, resized_columns = plan.resized
    row_scale = resized_rows * plan.shrink / image.height
    column_scale = resized_columns * plan.shrink / image.width
    source_rows = min(ceil_div(image.height, plan.shrink), _source_length(bottom, row_scale))
    source_columns = min(ceil_div(image.width, plan.shrink), _source_length(right, column_scale))
    pixels = image.region(Box(0, 0, source_rows, source_columns), plan.shrink)

    if top > height or left > width:
        # In a long strip, resizing from the corner would be mostly waste, and might take gigabytes.
        source_right = min(right / column_scale, source_columns)
        source_bottom = min(bottom / row_scale, source_rows)
        source_box = (left / column_scale, top / row_scale, source_right, source_bottom)
        _resize_box_with_pillow(pixels, source_box, out, plan.interpolation)
        return

    # torch skips an axis whose length stays the same, whatever its scale, so such an axis gets one more pixel.
    corner_rows = bottom + 1 if bottom == source_rows else bottom
    corner_columns = right + 1 if right == source_columns else right
    corner = np.empty((corner_rows, corner_columns, channels), np.uint8)
    _resize(pixels, corner, plan.interpolation, row_scale, column_scale)
    out[:] = corner[top:bottom, left:right]


def _source_length(resized_length: int, scale: float) -> int:
    """The number of source pixels that the filter reads to compute the first `resized_length` pixels of an axis."""
    radius = _FILTER_RADIUS * max(1 / scale, 1)
    return math.ceil(resized_length / scale + radius) + 1


def _resize_box_with_pillow(
    pixels: Array, box: tuple[float, float, float, float], out: Array, interpolation: str
) -> None:
    """Resizes a box, which is Pillow's (left, top, right, bottom), into `out`."""
    height, width, channels = out.shape
    pillow_filter = Image.Resampling[interpolation.upper()]
    # The channels are resized one by one, because Pillow would take a fourth for alpha.
    for channel in range(channels):
        plane = to_pil(pixels[:, :, channel : channel + 1])
        out[:, :, channel] = np.asarray(plane.resize((width, height), pillow_filter, box))


def _resize(
    pixels: Array, out: Array, interpolation: str, row_scale: float | None = None, column_scale: float | None = None
) -> None:
    """Resizes pixels into `out`. With explicit scales, only the top left corners are sure to be aligned."""
    if pixels.shape == out.shape:
        np.copyto(out, pixels)
        return
    if not (pixels.flags.c_contiguous and pixels.flags.writeable):
        pixels = pixels.copy()
    resize = _RESIZE_FUNCTIONS[interpolation]
    align_corners = False
    resize(_as_batch(pixels), out.shape[:2], align_corners, row_scale, column_scale, out=_as_batch(out))


def _as_batch(pixels: Array) -> torch.Tensor:
    """Returns a 1 x C x H x W view with the exact channels-last strides, which select torch's fast path."""
    height, width, channels = pixels.shape
    strides = (height * width * channels, 1, width * channels, channels)
    return torch.from_numpy(pixels).as_strided((1, channels, height, width), strides)
