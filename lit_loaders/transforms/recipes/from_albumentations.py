"""The adapter for Albumentations. Its fused crops keep OpenCV's filters, which give other pixels than Pillow's."""

import dataclasses
import re
from typing import Any

from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.normalization import as_floats
from lit_loaders.transforms.recipes.meaning import (
    AUGMENTATION,
    UNKNOWN,
    Meaning,
    StepKind,
    any_makes_floats,
    choice_among,
)
from lit_loaders.transforms.resize import OPENCV_INTERPOLATIONS

# Most steps are augmentations. These are not: they run user code, or change the scale or the layout of the values.
_NOT_AUGMENTATIONS = ("Lambda", "Normalize", "ToFloat", "FromFloat", "ToRGB", "ToTensorV2", "ToTensor3D")
# Only a weighted sum of the channels gives the same result before a resize as after it.
_LINEAR_GREY_METHODS = ("weighted_average", "average")
# Matches the names of the steps that change the size of an image.
_CHANGING_SIZE = re.compile("Crop|Resize|Scale$|Pad|MaxSize")


def members(transform: Any) -> list[Any] | None:
    """The steps of a Compose or Sequential that is always applied. None for any other step."""
    if type(transform).__name__ in ("Compose", "Sequential") and transform.p == 1:
        return list(transform.transforms)
    return None


def meaning(step: Any, before: list[Meaning]) -> Meaning:
    """Describes a step of Albumentations that follows the steps `before`."""
    # Every step has a probability, and only one that is always applied has a fixed effect.
    if step.p == 1:
        fixed_meaning = _geometry_meaning(step, before) or _value_meaning(step, before)
        if fixed_meaning is not None:
            return fixed_meaning

    name = type(step).__name__
    if name == "HorizontalFlip":
        return Meaning(StepKind.FLIP, arguments={"flip": step.p})
    if getattr(step, "transforms", None):
        return choice_among(_meanings_of_choices(step, before))
    if _CHANGING_SIZE.search(name):
        return Meaning(StepKind.UNKNOWN, hides_size=True)
    if name in _NOT_AUGMENTATIONS:
        return UNKNOWN
    return AUGMENTATION


def _geometry_meaning(step: Any, before: list[Meaning]) -> Meaning | None:
    """Describes a resize, a crop or padding, and returns None for any other step."""
    match type(step).__name__:
        case "RandomResizedCrop":
            arguments = {"scale": tuple(step.scale), "ratio": tuple(step.ratio)}
            crop = Meaning(StepKind.RANDOM_RESIZED_CROP, as_size("size", step.size), arguments)
            return _with_interpolation(crop, step)
        case "Resize":
            size = (step.height, step.width)
            return _with_interpolation(Meaning(StepKind.RESIZE, size, {"resize": size}), step)
        case "SmallestMaxSize":
            short_side = _single_side(step.max_size)
            if short_side is not None:
                return _with_interpolation(Meaning(StepKind.RESIZE, arguments={"resize": short_side}), step)
        case "LongestMaxSize":
            obstacle = "LongestMaxSize gives images of different sizes. Use WholeImage"
            return Meaning(StepKind.RESIZE, longest_side=_single_side(step.max_size), obstacle=obstacle)
        case "CenterCrop":
            return Meaning(StepKind.CENTRE_CROP, (step.height, step.width))
        case "RandomCrop":
            return Meaning(StepKind.RANDOM_CROP, (step.height, step.width))
        case "PadIfNeeded" if step.min_height and step.min_width:
            return Meaning(StepKind.RESIZE, _padded_size(step, before), obstacle="PadIfNeeded pads. Use WholeImage")
    return None


def _value_meaning(step: Any, before: list[Meaning]) -> Meaning | None:
    """Describes a fixed change of colours or a conversion, and returns None for any other step."""
    match type(step).__name__:
        case "ToGray" if getattr(step, "method", "average") in _LINEAR_GREY_METHODS:
            return Meaning(StepKind.COLOUR_MODE)
        case "CLAHE" if min(step.clip_limit) < max(step.clip_limit):  # it draws its limit from that range
            return AUGMENTATION
        case "ToGray" | "InvertImg" | "Equalize" | "AutoContrast" | "CLAHE" | "ToSepia":
            return Meaning(StepKind.FIXED_COLOUR_CHANGE)
        case "Normalize" if step.normalization == "standard":
            # The step multiplies its mean and std by max_pixel_value, whatever the scale of its input is.
            white = 1 if any_makes_floats(before) else 255
            factor = step.max_pixel_value / white
            normalization = (as_floats(step.mean, factor), as_floats(step.std, factor))
            return Meaning(StepKind.CONVERSION, to_floats=True, normalization=normalization)
        case "ToFloat" if step.max_value in (None, 255):
            return Meaning(StepKind.CONVERSION, to_floats=True)
        case "ToTensorV2":
            return Meaning(StepKind.CONVERSION, to_tensor=True)
    return None


def _meanings_of_choices(container: Any, before: list[Meaning]) -> list[Meaning]:
    """Describes each step that a container such as OneOf may apply."""
    meanings = []
    for step in container.transforms:
        if type(step).__module__.startswith("albu"):
            meanings.append(meaning(step, before))
        else:
            meanings.append(UNKNOWN)
    return meanings


def _padded_size(step: Any, before: list[Meaning]) -> Size | None:
    """The output size of PadIfNeeded, if the steps before it make that the same for every image."""
    sizing_steps = [earlier for earlier in before if earlier.may_change_size]
    if not sizing_steps:
        return None
    last = sizing_steps[-1]
    if last.size:
        height, width = last.size
        return max(height, step.min_height), max(width, step.min_width)
    if last.longest_side and last.longest_side <= min(step.min_height, step.min_width):
        return step.min_height, step.min_width
    return None


def _single_side(max_size: Any) -> int | None:
    """A step's `max_size` as one number. It is None if there is none, or if the step chooses among several."""
    if max_size is None:
        return None
    if not isinstance(max_size, list | tuple):
        return int(max_size)
    if len(max_size) == 1:
        return int(max_size[0])
    return None


def _with_interpolation(resize: Meaning, step: Any) -> Meaning:
    """Adds the filter of a step that resizes to its Meaning, or else an obstacle if we lack that filter."""
    name = type(step).__name__
    if getattr(step, "area_for_downscale", None):
        obstacle = f"{name} has area_for_downscale. Pass interpolation=cv2.INTER_AREA instead"
        return dataclasses.replace(resize, obstacle=obstacle)
    if not 0 <= step.interpolation < len(OPENCV_INTERPOLATIONS):
        obstacle = f"{name} has the interpolation {step.interpolation}. Use cv2.INTER_LINEAR"
        return dataclasses.replace(resize, obstacle=obstacle)
    arguments = {**resize.arguments, "interpolation": OPENCV_INTERPOLATIONS[step.interpolation]}
    return dataclasses.replace(resize, arguments=arguments)
