"""One job class for each way of loading a batch, and the choice among them."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lit_loaders.images.lazy import LazyImage
from lit_loaders.images.opening import open_image
from lit_loaders.labels.targets import UNLABELLED, TargetKind, Targets
from lit_loaders.loading.worker.job import BatchJob, RowTask
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW
from lit_loaders.sources.datasets import reads_in_batches
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.resize import ResampleQueue

_MOST_QUEUED_BYTES = 8 << 20


@dataclass
class _CropTask(RowTask):
    """A RowTask with the images that wait for the kernel, by row. If `is_due`, they cannot wait for a further row."""

    queue: ResampleQueue = field(default_factory=ResampleQueue)
    queued: dict[int, LazyImage] = field(default_factory=dict)
    is_due: bool = False


class CropJob(BatchJob):
    """A job for a Source and a crop alone. It writes pixels straight into the batch, and sends back only labels."""

    def pixel_shape(self, epoch: int) -> tuple[int, ...]:
        return self.pipeline.crop_shape(epoch)

    def _load(self, task: RowTask) -> None:
        super()._load(task := _CropTask(**vars(task)))
        task.enter_row(NO_ROW)
        self._run_queue(task)

    def _transform_image(self, task: RowTask, row: int, image: object) -> None:
        crop = self.pipeline.crop
        assert crop is not None
        assert isinstance(task, _CropTask)
        assert task.pixels is not None
        lazy, out, seed = open_image(image, self.pipeline.decode), task.pixels[row], task.spec.seeds[row]
        if self._uses_plans and (plan := crop.resampling(lazy, seed, out.shape[:2])):
            task.queue.add(lazy, plan, out)
        else:
            crop.render(lazy, seed, out)
        task.queued[row] = lazy
        # A user's Source may write its next sample into the same memory.
        may_change = self.user_code.present and not isinstance(image, bytes)
        task.is_due = may_change or task.is_retry or task.queue.bytes_held > _MOST_QUEUED_BYTES

    def _end_row(self, task: RowTask) -> None:
        if isinstance(task, _CropTask) and task.is_due:
            self._run_queue(task)

    @functools.cached_property
    def _uses_plans(self) -> bool:
        """A user's subclass of a crop may have a `render` of its own."""
        return self.pipeline.crop is not None and not self.pipeline.crop.is_users

    def _run_queue(self, task: _CropTask) -> None:
        errors, result = task.queue.run(), task.result
        for row, image in task.queued.items():
            if image.seconds > result.slowest[0]:
                result.slowest = image.seconds, task.spec.indices[row]
            if image in errors:
                result.failures[row] = Failure.of(errors[image])
            else:
                self._record(task, row, image)
        task.queued.clear()


class ArrayJob(BatchJob):
    """A job for images in one array, which it gathers and crops a batch at a time, with no Python for each sample."""

    whole = True

    def pixel_shape(self, epoch: int) -> tuple[int, ...]:
        return *self._images.shape[1:3], self.pipeline.decode.channels

    @property
    def _images(self) -> Any:
        return self.samples.parts[0].reader_traits.stacked_images()

    def _load(self, task: RowTask) -> None:
        assert task.pixels is not None
        indices, rows, targets = np.array(task.spec.indices), self.samples.parts[0].rows, self.samples.stored_targets
        images = np.broadcast_to(self._images[indices if rows is None else rows[indices]], task.pixels.shape)
        if self.pipeline.crop is None:
            task.pixels[:] = images
        else:
            self.pipeline.crop.render_batch(images, np.array(task.spec.seeds, np.uint64), task.pixels)
        labels = targets.subset(indices).array if targets.is_known else np.full(len(indices), UNLABELLED)
        task.result.values = labels.tolist() if Targets(labels).kind is TargetKind.CLASSES else list(labels)


class GetItemsJob(BatchJob):
    """A job for a Dataset with `__getitems__`, which expects to be called once for each batch."""

    whole = True


class CollateJob(BatchJob):
    """A job that loads a whole batch and passes it to the user's collate_fn."""

    whole = collates = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._collate_fn = arguments[-1]

    def _load(self, task: RowTask) -> None:
        self._load_samples(task)
        if not task.result.failures:
            task.enter_row(NO_ROW)
            self.user_code.seed(task.spec.batch_seed)
            try:
                task.result.values = self._collate_fn(task.result.values)
            except task.caught as error:
                task.result.failures[NO_ROW] = Failure.of(error, fatal=True)

    def _load_samples(self, task: RowTask) -> None:
        super()._load(task)


class GetItemsCollateJob(CollateJob):
    """A job that passes whatever a Dataset's `__getitems__` returns to the user's collate_fn, as torch does."""

    def _load_samples(self, task: RowTask) -> None:
        (part,), result = self.samples.parts, task.result
        self.user_code.set_epoch(task.spec.epoch)
        self.user_code.seed(task.spec.batch_seed ^ 1)
        try:
            result.values = part.read_many(list(map(part.reader_index, task.spec.indices)))
        except Exception as error:
            result.failures = self._probe(task) or {NO_ROW: Failure.of(error)}
        result.reading = time.perf_counter() - result.began


def make_job(
    samples: ConcatSource,
    pipeline: Pipeline,
    worker_init_fn: Callable[[int], None] | None,
    collate_fn: Callable[[list[Any]], Any] | None,
) -> BatchJob:
    """The fastest job that can load these samples with this transform."""
    in_batches = any(reads_in_batches(part.reader) for part in samples.parts)
    if collate_fn is not None:
        collating = GetItemsCollateJob if in_batches and len(samples.parts) == 1 else CollateJob
        return collating(samples, pipeline, worker_init_fn, collate_fn)
    kind = GetItemsJob if in_batches else BatchJob
    are_pairs = all(part.reader_traits.returns_pairs and not part.runs_own_transform for part in samples.parts)
    if are_pairs and not (in_batches or pipeline.steps or pipeline.has_views):
        kind = ArrayJob if _fits_array_job(samples, pipeline) else BatchJob if pipeline.crop is None else CropJob
    return kind(samples, pipeline, worker_init_fn)


def _fits_array_job(samples: ConcatSource, pipeline: Pipeline) -> bool:
    (part, *others), crop = samples.parts, pipeline.crop
    images = None if others or part.runs_user_code else part.reader_traits.stacked_images()
    channels = pipeline.decode.channels
    if images is None or (images.shape[3], channels) not in ((channels, channels), (1, 3)):
        return False
    sizes = pipeline.views[0].sizes.values()
    return crop is None or (not crop.is_users and all(crop.renders_batches(images.shape[1:3], size) for size in sizes))
