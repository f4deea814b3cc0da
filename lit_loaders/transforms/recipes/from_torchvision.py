"""The adapter for torchvision's transforms, v1 and v2, and for the presets of its weights."""

from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms import v2

from lit_loaders.transforms.base import as_size
from lit_loaders.transforms.normalization import as_floats
from lit_loaders.transforms.recipes.meaning import AUGMENTATION, UNKNOWN, Kind, Meaning, choice_among

_AUGMENTATIONS = {"ColorJitter", "RandAugment", "AutoAugment", "TrivialAugmentWide", "AugMix", "ElasticTransform"}
_AUGMENTATIONS |= {"GaussianBlur", "GaussianNoise", "JPEG"}
_FIXED = {
    "RandomInvert",
    "RandomEqualize",
    "RandomAutocontrast",
    "RandomGrayscale",
    "RandomSolarize",
    "RandomPosterize",
}
_CHANGE_SIZE = ("Pad", "FiveCrop", "TenCrop", "RandomResize", "RandomShortestSize", "RandomZoomOut", "RandomIoUCrop")


def members(transform: Any) -> list[Any] | None:
    name = type(transform).__name__
    if name == "ImageClassification":
        return [
            transforms.Resize(transform.resize_size, transform.interpolation, antialias=transform.antialias),
            transforms.CenterCrop(transform.crop_size),
            *(v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()),  # it takes tensors too
            transforms.Normalize(transform.mean, transform.std),
        ]
    return list(transform.transforms) if name == "Compose" else None


def meaning(step: Any, before: list[Meaning]) -> Meaning:
    match name := type(step).__name__:
        case "RandomResizedCrop":
            arguments: dict[str, Any] = {"scale": tuple(step.scale), "ratio": tuple(step.ratio)}
            return resizing(Kind.RANDOM_RESIZED_CROP, step, as_size("size", step.size), arguments, before)
        case "Resize" if step.max_size is not None:
            return Meaning(Kind.RESIZE, obstacle="Resize has a max_size. Leave it out")
        case "Resize":
            sides = as_size("size", step.size)
            is_exact = not isinstance(step.size, int) and len(step.size) == 2
            arguments = {"resize": sides if is_exact else sides[0]}
            return resizing(Kind.RESIZE, step, sides if is_exact else None, arguments, before)
        case "CenterCrop":
            return Meaning(Kind.CENTRE_CROP, as_size("size", step.size))
        case "RandomCrop":
            padding = "RandomCrop pads. For images of one size, use PadCrop" if step.padding else ""
            return Meaning(Kind.RANDOM_CROP, as_size("size", step.size), obstacle=padding)
        case "RandomHorizontalFlip":
            return Meaning(Kind.FLIP, arguments={"flip": step.p})
        case "Grayscale" | "RGB":
            return Meaning(Kind.COLOUR)
        case "ToTensor":
            return Meaning(Kind.CONVERSION, to_tensor=True, to_floats=True)
        case "ToImage" | "PILToTensor":
            return Meaning(Kind.CONVERSION, to_tensor=True)
        case "ToPureTensor":
            return Meaning(Kind.CONVERSION)
        case "ConvertImageDtype" | "ToDtype" if getattr(step, "scale", True) and step.dtype == torch.float32:
            return Meaning(Kind.CONVERSION, to_floats=True)
        case "ConvertImageDtype" | "ToDtype" if step.dtype == torch.uint8 and not any(one.to_floats for one in before):
            return Meaning(Kind.CONVERSION)
        case "Normalize":
            return Meaning(Kind.CONVERSION, normalization=(as_floats(step.mean), as_floats(step.std)))
        case "RandomApply" | "RandomChoice" | "RandomOrder":
            inner = [one for member in step.transforms for one in members(member) or [member]]
            is_own = [type(one).__module__.startswith("torchvision.") for one in inner]
            return choice_among(
                [meaning(one, before) if own else UNKNOWN for one, own in zip(inner, is_own, strict=True)]
            )
    if name in _CHANGE_SIZE or getattr(step, "expand", False):
        return Meaning(Kind.UNKNOWN, hides_size=True)
    if name in _FIXED and step.p == 1:
        return Meaning(Kind.FIXED)
    return AUGMENTATION if name in _AUGMENTATIONS or name.startswith("Random") else UNKNOWN


def filter_name(mode: Any) -> str:
    """The name of one of torchvision's or Pillow's filters."""
    name = {2: "bilinear", 3: "bicubic"}.get(mode, mode) if isinstance(mode, int) else getattr(mode, "value", mode)
    return str(getattr(name, "name", name)).lower()


def resizing(kind: Kind, step: Any, size: Any, arguments: dict[str, Any], before: list[Meaning]) -> Meaning:
    """The meaning of a step that resizes with torchvision, by its `interpolation`."""
    name, interpolation, obstacle = type(step).__name__, filter_name(step.interpolation), ""
    if interpolation not in ("bilinear", "bicubic"):
        obstacle = f"{name} has the interpolation {interpolation}. Use bilinear or bicubic"
    elif any(one.to_tensor for one in before) and not getattr(step, "antialias", True):  # PIL images always are
        obstacle = f"{name} is not antialiased. Pass antialias=True"
    return Meaning(kind, size, arguments | {"interpolation": interpolation}, obstacle)
