"""The general batch job, which reads, decodes and transforms samples one at a time."""

import contextlib
import dataclasses
import functools
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.seeding import preserved_globals
from lit_loaders.images.items import is_sample, map_images
from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.images.opening import open_image
from lit_loaders.labels.targets import UNLABELLED
from lit_loaders.loading.worker.records import BatchSpec, RowTask, TaskResult
from lit_loaders.loading.worker.user_code import UserCode
from lit_loaders.pool import transport
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Task
from lit_loaders.sources.reading import SampleReader
from lit_loaders.sources.runs import RunStore, runs_of
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.transforms.native.made_floats import tracking_floats
from lit_loaders.transforms.native.runner import StepRunner
from lit_loaders.transforms.pipeline import Pipeline, recipes_of, unapplied_settings_notice
from lit_loaders.transforms.recipes.recognise import Recipe
from lit_loaders.transforms.step_log import logging_steps


class BatchJob:
    """The code and data with which a worker loads one data set's batches.

    This class serves any source and transform, and sends each sample back as the transform returns it. The subclasses
    in modes.py are faster for particular cases, or run a collate_fn.

    Attributes:
        samples: The data set.
        pipeline: The transform.
        user_code: The user's Datasets and functions within the job.
        takes_hints: Whether a source wants to know which samples will be read soon.
        is_remote: Whether any of the samples are read over a network.
        runs: The runs of remote samples that are being read, under block sampling.
        is_one_task: True if a batch cannot be divided among workers.
        collates: True if the result is a finished batch, and not a list of samples.
    """

    is_one_task = False
    collates = False

    def __init__(
        self,
        samples: ConcatSource,
        pipeline: Pipeline,
        worker_init_fn: Callable[[int], None] | None,
        other_callables: Sequence[Any] = (),
    ) -> None:
        parts = samples.parts
        dataset_steps = [step for part in parts for step in part.dataset_callables]
        self.samples = samples
        self.pipeline = pipeline
        self.user_code = UserCode(samples, [*pipeline.steps, *dataset_steps, *other_callables], worker_init_fn)
        self.takes_hints = any(part.reader_traits.takes_hints for part in parts)
        self._reader = SampleReader(samples)
        self.is_remote = self._reader.is_remote
        self.runs: RunStore | None = None
        self._dataset_runner = StepRunner()
        self._decode_as_rgb = dataclasses.replace(pipeline.decode, channels=3)
        self._reads_many = any(part.read_many for part in parts)
        runs_dataset_transforms = bool(dataset_steps) or any(part.runs_own_transform for part in parts)
        self._gets_only_pairs = all(part.reader_traits.returns_pairs for part in parts) and not runs_dataset_transforms
        self._identity = self._identify(worker_init_fn)

    @property
    def waits_on_reads(self) -> bool:
        return self._reader.overlaps

    @property
    def recipes(self) -> list[Recipe]:
        """The recipes of the Datasets' transforms and of the pipeline."""
        recipes = []
        for part in self.samples.parts:
            for transform in part.dataset_transforms:
                if transform is not None:
                    recipes += recipes_of(transform)
        return recipes + self.pipeline.recipes

    @property
    def could_read_runs(self) -> bool:
        return self.runs is None and any(part.has_remote_ranges for part in self.samples.parts)

    def read_in_runs(self, run_length: int) -> None:
        """Has remote samples fetched a run at a time. Call this before the workers start."""
        if not self.could_read_runs:
            return
        self.runs = RunStore(self.samples, runs_of(self.samples, run_length))
        self._reader = SampleReader(self.samples, self.runs)
        if self._identity is not None:
            self._identity.append(run_length)

    def loads_like(self, other: "BatchJob") -> bool:
        """Whether workers that hold `other` are sure to give this job's results."""
        return self is other or (self._identity is not None and self._identity == other._identity)

    def pixel_shape(self, epoch: int) -> tuple[int, ...] | None:
        """The shape of an image, for a job that writes pixels straight into the batch."""
        return None

    def start_reads(self, task: Task) -> None:
        """Starts reading the samples of a queued task in the background, if that helps."""
        if (self.takes_hints or self._reader.overlaps) and not task.retry:
            self._start_reads(BatchSpec.of(task.item), _reads_key(task))

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        """Loads a task's rows in a worker. Arrays go into the shared `memory`. Returns the pickled TaskResult."""
        spec = BatchSpec.of(task.item)

        def enter_task_row(row: int) -> None:
            enter_row(NO_ROW if row == NO_ROW else task.start + row)

        try:
            self.user_code.worker_setup.enter(worker, task.item.workers, spec.batch_seed)
            shape = self.pixel_shape(spec.epoch)
            pixels = None
            if shape:
                pixels = np.frombuffer(memory, np.uint8).reshape(len(spec.indices), *shape)
            result = TaskResult()
            rows = RowTask(spec, pixels, result, _reads_key(task), enter_task_row, BaseException, task.retry)
            if task.retry and self._reads_many:
                self._read_one_by_one(rows)
            self._checked_load(rows)
            result.ended = time.perf_counter()
            if pixels is None:
                result.values = transport.serialize(result.values, memory)
        except BaseException as error:
            result = TaskResult(values=None, failures={NO_ROW: Failure.of(error, fatal=True)})
        return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)

    def run_here(self, spec: BatchSpec, pixels: Array | None) -> TaskResult:
        """Loads a whole batch in the calling process."""
        task = RowTask(spec, pixels, TaskResult())
        keeps_generators = preserved_globals() if self.user_code.present else contextlib.nullcontext()
        with keeps_generators:
            self._start_reads(spec, task.reads_key)
            self._checked_load(task)
        task.result.ended = time.perf_counter()
        return task.result

    def close(self) -> None:
        self._reader.close()

    def _identify(self, worker_init_fn: Callable[[int], None] | None) -> list[object] | None:
        """Values that are equal for jobs with equal results.

        It is None if the job holds objects of the user's: workers have copies of them, which may be outdated.
        """
        if self.user_code.present or worker_init_fn:
            return None
        if any(crop.is_user_defined for crop in self.pipeline.crops):
            return None
        if any(part.reader_traits.in_memory for part in self.samples.parts):
            return None
        parts = [part.identity() for part in self.samples.parts]
        return [self.pipeline.has_views, self.pipeline.views, *parts]

    def _start_reads(self, spec: BatchSpec, key: tuple[int, int]) -> None:
        if self.takes_hints:
            self.samples.will_need(spec.indices + spec.upcoming)
        elif not self._reads_many:
            self._reader.start(key, spec.indices, spec.epoch)

    def _checked_load(self, task: RowTask) -> None:
        # Reading a mapped file that was truncated would crash, and one that changes meanwhile gives other samples.
        self.samples.check_unchanged(task.spec.indices)
        with logging_steps(task.result.steps):
            self._load(task)
        self.samples.check_unchanged(task.spec.indices)

    def _load(self, task: RowTask) -> None:
        """Reads and transforms each row, and records its value or its failure in the task's result."""
        spec = task.spec
        result = task.result
        self.user_code.set_epoch(spec.epoch)
        background_reads = self._reader.claim(task.reads_key)
        items_by_row = self._read_many(task)
        row_began = time.perf_counter()
        result.reading += row_began - result.began
        for row, index in enumerate(spec.indices):
            task.enter_row(row)
            value = None
            try:
                if self.user_code.present:
                    self.user_code.seed(spec.seeds[row])
                if background_reads:
                    item = background_reads[row]()
                elif row in items_by_row:
                    item = items_by_row[row]
                else:
                    item = self._read(index)
                result.reading += time.perf_counter() - row_began
                value = self._row_value(task, row, item)
            except task.caught as error:
                result.failures[row] = Failure.of(error)
            result.values.append(value)
            seconds = time.perf_counter() - row_began
            if seconds > result.slowest[0]:
                result.slowest = seconds, index
            self._end_row(task)
            row_began = time.perf_counter()

    def _end_row(self, task: RowTask) -> None:
        """A hook that runs between two rows, for work that belongs to neither."""

    def _read(self, index: int) -> Any:
        if self._reads_many:
            items = self.samples.read_in_bulk([index])
            if items:
                return items[0]
        return self._reader.read(index)

    def _read_many(self, task: RowTask) -> dict[int, Any]:
        """The items of the rows whose sources read many samples in one call."""
        if not self._reads_many:
            return {}
        self._seed_for_read_many(task)
        try:
            return self.samples.read_in_bulk(task.spec.indices)
        except Exception:  # reading them one by one then finds the sample at fault
            return {}

    def _seed_for_read_many(self, task: RowTask) -> None:
        self.user_code.seed(task.spec.batch_seed ^ 1)  # a collate_fn gets the batch's seed itself

    def _read_one_by_one(self, task: RowTask) -> dict[int, Failure]:
        """Reads each sample alone, so that a crash or an error within a read of many is traced to one sample."""
        failures = {}
        for row, index in enumerate(task.spec.indices):
            task.enter_row(row)
            part, position = self.samples.locate(index)
            try:
                if part.read_many:
                    part.read_many([part.reader_index(position)])
            except Exception as error:
                failures[row] = Failure.of(error)
        task.enter_row(NO_ROW)
        return failures

    def _row_value(self, task: RowTask, row: int, item: Any) -> Any:
        """The value of one row: its transformed sample, or only its label if the image went into `task.pixels`."""
        if self.collates or not self.user_code.present:
            return self._transform(task, row, item)
        with tracking_floats() as made_floats:
            return made_floats.deferred_in(self._transform(task, row, item))

    def _transform(self, task: RowTask, row: int, item: Any) -> Any:
        if not self._gets_only_pairs:
            part, position = self.samples.locate(task.spec.indices[row])
            if part.files is not None:
                item = self._run_dataset_transforms(task, row, item, part, position)
            if part.runs_own_transform or not self._is_pair(part, item):
                return self._transform_dataset_item(task, row, item)
        if not isinstance(item, (tuple, list)) or len(item) != 2:
            raise UsageTypeError(f"a Source must return (image, label), not this {type(item).__name__}")
        image, label = item
        image = self._transform_image(task, row, image)
        if label is None:
            label = UNLABELLED
        if task.pixels is not None:
            return label
        return image, label

    def _is_pair(self, part: SourceSubset, item: Any) -> bool:
        """Whether an item is to be taken as (image, label), and not as a Dataset's item of any form."""
        if part.reader_traits.returns_pairs:
            return True
        return not part.traits.is_opaque and is_sample(item, self.pipeline.decode.channels)

    def _run_dataset_transforms(
        self, task: RowTask, row: int, item: Any, part: SourceSubset, position: int
    ) -> tuple[Any, Any]:
        """Applies those transforms of an unwrapped torchvision Dataset that the pipeline has not taken over."""
        assert part.files is not None
        image, label = item
        transform, target_transform = part.files.transforms_at(part.source_index(position))
        if part.runs_own_transform:
            lazy = open_image(image, self._decode_as_rgb)
            steps = [] if transform is None else [transform]
            image = self._dataset_runner.run(steps, lazy, channels=3, marks=False)
            self._record(task, row, lazy)
        if target_transform is not None:
            label = target_transform(label)
        return image, label

    def _transform_dataset_item(self, task: RowTask, row: int, item: Any) -> Any:
        """Transforms the 8-bit images in a Dataset's item, and nothing else. A collate_fn gets the item unchanged."""
        had_image = False
        if not self.collates:
            transform = functools.partial(self._transform_image, task, row)
            item, had_image = map_images(item, transform, self.pipeline.decode.channels)
        if not had_image:
            notice = unapplied_settings_notice(self.pipeline, self.collates)
            if notice is not None:
                task.result.notices.setdefault(notice, task.spec.indices[row])
        return item

    def _transform_image(self, task: RowTask, row: int, image: object) -> Any:
        lazy = open_image(image, self.pipeline.decode)
        value = self.pipeline.apply(lazy, task.spec.seeds[row], task.spec.epoch)
        self._record(task, row, lazy)
        return value

    def _record(self, task: RowTask, row: int, image: LazyImage) -> None:
        """Adds a decoded image's time and notices to the result."""
        task.result.decoding += image.seconds
        if image.is_declined:
            task.result.declined += 1
        for notice in image.notices:
            task.result.notices.setdefault(notice, task.spec.indices[row])


def _reads_key(task: Task) -> tuple[int, int]:
    return task.item.id, task.start
