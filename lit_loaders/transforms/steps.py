"""Runs the steps of a user's transform, and marks the 8-bit images in their results."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.depth import has_deep_mode
from lit_loaders.images.lazy import Array
from lit_loaders.images.pillow import from_pil, to_pil
from lit_loaders.transforms.deferred import is_native

# The numbers of channels in grey, RGB and RGBA.
_USUAL_CHANNELS = (1, 3, 4)


@dataclasses.dataclass
class Pixels:
    """A marker for uint8 H x W x C pixels, or a stack of these, within a sample. The loader normalises them."""

    array: Array


def as_step_list(transform: Any) -> list[Any]:
    """Returns a list or tuple of steps as a list, and a single step as a list of one."""
    if isinstance(transform, list | tuple):
        return list(transform)
    return [transform]


def step_name(step: Any) -> str:
    """The name of a function, or of a step's class. That of a RandomApply is followed by its members' names."""
    name = getattr(step, "__name__", None) or step.__class__.__name__
    if name in ("RandomApply", "RandomChoice", "RandomOrder") and hasattr(step, "transforms"):
        return f"{name}({', '.join(map(step_name, step.transforms))})"
    return str(name)


def is_albumentations(step: Any) -> bool:
    return _is_albumentations_class(step.__class__)


@functools.lru_cache(maxsize=256)
def _is_albumentations_class(step_class: type) -> bool:
    return any(base.__module__.startswith("albumentations") for base in step_class.__mro__)


def first_input(steps: Sequence[Any], pixels: Array) -> Any:
    """H x W x C pixels as the first step takes them: a PIL image, or an array if the step is from Albumentations."""
    channels = pixels.shape[2]
    if steps and is_albumentations(steps[0]):
        return pixels[:, :, 0] if channels == 1 else pixels
    if channels in (1, 3):
        return to_pil(pixels)
    # Pillow would take a fourth channel for alpha, and multiply the others by it.
    return to_uint8_tensor(pixels)


def run_steps(steps: Sequence[Any], pixels: Array) -> Any:
    """Runs steps in order on H x W x C pixels, without the native kernel."""
    value = first_input(steps, pixels)
    for step in steps:
        value = run_step(step, value)
    return value


def run_step(step: Any, image: Any) -> Any:
    """Calls one step on an image, in the way that the step's library expects."""
    if not is_albumentations(step):
        return step(image)
    # Some steps write to their input, and decoded pixels may belong to a source or be shared between views.
    private_copy = np.array(image)
    return step(image=private_copy)["image"]


def to_uint8_tensor(pixels: Array) -> torch.Tensor:
    """Copies H x W x C pixels into a C x H x W tensor."""
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1)


def pixels_of(image: Image.Image) -> Array:
    """Converts a PIL image to H x W x C pixels in grey or RGB. Its EXIF orientation is not applied."""
    if is_native(image) and not image.has_transparency_data:
        return image.pixels()
    is_grey = image.mode in ("1", "L", "LA") or has_deep_mode(image)
    channels = 1 if is_grey else 3
    return from_pil(image, DecodeOptions(channels=channels, exif_orientation=False)).whole()


def is_8_bit_image(value: Any) -> bool:
    """Whether a value is one grey or RGB PIL image, or a uint8 array or tensor that is not a stack of images."""
    if isinstance(value, Image.Image):
        return value.mode in ("RGB", "L")
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.dtype in (np.uint8, torch.uint8) and value.ndim < 4
    return False


def map_members(value: Any, function: Callable[[Any], Any]) -> Any:
    """Applies a function to a value, or to each value within its lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map_members(member, function) for member in value)
    if type(value) is dict:
        return {key: map_members(member, function) for key, member in value.items()}
    return function(value)


def mark_pixels(value: Any) -> Any:
    """Wraps each 8-bit image in a result as Pixels, also within lists, tuples and dicts.

    A PIL image with more than 8 bits becomes a 1 x H x W float tensor.
    """
    return map_members(value, _marked)


def _marked(value: Any) -> Any:
    if isinstance(value, Image.Image):
        if has_deep_mode(value):
            return torch.from_numpy(np.array(value, np.float32))[None]
        return Pixels(pixels_of(value))
    if isinstance(value, torch.Tensor) and value.dtype == torch.uint8 and value.ndim in (2, 3, 4):
        return _array_to_pixels(_tensor_to_array(value))
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3, 4):
        return _array_to_pixels(value)
    return value


def _tensor_to_array(tensor: torch.Tensor) -> Array:
    """Returns a tensor as a channels-last array. It is taken to be channels-first, unless its shape says otherwise."""
    if tensor.ndim == 2:
        return tensor.numpy()
    is_channels_last = tensor.shape[-1] in _USUAL_CHANNELS and tensor.shape[-3] not in _USUAL_CHANNELS
    if is_channels_last:
        return tensor.numpy()
    return tensor.movedim(-3, -1).numpy()


def _array_to_pixels(array: Array) -> Pixels:
    """Wraps an array as Pixels. It is taken to be channels-last, unless its shape says otherwise."""
    if array.ndim == 2:
        return Pixels(array[:, :, None])
    is_channels_first = array.shape[-3] <= 4 and array.shape[-1] > 4
    if is_channels_first:
        return Pixels(np.moveaxis(array, -3, -1))
    return Pixels(array)
