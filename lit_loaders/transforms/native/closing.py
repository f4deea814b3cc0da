"""Finds the steps that turn an 8-bit PIL image into normalised floats and erase in them, and defers their work."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image

from lit_loaders.images.lazy import Array
from lit_loaders.transforms.deferred import CHANNELS_OF_MODE
from lit_loaders.transforms.pending_floats import Conversion, Erasure, PendingFloats

_TO_DIVIDED_FLOATS = {("torchvision", "ToTensor"), ("timm", "MaybeToTensor")}
_TO_UINT8_TENSOR = {("torchvision", "PILToTensor"), ("torchvision", "ToImage"), ("timm", "MaybePILToTensor")}
# This is torchvision's ToImage and ToDtype in one.
_LIGHTLY_TO_TENSOR = ("lightly", "ToTensor")
_FIRST_STEPS = {*_TO_DIVIDED_FLOATS, *_TO_UINT8_TENSOR, _LIGHTLY_TO_TENSOR}


class Closing(NamedTuple):
    """A run of steps that converts an image to floats, and may then normalise it and erase in it.

    Attributes:
        length: The number of steps.
        conversion: Their arithmetic.
        erasing: The RandomErasing among them, if there is one.
        channels_last: Whether the library's result has channels-last strides.
        is_tv_image: Whether the library's result is a tv_tensors.Image.
    """

    length: int
    conversion: Conversion
    erasing: Any = None
    channels_last: bool = False
    is_tv_image: bool = False

    def applied_to(self, pixels: Array) -> PendingFloats:
        """The result of the steps. The erasing makes its own random draws, just as it would on floats."""
        if self.erasing is None:
            return PendingFloats(pixels, self.conversion)
        height, width, channels = pixels.shape
        recorder = _ErasureRecorder.of_shape((channels, height, width))
        self.erasing(recorder)
        return PendingFloats(pixels, self.conversion, recorder.erasures)


class _ErasureRecorder(torch.Tensor):
    """A float image without memory, which lists the rectangles that a RandomErasing writes into it."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    erasures: list[Erasure]

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> "_ErasureRecorder":
        recorder: _ErasureRecorder = _image_without_memory(shape).as_subclass(cls)
        recorder.erasures = []
        return recorder

    def clone(self, **_: Any) -> "_ErasureRecorder":
        return self

    def __setitem__(self, index: Any, values: Any) -> None:
        if values is self:  # torchvision's way to erase nothing, when no box fits
            return
        _channels, rows, columns = index
        self.erasures.append(Erasure(rows, columns, values.float().numpy()))


@functools.lru_cache(maxsize=16)
def _image_without_memory(shape: tuple[int, ...]) -> torch.Tensor:
    with torch.inference_mode(False):  # it outlives a validation pass
        return torch.empty_strided(shape, (0, 0, 0), dtype=torch.float32, device="cpu")


def library_and_name(step: Any) -> tuple[str, str]:
    """The top-level package and the name of a step's class. A user's subclass may do anything, and so never matches."""
    return _library_and_name_of_class(step.__class__)


@functools.lru_cache(maxsize=256)
def _library_and_name_of_class(step_class: type) -> tuple[str, str]:
    return step_class.__module__.partition(".")[0], step_class.__name__


def may_start_closing(step: Any) -> bool:
    return library_and_name(step) in _FIRST_STEPS


def closing_at(steps: Sequence[Any], image: Any) -> Closing | None:
    """The Closing of the first steps, if there is one for this input. The first step must be one that may start it."""
    is_8_bit = isinstance(image, Image.Image) and image.mode in CHANNELS_OF_MODE
    if not is_8_bit or torch.get_default_dtype() != torch.float32:
        return None
    channels = CHANNELS_OF_MODE[image.mode]
    closing = _to_floats(steps, channels)
    if closing is None:
        return None
    for step in steps[closing.length :]:
        longer = _extended(closing, step, channels)
        if longer is None:
            break
        closing = longer._replace(length=closing.length + 1)
    return closing


def _to_floats(steps: Sequence[Any], channels: int) -> Closing | None:
    """The Closing of the first step, or of the first two, which make floats from 0 to 1."""
    first = library_and_name(steps[0])
    if first in _TO_DIVIDED_FLOATS:
        return Closing(1, Conversion.to_unit_range(channels, divides=True))
    if first == _LIGHTLY_TO_TENSOR:
        return Closing(1, Conversion.to_unit_range(channels, divides=False), channels_last=True, is_tv_image=True)
    if len(steps) == 1:
        return None

    second = steps[1]
    converts = library_and_name(second) in (("torchvision", "ToDtype"), ("torchvision", "ConvertImageDtype"))
    if not converts or second.dtype != torch.float32 or not getattr(second, "scale", True):
        return None
    is_tv_image = first == ("torchvision", "ToImage")
    if is_tv_image and not _is_v2(second):  # v1 would return a plain tensor
        return None
    conversion = Conversion.to_unit_range(channels, divides=not _is_v2(second))
    return Closing(2, conversion, channels_last=True, is_tv_image=is_tv_image)


def _extended(closing: Closing, step: Any, channels: int) -> Closing | None:
    """A Closing with one more step, or None if that step cannot join it."""
    library, name = library_and_name(step)
    if (library, name) == ("torchvision", "ToPureTensor"):
        return closing._replace(is_tv_image=False)
    if closing.erasing is not None:
        return None
    # Only v2 keeps the type of a tv_tensors.Image.
    is_tv_image = closing.is_tv_image and _is_v2(step)
    if (library, name) == ("torchvision", "RandomErasing"):
        return closing._replace(erasing=step) if is_tv_image == closing.is_tv_image else None
    if (library, name) == ("timm", "RandomErasing") and str(step.device) == "cpu":
        return closing._replace(erasing=step)

    is_normalized = closing.conversion != Conversion.to_unit_range(channels, closing.conversion.divides)
    if (library, name) != ("torchvision", "Normalize") or is_normalized:
        return None
    means = _per_channel(step.mean, channels)
    stds = _per_channel(step.std, channels)
    if means is None or stds is None or not all(stds):  # the library raises for these
        return None
    conversion = Conversion(closing.conversion.divides, (means, stds))
    return closing._replace(conversion=conversion, is_tv_image=is_tv_image)


def _is_v2(step: Any) -> bool:
    return bool(step.__class__.__module__.startswith("torchvision.transforms.v2"))


def _per_channel(values: Any, channels: int) -> tuple[float, ...] | None:
    """A mean or a std as one number for each channel, or None if it has any other form."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple):
        values = [values]
    if len(values) not in (1, channels) or not all(isinstance(value, int | float) for value in values):
        return None
    return tuple(values) * (channels // len(values))
