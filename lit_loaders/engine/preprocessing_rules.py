"""Builds the Preprocessing of each data set. Evaluation follows training, unless arguments say otherwise."""

import contextlib
import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any

from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.engine import preprocessing_notices
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.engine.transform_choice import (
    SelectedTransform,
    default_transform,
    is_default,
    select_hold_out_transform,
    select_transform,
)
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.transforms.base import Size
from lit_loaders.transforms.crops import EvalCrop
from lit_loaders.transforms.normalization import Normalization, as_normalization
from lit_loaders.transforms.output import OutputSpec, may_use_mps
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.recipes.recognise import Recipe
from lit_loaders.transforms.steps import as_step_list
from lit_loaders.transforms.whole_image import WholeImage


class PreprocessingRules:
    """Builds the Preprocessing of each data set in a Catalog. `transform_of(split)` is the user's `transform` hook.

    Several methods ignore any error in a split that they only consult. That error is raised when the split is used.
    """

    def __init__(self, config: DataConfig, catalog: Catalog, transform_of: Callable[[str], Any]) -> None:
        self._config = config
        self._catalog = catalog
        self._transform_of = transform_of

    def of_sets(self, split: str) -> list[Preprocessing]:
        """The Preprocessing of each set in a split. It reads no labels, so the classes can still change."""
        source_split = "train" if self._is_held_out(split) else split
        results = []
        for data in self._catalog.given_sets(source_split):
            parts = data if isinstance(data, list) else []
            results.append(self._build(split, parts, is_training_data=source_split == "train"))
        return results

    def of_unaugmented(self, parts: list[SourceSubset]) -> Preprocessing:
        """The Preprocessing with which training samples are loaded as validation's are."""
        return self._build("valid", parts, is_training_data=True)

    def of_evaluation(self) -> Preprocessing:
        """The Preprocessing of the first evaluation set, or the one that a validation set would get."""
        for split in SPLITS[1:]:
            with contextlib.suppress(Exception):
                sets = self.of_sets(split)
                if sets:
                    return sets[0]
        return self._build("valid", [])

    @cached_property
    def training(self) -> Preprocessing | None:
        """The Preprocessing of the training set, or the one that it would get. None if that fails."""
        try:
            sets = self.of_sets("train")
            return sets[0] if sets else self._build("train", [])
        except Exception:
            return None

    def output_to_check_against(self) -> OutputSpec | None:
        """The evaluation output, for `check_training_batch`. None if no check is needed."""
        config = self._config
        training = self.training
        try:
            evaluation = self.of_evaluation()
        except Exception:
            return None
        if training is None or not evaluation.parts or evaluation.warning or any(config.collate_fn.values()):
            return None
        output = evaluation.output
        has_default_normalization = (
            output.is_certain and not evaluation.main_recipe.makes_floats and config.defaulted >= {"mean", "std"}
        )
        is_assumed = has_default_normalization and not training.output.is_certain
        # With train_size, the sizes differ on purpose.
        sizes = output.sizes if config.train_size is None else ()
        return dataclasses.replace(output, sizes=sizes, is_certain=not is_assumed)

    def _is_held_out(self, split: str) -> bool:
        return split == "valid" and self._catalog.holds_out

    def _build(self, split: str, parts: list[SourceSubset], is_training_data: bool = False) -> Preprocessing:
        config = self._config
        requested = self._transform_of(split)
        if requested is None:
            requested = default_transform(split)
        training = None if split == "train" else self.training
        has_collate_fn = config.collate_fn[split] is not None
        if training and parts and is_training_data:
            selected = select_hold_out_transform(requested, training.selected, parts, has_collate_fn)
        else:
            selected = select_transform(requested, parts, config, has_collate_fn)
        is_explicit = not is_default(requested) and not selected.is_from_dataset
        preprocessing = self._assemble(split, parts, selected, is_explicit, training)

        warning = selected.notice or preprocessing_notices.of_unused_settings(preprocessing, split, config)
        log_line = None
        if training and self._catalog.given_sets("train") and not any(config.collate_fn.values()):
            warning = warning or preprocessing_notices.of_mismatch(training, preprocessing, config)
            log_line = preprocessing_notices.of_overruled_config(preprocessing, config)
        return dataclasses.replace(preprocessing, warning=warning, log_line=log_line)

    def _assemble(
        self,
        split: str,
        parts: list[SourceSubset],
        selected: SelectedTransform,
        is_explicit: bool,
        training: Preprocessing | None,
    ) -> Preprocessing:
        """Gives the selected transform its sizes and normalisation. An evaluation set has a `training` to follow."""
        config = self._config
        transform = selected.transform
        sizes = {0: config.image_size}
        normalization = config.normalization
        # A Dataset's transform gets RGB images and returns contiguous floats, and so does a crop that stands in for it.
        acts_as_dataset = selected.is_from_dataset
        if training:
            sizes = {0: self._evaluation_size(training)}
            normalization = self._evaluation_normalization(training)
            if is_default(transform):
                transform = self._evaluation_transform(training)
                acts_as_dataset = training.uses_dataset_transform and training.main_recipe.makes_floats
        elif split == "train" and config.train_size:
            sizes = config.train_size

        decode = config.decode
        if acts_as_dataset:
            decode = dataclasses.replace(decode, channels=3)
        loader_collates = config.collate_fn[split] is None
        pipeline = Pipeline(transform, sizes, decode, loader_collates, is_explicit)

        loader_makes_floats = pipeline.normalization is not None or not selected.is_from_dataset
        expects_contiguous = acts_as_dataset and loader_makes_floats
        if any(recipe.has_contiguous_floats for recipe in pipeline.recipes) or may_use_mps(config.device):
            expects_contiguous = True
        channels_last = config.channels_last
        if expects_contiguous and "channels_last" in config.defaulted:
            channels_last = False
        return Preprocessing(parts, selected, pipeline, pipeline.normalization or normalization, channels_last)

    def _evaluation_size(self, training: Preprocessing) -> Size:
        follows_training = "image_size" in self._config.defaulted and self._config.train_size is None
        if follows_training and training.output.sizes:
            return training.output.sizes[0]
        return self._config.image_size

    def _evaluation_normalization(self, training: Preprocessing) -> Normalization | None:
        config = self._config
        if not config.normalize or not training.output.normalization:
            return config.normalization
        mean, std = as_normalization(config.mean, config.std)
        training_mean, training_std = training.output.normalization
        if "mean" in config.defaulted:
            mean = training_mean
        if "std" in config.defaulted:
            std = training_std
        return mean, std

    def _evaluation_transform(self, training: Preprocessing) -> list[Any]:
        """The default crop or a deterministic version of training's, followed by training's fixed colour steps."""
        recipe = training.main_recipe
        crop = self._evaluation_crop(recipe, self._evaluation_size(training))
        return [*as_step_list(crop), *recipe.colour_steps]

    def _evaluation_crop(self, recipe: Recipe, size: Size) -> Any:
        """A crop that shows an image as training does: stretched or not, at its scale, and through its filter."""
        if isinstance(recipe.crop, WholeImage):
            return dataclasses.replace(recipe.crop, size=None, flip=0, vflip=0)
        fixed_crop = recipe.fixed_crop
        has_same_size = recipe.size == size or (recipe.size is None and recipe.keeps_crop_size)
        if fixed_crop is not None and has_same_size:
            return fixed_crop
        if isinstance(fixed_crop, EvalCrop) and recipe.size is not None:
            return dataclasses.replace(fixed_crop.at_size(recipe.size, size), size=None)
        if recipe.interpolation in ("bilinear", "cv2_linear", "random"):
            return default_transform("valid")
        return EvalCrop(interpolation=recipe.interpolation)
