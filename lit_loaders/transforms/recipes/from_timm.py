"""The adapter for the steps that timm's `create_transform` adds to those of torchvision."""

from typing import Any

from lit_loaders.transforms.base import as_size
from lit_loaders.transforms.recipes.from_torchvision import filter_name, with_interpolation
from lit_loaders.transforms.recipes.meaning import AUGMENTATION, UNKNOWN, Meaning, StepKind, any_makes_tensor


def members(transform: Any) -> None:
    """Returns None, because timm has no container. It puts its steps into torchvision's Compose."""


def meaning(step: Any, before: list[Meaning]) -> Meaning:
    """Describes a step of timm that follows the steps `before`."""
    match type(step).__name__:
        case "RandomResizedCropAndInterpolation":
            return _random_resized_crop_meaning(step, before)
        case "ResizeKeepRatio":
            return _resize_keep_ratio_meaning(step, before)
        case "CenterCropOrPad":
            obstacle = "CenterCropOrPad pads. Use CenterCrop"
            return Meaning(StepKind.CENTRE_CROP, as_size("size", step.size), obstacle=obstacle)
        case "RandomCropOrPad":
            obstacle = "RandomCropOrPad pads. Use RandomCrop"
            return Meaning(StepKind.RANDOM_CROP, as_size("size", step.size), obstacle=obstacle)
        case "MaybeToTensor":
            # It leaves a tensor as it is, even a uint8 one.
            return Meaning(StepKind.CONVERSION, to_tensor=True, to_floats=not any_makes_tensor(before))
        case "MaybePILToTensor" | "ToNumpy":
            return Meaning(StepKind.CONVERSION, to_tensor=True)
        case "RandAugment" | "AutoAugment" | "AugMixAugment" | "RandomErasing":
            return AUGMENTATION
    return UNKNOWN


def _random_resized_crop_meaning(step: Any, before: list[Meaning]) -> Meaning:
    size = as_size("size", step.size)
    arguments = {"scale": tuple(step.scale), "ratio": tuple(step.ratio)}
    if _is_random_interpolation(step.interpolation):
        return Meaning(StepKind.RANDOM_RESIZED_CROP, size, {**arguments, "interpolation": "random"})
    return with_interpolation(Meaning(StepKind.RANDOM_RESIZED_CROP, size, arguments), step, before)


def _is_random_interpolation(interpolation: Any) -> bool:
    """Whether a step chooses between bilinear and bicubic, which is how timm stores interpolation="random"."""
    if not isinstance(interpolation, tuple | list):
        return False
    names = [filter_name(mode) for mode in interpolation]
    return sorted(names) == ["bicubic", "bilinear"]


def _resize_keep_ratio_meaning(step: Any, before: list[Meaning]) -> Meaning:
    if step.random_scale_prob or step.random_aspect_prob:
        return Meaning(StepKind.AUGMENTATION, obstacle="ResizeKeepRatio scales at random. Use train_crop_mode='rrc'")
    if step.longest:
        return Meaning(StepKind.RESIZE, obstacle="crop_mode='border' pads. Use WholeImage, or another crop_mode")
    resize = Meaning(StepKind.RESIZE, min_size=as_size("size", step.size))
    return with_interpolation(resize, step, before)
