"""Reads the crop and the normalisation of a Hugging Face image processor, and checks them against the processor."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from lit_loaders._base.errors import UsageError
from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.crops import EvalCrop, RoundedDownCrop
from lit_loaders.transforms.normalization import Normalization, as_normalization
from lit_loaders.transforms.recipes.from_torchvision import filter_name

_DEFAULT_CROP_FRACTION = 0.875
# One landscape and one portrait picture, as (height, width).
_TEST_PICTURE_SIZES = ((301, 407), (411, 290))
# Rounding in the two passes of a resize gives less than one grey level, and a box that is one pixel off gives far more.
_MAX_MEAN_DIFFERENCE = 1.5


def read_processor(processor: Any) -> tuple[EvalCrop, Size, Normalization]:
    """Returns a processor's crop, output size and normalisation. A processor that does anything else is refused.

    Processors give the same settings different meanings, so each possible crop is tried on test pictures.
    """
    settings = processor.to_dict()
    normalization = _read_normalization(settings)
    pictures = [_test_picture(height, width) for height, width in _TEST_PICTURE_SIZES]
    for crop, size in _candidate_crops(settings):
        sized_crop = dataclasses.replace(crop, size=size)
        if all(_gives_same_pixels(processor, sized_crop, normalization, picture) for picture in pictures):
            return crop, size, normalization
    raise UsageError(
        f"{type(processor).__name__} does more than resize, crop the centre and normalise, so it cannot be fused. "
        "Pass it as eval_transform=lambda image: processor(image, return_tensors='pt')['pixel_values'][0]"
    )


def _read_normalization(settings: dict[str, Any]) -> Normalization:
    if settings.get("do_normalize"):
        return as_normalization(settings["image_mean"], settings["image_std"])
    return as_normalization(mean=0, std=1)


def _read_size(setting: Any) -> int | Size | None:
    """Converts a processor's `size` or `crop_size` to a short side or (height, width). None means neither."""
    if setting is None or isinstance(setting, int):
        return setting
    if not isinstance(setting, dict):
        return as_size("size", setting)
    if setting.get("height"):
        return setting["height"], setting["width"]
    return setting.get("shortest_edge")


def _candidate_crops(settings: dict[str, Any]) -> list[tuple[EvalCrop, Size]]:
    """The crops that a processor's settings may stand for, each with its output size."""
    size_setting = _read_size(settings.get("size"))
    interpolation = filter_name(settings.get("resample"))
    if size_setting is None or interpolation not in ("bilinear", "bicubic"):
        return []
    crop_setting = None
    if settings.get("do_center_crop"):
        crop_setting = _read_size(settings.get("crop_size"))
    output_size = as_size("size", crop_setting or size_setting)
    output_height, output_width = output_size

    candidates = []
    for resize in _candidate_resizes(size_setting, settings.get("crop_pct") or _DEFAULT_CROP_FRACTION):
        height, width = as_size("size", resize)
        if height < output_height or width < output_width:
            continue
        crop_class = EvalCrop if resize == output_size else RoundedDownCrop
        candidates.append((crop_class(resize=resize, interpolation=interpolation), output_size))
    return candidates


def _candidate_resizes(size_setting: int | Size, crop_fraction: float) -> list[int | Size]:
    """The sizes that a processor may resize to: its `size`, that enlarged for a centre crop, or that as both sides."""
    height, width = as_size("size", size_setting)
    enlarged: int | Size
    if isinstance(size_setting, int):
        enlarged = int(size_setting / crop_fraction)
    else:
        enlarged = (int(height / crop_fraction), int(width / crop_fraction))
    return [size_setting, enlarged, (height, width)]


def _test_picture(height: int, width: int) -> Image.Image:
    """Smooth noise, on which a shift of one pixel shows. It avoids black and white, where bicubic is clipped."""
    coarse = np.random.default_rng(0).integers(40, 216, (height // 6, width // 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def _gives_same_pixels(processor: Any, crop: EvalCrop, normalization: Normalization, picture: Image.Image) -> bool:
    pixel_values = processor(picture, return_tensors="pt")["pixel_values"][0]
    normalized = np.moveaxis(np.asarray(pixel_values), 0, -1)
    crop_pixels = np.asarray(crop(picture))
    if normalized.shape != crop_pixels.shape:
        return False
    mean, std = normalization
    processor_pixels = (normalized * np.array(std) + np.array(mean)) * 255
    return bool(np.abs(processor_pixels - crop_pixels).mean() < _MAX_MEAN_DIFFERENCE)
