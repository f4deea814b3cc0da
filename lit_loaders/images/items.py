"""Finds the images in an item of a Dataset, whatever tuple or dict it uses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders.images.bands import is_channels_first
from lit_loaders.images.lazy import Buffer
from lit_loaders.images.opening import has_image_signature

_IMAGE_KEYS = ("image", "img", "images", "jpg", "jpeg", "png", "pixels", "x")


def is_image(value: Any, expected: bool, channels: int) -> bool:
    """Where no image is `expected`, a flat uint8 array may be a mask, and bytes may be an id."""
    if isinstance(value, Buffer):
        return expected or has_image_signature(value)
    if isinstance(value, np.ndarray | torch.Tensor) and value.dtype in (np.uint8, torch.uint8):
        if value.ndim == 3:
            may_be_planar = expected and (isinstance(value, torch.Tensor) or channels not in (1, 3))
            return value.shape[2] in (1, 3, 4, channels) or (may_be_planar and is_channels_first(value, channels))
        return value.ndim == 2 and expected
    return isinstance(value, Image.Image)


def is_sample(item: Any, channels: int) -> bool:
    """Whether an item is what a Source gives: (image, label)."""
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return is_pair and is_image(item[0], True, channels) and not is_image(item[1], False, channels)


def _starts_with_floats(item: Any) -> bool:
    if isinstance(item, Mapping):
        item = [item[key] for key in _IMAGE_KEYS if key in item]
    first = item[0] if isinstance(item, tuple | list) and item else None
    return isinstance(first, torch.Tensor) and first.is_floating_point() and first.ndim == 3


def map_images(item: Any, transform: Callable[[Any], Any], channels: int) -> tuple[Any, bool]:
    """The item with each of its 8-bit images transformed, and whether it has any."""
    found = []

    def visit(value: Any, expected: bool) -> Any:
        if is_image(value, expected, channels):
            found.append(value)
            return transform(value)
        if expected and _starts_with_floats(value):
            return value  # the Dataset has finished its image, so any other pixels are masks or the like
        if isinstance(value, Mapping):
            return {key: visit(member, key in _IMAGE_KEYS) for key, member in value.items()}
        if isinstance(value, tuple | list):
            members = [visit(member, expected and not place) for place, member in enumerate(value)]
            return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
        return value

    return visit(item, True), bool(found)
