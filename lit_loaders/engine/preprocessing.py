"""Everything that is done to the images of one data set, and the OutputSpec that follows from it."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lit_loaders._base.notices import Notice
from lit_loaders.engine.transform_choice import SelectedTransform, opaque_dataset_transforms, recipes_in
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.transforms.base import Size
from lit_loaders.transforms.normalization import Normalization
from lit_loaders.transforms.output import OutputSpec
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.recipes.recognise import Recipe


class _FinalView(NamedTuple):
    """The recipe that gives one view its final form, and the view's size if that is known."""

    recipe: Recipe
    size: Size | None

    @property
    def area(self) -> int:
        return 0 if self.size is None else math.prod(self.size)


@dataclass(frozen=True)
class Preprocessing:
    """The transforms of one data set.

    Attributes:
        parts: The set's sources. The list is empty for an IterableDataset, or where there is no data.
        selected: The transforms that were selected for them.
        pipeline: The transform as the workers run it.
        uint8_normalization: The mean and std that the loader applies to uint8 images, or None to leave them uint8.
        channels_last: Whether the loader gives those images channels-last strides.
        warning: A warning about these transforms.
        log_line: A notice for the log, about values of an old config that were overruled.
    """

    parts: list[SourceSubset]
    selected: SelectedTransform
    pipeline: Pipeline
    uint8_normalization: Normalization | None
    channels_last: bool
    warning: Notice | None = None
    log_line: Notice | None = None

    @property
    def uses_dataset_transform(self) -> bool:
        return self.selected.is_from_dataset or bool(self.selected.dataset_transforms)

    @property
    def ignores_exif(self) -> bool:
        """Whether photos are not turned upright, because they come from a torchvision Dataset with a transform."""
        if not self.parts or self.parts[0].files is None:
            return False
        transform, _ = self.parts[0].files.transforms[0]
        return transform is not None

    @cached_property
    def dataset_recipes(self) -> list[Recipe]:
        """The recipes that the Datasets run before the pipeline."""
        return recipes_in([*self.selected.dataset_transforms, *opaque_dataset_transforms(self.parts)])

    @property
    def main_recipe(self) -> Recipe:
        """The recipe that gives the largest view its final form."""
        return self._final_views[0].recipe

    @cached_property
    def output(self) -> OutputSpec:
        unknown = OutputSpec(
            normalization=self.uint8_normalization,
            workers_make_floats=self._workers_make_floats(),
            uint8_normalization=self.uint8_normalization,
            channels_last=self.channels_last,
        )
        if self._dataset_may_finish_images():
            return unknown
        sizes = tuple(view.size for view in self._final_views if view.size is not None)
        output = dataclasses.replace(unknown, sizes=sizes, channels=self._channels())
        recipe = self.main_recipe
        if recipe.makes_floats and recipe.normalization:
            return dataclasses.replace(output, normalization=recipe.normalization, is_certain=True)
        return dataclasses.replace(output, is_certain=recipe.is_known and not recipe.makes_floats)

    def applied_to(self, samples: ConcatSource) -> ConcatSource:
        """The samples, marked so that workers run the selected Dataset transforms before the pipeline."""
        if not self.selected.dataset_transforms:
            return samples
        parts = []
        for part in samples.parts:
            files = part.files
            if files and self.selected.replaces_dataset_transform:
                files = files.with_transform(self.selected.dataset_transforms[0])
            parts.append(dataclasses.replace(part, files=files, runs_own_transform=files is not None))
        return ConcatSource(parts)

    @cached_property
    def _float_dataset_recipes(self) -> list[Recipe]:
        """The Dataset recipes that return floats. The pipeline leaves such images as they are."""
        return [recipe for recipe in self.dataset_recipes if recipe.makes_floats]

    @cached_property
    def _final_views(self) -> list[_FinalView]:
        """Every view, the largest first."""
        views = [_FinalView(recipe, recipe.size) for recipe in self._float_dataset_recipes]
        if not views:
            for recipe, view in zip(self.pipeline.recipes, self.pipeline.views, strict=True):
                has_crop_size = view.crop is not None and recipe.keeps_crop_size
                size = view.size(0) if has_crop_size else recipe.size
                views.append(_FinalView(recipe, size))
        return sorted(views, key=lambda view: -view.area)

    def _dataset_may_finish_images(self) -> bool:
        """Whether unrecognised code in a Dataset may return floats, which would bypass the pipeline."""
        if self._float_dataset_recipes:
            return False
        gives_raw_images = all(part.reader_traits.returns_pairs for part in self.parts)
        return not gives_raw_images or not all(recipe.is_known for recipe in self.dataset_recipes)

    def _workers_make_floats(self) -> bool:
        if self._float_dataset_recipes:
            return True
        is_left_to_loader = self.pipeline.normalization is not None
        return not is_left_to_loader and any(recipe.makes_floats for recipe in self.pipeline.recipes)

    def _channels(self) -> int | None:
        if self.pipeline.steps or self.dataset_recipes:
            return None
        return self.pipeline.decode.channels
