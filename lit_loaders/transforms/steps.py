"""Runs the user's steps on pixels, and marks the pixels in what they return."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.lazy import Array
from lit_loaders.images.pillow import from_pil, to_pil


@dataclasses.dataclass
class Pixels:
    """A marker for uint8 H x W x C pixels, or a stack of these, within a sample. They are normalised on delivery."""

    array: Array


@functools.cache
def _takes_keywords(kind: type) -> bool:
    return any(base.__module__.startswith("albumentations") for base in kind.__mro__)


def run_steps(steps: Sequence[Any], pixels: Array) -> Any:
    """What the steps make of H x W x C pixels. They get a PIL image, or in Albumentations an array."""
    if steps and _takes_keywords(type(steps[0])):  # type: ignore[arg-type]
        value: Any = pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
    elif pixels.shape[2] in (1, 3):
        value = to_pil(pixels)
    else:  # Pillow would take a fourth channel for alpha, and multiply the others by it
        value = torch.from_numpy(pixels.copy()).permute(2, 0, 1)
    for step in steps:
        value = run_step(step, value)
    return value


def run_step(step: Any, image: Any) -> Any:
    if not _takes_keywords(type(step)):  # type: ignore[arg-type]
        return step(image)
    # Decoded pixels may be a source's own, or shared between views, and some steps write to their input.
    return step(image=np.array(image))["image"]


def pixels_of(image: Image.Image) -> Array:
    """A PIL image as it lies, in grey or RGB."""
    is_grey = image.mode[0] in "1IF" or image.mode in ("L", "LA")
    return from_pil(image, DecodeOptions(channels=1 if is_grey else 3, exif_orientation=False)).whole()


def is_8_bit_image(value: Any) -> bool:
    if isinstance(value, Image.Image):
        return value.mode in ("RGB", "L")
    return isinstance(value, np.ndarray | torch.Tensor) and value.dtype in (np.uint8, torch.uint8) and value.ndim < 4


def mark_pixels(value: Any) -> Any:
    if isinstance(value, Image.Image):
        if value.mode[0] in "IF":
            return torch.from_numpy(np.array(value, np.float32))[None]
        return Pixels(pixels_of(value))
    if isinstance(value, torch.Tensor) and value.dtype == torch.uint8 and value.ndim in (2, 3, 4):
        is_planar = value.ndim > 2 and (value.shape[-3] in (1, 3, 4) or value.shape[-1] not in (1, 3, 4))
        value = (value.movedim(-3, -1) if is_planar else value).numpy()
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3, 4):
        if value.ndim == 2:
            return Pixels(value[:, :, None])
        return Pixels(np.moveaxis(value, -3, -1) if value.shape[-1] > 4 >= value.shape[-3] else value)
    if type(value) in (list, tuple):
        return type(value)(map(mark_pixels, value))
    if type(value) is dict:
        return {key: mark_pixels(member) for key, member in value.items()}
    return value
