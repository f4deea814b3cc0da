"""Finds the fused crop, and the final normalisation, in a torchvision Compose."""

from typing import Any, NamedTuple

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from lit_loaders.transforms.crops import Crop, EvalCrop, TrainCrop, as_size
from lit_loaders.transforms.normalization import Normalization
from lit_loaders.transforms.resize import INTERPOLATIONS


class TransformParts(NamedTuple):
    """The parts of a transform: its fused crop, the steps after that, and the (mean, std) that it ends with."""

    crop: Crop | None
    rest: list[Any]
    normalization: Normalization | None = None


def recognise(transform: Any, move_normalisation: bool) -> TransformParts:
    steps = _flatten(transform)
    crop, rest = _leading_crop(steps)
    if crop is None:
        return TransformParts(None, steps)
    return TransformParts(crop, *_trailing_normalisation(rest)) if move_normalisation else TransformParts(crop, rest)


def _is(step: Any, name: str) -> bool:
    # A subclass may do anything, so only the class itself counts.
    return type(step) in (getattr(v1, name, None), getattr(v2, name, None))


def _flatten(transform: Any) -> list[Any]:
    if isinstance(transform, list | tuple) or _is(transform, "Compose"):
        return [step for member in getattr(transform, "transforms", transform) for step in _flatten(member)]
    return [] if transform is None else [transform]


def _interpolation(step: Any) -> str | None:
    mode = step.interpolation
    name = {2: "bilinear", 3: "bicubic"}.get(mode) if isinstance(mode, int) else getattr(mode, "value", mode)
    return name if name in INTERPOLATIONS else None


def _leading_crop(steps: list[Any]) -> tuple[Crop | None, list[Any]]:
    padded: list[Any] = [*steps, None, None]
    first, second = padded[:2]
    if _is(first, "RandomResizedCrop") and (interpolation := _interpolation(first)):
        flips = _is(second, "RandomHorizontalFlip")
        crop = TrainCrop(
            size=first.size,
            scale=first.scale,
            ratio=first.ratio,
            flip=second.p if flips else 0,
            interpolation=interpolation,
        )
        return crop, steps[1 + flips :]
    if _is(first, "Resize") and (interpolation := _interpolation(first)) and first.max_size is None:
        sides = as_size("size", first.size)
        short_side_only = isinstance(first.size, int) or len(first.size) == 1
        resize = sides[0] if short_side_only else sides
        if _is(second, "CenterCrop"):
            size = as_size("size", second.size)
            if size[0] <= sides[0] and size[1] <= sides[1]:  # otherwise CenterCrop pads
                return EvalCrop(size=size, resize=resize, interpolation=interpolation), steps[2:]
        if not short_side_only:
            return EvalCrop(size=sides, resize=sides, interpolation=interpolation), steps[1:]
    return None, steps


def _trailing_normalisation(steps: list[Any]) -> tuple[list[Any], Normalization | None]:
    """Moves a closing ToTensor and Normalize to the device, so that workers hand over uint8."""
    head, normalization = list(steps), ((0.0,), (1.0,))
    if head and _is(head[-1], "Normalize"):
        last = head.pop()
        mean, std = (tuple(torch.as_tensor(values).double().flatten().tolist()) for values in (last.mean, last.std))
        normalization = mean, std
    if head and _is(head[-1], "ToTensor"):
        del head[-1:]
    elif len(head) > 1 and _scales_to_float(head[-1]) and (_is(head[-2], "ToImage") or _is(head[-2], "PILToTensor")):
        del head[-2:]
    else:
        return steps, None
    return (head, normalization) if all(map(_keeps_8_bits, head)) else (steps, None)


def _scales_to_float(step: Any) -> bool:
    scales = _is(step, "ConvertImageDtype") or (_is(step, "ToDtype") and step.scale)
    return bool(scales and step.dtype == torch.float32)


def _keeps_8_bits(step: Any) -> bool:
    name = type(step).__name__
    plain = _is(step, name) and not name.startswith(("To", "Lambda", "PILTo", "Convert", "Five", "Ten", "Normalize"))
    return plain and all(map(_keeps_8_bits, getattr(step, "transforms", [])))
