"""Finds the Meaning of each step of a transform, through the adapter for the step's library."""

from typing import Any, NamedTuple

from lit_loaders._base.errors import UsageTypeError
from lit_loaders.transforms.base import Crop, as_size
from lit_loaders.transforms.recipes import from_albumentations, from_timm, from_torchvision
from lit_loaders.transforms.recipes.meaning import (
    COLOUR_KINDS,
    CROP_KINDS,
    RANDOM_CROP_KINDS,
    UNKNOWN,
    Meaning,
    StepKind,
    any_makes_floats,
)

ADAPTERS: dict[str, Any] = {
    "torchvision": from_torchvision,
    "timm": from_timm,
    "albumentations": from_albumentations,
}


class RecipeStep(NamedTuple):
    """One callable of a transform, with its Meaning."""

    transform: Any
    meaning: Meaning

    @property
    def kind(self) -> StepKind:
        return self.meaning.kind

    @property
    def is_random(self) -> bool:
        """Whether the step is known to be random. An unknown step may be random too."""
        if self.kind is StepKind.FUSED_CROP:
            return bool(self.transform.is_random)
        return self.kind in (*RANDOM_CROP_KINDS, StepKind.FLIP, StepKind.AUGMENTATION)

    @property
    def sets_size(self) -> bool:
        """Whether the step replaces the output size of the steps before it, with a known size or not."""
        return self.kind in (*CROP_KINDS, StepKind.RESIZE) or self.meaning.hides_size


def library_of(transform: Any) -> str:
    """The name of the top-level package that defines a transform's class."""
    return type(transform).__module__.partition(".")[0]


def read_steps(callables: list[Any]) -> list[RecipeStep]:
    """Checks the callables of a flattened transform, and pairs each with its Meaning."""
    steps = []
    earlier_meanings: list[Meaning] = []
    for position, transform in enumerate(callables):
        _check_step(transform, position)
        meaning = _meaning_of(transform, earlier_meanings)
        steps.append(RecipeStep(transform, meaning))
        earlier_meanings.append(meaning)
    return steps


def _check_step(transform: Any, position: int) -> None:
    is_misplaced_crop = isinstance(transform, Crop) and transform.size is None and position > 0
    if callable(transform) and not is_misplaced_crop:
        return
    message = (
        "A transform must be a crop (first, unless it has a size), a callable on PIL images or False, "
        f"not {transform!r}."
    )
    if is_misplaced_crop:
        message += " For several crops of one image, use Views(crop, crop)."
    raise UsageTypeError(message)


def _meaning_of(transform: Any, before: list[Meaning]) -> Meaning:
    if isinstance(transform, Crop):
        if transform.size is None:
            return Meaning(StepKind.FUSED_CROP)
        return Meaning(StepKind.FUSED_CROP, as_size("size", transform.size))

    adapter = ADAPTERS.get(library_of(transform))
    if adapter is None:
        return UNKNOWN
    meaning: Meaning = adapter.meaning(transform, before)
    # Colour steps are reused on 8-bit pixels, where a step that was meant for floats would do something else.
    if meaning.kind in COLOUR_KINDS and any_makes_floats(before):
        return UNKNOWN
    return meaning
