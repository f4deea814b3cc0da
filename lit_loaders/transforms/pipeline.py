"""A split's whole transform: a fused crop and then the user's steps, for one view of each image or for several."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders._base.seeding import seeds_at
from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.base import Crop, Size, as_size
from lit_loaders.transforms.crops import EvalCrop
from lit_loaders.transforms.native.runner import StepRunner
from lit_loaders.transforms.normalization import Normalization
from lit_loaders.transforms.recipes.recognise import Recipe, recognise
from lit_loaders.transforms.resize import ResampleQueue, whole_pixels
from lit_loaders.transforms.shared_image import SharedImage
from lit_loaders.transforms.steps import Pixels, to_uint8_tensor
from lit_loaders.transforms.views import Views


def as_schedule(name: str, value: Any) -> dict[int, Size]:
    """Checks the argument `name`, which is a size or maps epochs to sizes. Returns the size from each epoch on."""
    if not isinstance(value, Mapping):
        return {0: as_size(name, value)}
    sizes = {}
    for epoch, size in value.items():
        if isinstance(epoch, str) and epoch.isdigit():  # the keys of a config may be text
            epoch = int(epoch)
        sizes[epoch] = size
    for epoch in sizes:
        check_integer(f"Each epoch of {name}", epoch, 0)
    if 0 not in sizes:
        raise UsageError(f"{name} maps epochs to sizes and must start at epoch 0, as in {{0: 128, 10: 224}}.")
    return {epoch: as_size(name, sizes[epoch]) for epoch in sorted(sizes)}


def recipes_of(transform: Any) -> list[Recipe]:
    """Returns the recipe of each view of a transform. Any transform but Views has one view."""
    views = _as_views(transform)
    if views is None:
        return [recognise(transform)]
    return [recognise(view) for view in views.crops]


def _as_views(transform: Any) -> Views | None:
    """Returns the Views that a transform is, or that is the only step in its list."""
    if isinstance(transform, list | tuple) and len(transform) == 1:
        transform = transform[0]
    if isinstance(transform, Views):
        return transform
    return None


@dataclasses.dataclass(frozen=True)
class View:
    """The transform of one view of each image.

    Attributes:
        crop: The fused crop. Without one, the steps get an image that is not decoded yet.
        sizes: The crop's output size from each epoch on.
        steps: The user's callables that run after the crop.
        closing: The steps that convert to normalised floats. The loader normalises whole batches in their place, so
            they run only if `steps` return something other than 8-bit pixels.
    """

    crop: Crop | None
    sizes: dict[int, Size]
    steps: list[Any]
    closing: list[Any]

    def size(self, epoch: int) -> Size:
        """The crop's output size in an epoch."""
        last_change = max(start for start in self.sizes if start <= epoch)
        return self.sizes[last_change]


class Pipeline:
    """A split's transform, in the form in which workers run it.

    Args:
        transform: Views, a Crop, a callable on PIL images, a list of these, or False for no transform.
        sizes: The output size from each epoch on, for crops that have no size of their own.
        decode: The options for decoding.
        collates: Whether the loader collates. If not, the results go to the user's collate_fn as the steps return them.
        is_explicit: Whether the user chose the transform, as opposed to a default.

    Attributes:
        recipes: The Recipe of each view.
        views: The View that runs each recipe.
        has_views: Whether the transform is Views, so that each image gives a list.
        normalization: The mean and std of the recipes' closing steps, if the loader normalises in their place.
    """

    def __init__(
        self, transform: Any, sizes: dict[int, Size], decode: DecodeOptions, collates: bool, is_explicit: bool
    ) -> None:
        self.decode = decode
        self._collates = collates
        self.is_explicit = is_explicit
        self.recipes = recipes_of(transform)
        self.has_views = _as_views(transform) is not None
        self.normalization = _shared_normalization(self.recipes) if collates else None
        self.views = [self._make_view(recipe, sizes) for recipe in self.recipes]

        follows_schedule = any(view.crop and view.sizes is sizes for view in self.views)
        if len(sizes) > 1 and not follows_schedule:
            raise UsageError(
                "train_size changes by epoch, so train_transform must start with a crop such as TrainCrop or "
                "RandomResizedCrop, or be Views of which one has no size."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_runner"}

    @functools.cached_property
    def _runner(self) -> StepRunner:
        return StepRunner()

    def _make_view(self, recipe: Recipe, sizes: dict[int, Size]) -> View:
        # The user asked explicitly for a size that changes by epoch, so it outranks the size in a Compose.
        # Among Views, it applies only to those that have no size.
        schedule_outranks_crop = len(sizes) != 1 and not self.has_views
        if recipe.crop and recipe.crop.size and not schedule_outranks_crop:
            sizes = {0: as_size("size", recipe.crop.size)}
        if self.normalization:
            return View(recipe.crop, sizes, recipe.steps, recipe.closing)
        return View(recipe.crop, sizes, recipe.steps + recipe.closing, closing=[])

    @property
    def collates(self) -> bool:
        return self._collates

    @property
    def crop(self) -> Crop | None:
        """The fused crop of a transform that is not Views."""
        if self.has_views:
            return None
        return self.views[0].crop

    @property
    def steps(self) -> list[Any]:
        """The user's callables that workers run, in all views."""
        steps = []
        for view in self.views:
            steps.extend(view.steps)
        return steps

    @property
    def crops(self) -> list[Crop]:
        """The fused crops of all views."""
        return [view.crop for view in self.views if view.crop]

    @property
    def is_fixed(self) -> bool:
        """Whether the crop gives an image the same pixels in every epoch, so that these can be cached."""
        crop = self.crop
        if crop is None or crop.is_random or crop.is_user_defined:
            return False
        return len(self.views[0].sizes) == 1

    def after_cache(self) -> "Pipeline":
        """Returns a copy for cached images, to which the fixed crop has been applied already."""
        (view,) = self.views
        identity_crop = EvalCrop(resize=view.size(0))
        pipeline = copy.copy(self)
        pipeline.views = [dataclasses.replace(view, crop=identity_crop)]
        return pipeline

    def for_pack(self) -> "Pipeline":
        """Returns a copy for the images in a pack, to which the reader and the value range were applied already."""
        pipeline = copy.copy(self)
        pipeline.decode = dataclasses.replace(self.decode, reader=None, value_range=None)
        return pipeline

    def crop_shape(self, epoch: int) -> tuple[int, int, int]:
        """The H x W x C shape of the first view's crop in an epoch."""
        height, width = self.views[0].size(epoch)
        return height, width, self.decode.channels

    def apply(self, image: LazyImage, seed: int, epoch: int) -> Any:
        """Transforms one image into Pixels, or into any other result of the user's steps. Views give a list."""
        if self.has_views:
            crops = self._render_views(image, seed, epoch)
            return [self._finish(view, crop) for view, crop in zip(self.views, crops, strict=True)]
        view = self.views[0]
        return self._finish(view, self._render(view, image, seed, epoch))

    def _finish(self, view: View, image: LazyImage | Array) -> Any:
        """Runs a view's steps. If the loader collates, the 8-bit images in the result are Pixels."""
        channels = self.decode.channels
        if view.steps:
            return self._runner.run(view.steps, image, channels, self._collates, view.closing)
        pixels = whole_pixels(image, channels) if isinstance(image, LazyImage) else image
        if self._collates:
            return Pixels(pixels)
        return to_uint8_tensor(pixels)

    def _render_views(self, image: LazyImage, seed: int, epoch: int) -> list[LazyImage | Array]:
        """Returns the result of `_render` for each view. The image is decoded once for all of them."""
        view_seeds: list[int] = seeds_at(seed, range(len(self.views))).tolist()
        plans = []
        for view, view_seed in zip(self.views, view_seeds, strict=True):
            plans.append(self._plan(view, image, view_seed, epoch))
        shared_image = SharedImage(image, plans, self.decode.channels)

        queue = ResampleQueue()
        crops = []
        for view, view_seed, plan in zip(self.views, view_seeds, plans, strict=True):
            if plan is None:
                crops.append(self._render(view, shared_image, view_seed, epoch))
                continue
            pixels = np.empty((*view.size(epoch), self.decode.channels), np.uint8)
            queue.add(shared_image, plan._replace(shrink=shared_image.shrink), pixels)
            crops.append(pixels)
        errors = queue.run()
        if errors:
            raise errors[shared_image]
        image.seconds += shared_image.seconds
        return crops

    def _plan(self, view: View, image: LazyImage, seed: int, epoch: int) -> Resampling | None:
        """The Resampling of a view's crop, or None if the view may need the whole image."""
        if view.crop is None or view.crop.is_user_defined:
            return None
        return view.crop.resampling(image, seed, view.size(epoch))

    def _render(self, view: View, image: LazyImage, seed: int, epoch: int) -> LazyImage | Array:
        """The pixels of a view's crop. Without a crop, it is left to the steps how much of the image is decoded."""
        if view.crop is None:
            return image
        pixels = np.empty((*view.size(epoch), self.decode.channels), np.uint8)
        view.crop.render(image, seed, pixels)
        return pixels


def _shared_normalization(recipes: list[Recipe]) -> Normalization | None:
    """The normalisation with which all recipes close, if there is one. The loader normalises every view alike."""
    if not all(recipe.closing for recipe in recipes):
        return None
    normalizations = {recipe.normalization for recipe in recipes}
    if len(normalizations) > 1:
        return None
    return normalizations.pop()


def unapplied_settings_notice(pipeline: Pipeline, has_collate_fn: bool) -> Notice | None:
    """The warning for a Dataset's item that bypassed the pipeline, or None if no setting of the user's was ignored."""
    ignored_settings = []
    if pipeline.is_explicit and (pipeline.crops or pipeline.steps):
        ignored_settings.append("train_transform or eval_transform")
    if pipeline.decode.value_range is not None:
        ignored_settings.append("decode's value_range")
    if not ignored_settings:
        return None

    names = " and ".join(ignored_settings)
    if has_collate_fn:
        text = f"collate_fn gets a Dataset's own items, so {names} is not applied. Move it into the Dataset."
    else:
        text = (
            f"The Dataset gives no 8-bit image, so {names} is not applied, and floats or 16-bit values are "
            "delivered as they are. Let it return encoded bytes, a PIL image or uint8 pixels."
        )
    return Notice.warning("transform-not-applied", text)
