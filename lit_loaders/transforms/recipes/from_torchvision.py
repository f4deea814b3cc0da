"""The adapter for torchvision's transforms, v1 and v2, and for the presets of its weights."""

import dataclasses
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms import v2

from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.normalization import as_floats
from lit_loaders.transforms.recipes.meaning import (
    AUGMENTATION,
    UNKNOWN,
    Meaning,
    StepKind,
    any_makes_floats,
    any_makes_tensor,
    choice_among,
)

# The augmentations whose names do not start with "Random".
_AUGMENTATIONS = {
    "AugMix",
    "AutoAugment",
    "ColorJitter",
    "ElasticTransform",
    "GaussianBlur",
    "GaussianNoise",
    "JPEG",
    "RandAugment",
    "TrivialAugmentWide",
}
# With p=1, these change the colours of every image in the same way.
_FIXED_IF_ALWAYS_APPLIED = {
    "RandomAutocontrast",
    "RandomEqualize",
    "RandomGrayscale",
    "RandomInvert",
    "RandomPosterize",
    "RandomSolarize",
}
_CHANGING_SIZE = {"FiveCrop", "Pad", "RandomIoUCrop", "RandomResize", "RandomShortestSize", "RandomZoomOut", "TenCrop"}
_PILLOW_FILTER_NAMES = {2: "bilinear", 3: "bicubic"}


def members(transform: Any) -> list[Any] | None:
    """The steps of a Compose, or those that equal a preset such as `weights.transforms()`. None for a single step."""
    name = type(transform).__name__
    if name == "Compose":
        return list(transform.transforms)
    if name != "ImageClassification":
        return None
    return [
        transforms.Resize(transform.resize_size, transform.interpolation, antialias=transform.antialias),
        transforms.CenterCrop(transform.crop_size),
        # The preset takes tensors too, which ToTensor would refuse.
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.ToPureTensor(),
        transforms.Normalize(transform.mean, transform.std),
    ]


def meaning(step: Any, before: list[Meaning]) -> Meaning:
    """Describes a step of torchvision that follows the steps `before`."""
    return _geometry_meaning(step, before) or _conversion_meaning(step, before) or _other_meaning(step, before)


def _geometry_meaning(step: Any, before: list[Meaning]) -> Meaning | None:
    """Describes a resize, a crop or a horizontal flip, and returns None for any other step."""
    match type(step).__name__:
        case "RandomResizedCrop":
            arguments = {"scale": tuple(step.scale), "ratio": tuple(step.ratio)}
            crop = Meaning(StepKind.RANDOM_RESIZED_CROP, as_size("size", step.size), arguments)
            return with_interpolation(crop, step, before)
        case "Resize" if step.max_size is not None:
            return Meaning(StepKind.RESIZE, obstacle="Resize has a max_size. Leave it out")
        case "Resize":
            return with_interpolation(_resize_meaning(step.size), step, before)
        case "CenterCrop":
            return Meaning(StepKind.CENTRE_CROP, as_size("size", step.size))
        case "RandomCrop" if step.padding:
            obstacle = "RandomCrop pads. For images of one size, use PadCrop"
            return Meaning(StepKind.RANDOM_CROP, as_size("size", step.size), obstacle=obstacle)
        case "RandomCrop":
            return Meaning(StepKind.RANDOM_CROP, as_size("size", step.size))
        case "RandomHorizontalFlip":
            return Meaning(StepKind.FLIP, arguments={"flip": step.p})
    return None


def _resize_meaning(size_argument: int | Size | list[int]) -> Meaning:
    """Describes a Resize. One number is the short side, and two are the exact output size."""
    size = as_size("size", size_argument)
    if isinstance(size_argument, int) or len(size_argument) == 1:
        return Meaning(StepKind.RESIZE, arguments={"resize": size[0]})
    return Meaning(StepKind.RESIZE, size, arguments={"resize": size})


def _conversion_meaning(step: Any, before: list[Meaning]) -> Meaning | None:
    """Describes a conversion to a tensor, to floats or to normalised floats, and returns None for any other step."""
    match type(step).__name__:
        case "ToTensor":
            return Meaning(StepKind.CONVERSION, to_tensor=True, to_floats=True)
        case "ToImage" | "PILToTensor":
            return Meaning(StepKind.CONVERSION, to_tensor=True)
        case "ToPureTensor":
            return Meaning(StepKind.CONVERSION)
        case "ConvertImageDtype" | "ToDtype":
            scales_values = getattr(step, "scale", True)
            if step.dtype == torch.float32 and scales_values:
                return Meaning(StepKind.CONVERSION, to_floats=True)
            if step.dtype == torch.uint8 and not any_makes_floats(before):
                return Meaning(StepKind.CONVERSION)
        case "Normalize":
            return Meaning(StepKind.CONVERSION, normalization=(as_floats(step.mean), as_floats(step.std)))
    return None


def _other_meaning(step: Any, before: list[Meaning]) -> Meaning:
    name = type(step).__name__
    if name in ("Grayscale", "RGB"):
        return Meaning(StepKind.COLOUR_MODE)
    if name in ("RandomApply", "RandomChoice", "RandomOrder"):
        return choice_among(_meanings_of_choices(step, before))
    if name in _CHANGING_SIZE or getattr(step, "expand", False):
        return Meaning(StepKind.UNKNOWN, hides_size=True)
    if name in _FIXED_IF_ALWAYS_APPLIED and step.p == 1:
        return Meaning(StepKind.FIXED_COLOUR_CHANGE)
    if name in _AUGMENTATIONS or name.startswith("Random"):
        return AUGMENTATION
    return UNKNOWN


def _meanings_of_choices(container: Any, before: list[Meaning]) -> list[Meaning]:
    """Describes each step that a container such as RandomChoice may apply, also within a Compose."""
    meanings = []
    for choice in container.transforms:
        steps = members(choice) or [choice]
        for step in steps:
            if type(step).__module__.startswith("torchvision."):
                meanings.append(meaning(step, before))
            else:
                meanings.append(UNKNOWN)
    return meanings


def filter_name(mode: Any) -> str:
    """The lower-case name of a filter, which is an InterpolationMode, one of Pillow's filters, or a name already."""
    if not isinstance(mode, int):
        return str(getattr(mode, "value", mode)).lower()
    if mode in _PILLOW_FILTER_NAMES:
        return _PILLOW_FILTER_NAMES[mode]
    # Pillow's other filters are members of an IntEnum, or plain numbers.
    return str(getattr(mode, "name", mode)).lower()


def with_interpolation(resize: Meaning, step: Any, before: list[Meaning]) -> Meaning:
    """Adds the filter of a step that resizes through torchvision to its Meaning, with an obstacle if we lack it."""
    name = type(step).__name__
    interpolation = filter_name(step.interpolation)
    obstacle = ""
    if interpolation not in ("bilinear", "bicubic"):
        obstacle = f"{name} has the interpolation {interpolation}. Use bilinear or bicubic"
    elif any_makes_tensor(before) and not getattr(step, "antialias", True):  # PIL images are always antialiased
        obstacle = f"{name} is not antialiased. Pass antialias=True"
    arguments = {**resize.arguments, "interpolation": interpolation}
    return dataclasses.replace(resize, arguments=arguments, obstacle=obstacle)
