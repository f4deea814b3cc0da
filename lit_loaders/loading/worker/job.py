"""The base of all batch jobs, and the records that go to and come from them."""

import contextlib
import dataclasses
import functools
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.notices import Notice
from lit_loaders._base.seeding import preserved_globals
from lit_loaders.diagnostics.stats import TaskTimes
from lit_loaders.images.items import is_sample, map_images
from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.images.opening import open_image
from lit_loaders.labels.targets import UNLABELLED
from lit_loaders.loading.worker.user_code import UserCode
from lit_loaders.pool import transport
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Task, WorkItem
from lit_loaders.sources.reading import Reader
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.transforms.pipeline import Pipeline, recipes_of, unapplied_settings
from lit_loaders.transforms.recipes.recognise import Recipe
from lit_loaders.transforms.resize import whole_pixels
from lit_loaders.transforms.steps import run_steps

_ROW_INPUTS = np.dtype([("index", np.int64), ("seed", np.uint64), ("upcoming", np.int64)])


class BatchSpec(NamedTuple):
    """All that decides a batch, or some of its rows. `upcoming` tells the source of a later batch's samples."""

    epoch: int
    indices: list[int]
    seeds: list[int]
    batch_seed: int
    upcoming: list[int]

    @classmethod
    def of(cls, item: WorkItem) -> "BatchSpec":
        """The rows that a work item has inputs for."""
        (epoch, batch_seed), rows = pickle.loads(item.payload), np.frombuffer(item.row_inputs, _ROW_INPUTS)
        upcoming = rows["upcoming"][rows["upcoming"] >= 0]
        return cls(epoch, rows["index"].tolist(), rows["seed"].tolist(), batch_seed, upcoming.tolist())

    def to_bytes(self) -> tuple[bytes, bytes]:
        """A work item's `payload` and `row_inputs`."""
        rows, upcoming = np.empty(len(self.indices), _ROW_INPUTS), self.upcoming[: len(self.indices)]
        rows["index"], rows["seed"], rows["upcoming"] = self.indices, self.seeds, -1
        rows["upcoming"][: len(upcoming)] = upcoming
        return pickle.dumps((self.epoch, self.batch_seed)), rows.tobytes()


@dataclass
class TaskResult(TaskTimes):
    """What loading some rows gave. `values` has a label or a sample for each row, or the result of collate_fn."""

    values: Any = field(default_factory=list)
    failures: dict[int, Failure] = field(default_factory=dict)
    notices: dict[Notice, int] = field(default_factory=dict)  # each with the first sample that gave it


@dataclass
class RowTask:
    """Some rows of a batch, counted from 0, as they are being loaded. `key` names the reads that were started."""

    spec: BatchSpec
    pixels: Array | None
    result: TaskResult
    key: tuple[int, int] = (-1, 0)
    enter_row: Callable[[int], None] = field(default=lambda _: None)
    # In the user's own process, Ctrl-C must get through.
    caught: type[BaseException] = Exception
    is_retry: bool = False


class BatchJob:
    """A job that reads, decodes and transforms samples one by one, and sends them back as they are.

    It serves any source and transform. The subclasses in modes.py serve the other cases.
    """

    whole = False  # a batch is a single task
    collates = False  # the result is a finished batch, and not a list of samples

    def __init__(
        self, samples: ConcatSource, pipeline: Pipeline, worker_init_fn: Callable[[int], None] | None, *callables: Any
    ) -> None:
        self.samples = samples
        self.pipeline = pipeline
        own = [step for part in samples.parts for step in part.own_steps]
        self.user_code = UserCode(samples, [*pipeline.steps, *own, *callables], worker_init_fn)
        self.takes_hints = any(part.reader_traits.takes_hints for part in samples.parts)
        self._reads_pairs = all(part.reader_traits.returns_pairs for part in samples.parts) and not (
            own or any(part.runs_own_transform for part in samples.parts)
        )
        self._reader = Reader(samples)
        self._reads_many = any(part.read_many for part in samples.parts)
        # Workers hold copies of the user's objects, and nothing tells whether those have changed since.
        self.holds_user_objects = bool(self.user_code.present or worker_init_fn) or any(
            [*(crop.is_users for crop in pipeline.crops), *(part.reader_traits.in_memory for part in samples.parts)]
        )
        self._identity = None if self.holds_user_objects else self._identify()

    @property
    def waits_on_reads(self) -> bool:
        return self._reader.overlaps

    @property
    def recipes(self) -> list[Recipe]:
        """The transforms that images go through, as far as they can be seen."""
        own = [transform for part in self.samples.parts for transform in part.own_transforms if transform is not None]
        return [*(recipe for transform in own for recipe in recipes_of(transform)), *self.pipeline.recipes]

    def loads_like(self, other: "BatchJob") -> bool:
        """Whether workers that hold `other` are sure to give this job's results."""
        return self is other or (self._identity is not None and self._identity == other._identity)

    def pixel_shape(self, epoch: int) -> tuple[int, ...] | None:
        """The shape of an image, for a job that writes pixels straight into the batch."""
        return None

    def start_reads(self, task: Task) -> None:
        if (self.takes_hints or self._reader.overlaps) and not task.retry:
            self._start_reads(BatchSpec.of(task.item), (task.item.id, task.start))

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        spec, key = BatchSpec.of(task.item), (task.item.id, task.start)

        def enter_own_row(row: int) -> None:
            enter_row(row if row == NO_ROW else task.start + row)

        try:
            self.user_code.enter_worker(worker, task.item.workers, spec.batch_seed)
            shape = self.pixel_shape(spec.epoch)
            pixels = np.frombuffer(memory, np.uint8).reshape(len(spec.indices), *shape) if shape else None
            loading = RowTask(spec, pixels, result := TaskResult(), key, enter_own_row, BaseException, task.retry)
            if task.retry and self._reads_many:
                self._probe(loading)
            self._checked_load(loading)
            result.ended = time.perf_counter()
            if pixels is None:
                result.values = transport.serialize(result.values, memory)
        except BaseException as error:
            result = TaskResult(values=None, failures={NO_ROW: Failure.of(error, fatal=True)})
        return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)

    def run_here(self, spec: BatchSpec, pixels: Array | None) -> TaskResult:
        """Loads a whole batch in the calling process."""
        task = RowTask(spec, pixels, TaskResult())
        with preserved_globals() if self.user_code.present else contextlib.nullcontext():
            self._start_reads(spec, task.key)
            self._checked_load(task)
        task.result.ended = time.perf_counter()
        return task.result

    def close(self) -> None:
        self._reader.close()

    def _identify(self) -> list[object]:
        return [self.pipeline.has_views, self.pipeline.views, *(part.identity() for part in self.samples.parts)]

    def _start_reads(self, spec: BatchSpec, key: tuple[int, int]) -> None:
        if self.takes_hints:
            self.samples.will_need(spec.indices + spec.upcoming)
        elif not self._reads_many:
            self._reader.start(key, spec.indices, spec.epoch)

    def _checked_load(self, task: RowTask) -> None:
        """Reading a map of a file that was cut would crash, and one that changes meanwhile gives other samples."""
        self.samples.check_unchanged(task.spec.indices)
        self._load(task)
        self.samples.check_unchanged(task.spec.indices)

    def _load(self, task: RowTask) -> None:
        spec, result = task.spec, task.result
        self.user_code.set_epoch(spec.epoch)
        futures, items = self._reader.claim(task.key), self._read_many(task)
        mark = time.perf_counter()
        result.reading += mark - result.began
        for row, index in enumerate(spec.indices):
            task.enter_row(row)
            value = None
            try:
                if self.user_code.present:
                    self.user_code.seed(spec.seeds[row])
                item = futures[row].result() if futures else items[row] if row in items else self._read(index)
                result.reading += time.perf_counter() - mark
                value = self._transform(task, row, item)
            except task.caught as error:
                result.failures[row] = Failure.of(error)
            result.values.append(value)
            if (seconds := time.perf_counter() - mark) > result.slowest[0]:
                result.slowest = seconds, index
            self._end_row(task)
            mark = time.perf_counter()

    def _end_row(self, task: RowTask) -> None:
        """Runs between two rows, for work that belongs to neither."""

    def _read(self, index: int) -> Any:
        items = self.samples.read_many([index]) if self._reads_many else None
        return items[0] if items else self._reader.read(index)

    def _read_many(self, task: RowTask) -> dict[int, Any]:
        if self._reads_many:
            self.user_code.seed(task.spec.batch_seed ^ 1)
            with contextlib.suppress(Exception):  # reading one by one then finds the sample at fault
                return self.samples.read_many(task.spec.indices)
        return {}

    def _probe(self, task: RowTask) -> dict[int, Failure]:
        """Reads each sample alone, so that a crash or an error within a read of many is traced to one sample."""
        failures = {}
        for row, index in enumerate(task.spec.indices):
            task.enter_row(row)
            part, place = self.samples.locate(index)
            try:
                if part.read_many:
                    part.read_many([part.reader_index(place)])
            except Exception as error:
                failures[row] = Failure.of(error)
        task.enter_row(NO_ROW)
        return failures

    def _transform(self, task: RowTask, row: int, item: Any) -> Any:
        if not self._reads_pairs:
            part, place = self.samples.locate(task.spec.indices[row])
            if part.files is not None:
                item = self._as_dataset_item(task, row, item, part, place)
            is_pair = part.reader_traits.returns_pairs or (
                not part.traits.is_opaque and is_sample(item, self.pipeline.decode.channels)
            )
            if part.runs_own_transform or not is_pair:
                return self._transform_item(task, row, item)
        if not isinstance(item, (tuple, list)) or len(item) != 2:
            raise UsageTypeError(f"a Source must return (image, label), not this {type(item).__name__}")
        image, label = self._transform_image(task, row, item[0]), UNLABELLED if item[1] is None else item[1]
        return (image, label) if task.pixels is None else label

    def _as_dataset_item(self, task: RowTask, row: int, item: Any, part: SourceSubset, place: int) -> tuple[Any, Any]:
        """A file and its label after those of an unwrapped Dataset's transforms that are not in the pipeline."""
        assert part.files is not None
        (image, label), (transform, target_transform) = item, part.files.transforms_at(part.source_index(place))
        if part.runs_own_transform:
            lazy = open_image(image, dataclasses.replace(self.pipeline.decode, channels=3))
            pixels = whole_pixels(lazy, 3)
            self._record(task, row, lazy)
            image = run_steps([] if transform is None else [transform], pixels)
        return image, label if target_transform is None else target_transform(label)

    def _transform_item(self, task: RowTask, row: int, item: Any) -> Any:
        """Transforms the 8-bit images in a Dataset's item. Anything else is the Dataset's finished work."""
        transform = functools.partial(self._transform_image, task, row)
        item, is_applied = (
            (item, False) if self.collates else map_images(item, transform, self.pipeline.decode.channels)
        )
        if not is_applied and (notice := unapplied_settings(self.pipeline, self.collates)):
            task.result.notices.setdefault(notice, task.spec.indices[row])
        return item

    def _transform_image(self, task: RowTask, row: int, image: object) -> Any:
        lazy = open_image(image, self.pipeline.decode)
        value = self.pipeline.apply(lazy, task.spec.seeds[row], task.spec.epoch)
        self._record(task, row, lazy)
        return value

    def _record(self, task: RowTask, row: int, image: LazyImage) -> None:
        task.result.decoding += image.seconds
        task.result.declined += image.is_declined
        for notice in image.notices:
            task.result.notices.setdefault(notice, task.spec.indices[row])
