"""The adapter for the steps that timm's `create_transform` adds to torchvision's."""

from typing import Any

from lit_loaders.transforms.base import as_size
from lit_loaders.transforms.recipes.from_torchvision import filter_name, resizing
from lit_loaders.transforms.recipes.meaning import AUGMENTATION, UNKNOWN, Kind, Meaning


def members(transform: Any) -> None:
    """timm puts its steps into torchvision's Compose."""


def meaning(step: Any, before: list[Meaning]) -> Meaning:
    match type(step).__name__:
        case "RandomResizedCropAndInterpolation":
            size, arguments = as_size("size", step.size), {"scale": tuple(step.scale), "ratio": tuple(step.ratio)}
            modes = step.interpolation if isinstance(step.interpolation, tuple | list) else []
            if sorted(map(filter_name, modes)) == ["bicubic", "bilinear"]:
                return Meaning(Kind.RANDOM_RESIZED_CROP, size, arguments | {"interpolation": "random"})
            return resizing(Kind.RANDOM_RESIZED_CROP, step, size, arguments, before)
        case "ResizeKeepRatio" if step.random_scale_prob or step.random_aspect_prob:
            return Meaning(Kind.AUGMENTATION, obstacle="ResizeKeepRatio scales at random. Use train_crop_mode='rrc'")
        case "ResizeKeepRatio" if step.longest:
            return Meaning(Kind.RESIZE, obstacle="crop_mode='border' pads. Use WholeImage, or another crop_mode")
        case "ResizeKeepRatio":
            return resizing(Kind.RESIZE, step, None, {"cover": as_size("size", step.size)}, before)
        case "CenterCropOrPad":
            return Meaning(
                Kind.CENTRE_CROP, as_size("size", step.size), obstacle="CenterCropOrPad pads. Use CenterCrop"
            )
        case "RandomCropOrPad":
            return Meaning(
                Kind.RANDOM_CROP, as_size("size", step.size), obstacle="RandomCropOrPad pads. Use RandomCrop"
            )
        case "MaybeToTensor":
            return Meaning(Kind.CONVERSION, to_tensor=True, to_floats=not any(one.to_tensor for one in before))
        case "MaybePILToTensor" | "ToNumpy":
            return Meaning(Kind.CONVERSION, to_tensor=True)
        case "RandAugment" | "AutoAugment" | "AugMixAugment" | "RandomErasing":
            return AUGMENTATION
    return UNKNOWN
