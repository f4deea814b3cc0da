"""Tries out a data set's transforms for `describe()`, since only running a user's code shows what it does."""

import dataclasses
import functools
import time
from typing import NamedTuple

import numpy as np

from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.seeding import derive_seed, seed_globals
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.images.items import map_images
from lit_loaders.images.lazy import DecodedImage
from lit_loaders.images.opening import open_image
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.mapping import map_samples
from lit_loaders.pool.pool import Pool
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.transforms.native.runner import StepRunner
from lit_loaders.transforms.step_log import StepTotals, logging_steps

# A step with a probability of a tenth is all but sure to run in this many calls.
_MAX_CALLS = 64
_MAX_SECONDS = 0.5
_TIMEOUT_SECONDS = 10
# The (height, width) of a typical photo in ImageNet.
_PHOTO_SIZE = (375, 500)


class Trial(NamedTuple):
    """The findings about one data set.

    Attributes:
        steps: The totals of its transforms' steps. They are empty if it has none, or if the steps raised an error.
        is_unchanged: True if a Dataset's item holds no 8-bit image, so that no transform of ours applies to it.
    """

    steps: StepTotals
    is_unchanged: bool = False


def try_out(data: ConcatSource, preprocessing: Preprocessing, config: DataConfig) -> Trial:
    """Runs the transforms on a generated image, and looks at the first item of any opaque Dataset.

    That happens in a worker of its own, so that the user's objects stay as they are, and a crash does no harm.
    """
    has_steps = preprocessing.pipeline.steps or preprocessing.selected.dataset_transforms
    if not has_steps and not any(part.reader_traits.is_opaque for part in data.parts):
        return Trial(StepTotals())
    pool = Pool(config.pool.start_method, min(config.timeout or _TIMEOUT_SECONDS, _TIMEOUT_SECONDS))
    run = functools.partial(_run, data, preprocessing, not preprocessing.pipeline.collates)
    try:
        (result,) = map_samples(run, range(1), data.name, 1, pool)
    except UsageTypeError:  # the data cannot be pickled for a worker, which need not matter with num_workers=0
        return Trial(StepTotals())
    if isinstance(result, Failure):  # loading reports it, with the name of the sample
        return Trial(StepTotals())
    trial: Trial = result
    return trial


def _run(data: ConcatSource, preprocessing: Preprocessing, has_collate_fn: bool, _index: int) -> Trial:
    if all(part.reader_traits.is_opaque for part in data.parts):
        channels = preprocessing.pipeline.decode.channels
        if has_collate_fn or not any(_gives_8_bit_image(part, channels) for part in data.parts):
            return Trial(StepTotals(), is_unchanged=True)
    try:
        return Trial(_run_transforms(preprocessing, _PHOTO_SIZE))
    except Exception:  # some transforms, such as PadCrop, take only images that have their final size already
        return Trial(_run_transforms(preprocessing, preprocessing.pipeline.views[0].size(0)))


def _gives_8_bit_image(part: SourceSubset, channels: int) -> bool:
    first_item = part.reader[part.reader_index(0)]
    _, has_image = map_images(first_item, lambda image: image, channels)
    return has_image


def _run_transforms(preprocessing: Preprocessing, size: tuple[int, int]) -> StepTotals:
    pipeline = preprocessing.pipeline
    dataset_transforms = preprocessing.selected.dataset_transforms
    dataset_steps = [step for step in dataset_transforms[:1] if step is not None]
    channels = 3 if dataset_transforms else pipeline.decode.channels
    pixels = np.random.default_rng(0).integers(0, 256, (*size, channels), np.uint8)
    decode = dataclasses.replace(pipeline.decode, reader=None)
    dataset_runner = StepRunner()

    def call(seed: int) -> None:
        seed_globals(seed)
        if not dataset_transforms:
            pipeline.apply(DecodedImage(pixels), seed, epoch=0)
            return
        item = dataset_runner.run(dataset_steps, DecodedImage(pixels), channels, marks=False)
        map_images((item, 0), lambda image: pipeline.apply(open_image(image, decode), seed, epoch=0), decode.channels)

    call(0)  # the first call also makes twins and imports modules, so it is not timed
    totals = StepTotals()
    deadline = time.perf_counter() + _MAX_SECONDS
    with logging_steps(totals):
        for number in range(_MAX_CALLS):
            call(derive_seed("trial", number))
            if time.perf_counter() > deadline:
                break
    return totals
