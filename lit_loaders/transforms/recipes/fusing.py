"""Replaces the first steps of a transform with a fused Crop, or explains why that cannot be done."""

from typing import Any, NamedTuple

from lit_loaders.transforms.base import Crop, as_size
from lit_loaders.transforms.crops import EvalCrop, KeepRatioCrop, ResizeRandomCrop, TrainCrop
from lit_loaders.transforms.recipes.adapters import RecipeStep
from lit_loaders.transforms.recipes.meaning import (
    CROP_KINDS,
    RANDOM_CROP_KINDS,
    UNKNOWN,
    Meaning,
    StepKind,
    any_makes_floats,
)
from lit_loaders.transforms.steps import step_name

# These steps give the same result after a crop as before it, apart from rounding.
_MOVABLE_KINDS = (StepKind.CONVERSION, StepKind.COLOUR_MODE)


class Fusion(NamedTuple):
    """A transform that is split into a fused crop and the rest.

    Attributes:
        crop: The crop that replaces the first steps, if there is one.
        remaining_steps: The steps that it does not replace.
        why_not_fused: If there is no crop, the likely reason why the steps would need the whole image, and the remedy.
    """

    crop: Crop | None
    remaining_steps: list[RecipeStep]
    why_not_fused: str = ""


class _Match(NamedTuple):
    """A crop, and the number of leading steps that it replaces."""

    crop: TrainCrop | EvalCrop
    step_count: int


def fuse_leading_crop(steps: list[RecipeStep]) -> Fusion:
    """Splits steps into the crop that they start with and the rest. Conversions before the crop are moved after it."""
    if steps and steps[0].kind is StepKind.FUSED_CROP:
        return Fusion(steps[0].transform, steps[1:])

    conversions = []
    later_steps = list(steps)
    while later_steps and later_steps[0].kind in _MOVABLE_KINDS:
        conversions.append(later_steps.pop(0))
    if not later_steps:
        return Fusion(None, steps, "there is no crop, so each image is decoded whole")

    _move_flip_after_random_crop(later_steps)
    match = _match_crop([step.meaning for step in later_steps])
    if match is None:
        return Fusion(None, steps, _why_not_fused(later_steps))
    resizes_floats = any_makes_floats(step.meaning for step in conversions)
    if resizes_floats and match.crop.interpolation != "bilinear":
        reason = "it resizes floats, which bicubic takes beyond black and white. Convert after the crop"
        return Fusion(None, steps, reason)
    return Fusion(match.crop, conversions + later_steps[match.step_count :])


def _move_flip_after_random_crop(steps: list[RecipeStep]) -> None:
    """Swaps a flip among the first two steps with a random crop that follows it, in place.

    A random crop treats left and right alike, so the order of the two makes no difference.
    """
    for position in range(min(2, len(steps) - 1)):
        if steps[position].kind is StepKind.FLIP and steps[position + 1].kind in RANDOM_CROP_KINDS:
            flip = steps.pop(position)
            steps.insert(position + 1, flip)


def _match_crop(meanings: list[Meaning]) -> _Match | None:
    """Finds the crop that does the work of the first one, two or three steps."""
    padded_meanings = [*meanings, UNKNOWN, UNKNOWN]
    first, second, third = padded_meanings[:3]
    if first.obstacle:
        return None
    if first.kind is StepKind.RANDOM_RESIZED_CROP:
        if second.kind is StepKind.FLIP:
            return _Match(TrainCrop(size=first.size, flip=second.arguments["flip"], **first.arguments), step_count=2)
        return _Match(TrainCrop(size=first.size, flip=0, **first.arguments), step_count=1)
    if first.kind is not StepKind.RESIZE:
        return None

    match = _match_resize_and_crop(first, second, third)
    if match is None and first.size:
        # A resize to one fixed size is fused by itself.
        return _Match(EvalCrop(size=first.size, **first.arguments), step_count=1)
    return match


def _match_resize_and_crop(resize: Meaning, crop: Meaning, next_step: Meaning) -> _Match | None:
    """Finds the fused form of a resize and a centre crop, or of a resize, a random crop and an optional flip."""
    min_height, min_width = resize.min_size or as_size("size", resize.arguments["resize"])
    if crop.size is None or crop.obstacle:
        return None
    crop_height, crop_width = crop.size
    if crop_height > min_height or crop_width > min_width:
        return None  # such a crop pads the image, or fails

    arguments: dict[str, Any] = {"size": crop.size, **resize.arguments}
    if crop.kind is StepKind.CENTRE_CROP:
        if resize.min_size:
            return _Match(KeepRatioCrop(**arguments, resize=resize.min_size), step_count=2)
        return _Match(EvalCrop(**arguments), step_count=2)
    if crop.kind is StepKind.RANDOM_CROP and not resize.min_size:
        if next_step.kind is StepKind.FLIP:
            return _Match(ResizeRandomCrop(**arguments, flip=next_step.arguments["flip"]), step_count=3)
        return _Match(ResizeRandomCrop(**arguments, flip=0), step_count=2)
    return None


def _why_not_fused(steps: list[RecipeStep]) -> str:
    """Explains why no crop matches the first steps, and says what to change."""
    first, *later_steps = steps
    name = step_name(first.transform)
    if first.meaning.obstacle:
        return first.meaning.obstacle

    if first.kind is StepKind.RESIZE:  # the resize of a PIL image is fused whatever follows it
        return f"{name} does not get a PIL image that the native kernel can resize. Convert after the crop"

    for step in later_steps:
        if step.kind is StepKind.RESIZE or step.kind in CROP_KINDS:
            later_name = type(step.transform).__name__
            return f"{name} comes before {later_name}, and needs the whole image. Move it after the crop"

    if first.kind is StepKind.UNKNOWN:
        return f"{name} needs all of the image's pixels. Let it crop or resize first, or pass TrainCrop(then={name})"
    return f"{name} works on the whole image. Start with a crop or a resize"
