"""Finds the images in an item of a Dataset, which may be any nesting of tuples, lists and dicts."""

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
    """Whether a value is an encoded image, a PIL image or uint8 pixels.

    An image is `expected` at the start of a tuple, and under a key such as "image". Elsewhere the test is stricter,
    because a 2-D uint8 array may be a mask, and bytes may be an id.
    """
    if isinstance(value, Buffer):
        return expected or has_image_signature(value)
    if not isinstance(value, np.ndarray | torch.Tensor):
        return isinstance(value, Image.Image)
    if value.dtype not in (np.uint8, torch.uint8):
        return False
    if value.ndim != 3:
        return value.ndim == 2 and expected
    if value.shape[2] in (1, 3, 4, channels):
        return True
    may_be_channels_first = isinstance(value, torch.Tensor) or channels not in (1, 3)
    return expected and may_be_channels_first and is_channels_first(value, channels)


def is_sample(item: Any, channels: int) -> bool:
    """Whether an item is an (image, label) pair, like the items of a Source."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    if not is_image(item[0], expected=True, channels=channels):
        return False
    return not is_image(item[1], expected=False, channels=channels)


def map_images(item: Any, transform: Callable[[Any], Any], channels: int) -> tuple[Any, bool]:
    """Applies a transform to each 8-bit image in an item. Returns the new item, and whether it has any such image."""
    has_image = False

    def visit(value: Any, expected: bool) -> Any:
        nonlocal has_image
        if is_image(value, expected, channels):
            has_image = True
            return transform(value)
        if expected and _starts_with_float_image(value):
            # The Dataset has transformed its image already, so any other pixels are masks or the like.
            return value
        if isinstance(value, Mapping):
            return {key: visit(member, expected=key in _IMAGE_KEYS) for key, member in value.items()}
        if not isinstance(value, tuple | list):
            return value
        members = [visit(member, expected=expected and position == 0) for position, member in enumerate(value)]
        is_named_tuple = hasattr(value, "_fields")
        if is_named_tuple:
            return type(value)(*members)
        return type(value)(members)

    mapped_item = visit(item, expected=True)
    return mapped_item, has_image


def _starts_with_float_image(item: Any) -> bool:
    """Whether a tuple's first member, or a dict's value for the first of the image keys, is a 3-D float tensor."""
    if isinstance(item, Mapping):
        item = [item[key] for key in _IMAGE_KEYS if key in item]
    if not isinstance(item, tuple | list) or not item:
        return False
    first = item[0]
    return isinstance(first, torch.Tensor) and first.is_floating_point() and first.ndim == 3
