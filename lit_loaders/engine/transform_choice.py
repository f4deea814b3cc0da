"""Chooses a set's transform among the hook's answer and the own transforms of unwrapped Datasets.

A Dataset's transform is either a whole recipe, which an explicit transform replaces, or a preparation that runs first.
"""

import contextlib
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from torchvision.transforms import Compose

from lit_loaders._base.notices import Notice
from lit_loaders.engine.config import DataConfig
from lit_loaders.sources.samples import SourceSubset
from lit_loaders.transforms.base import Crop
from lit_loaders.transforms.crops import EvalCrop, TrainCrop
from lit_loaders.transforms.pipeline import recipes_of
from lit_loaders.transforms.recipes.recognise import Recipe

_TRAIN_CROP, _EVAL_CROP = TrainCrop(), EvalCrop()


def default_transform(split: str) -> Crop:
    """The same object each time, by which it is told from a crop that the user chose."""
    return _TRAIN_CROP if split == "train" else _EVAL_CROP


def is_default(transform: Any) -> bool:
    return transform is _TRAIN_CROP or transform is _EVAL_CROP


class Choice(NamedTuple):
    """The `transform` of a set's pipeline, and the Datasets' `own_transforms` that run before it on whole images.

    A pipeline that `is_datasets_own` has taken those over. With `replaces_own`, the one in `own_transforms` is not
    the Datasets' but runs in its place.
    """

    transform: Any
    own_transforms: Sequence[Any] = ()
    is_datasets_own: bool = False
    replaces_own: bool = False
    warning: Notice | None = None


def recipes_in(transforms: Sequence[Any]) -> list[Recipe]:
    return [recipe for transform in transforms if transform is not None for recipe in recipes_of(transform)]


def choose(given: Any, parts: list[SourceSubset], config: DataConfig) -> Choice:
    """The choice for data that is used in the split that it was given for."""
    own = _own_transforms(parts)
    recipes = recipes_in(own)
    if config.collate_fn is not None:  # it gets a Dataset's own items
        return Choice(given, own)
    if not recipes:
        return Choice(given)
    if is_default(given) or given is False:
        is_shared = len(own) == 1 and all(part.files for part in parts)
        if is_shared and (given is False or all(_is_whole(recipe, config) for recipe in recipes)):
            return Choice(own[0], is_datasets_own=True)
    elif all(recipe.makes_floats for recipe in recipes):
        return Choice(
            given,
            warning=Notice.warning(
                "dataset-transform-replaced",
                f"The DataModule's train_transform, eval_transform or transform() takes the place of "
                f"{parts[0].origin}'s own transform. Drop one.",
            ),
        )
    return Choice(given, own)


def choose_for_hold_out(given: Any, training: Choice, parts: list[SourceSubset], config: DataConfig) -> Choice:
    """The choice for validation samples that come out of the training data. It keeps augmentation out if it can."""
    own, origin = _own_transforms(parts), parts[0].origin
    recipes = recipes_in(own)
    augmented = Notice.warning(
        "hold-out-augmented",
        f"Validation is held out of {origin}, so it goes through that Dataset's own transform and any augmentation in "
        "it. Pass valid=..., with a transform of its own.",
    )
    hidden = recipes_in([transform for part in parts if not part.files for transform in part.own_transforms])
    if hidden or config.collate_fn is not None:
        return Choice(given, own, warning=None if all(map(_is_fixed, hidden + recipes)) else augmented)
    if not recipes or not (training.is_datasets_own or training.own_transforms):
        return Choice(given)
    is_whole = training.is_datasets_own or all(recipe.makes_floats for recipe in recipes)
    if is_whole and not is_default(given):
        return Choice(given)
    if all(map(_is_fixed, recipes)):
        return training if training.is_datasets_own else Choice(given, own)
    is_known = all(recipe.is_known for recipe in recipes)
    without = Notice.warning(
        "hold-out-without-own-steps",
        f"Validation is held out of {origin}, and goes without the steps of your own in that Dataset's transform. "
        "If one of them is no augmentation, put it into eval_transform, or pass valid=...",
    )
    if is_whole and all(recipe.is_random and recipe.is_seen for recipe in recipes):
        return Choice(given, warning=None if is_known else without)
    if not is_whole and is_known and len(own) == len(recipes) == 1:
        return (
            Choice(given, [Compose(fixed)], replaces_own=True) if (fixed := recipes[0].fixed_steps) else Choice(given)
        )
    if not is_whole and is_default(training.transform) and not is_default(given):  # then it is probably a whole recipe
        return Choice(given, warning=without)
    return Choice(given, own, warning=augmented)


def _is_whole(recipe: Recipe, config: DataConfig) -> bool:
    """Whether a Dataset's transform makes floats, or is a resizing crop that the default crop would only crop again."""
    has_wanted_size = "image_size" in config.defaulted or recipe.size in (None, config.image_size)
    return recipe.makes_floats or (recipe.crop is not None and recipe.cuts and has_wanted_size)


def _is_fixed(recipe: Recipe) -> bool:
    return recipe.is_known and not recipe.is_random


def _own_transforms(parts: list[SourceSubset]) -> list[Any]:
    """The transforms of the unwrapped Datasets. Those that were made in the same way count once."""
    transforms = [transform for part in parts if part.files for transform, _ in part.files.transforms]
    found: dict[object, Any] = {}
    for transform in transforms:
        key: object = id(transform)
        with contextlib.suppress(Exception):  # a lambda
            key = pickle.dumps(transform) if len(transforms) > 1 else key
        found.setdefault(key, transform)
    return list(found.values())
