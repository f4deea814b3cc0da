"""Takes a transform apart into a Recipe: its fused crop, its other steps, its output size and its normalisation."""

from dataclasses import dataclass
from typing import Any

from torchvision import transforms

from lit_loaders import _compat
from lit_loaders.transforms.base import Crop, Size
from lit_loaders.transforms.crops import EvalCrop, PadCrop, ResizeRandomCrop
from lit_loaders.transforms.normalization import Normalization
from lit_loaders.transforms.recipes.adapters import RecipeStep, read_steps
from lit_loaders.transforms.recipes.flatten import flatten
from lit_loaders.transforms.recipes.fusing import fuse_leading_crop
from lit_loaders.transforms.recipes.meaning import (
    COLOUR_KINDS,
    CROP_KINDS,
    StepKind,
    any_makes_floats,
    any_makes_tensor,
)
from lit_loaders.transforms.steps import as_step_list

# The normalisation of floats that are left on their scale of 0 to 1.
_IDENTITY_NORMALIZATION = ((0.0,), (1.0,))


@dataclass(frozen=True)
class Recipe:
    """A transform that is taken apart. It consists of the `crop`, then the `steps`, and then the `closing` steps.

    Attributes:
        crop: The fused crop, if there is one.
        steps: The callables that workers run.
        closing: The last steps, if they only turn pixels into normalised floats. The loader can do that instead.
        why_not_fused: If there is no crop, the reason and the remedy.
        size: The output size, if it is known.
        keeps_crop_size: Whether there is a crop, and no later step is known to change the size.
        makes_floats: Whether a recognised step makes floats. If not, an unknown step still may.
        normalization: The mean and std of those floats, if they are known.
        is_random: Whether a recognised step is random.
        is_known: Whether every step is recognised.
        cuts: Whether a step cuts a part out of the image.
        colour_steps: The steps that change the colours of every image in the same way.
        fixed_steps: All steps that are not known to be random.
        fixed_crop: The steps that show an image at the recipe's scale, for evaluation. None if it has several.
        has_contiguous_floats: Whether the first release left the closing steps to the workers, and so delivered
            contiguous images. Programs that call `.view` rely on that.
        interpolation: The filter of the recipe's resize, if that is known.
    """

    crop: Crop | None
    steps: list[Any]
    closing: list[Any]
    why_not_fused: str
    size: Size | None
    keeps_crop_size: bool
    makes_floats: bool
    normalization: Normalization | None
    is_random: bool
    is_known: bool
    cuts: bool
    colour_steps: list[Any]
    fixed_steps: list[Any]
    fixed_crop: Any
    has_contiguous_floats: bool
    interpolation: str = "bilinear"

    @property
    def is_output_known(self) -> bool:
        """Whether the output size is known, and also the normalisation if a recognised step makes floats."""
        is_size_known = self.size is not None or self.keeps_crop_size
        is_normalization_known = self.normalization is not None or not self.makes_floats
        return is_size_known and is_normalization_known


def recognise(transform: Any) -> Recipe:
    """Takes apart a crop, a callable on PIL images, a list of these, or False for no transform."""
    user_steps = [] if transform is False else as_step_list(transform)
    steps = read_steps(flatten(user_steps))
    crop, remaining_steps, why_not_fused = fuse_leading_crop(steps)

    if crop is None:
        # Nothing is replaced, so the user's Composes and wrappers run as they are.
        worker_steps = [step for step in user_steps if step is not None]
        closing_steps = []
    else:
        closing_start = _find_closing_steps(remaining_steps)
        worker_steps = [step.transform for step in remaining_steps[:closing_start]]
        closing_steps = [step.transform for step in remaining_steps[closing_start:]]

    has_contiguous_floats = bool(closing_steps) and not _compat.first_release_took_over_closing_steps(
        user_steps,
        starts_with_resize=steps[0].kind in (StepKind.RESIZE, StepKind.RANDOM_RESIZED_CROP),
        is_resize_random_crop=isinstance(crop, ResizeRandomCrop),
    )
    sizing_steps = [step for step in steps if step.sets_size]
    size = sizing_steps[-1].meaning.size if sizing_steps else None
    sizing_crop = crop or fuse_leading_crop(sizing_steps).crop
    return Recipe(
        crop=crop,
        steps=worker_steps,
        closing=closing_steps,
        why_not_fused=why_not_fused,
        size=size,
        keeps_crop_size=crop is not None and not any(step.sets_size for step in remaining_steps),
        makes_floats=any_makes_floats(step.meaning for step in steps),
        normalization=_normalization_of(steps),
        is_random=any(step.is_random for step in steps),
        is_known=all(step.kind is not StepKind.UNKNOWN for step in steps),
        cuts=any(step.kind in CROP_KINDS for step in steps),
        colour_steps=[step.transform for step in steps if step.kind in COLOUR_KINDS],
        fixed_steps=[step.transform for step in steps if not step.is_random],
        fixed_crop=_fixed_crop(sizing_crop, sizing_steps),
        interpolation=getattr(sizing_crop, "interpolation", "bilinear"),
        has_contiguous_floats=has_contiguous_floats,
    )


def _find_closing_steps(steps: list[RecipeStep]) -> int:
    """The position of the last steps, if they only turn 8-bit pixels into a float tensor. Otherwise it is the end."""
    start = len(steps)
    while start > 0 and steps[start - 1].kind is StepKind.CONVERSION:
        start -= 1
    gets_8_bits = not any_makes_floats(step.meaning for step in steps[:start])
    gives_tensor = any_makes_tensor(step.meaning for step in steps)
    if gets_8_bits and gives_tensor and _normalization_of(steps[start:]) is not None:
        return start
    return len(steps)


def _normalization_of(steps: list[RecipeStep]) -> Normalization | None:
    """The mean and std of the floats that the steps make. It is None if they make none, or if it is not certain."""
    has_floats = False
    normalizations = []
    for step in steps:
        has_floats = has_floats or step.meaning.to_floats
        if not has_floats:
            continue
        if step.kind is StepKind.UNKNOWN:
            return None
        if step.meaning.normalization:
            normalizations.append(step.meaning.normalization)

    if not has_floats or len(normalizations) > 1:
        return None
    if normalizations:
        return normalizations[0]
    return _IDENTITY_NORMALIZATION


def _fixed_crop(crop: Crop | None, sizing_steps: list[RecipeStep]) -> Any:
    """The centre crop that shows an image at the same scale as the recipe, if the recipe has only one scale."""
    if isinstance(crop, ResizeRandomCrop):
        return EvalCrop(size=crop.size, resize=crop.resize, interpolation=crop.interpolation)
    if isinstance(crop, EvalCrop):
        return crop
    if isinstance(crop, PadCrop):
        return EvalCrop(size=crop.size, fraction=1)
    if sizing_steps and all(step.kind in (StepKind.RESIZE, StepKind.CENTRE_CROP) for step in sizing_steps):
        return [step.transform for step in sizing_steps]
    never_resizes = all(step.kind in (StepKind.RANDOM_CROP, StepKind.CENTRE_CROP) for step in sizing_steps)
    if sizing_steps and never_resizes:
        return transforms.CenterCrop(sizing_steps[-1].meaning.size)
    return None
