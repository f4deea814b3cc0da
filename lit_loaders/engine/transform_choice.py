"""Chooses a data set's transform: the one that the user gave, or the one inside a torchvision Dataset.

A Dataset's transform is a complete recipe, which an explicit transform replaces, or a preparation that runs first.
"""

import contextlib
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from torchvision.transforms import Compose

from lit_loaders._base.notices import Notice
from lit_loaders.engine.config import DataConfig
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.transforms.base import Crop
from lit_loaders.transforms.crops import EvalCrop, TrainCrop
from lit_loaders.transforms.pipeline import recipes_of
from lit_loaders.transforms.recipes.recognise import Recipe

_DEFAULT_TRAIN_CROP = TrainCrop()
_DEFAULT_EVAL_CROP = EvalCrop()


def default_transform(split: str) -> Crop:
    """A split's default crop. It is always the same object, so `is_default` can tell it from an equal explicit one."""
    return _DEFAULT_TRAIN_CROP if split == "train" else _DEFAULT_EVAL_CROP


def is_default(transform: Any) -> bool:
    return transform is _DEFAULT_TRAIN_CROP or transform is _DEFAULT_EVAL_CROP


class SelectedTransform(NamedTuple):
    """The transforms that one data set's images go through.

    Attributes:
        transform: The transform of the Pipeline, whose crop is fused with decoding if it can be.
        dataset_transforms: The Datasets' transforms that run before it, on whole images.
        is_from_dataset: True if `transform` is the Dataset's transform.
        replaces_dataset_transform: True if the one entry of `dataset_transforms` runs in place of the Dataset's.
        notice: A warning about this choice.
    """

    transform: Any
    dataset_transforms: Sequence[Any] = ()
    is_from_dataset: bool = False
    replaces_dataset_transform: bool = False
    notice: Notice | None = None


def recipes_in(transforms: Sequence[Any]) -> list[Recipe]:
    """The recipes of all views of these transforms, some of which may be None."""
    recipes = []
    for transform in transforms:
        if transform is not None:
            recipes += recipes_of(transform)
    return recipes


def opaque_dataset_transforms(parts: Sequence[SourceSubset]) -> list[Any]:
    """The transforms that Datasets apply in their own `__getitem__`, where we cannot change them."""
    transforms = []
    for part in parts:
        if not part.files:
            transforms += part.dataset_transforms
    return transforms


def select_transform(
    requested: Any, parts: list[SourceSubset], config: DataConfig, has_collate_fn: bool
) -> SelectedTransform:
    """The transforms for data that is used in the split that it was passed for. `requested` is the hook's result."""
    dataset_transforms = _unwrapped_dataset_transforms(parts)
    recipes = recipes_in(dataset_transforms)
    if has_collate_fn:  # it gets the items just as the Dataset returns them
        return SelectedTransform(requested, dataset_transforms)
    if not recipes:
        return SelectedTransform(requested)
    if is_default(requested) or requested is False:
        is_shared_by_all = len(dataset_transforms) == 1 and all(part.files for part in parts)
        is_complete = requested is False or all(_is_complete(recipe, config) for recipe in recipes)
        if is_shared_by_all and is_complete:
            return SelectedTransform(dataset_transforms[0], is_from_dataset=True)
    elif all(recipe.makes_floats for recipe in recipes):
        return SelectedTransform(requested, notice=_replaced_notice(parts[0].origin))
    return SelectedTransform(requested, dataset_transforms)


def select_hold_out_transform(
    requested: Any, training: SelectedTransform, parts: list[SourceSubset], has_collate_fn: bool
) -> SelectedTransform:
    """The transforms for samples that are held out of the training data, without augmentation if possible."""
    dataset_transforms = _unwrapped_dataset_transforms(parts)
    recipes = recipes_in(dataset_transforms)
    origin = parts[0].origin
    with_augmentation = SelectedTransform(requested, dataset_transforms, notice=_augmented_notice(origin))

    opaque_recipes = recipes_in(opaque_dataset_transforms(parts))
    if opaque_recipes or has_collate_fn:
        # The Dataset's transform cannot be taken out of these items.
        if all(_is_deterministic(recipe) for recipe in opaque_recipes + recipes):
            return SelectedTransform(requested, dataset_transforms)
        return with_augmentation

    training_uses_it = training.is_from_dataset or bool(training.dataset_transforms)
    if not recipes or not training_uses_it:
        return SelectedTransform(requested)

    is_complete = training.is_from_dataset or all(recipe.makes_floats for recipe in recipes)
    if is_complete and not is_default(requested):
        return SelectedTransform(requested)
    if all(_is_deterministic(recipe) for recipe in recipes):
        if training.is_from_dataset:
            return training
        return SelectedTransform(requested, dataset_transforms)
    if is_complete:
        return _without_random_recipe(requested, recipes, origin) or with_augmentation
    if len(dataset_transforms) == len(recipes) == 1 and recipes[0].is_known:
        return _with_deterministic_steps(requested, recipes[0])
    if is_default(training.transform) and not is_default(requested):
        # With an eval_transform and no train_transform, the Dataset's transform is probably the whole training recipe.
        return SelectedTransform(requested, notice=_steps_dropped_notice(origin))
    return with_augmentation


def _without_random_recipe(requested: Any, recipes: list[Recipe], origin: str) -> SelectedTransform | None:
    """The default crop alone, if it can take the size and the normalisation of the Dataset's random recipes."""
    if not all(recipe.is_random and recipe.is_output_known for recipe in recipes):
        return None
    if all(recipe.is_known for recipe in recipes):
        return SelectedTransform(requested)
    return SelectedTransform(requested, notice=_steps_dropped_notice(origin))


def _with_deterministic_steps(requested: Any, preparation: Recipe) -> SelectedTransform:
    if not preparation.fixed_steps:
        return SelectedTransform(requested)
    return SelectedTransform(requested, [Compose(preparation.fixed_steps)], replaces_dataset_transform=True)


def _is_complete(recipe: Recipe, config: DataConfig) -> bool:
    """Whether a Dataset's transform makes floats, or is a resizing crop that the default crop would only crop again."""
    if recipe.makes_floats:
        return True
    has_wanted_size = "image_size" in config.defaulted or recipe.size in (None, config.image_size)
    return recipe.crop is not None and recipe.cuts and has_wanted_size


def _is_deterministic(recipe: Recipe) -> bool:
    return recipe.is_known and not recipe.is_random


def _unwrapped_dataset_transforms(parts: list[SourceSubset]) -> list[Any]:
    """The transforms of the Datasets whose files we read ourselves. Equal transforms count once."""
    transforms = []
    for part in parts:
        if part.files:
            transforms += [transform for transform, _ in part.files.transforms]
    if len(transforms) < 2:
        return transforms
    distinct: dict[object, Any] = {}
    for transform in transforms:
        key: object = id(transform)
        with contextlib.suppress(Exception):  # a lambda cannot be pickled
            key = pickle.dumps(transform)
        distinct.setdefault(key, transform)
    return list(distinct.values())


def _replaced_notice(origin: str) -> Notice:
    return Notice.warning(
        "dataset-transform-replaced",
        f"The DataModule's train_transform, eval_transform or transform() takes the place of {origin}'s own "
        "transform. Drop one.",
    )


def _augmented_notice(origin: str) -> Notice:
    return Notice.warning(
        "hold-out-augmented",
        f"Validation is held out of {origin}, so it goes through that Dataset's own transform and any augmentation in "
        "it. Pass valid=..., with a transform of its own.",
    )


def _steps_dropped_notice(origin: str) -> Notice:
    return Notice.warning(
        "hold-out-without-custom-steps",
        f"Validation is held out of {origin}, and goes without the steps of your own in that Dataset's transform. "
        "If one of them is not augmentation, put it into eval_transform, or pass valid=...",
    )
