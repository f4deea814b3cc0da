"""The specialised batch jobs, and the choice among them."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lit_loaders.images.lazy import LazyImage
from lit_loaders.images.opening import notices_for_8_bits, open_image
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.loading.worker.job import BatchJob
from lit_loaders.loading.worker.records import RowTask
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW
from lit_loaders.sources.datasets import reads_in_batches
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.resize import ResampleQueue

_MAX_QUEUED_BYTES = 8 << 20


@dataclass
class _CropTask(RowTask):
    """A RowTask whose images are queued, so that one call of the kernel crops many.

    Attributes:
        queue: The queue of the kernel.
        queued: The image of each row since the queue last ran.
        must_run_queue: True if the queue cannot wait for a further row.
    """

    queue: ResampleQueue = field(default_factory=ResampleQueue)
    queued: dict[int, LazyImage] = field(default_factory=dict)
    must_run_queue: bool = False


class CropJob(BatchJob):
    """A job for a Source and a crop with no further steps. It writes pixels straight into the batch."""

    def pixel_shape(self, epoch: int) -> tuple[int, ...]:
        return self.pipeline.crop_shape(epoch)

    def _load(self, task: RowTask) -> None:
        crop_task = _CropTask(**vars(task))
        super()._load(crop_task)
        crop_task.enter_row(NO_ROW)
        self._run_queue(crop_task)

    def _transform_image(self, task: RowTask, row: int, image: object) -> None:
        crop = self.pipeline.crop
        assert crop is not None
        assert isinstance(task, _CropTask)
        assert task.pixels is not None
        lazy = open_image(image, self.pipeline.decode)
        out = task.pixels[row]
        seed = task.spec.seeds[row]
        resampling = None
        if self._has_built_in_crop:
            resampling = crop.resampling(lazy, seed, out.shape[:2])
        if resampling is None:
            crop.render(lazy, seed, out)
        else:
            task.queue.add(lazy, resampling, out)
        task.queued[row] = lazy
        # A user's Source may write its next sample into the same memory.
        may_be_overwritten = self.user_code.present and not isinstance(image, bytes)
        task.must_run_queue = may_be_overwritten or task.is_retry or task.queue.bytes_held > _MAX_QUEUED_BYTES

    def _end_row(self, task: RowTask) -> None:
        if isinstance(task, _CropTask) and task.must_run_queue:
            self._run_queue(task)

    @functools.cached_property
    def _has_built_in_crop(self) -> bool:
        """False for a user's subclass of a crop, whose `render` may do more than its `resampling`."""
        return self.pipeline.crop is not None and not self.pipeline.crop.is_user_defined

    def _run_queue(self, task: _CropTask) -> None:
        errors = task.queue.run()
        result = task.result
        for row, image in task.queued.items():
            if image.seconds > result.slowest[0]:
                result.slowest = image.seconds, task.spec.indices[row]
            if image in errors:
                result.failures[row] = Failure.of(errors[image])
            else:
                self._record(task, row, image)
        task.queued.clear()


class ArrayJob(BatchJob):
    """A job for images in one array. It gathers and crops a batch at a time, with no Python for each sample."""

    is_one_task = True

    def pixel_shape(self, epoch: int) -> tuple[int, ...]:
        _, height, width, _ = self._images.shape
        return height, width, self.pipeline.decode.channels

    @property
    def _images(self) -> Any:
        return self.samples.parts[0].reader_traits.stacked_images()

    def _load(self, task: RowTask) -> None:
        assert task.pixels is not None
        indices = np.array(task.spec.indices)
        rows = self.samples.parts[0].rows
        source_indices = indices if rows is None else rows[indices]
        # Broadcasting turns grey into RGB.
        images = np.broadcast_to(self._images[source_indices], task.pixels.shape)
        if self.pipeline.crop is None:
            task.pixels[:] = images
        else:
            self.pipeline.crop.render_batch(images, np.array(task.spec.seeds, np.uint64), task.pixels)
        task.result.values = self._labels(indices)
        task.result.notices = dict.fromkeys(notices_for_8_bits(self.pipeline.decode), task.spec.indices[0])

    def _labels(self, indices: np.ndarray) -> list[Any]:
        targets = self.samples.stored_targets.subset(indices)
        if not targets.is_known:
            return [UNLABELLED] * len(indices)
        if targets.kind is TargetKind.CLASSES:
            return list(targets.array.tolist())
        return list(targets.array)


class GetItemsJob(BatchJob):
    """A job for a Dataset with `__getitems__`, which expects one call for each batch."""

    is_one_task = True


class CollateJob(BatchJob):
    """A job that loads a whole batch and passes it to the user's collate_fn."""

    is_one_task = True
    collates = True

    def __init__(
        self,
        samples: ConcatSource,
        pipeline: Pipeline,
        worker_init_fn: Callable[[int], None] | None,
        collate_fn: Callable[[list[Any]], Any],
    ) -> None:
        super().__init__(samples, pipeline, worker_init_fn, [collate_fn])
        self._collate_fn = collate_fn

    def _load(self, task: RowTask) -> None:
        self._load_samples(task)
        if task.result.failures:
            return
        task.enter_row(NO_ROW)
        self.user_code.seed(task.spec.batch_seed)
        try:
            task.result.values = self._collate_fn(task.result.values)
        except task.caught as error:
            task.result.failures[NO_ROW] = Failure.of(error, fatal=True)

    def _load_samples(self, task: RowTask) -> None:
        super()._load(task)


class GetItemsCollateJob(CollateJob):
    """A job that passes the result of a Dataset's `__getitems__` to the user's collate_fn unchanged, as torch does."""

    def _load_samples(self, task: RowTask) -> None:
        (part,) = self.samples.parts
        result = task.result
        self.user_code.set_epoch(task.spec.epoch)
        self._seed_for_read_many(task)
        try:
            result.values = part.read_many([part.reader_index(index) for index in task.spec.indices])
        except Exception as error:
            result.failures = self._read_one_by_one(task) or {NO_ROW: Failure.of(error)}
        result.reading = time.perf_counter() - result.began


def make_job(
    samples: ConcatSource,
    pipeline: Pipeline,
    worker_init_fn: Callable[[int], None] | None,
    collate_fn: Callable[[list[Any]], Any] | None,
) -> BatchJob:
    """The fastest job that can load these samples with this transform."""
    has_getitems = any(reads_in_batches(part.reader) for part in samples.parts)
    if collate_fn is not None:
        if has_getitems and len(samples.parts) == 1:
            return GetItemsCollateJob(samples, pipeline, worker_init_fn, collate_fn)
        return CollateJob(samples, pipeline, worker_init_fn, collate_fn)
    if has_getitems:
        return GetItemsJob(samples, pipeline, worker_init_fn)
    gives_raw_pairs = all(part.reader_traits.returns_pairs and not part.runs_own_transform for part in samples.parts)
    if gives_raw_pairs and not pipeline.steps and not pipeline.has_views:
        if _fits_array_job(samples, pipeline):
            return ArrayJob(samples, pipeline, worker_init_fn)
        if pipeline.crop is not None:
            return CropJob(samples, pipeline, worker_init_fn)
    return BatchJob(samples, pipeline, worker_init_fn)


def _fits_array_job(samples: ConcatSource, pipeline: Pipeline) -> bool:
    if len(samples.parts) > 1 or samples.parts[0].runs_user_code:
        return False
    images = samples.parts[0].reader_traits.stacked_images()
    if images is None:
        return False
    _, height, width, channels = images.shape
    is_grey_to_rgb = channels == 1 and pipeline.decode.channels == 3
    if channels != pipeline.decode.channels and not is_grey_to_rgb:
        return False
    crop = pipeline.crop
    if crop is None:
        return True
    sizes = pipeline.views[0].sizes.values()
    return not crop.is_user_defined and all(crop.renders_batches((height, width), size) for size in sizes)
