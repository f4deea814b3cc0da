"""A split's whole transform: a fused crop, then the user's steps."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders.errors import check_integer
from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.images.opening import is_channels_first
from lit_loaders.images.pillow import from_pil, to_pil
from lit_loaders.options import DecodeOptions
from lit_loaders.transforms.crops import Crop, Size, as_size
from lit_loaders.transforms.recognise import TransformParts, recognise
from lit_loaders.transforms.resize import whole_pixels


@dataclasses.dataclass
class Pixels:
    """A marker for uint8 H x W x C pixels within a sample. They are normalised on delivery."""

    array: Array


def as_schedule(name: str, value: Any) -> dict[int, Size]:
    """A size, or a mapping from epochs to sizes, as the size from each epoch on."""
    if not isinstance(value, Mapping):
        return {0: as_size(name, value)}
    epochs = {int(key) if isinstance(key, str) and key.isdigit() else key: size for key, size in value.items()}
    for epoch in epochs:
        check_integer(f"Each epoch of {name}", epoch, 0)
    if 0 not in epochs:
        raise ValueError(f"{name} maps epochs to sizes and must start at epoch 0, as in {{0: 128, 10: 224}}.")
    return {epoch: as_size(name, epochs[epoch]) for epoch in sorted(epochs)}


class Pipeline:
    """A split's transform, taken apart into a fused crop, the user's steps and a closing normalisation.

    `transform` is a Crop, a callable on PIL images, a list of these, or False for none. `sizes` has the size from each
    epoch on. Unless the loader `collates`, results go to the user's collate_fn, and are left in the user's own form.
    """

    def __init__(self, transform: Any, sizes: dict[int, Size], decode: DecodeOptions, collates: bool = True) -> None:
        found = _take_apart(transform, collates)
        self._collates = collates
        self.crop = found.crop
        self.steps = found.rest
        self.normalization = found.normalization
        self.decode = decode
        # A size that changes by epoch was asked for by name, so it outranks the one in a Compose.
        own_size = self.crop.size if self.crop and len(sizes) == 1 else None
        self.sizes = {0: as_size("size", own_size)} if own_size else sizes
        if len(sizes) > 1 and self.crop is None:
            raise ValueError("Sizes by epoch need a transform that starts with TrainCrop or RandomResizedCrop.")
        for step in self.steps:
            if not callable(step) or isinstance(step, Crop):
                raise TypeError(f"A transform must be a crop (first), a callable on PIL images or False, not {step!r}.")

    @property
    def is_fixed(self) -> bool:
        """Whether the crop gives an image the same pixels in every epoch, so that these can be cached."""
        return self.crop is not None and not self.crop.is_random and not self.crop.is_users and len(self.sizes) == 1

    def crop_shape(self, epoch: int) -> tuple[int, int, int]:
        return *self.sizes[max(start for start in self.sizes if start <= epoch)], self.decode.channels

    def apply(self, image: LazyImage, seed: int, epoch: int) -> Any:
        """Transforms one image into Pixels, or into whatever else the user's steps return."""
        if self.crop is None:
            pixels = whole_pixels(image, self.decode.channels)
        else:
            pixels = np.empty(self.crop_shape(epoch), np.uint8)
            self.crop.render(image, seed, pixels)
        if not self.steps:
            return Pixels(pixels) if self._collates else torch.from_numpy(pixels.copy()).permute(2, 0, 1)
        value: Any = to_pil(pixels)
        for step in self.steps:
            value = run_step(step, value)
        return _mark_pixels(value) if self._collates else value


def _take_apart(transform: Any, move_normalisation: bool) -> TransformParts:
    if transform is False:
        return TransformParts(None, [])
    first, *others = transform if isinstance(transform, list | tuple) and transform else [transform]
    if not isinstance(first, Crop):
        return recognise(transform, move_normalisation)
    then = first.then if isinstance(first.then, list | tuple) else [first.then]
    return TransformParts(
        dataclasses.replace(first, then=None), [step for step in (*then, *others) if step is not None]
    )


def run_step(step: Any, image: Any) -> Any:
    if any(kind.__module__.startswith("albumentations") for kind in type(step).__mro__):
        return step(image=np.array(image))["image"]
    return step(image)


def _mark_pixels(value: Any) -> Any:
    if isinstance(value, Image.Image):
        if value.mode[0] in "IF":
            return torch.from_numpy(np.array(value, np.float32))[None]
        grey = value.mode in ("1", "L", "LA")
        return Pixels(from_pil(value, DecodeOptions(channels=1 if grey else 3, exif_orientation=False)).whole())
    if isinstance(value, torch.Tensor) and value.dtype == torch.uint8 and value.ndim in (2, 3):
        value = (value.permute(1, 2, 0) if is_channels_first(value) or value.shape[0] == 4 else value).numpy()
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3):
        planar = value.ndim == 3 and value.shape[2] > 4 >= value.shape[0]
        return Pixels(value.transpose(1, 2, 0) if planar else value.reshape(*value.shape[:2], -1))
    if type(value) in (list, tuple):
        return type(value)(map(_mark_pixels, value))
    if type(value) is dict:
        return {key: _mark_pixels(member) for key, member in value.items()}
    return value
