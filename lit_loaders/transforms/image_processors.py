"""The crop and the statistics of a Hugging Face image processor, which is checked against the processor itself."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from lit_loaders._base.errors import UsageError
from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.crops import EvalCrop, RoundedDownCrop
from lit_loaders.transforms.normalization import Normalization, as_normalization
from lit_loaders.transforms.recipes.from_torchvision import filter_name

# Rounding in two passes of a resize gives less than one grey level, and a box that is one pixel off gives far more.
_MOST_GREY_LEVELS = 1.5


def read_processor(processor: Any) -> tuple[EvalCrop, Size, Normalization]:
    """The crop, its size and the statistics. A processor that does anything else is refused.

    Processors with the same settings do different things with them, so each meaning is tried on a picture.
    """
    settings = processor.to_dict()
    normalization = _normalization(settings)
    for crop, size in _meanings(settings):
        if all(_agrees(processor, crop, size, normalization, shape) for shape in ((301, 407), (411, 290))):
            return crop, size, normalization
    raise UsageError(
        f"{type(processor).__name__} does more than resize, crop the centre and normalise, so it has no fused twin. "
        "Pass it as eval_transform=lambda image: processor(image, return_tensors='pt')['pixel_values'][0]"
    )


def _normalization(settings: dict[str, Any]) -> Normalization:
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
    return as_normalization(mean, std)


def _sides(size: Any) -> int | Size | None:
    if not isinstance(size, dict):
        return size if size is None or isinstance(size, int) else as_size("size", size)
    return (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")


def _meanings(settings: dict[str, Any]) -> list[tuple[EvalCrop, Size]]:
    sides, interpolation = _sides(settings.get("size")), filter_name(settings.get("resample"))
    if sides is None or interpolation not in ("bilinear", "bicubic"):
        return []
    size = as_size("size", (settings.get("do_center_crop") and _sides(settings.get("crop_size"))) or sides)
    fraction, both = settings.get("crop_pct") or 0.875, as_size("size", sides)
    enlarged = int(both[0] / fraction), int(both[1] / fraction)
    resizes = [sides, enlarged[0] if isinstance(sides, int) else enlarged, both]
    return [
        ((EvalCrop if resize == size else RoundedDownCrop)(resize=resize, interpolation=interpolation), size)
        for resize in resizes
        if all(side >= least for side, least in zip(as_size("size", resize), size, strict=True))
    ]


def _agrees(processor: Any, crop: EvalCrop, size: Size, normalization: Normalization, shape: Size) -> bool:
    coarse = np.random.default_rng(0).integers(40, 216, (shape[0] // 6, shape[1] // 6, 3), np.uint8)
    picture = Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BICUBIC)
    theirs = np.moveaxis(np.asarray(processor(picture, return_tensors="pt")["pixel_values"][0]), 0, -1)
    ours = np.asarray(dataclasses.replace(crop, size=size)(picture))
    if theirs.shape != ours.shape:
        return False
    mean, std = map(np.array, normalization)
    return bool(np.abs((theirs * std + mean) * 255 - ours).mean() < _MOST_GREY_LEVELS)
