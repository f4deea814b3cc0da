"""A split's whole transform: a fused crop and then the user's steps, for one view of each image or for several."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders._base.seeding import seeds_at
from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.base import Crop, Size, as_size
from lit_loaders.transforms.crops import EvalCrop
from lit_loaders.transforms.recipes.recognise import Recipe, recognise
from lit_loaders.transforms.resize import ResampleQueue, whole_pixels
from lit_loaders.transforms.steps import Pixels, is_8_bit_image, mark_pixels, run_step, run_steps
from lit_loaders.transforms.views import SharedImage, Views


def as_schedule(name: str, value: Any) -> dict[int, Size]:
    """A size, or a mapping from epochs to sizes, as the size from each epoch on."""
    if not isinstance(value, Mapping):
        return {0: as_size(name, value)}
    epochs = {int(key) if isinstance(key, str) and key.isdigit() else key: size for key, size in value.items()}
    for epoch in epochs:
        check_integer(f"Each epoch of {name}", epoch, 0)
    if 0 not in epochs:
        raise UsageError(f"{name} maps epochs to sizes and must start at epoch 0, as in {{0: 128, 10: 224}}.")
    return {epoch: as_size(name, epochs[epoch]) for epoch in sorted(epochs)}


def recipes_of(transform: Any) -> list[Recipe]:
    """The recipe of each view. Any transform but Views has one."""
    views = _views_in(transform)
    return [recognise(view) for view in (views.crops if views else [transform])]


def _views_in(transform: Any) -> Views | None:
    only = transform[0] if isinstance(transform, list | tuple) and len(transform) == 1 else transform
    return only if isinstance(only, Views) else None


@dataclasses.dataclass(frozen=True)
class View:
    """The making of one image of a batch. `sizes` has the crop's size from each epoch on.

    The `closing` steps are left to the delivery, unless the `steps` turn out to give something else than 8-bit pixels.
    """

    crop: Crop | None
    sizes: dict[int, Size]
    steps: list[Any]
    closing: list[Any]

    def size(self, epoch: int) -> Size:
        return self.sizes[max(start for start in self.sizes if start <= epoch)]

    def finish(self, pixels: Array, collates: bool) -> Any:
        if not self.steps:
            return Pixels(pixels) if collates else torch.from_numpy(pixels.copy()).permute(2, 0, 1)
        value = run_steps(self.steps, pixels)
        for step in [] if is_8_bit_image(value) else self.closing:
            value = run_step(step, value)
        return mark_pixels(value) if collates else value


class Pipeline:
    """A split's transform, as workers run it.

    `transform` is Views, a Crop, a callable on PIL images, a list of these, or False for none. `sizes` has the size
    from each epoch on. Unless the loader `collates`, results go to the user's collate_fn in the user's own form.
    `normalization` is that of the recipe's closing steps, if the delivery is to take their place. A transform that
    `is_explicit` is the user's choice, and no default.
    """

    def __init__(
        self, transform: Any, sizes: dict[int, Size], decode: DecodeOptions, collates: bool, is_explicit: bool
    ) -> None:
        self.decode, self._collates, self.is_explicit = decode, collates, is_explicit
        self.recipes, self.has_views = recipes_of(transform), _views_in(transform) is not None
        # The delivery normalises every view alike.
        first, *others = {recipe.normalization if recipe.closing else None for recipe in self.recipes}
        self.normalization = first if collates and not others else None
        self.views = [self._view(recipe, sizes) for recipe in self.recipes]
        if len(sizes) > 1 and not any(view.crop and view.sizes is sizes for view in self.views):
            raise UsageError(
                "train_size changes by epoch, so train_transform must start with a crop such as TrainCrop or "
                "RandomResizedCrop, or be Views of which one has no size."
            )

    @property
    def crop(self) -> Crop | None:
        """The crop of a transform that is not Views."""
        return None if self.has_views else self.views[0].crop

    @property
    def steps(self) -> list[Any]:
        """The user's callables that workers run, in all views."""
        return [step for view in self.views for step in view.steps]

    @property
    def crops(self) -> list[Crop]:
        return [view.crop for view in self.views if view.crop]

    @property
    def is_fixed(self) -> bool:
        """Whether the crop gives an image the same pixels in every epoch, so that these can be cached."""
        crop = self.crop
        return crop is not None and not crop.is_random and not crop.is_users and len(self.views[0].sizes) == 1

    def after_cache(self) -> "Pipeline":
        """The same for images that a fixed crop has been applied to already."""
        (view,), other = self.views, copy.copy(self)
        other.views = [dataclasses.replace(view, crop=EvalCrop(resize=view.size(0)))]
        return other

    def without_reader(self) -> "Pipeline":
        """The same for images in a pack, which the user's reader has decoded already."""
        other = copy.copy(self)
        other.decode = dataclasses.replace(self.decode, reader=None)
        return other

    def crop_shape(self, epoch: int) -> tuple[int, int, int]:
        return *self.views[0].size(epoch), self.decode.channels

    def apply(self, image: LazyImage, seed: int, epoch: int) -> Any:
        """Transforms one image into Pixels, or into whatever else the user's steps return. Views give a list."""
        if not self.has_views:
            return self.views[0].finish(self._render(self.views[0], image, seed, epoch), self._collates)
        seeds: list[int] = seeds_at(seed, range(len(self.views))).tolist()
        plans = [self._plan(view, image, own, epoch) for view, own in zip(self.views, seeds, strict=True)]
        shared, queue, rendered = SharedImage(image, plans, self.decode.channels), ResampleQueue(), []
        for view, own, plan in zip(self.views, seeds, plans, strict=True):
            if plan is None:
                rendered.append(self._render(view, shared, own, epoch))
            else:
                rendered.append(np.empty((*view.size(epoch), self.decode.channels), np.uint8))
                queue.add(shared, plan._replace(shrink=shared.shrink), rendered[-1])
        if errors := queue.run():
            raise errors[shared]
        image.seconds += shared.seconds
        return [view.finish(pixels, self._collates) for view, pixels in zip(self.views, rendered, strict=True)]

    def _view(self, recipe: Recipe, sizes: dict[int, Size]) -> View:
        # A size that changes by epoch was asked for by name, so it outranks the one in a Compose.
        if recipe.crop and recipe.crop.size and (len(sizes) == 1 or self.has_views):
            sizes = {0: as_size("size", recipe.crop.size)}
        if self.normalization:
            return View(recipe.crop, sizes, recipe.steps, recipe.closing)
        return View(recipe.crop, sizes, recipe.steps + recipe.closing, [])

    def _plan(self, view: View, image: LazyImage, seed: int, epoch: int) -> Resampling | None:
        return None if view.crop is None or view.crop.is_users else view.crop.resampling(image, seed, view.size(epoch))

    def _render(self, view: View, image: LazyImage, seed: int, epoch: int) -> Array:
        if view.crop is None:
            return whole_pixels(image, self.decode.channels)
        pixels = np.empty((*view.size(epoch), self.decode.channels), np.uint8)
        view.crop.render(image, seed, pixels)
        return pixels


def unapplied_settings(pipeline: Pipeline, has_collate_fn: bool) -> Notice | None:
    """The warning for a Dataset's item that the pipeline was not applied to, if the user asked for anything of it."""
    asked = []
    if pipeline.is_explicit and (pipeline.crops or pipeline.steps):
        asked.append("train_transform or eval_transform")
    if pipeline.decode.value_range is not None:
        asked.append("decode's value_range")
    if not asked:
        return None
    if has_collate_fn:
        return Notice.warning(
            "transform-not-applied",
            f"collate_fn gets a Dataset's own items, so {' and '.join(asked)} is not applied. "
            "Move it into the Dataset.",
        )
    return Notice.warning(
        "transform-not-applied",
        f"The Dataset gives no 8-bit image, so {' and '.join(asked)} is not applied, and floats or 16-bit values are "
        "delivered as they are. Let it return encoded bytes, a PIL image or uint8 pixels.",
    )
