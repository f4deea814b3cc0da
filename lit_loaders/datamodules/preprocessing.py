"""Decides what is done to the images of each set, from the arguments, the hook, and a Dataset's own transform.

An explicit transform comes first, then a Dataset's own, and then the default. Evaluation takes the size and the
statistics of the training transform, unless arguments give them.
"""

import contextlib
import dataclasses
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from lit_loaders.catalog.catalog import Catalog, Stream
from lit_loaders.datamodules.config import DataConfig
from lit_loaders.errors import DataError
from lit_loaders.loading.device import PixelFormat
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.splits import SPLITS
from lit_loaders.transforms.base import Crop, Size
from lit_loaders.transforms.crops import EvalCrop, TrainCrop
from lit_loaders.transforms.normalization import Normalization, as_normalization, is_same_normalization
from lit_loaders.transforms.pipeline import Pipeline, recipes_of
from lit_loaders.transforms.recipes.recognise import Recipe

_TRAIN_CROP, _EVAL_CROP = TrainCrop(), EvalCrop()
_UNSEEN = (
    "The {} of the training images cannot be seen in their transform or Dataset, so evaluation has {}, which may "
    "differ. Pass eval_transform, or image_size, mean and std."
)


def default_transform(split: str) -> Crop:
    """The same object each time, by which it is told from a crop that the user chose."""
    return _TRAIN_CROP if split == "train" else _EVAL_CROP


@dataclass(frozen=True)
class Preprocessing:
    """All that is done to the images of one set.

    Attributes:
        pipeline: What workers run.
        pixel_format: What the delivery makes of the pixels that come out.
        own_transforms: The transforms of unwrapped Datasets that run first, on the whole image.
        is_datasets_own: Whether the pipeline is the transform of an unwrapped Dataset.
        warnings: What the user has to know of these choices.
    """

    pipeline: Pipeline
    pixel_format: PixelFormat
    own_transforms: list[Any]
    is_datasets_own: bool
    warnings: list[str]

    def applied_to(self, samples: ConcatSource) -> ConcatSource:
        if not self.own_transforms:
            return samples
        return ConcatSource(
            [dataclasses.replace(one, runs_own_transform=one.files is not None) for one in samples.parts]
        )


class _Choice(NamedTuple):
    """The transform of a set's pipeline, and the Datasets' own transforms that run before it."""

    transform: Any
    own_transforms: Sequence[Any] = ()
    is_datasets_own: bool = False
    warning: str = ""


class _Look(NamedTuple):
    """What a set's images are seen to be like.

    Attributes:
        sizes: The size of each view, or None where a transform hides it. It is empty if a Dataset may finish its
            images itself.
        normalization: The statistics of the floats, or None for uint8 or for statistics that a transform hides.
        is_hidden: Whether the latter is the case.
        is_certain: Whether no step is unknown that could make floats of another kind.
    """

    sizes: list[Size | None]
    normalization: Normalization | None
    is_hidden: bool
    is_certain: bool


class PreprocessingRules:
    """The maker of each set's Preprocessing under one catalog. `transform_of(split)` is the hook's answer."""

    def __init__(self, config: DataConfig, catalog: Catalog, transform_of: Callable[[str], Any]) -> None:
        self._config, self._catalog, self._transform_of = config, catalog, transform_of

    def of_sets(self, split: str) -> list[Preprocessing]:
        """One for each of the split's sets. It reads no labels, so a checkpoint may yet bring other classes."""
        return [self._of(split, parts) for parts in self._parts(split)]

    def of_evaluation(self) -> Preprocessing:
        """That of validation, or what it would be."""
        with contextlib.suppress(DataError, OSError):  # they are raised if the split is ever used
            for found in self.of_sets("valid"):
                return found
        return self._of("valid", [])

    def statistics(self, split: str) -> Normalization | None:
        """What the floats of the split's first set were normalised by, as far as that can be seen."""
        found = self._of(split, parts := self._parts(split)[0])
        return self._look(found, parts).normalization or found.pixel_format.normalization

    def uses_datasets_transform(self) -> bool:
        """Whether training or validation goes through the transform of an unwrapped Dataset."""
        return self._uses_own(self.of_evaluation()) or bool(self._training and self._uses_own(self._training[0]))

    def warning_for_floats(self) -> str:
        """What to say if training's images turn out to be floats of unknown statistics, while evaluation has ours."""
        training = self._training
        if training is None or not self._config.defaulted >= {"mean", "std"}:
            return ""
        if any(recipe.makes_floats for recipe in self._recipes(training[0])):
            return ""
        for split in SPLITS[1:]:
            with contextlib.suppress(Exception):  # the same is raised if that split is ever used
                for parts in self._parts(split):
                    found = self._of(split, parts)
                    if not found.warnings and self._takes_our_statistics(found, parts):
                        return _UNSEEN.format("mean and std", describe_statistics(found.pixel_format.normalization))
        return ""

    def _parts(self, split: str) -> list[list[SourceSubset]]:
        sets: list[list[SourceSubset] | Stream] = self._catalog.given("train" if self._is_held_out(split) else split)
        return [data if isinstance(data, list) else [] for data in sets]

    def _is_held_out(self, split: str) -> bool:
        return split == "valid" and self._catalog.holds_out

    @cached_property
    def _training(self) -> tuple[Preprocessing, _Look] | None:
        try:
            parts = next(iter(self._parts("train")), [])
            found = self._of("train", parts)
        except Exception:  # the same is raised if training is ever asked for
            return None
        return found, self._look(found, parts)

    def _of(self, split: str, parts: list[SourceSubset]) -> Preprocessing:
        config, choice = self._config, self._choose(split, parts)
        transform, decode = choice.transform, config.decode
        is_explicit = transform is not default_transform(split) and not choice.is_datasets_own
        sizes = (config.train_size if split == "train" else None) or {0: config.image_size}
        normalization = config.normalization
        if split != "train" and self._training:
            sizes, normalization = {0: self._following_size()}, self._following_normalization()
            transform = self._following_transform() if transform is _EVAL_CROP else transform
        if choice.is_datasets_own:
            decode = dataclasses.replace(decode, channels=3)
        pipeline = Pipeline(transform, sizes, decode, config.collate_fn is None, is_explicit)
        keeps_layout = pipeline.normalization is not None and (
            choice.is_datasets_own or any(recipe.has_contiguous_floats for recipe in pipeline.recipes)
        )
        if split != "train" and not is_explicit and self._training and self._training[0].is_datasets_own:
            keeps_layout |= not self._training[0].pixel_format.channels_last
        channels_last = config.channels_last and not (keeps_layout and "channels_last" in config.defaulted)
        pixel_format = PixelFormat(pipeline.normalization or normalization, channels_last)
        found = Preprocessing(pipeline, pixel_format, list(choice.own_transforms), choice.is_datasets_own, [])
        mismatch = self._unused_train_size(found, parts) if split == "train" else self._mismatch(found, parts)
        found.warnings.extend(filter(None, [choice.warning or mismatch]))
        return found

    def _choose(self, split: str, parts: list[SourceSubset]) -> _Choice:
        given = self._transform_of(split)
        given = default_transform(split) if given is None else given
        own = _distinct([transform for part in parts if part.files for transform, _ in part.files.transforms])
        recipes = [recipe for transform in own if transform is not None for recipe in recipes_of(transform)]
        if self._is_held_out(split) and (choice := self._choose_for_hold_out(given, parts, own, recipes)):
            return choice
        if self._config.collate_fn is not None:  # it gets a Dataset's own items
            return _Choice(given, own)
        if not recipes or not all(map(self._is_complete, recipes)):
            return _Choice(given, own if recipes else ())
        if given is not default_transform(split) and given is not False:
            name = "train_transform" if split == "train" else "eval_transform"
            return _Choice(given, warning=f"{name} takes the place of {parts[0].origin}'s own transform. Drop one.")
        is_shared = len(own) == 1 and all(part.files for part in parts)
        return _Choice(own[0], is_datasets_own=True) if is_shared else _Choice(given, own)

    def _choose_for_hold_out(
        self, given: Any, parts: list[SourceSubset], own: list[Any], recipes: list[Recipe]
    ) -> _Choice | None:
        """Keeps augmentation out of validation. None where that is loaded as training is, since there is none."""
        hidden = [transform for part in parts if not part.files for transform in part.own_transforms]
        if not all(_is_plain(recipe) for transform in hidden for recipe in recipes_of(transform)):
            return _Choice(given, own, warning=_augmented(parts, "Pass valid=..., with a transform of its own."))
        is_complete = all(map(self._is_complete, recipes))
        if not recipes or self._config.collate_fn is not None:
            is_plain = all(map(_is_plain, recipes))
            return None if is_plain else _Choice(given, own, warning=_augmented(parts, "Pass valid=... instead."))
        if all(map(_is_plain, recipes)) and not is_complete:
            return None
        training = self._training
        if given is not _EVAL_CROP or (training and is_complete and not self._uses_own(training[0])):
            return _Choice(given)
        if all(map(_is_plain, recipes)):
            return None
        is_seen = all(one.size and (one.normalization or not one.makes_floats) for one in recipes)
        if all(one.is_known for one in recipes) and (is_seen or not is_complete):
            return _Choice(given)
        if is_seen and any(one.is_random for one in recipes):
            return _Choice(
                given,
                warning=f"Validation is held out of {parts[0].origin}, and takes only the size and statistics of its "
                "transform. If one of your own steps there is no augmentation, pass eval_transform.",
            )
        return _Choice(given, own, warning=_augmented(parts, "Pass eval_transform."))

    def _is_complete(self, recipe: Recipe) -> bool:
        """Whether a Dataset's transform is a whole recipe, and no mere preparation for the DataModule's."""
        is_wanted_size = "image_size" in self._config.defaulted or recipe.size == self._config.image_size
        return recipe.makes_floats or (recipe.cuts and is_wanted_size)

    def _uses_own(self, found: Preprocessing) -> bool:
        return found.is_datasets_own or bool(found.own_transforms)

    def _recipes(self, found: Preprocessing) -> list[Recipe]:
        """The recipes that give a set's images their final form."""
        own = [recipe for one in found.own_transforms if one is not None for recipe in recipes_of(one)]
        return [recipe for recipe in own if recipe.makes_floats] or found.pipeline.recipes

    def _look(self, found: Preprocessing, parts: list[SourceSubset]) -> _Look:
        recipes, views = self._recipes(found), found.pipeline.views
        own = [recipe for one in found.own_transforms if one is not None for recipe in recipes_of(one)]
        if not _are_ours(parts) or not all(recipe.is_known or recipe.makes_floats for recipe in own):
            return _Look([], found.pixel_format.normalization, False, False)
        sizes = [recipe.size for recipe in recipes]
        if recipes is found.pipeline.recipes:
            pairs = zip(sizes, views, strict=True)
            sizes = [view.size(0) if view.crop and size in (None, view.crop.size) else size for size, view in pairs]
        if recipes[0].makes_floats:
            is_hidden = recipes[0].normalization is None
            return _Look(sizes, recipes[0].normalization, is_hidden, not is_hidden)
        return _Look(sizes, found.pixel_format.normalization, False, recipes[0].is_known)

    def _following_size(self) -> Size:
        config, sizes = self._config, self._training[1].sizes if self._training else []
        follows = sizes and "image_size" in config.defaulted and config.train_size is None
        return (sizes[0] if follows else None) or config.image_size

    def _following_normalization(self) -> Normalization | None:
        config, seen = self._config, self._training and self._training[1].normalization
        if not config.normalize or not seen:
            return config.normalization
        own = as_normalization(config.mean, config.std)
        return seen[0] if "mean" in config.defaulted else own[0], seen[1] if "std" in config.defaulted else own[1]

    def _following_transform(self) -> Any:
        """The default crop, or that of a Dataset's transform if it is not random, with the same colours as training."""
        assert self._training is not None
        training, recipe = self._training[0], self._recipes(self._training[0])[0]
        crop: Crop = _EVAL_CROP
        if self._uses_own(training) and isinstance(recipe.crop, EvalCrop) and not recipe.crop.is_random:
            crop = recipe.crop if recipe.crop.size == self._following_size() else crop
        return [crop, *recipe.colour_steps]

    def _takes_our_statistics(self, found: Preprocessing, parts: list[SourceSubset]) -> bool:
        """Whether a set's images are sure to be normalised by `mean` and `std`."""
        is_ours = all(recipe.is_known and not recipe.makes_floats for recipe in found.pipeline.recipes)
        return is_ours and not found.own_transforms and _are_ours(parts) and self._config.collate_fn is None

    def _unused_train_size(self, training: Preprocessing, parts: list[SourceSubset]) -> str:
        wanted, sizes = self._config.train_size, self._look(training, parts).sizes
        if wanted is None or len(wanted) > 1 or wanted[0] in sizes or not sizes:
            return ""
        return f"train_size={_size(wanted[0])} is not used, since the training transform sets its own size."

    def _mismatch(self, found: Preprocessing, parts: list[SourceSubset]) -> str:
        """The warning for evaluation images that are not, or may not be, like those in training."""
        config, look = self._config, self._look(found, parts)
        if not self._training or not self._parts("train") or config.collate_fn is not None:
            return ""
        theirs, differences = self._training[1], []
        if theirs.is_hidden and self._takes_our_statistics(found, parts) and config.defaulted >= {"mean", "std"}:
            return _UNSEEN.format("mean and std", describe_statistics(look.normalization))
        if (
            theirs.is_certain
            and look.is_certain
            and not is_same_normalization(theirs.normalization, look.normalization)
        ):
            differences.append([describe_statistics(one.normalization) for one in (theirs, look)])
        size = look.sizes[0] if look.sizes and theirs.sizes and config.train_size is None else None
        if size and size not in theirs.sizes:
            if theirs.sizes[0]:
                differences.append([f"the size {_size(one)}" for one in (theirs.sizes[0], size)])
            elif "image_size" in config.defaulted and not found.pipeline.recipes[0].size:
                return _UNSEEN.format("size", f"the size {_size(size)}")
        if not differences:
            return ""
        trained, evaluated = (" and ".join(texts) for texts in zip(*differences, strict=True))
        return (
            f"Training images have {trained}, but evaluation images have {evaluated}. Make train_transform and "
            "eval_transform agree with image_size, mean and std, or give a smaller training size as train_size."
        )


def _is_plain(recipe: Recipe) -> bool:
    return recipe.is_known and not recipe.is_random


def _are_ours(parts: list[SourceSubset]) -> bool:
    """Whether every image goes through the pipeline, and none may be a Dataset's finished floats."""
    return all(part.reader_traits.returns_pairs for part in parts)


def _augmented(parts: list[SourceSubset], advice: str) -> str:
    return (
        f"Validation is held out of {parts[0].origin}, so it goes through that Dataset's own transform and any "
        f"augmentation in it, and not just through eval_transform. {advice}"
    )


def _distinct(transforms: list[Any]) -> list[Any]:
    """The transforms, without those that are an earlier one, or were made in the same way."""
    found: dict[object, Any] = {}
    for transform in transforms:
        key: object = id(transform)
        with contextlib.suppress(Exception):  # a lambda
            key = pickle.dumps(transform) if len(transforms) > 1 else key
        found.setdefault(key, transform)
    return list(found.values())


def _size(size: Size) -> str:
    return str(size[0]) if size[0] == size[1] else f"{size[0]} x {size[1]}"


def describe_statistics(normalization: Normalization | None) -> str:
    if normalization is None:
        return "uint8 values, by normalize=False"
    mean, std = (", ".join(f"{value:.4g}" for value in values) for values in normalization)
    return f"mean ({mean}) and std ({std})"
