"""Decides what is done to the images of each set, and warns where evaluation is unlike training.

Evaluation takes the size and the statistics of the training transform, unless arguments give them.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from lit_loaders import _compat
from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.transform_choice import (
    Choice,
    choose,
    choose_for_hold_out,
    default_transform,
    is_default,
    recipes_in,
)
from lit_loaders.loading.device import PixelFormat
from lit_loaders.loading.expectation import Expectation, describe_size
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.transforms.base import Size
from lit_loaders.transforms.normalization import (
    Normalization,
    as_normalization,
    describe_normalization,
    is_same_normalization,
)
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.recipes.recognise import Recipe
from lit_loaders.transforms.whole_image import WholeImage


class Look(NamedTuple):
    """What a set's images are seen to be like.

    Attributes:
        recipe: The recipe that gives the largest view its final form.
        sizes: The size of each view that can be seen, the largest first.
        normalization: The statistics of the floats. It is None for uint8.
        is_certain: Whether those are seen, and no unknown step or Dataset could make floats of another kind.
    """

    recipe: Recipe
    sizes: list[Size]
    normalization: Normalization | None
    is_certain: bool


@dataclass(frozen=True)
class Preprocessing:
    """All that is done to the images of one set: the workers' `pipeline`, and the delivery's `pixel_format`."""

    parts: list[SourceSubset]
    choice: Choice
    pipeline: Pipeline
    pixel_format: PixelFormat
    warning: Notice | None = None
    note: Notice | None = None

    @property
    def uses_datasets_transform(self) -> bool:
        return self.choice.is_datasets_own or bool(self.choice.own_transforms)

    @property
    def reads_as_stored(self) -> bool:
        """Whether photos are not turned upright, because they come from a torchvision Dataset with a transform."""
        files = self.parts[0].files if self.parts else None
        return files is not None and files.transforms[0][0] is not None

    @cached_property
    def earlier_recipes(self) -> list[Recipe]:
        """What Datasets are seen to do before the pipeline."""
        hidden = [transform for part in self.parts if not part.files for transform in part.own_transforms]
        return recipes_in([*self.choice.own_transforms, *hidden])

    @cached_property
    def look(self) -> Look:
        finishing = [recipe for recipe in self.earlier_recipes if recipe.makes_floats]
        pairs = [(recipe.size, recipe) for recipe in finishing] or [
            (view.size(0) if view.crop and recipe.keeps_crop_size else recipe.size, recipe)
            for recipe, view in zip(self.pipeline.recipes, self.pipeline.views, strict=True)
        ]
        pairs.sort(key=lambda pair: -math.prod(pair[0] or (0,)))
        recipe, sizes = pairs[0][1], [size for size, _ in pairs if size]
        may_be_finished = not finishing and not (
            all(part.reader_traits.returns_pairs for part in self.parts)
            and all(one.is_known for one in self.earlier_recipes)
        )
        if may_be_finished:
            return Look(recipe, [], self.pixel_format.normalization, False)
        if recipe.makes_floats and recipe.normalization:
            return Look(recipe, sizes, recipe.normalization, True)
        return Look(recipe, sizes, self.pixel_format.normalization, recipe.is_known and not recipe.makes_floats)

    def applied_to(self, samples: ConcatSource) -> ConcatSource:
        if not self.choice.own_transforms:
            return samples
        parts = []
        for part in samples.parts:
            files = part.files
            files = files.with_transform(self.choice.own_transforms[0]) if files and self.choice.replaces_own else files
            parts.append(dataclasses.replace(part, files=files, runs_own_transform=files is not None))
        return ConcatSource(parts)


class PreprocessingRules:
    """The maker of each set's Preprocessing under one catalog. `transform_of(split)` is the hook's answer."""

    def __init__(self, config: DataConfig, catalog: Catalog, transform_of: Callable[[str], Any]) -> None:
        self._config, self._catalog, self._transform_of = config, catalog, transform_of

    def of_sets(self, split: str) -> list[Preprocessing]:
        """One for each of the split's sets. It reads no labels, so a checkpoint may yet bring other classes."""
        sets = self._catalog.given("train" if self._is_held_out(split) else split)
        return [self._of(split, data if isinstance(data, list) else []) for data in sets]

    def of_evaluation(self) -> Preprocessing:
        """That of the first evaluation set, or what validation's would be."""
        for split in SPLITS[1:]:
            with contextlib.suppress(Exception):  # the same is raised if the split is ever used
                for found in self.of_sets(split):
                    return found
        return self._of("valid", [])

    @cached_property
    def training(self) -> Preprocessing | None:
        try:
            return next(iter(self.of_sets("train")), None) or self._of("train", [])
        except Exception:  # the same is raised if training is ever asked for
            return None

    def expectation(self) -> Expectation | None:
        """What evaluation assumes of the training images, as far as only a batch can show that."""
        config, training, evaluation = self._config, self.training, None
        with contextlib.suppress(Exception):  # the same is raised if that split is ever used
            evaluation = self.of_evaluation()
        if not (training and evaluation and evaluation.parts) or evaluation.warning or config.collate_fn:
            return None
        look = evaluation.look
        is_assumed = look.is_certain and not look.recipe.makes_floats and config.defaulted >= {"mean", "std"}
        statistics = describe_normalization(look.normalization) if is_assumed and not training.look.is_certain else ""
        return Expectation(look.sizes if config.train_size is None else [], statistics)

    def _is_held_out(self, split: str) -> bool:
        return split == "valid" and self._catalog.holds_out

    def _of(self, split: str, parts: list[SourceSubset]) -> Preprocessing:
        config, given, training = self._config, self._transform_of(split), None if split == "train" else self.training
        given = default_transform(split) if given is None else given
        if training and parts and self._is_held_out(split):
            choice = choose_for_hold_out(given, training.choice, parts, config)
        else:
            choice = choose(given, parts, config)
        transform, normalization = choice.transform, config.normalization
        sizes = (config.train_size if split == "train" else None) or {0: config.image_size}
        # A default that stands in for a Dataset's transform gives what that would: RGB, and contiguous floats.
        is_datasets = choice.is_datasets_own
        if training:
            sizes, normalization = {0: self._size_after(training)}, self._normalization_after(training)
            if is_default(transform):
                transform = self._transform_after(training)
                is_datasets = training.uses_datasets_transform and training.look.recipe.makes_floats
        decode = dataclasses.replace(config.decode, channels=3) if is_datasets else config.decode
        is_explicit = not is_default(given) and not choice.is_datasets_own
        pipeline = Pipeline(transform, sizes, decode, config.collate_fn is None, is_explicit)
        makes_floats = pipeline.normalization is not None or not choice.is_datasets_own
        was_contiguous = (is_datasets and makes_floats) or any(one.has_contiguous_floats for one in pipeline.recipes)
        channels_last = config.channels_last and not (was_contiguous and "channels_last" in config.defaulted)
        found = Preprocessing(
            parts, choice, pipeline, PixelFormat(pipeline.normalization or normalization, channels_last)
        )
        warning = choice.warning or self._unused_settings(found, split)
        if training and self._catalog.given("train") and config.collate_fn is None:
            return dataclasses.replace(
                found, warning=warning or self._mismatch(training, found), note=self._note(found)
            )
        return dataclasses.replace(found, warning=warning)

    def _size_after(self, training: Preprocessing) -> Size:
        follows = "image_size" in self._config.defaulted and self._config.train_size is None
        return training.look.sizes[0] if follows and training.look.sizes else self._config.image_size

    def _normalization_after(self, training: Preprocessing) -> Normalization | None:
        config, seen = self._config, training.look.normalization
        if not config.normalize or not seen:
            return config.normalization
        own = as_normalization(config.mean, config.std)
        return seen[0] if "mean" in config.defaulted else own[0], seen[1] if "std" in config.defaulted else own[1]

    def _transform_after(self, training: Preprocessing) -> Any:
        """The default crop, or the fixed twin of a Dataset's or of WholeImage, and the fixed changes of colour."""
        recipe, crop = training.look.recipe, default_transform("valid")
        if isinstance(recipe.crop, WholeImage):
            crop = dataclasses.replace(recipe.crop, size=None, flip=0, vflip=0)
        elif training.uses_datasets_transform and recipe.size == self._size_after(training):
            crop = recipe.fixed_crop or crop
        return [crop, *recipe.colour_steps]

    def _unused_settings(self, found: Preprocessing, split: str) -> Notice | None:
        config, sizes = self._config, found.look.sizes
        if found.choice.is_datasets_own and config.decode.value_range:
            return Notice.warning(
                "value-range-unused",
                "decode's value_range is not applied under a Dataset's own transform. Pass that as train_transform.",
            )
        if split == "train" and config.train_size and len(config.train_size) == 1 and sizes:
            wanted = config.train_size[0]
            if wanted not in sizes:
                return Notice.warning(
                    "train-size-unused",
                    f"train_size={describe_size(wanted)} is not used, since the training transform sets its own size.",
                )
        if len({one.normalization for one in found.pipeline.recipes}) > 1:
            return Notice.warning(
                "views-normalised-differently",
                "The views are normalised differently. Give all of them the same closing steps, or none.",
            )
        return None

    def _mismatch(self, training: Preprocessing, evaluation: Preprocessing) -> Notice | None:
        config, theirs, look, differences = self._config, training.look, evaluation.look, []
        are_certain = theirs.is_certain and look.is_certain
        if are_certain and not is_same_normalization(theirs.normalization, look.normalization):
            differences.append([describe_normalization(one.normalization) for one in (theirs, look)])
        if theirs.sizes and look.sizes and config.train_size is None and look.sizes[0] not in theirs.sizes:
            differences.append([f"the size {describe_size(one.sizes[0])}" for one in (theirs, look)])
        if differences:
            return Expectation.mismatch(*(" and ".join(texts) for texts in zip(*differences, strict=True)))
        is_hidden = not theirs.recipe.is_seen and not training.earlier_recipes and theirs.recipe.steps
        if is_hidden and is_default(evaluation.choice.transform) and look.is_certain:
            if theirs.recipe.makes_floats and not theirs.is_certain and config.defaulted >= {"mean", "std"}:
                return Expectation.unseen("mean and std", describe_normalization(look.normalization))
            if not theirs.sizes and "image_size" in config.defaulted and config.train_size is None:
                return Expectation.unseen("size", f"the size {describe_size(look.sizes[0])}")
        return None

    def _note(self, evaluation: Preprocessing) -> Notice | None:
        """What to log where following training overrules a value that a config file may have meant."""
        config, view = self._config, evaluation.pipeline.views[0]
        if (
            _compat.FROM_OLD_CONFIG not in config.defaulted
            or not view.crop
            or evaluation.pipeline.recipes[0].makes_floats
        ):
            return None
        changed = []
        if view.size(0) not in (config.image_size, view.crop.size):
            changed.append(f"the size {describe_size(view.size(0))}")
        if not is_same_normalization(evaluation.pixel_format.normalization, config.normalization):
            changed.append(describe_normalization(evaluation.pixel_format.normalization))
        if not changed:
            return None
        return Notice.logged(
            "evaluation-follows-training",
            f"Evaluation has {' and '.join(changed)}, as training does, since the config has the default image_size, "
            "mean or std. To insist on a default value, pass it on the command line.",
        )
