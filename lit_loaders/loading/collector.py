"""Gets the results of a job's tasks from the pool into the main process."""

import contextlib
import math
import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lit_loaders.images.lazy import Array
from lit_loaders.loading.device import on_this_device
from lit_loaders.loading.host_memory import HostMemory
from lit_loaders.loading.worker.records import TaskResult
from lit_loaders.pool import transport
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import Job, WorkItem
from lit_loaders.pool.pool import Pool
from lit_loaders.pool.preparer import Collected
from lit_loaders.pool.session import Request

_ROW_ALIGNMENT = 64

# The shape of one image, for a job that writes pixels straight into the batch.
PixelShape = tuple[int, ...] | None


class BatchResults(NamedTuple):
    """The results of one work item.

    Attributes:
        item: The work item.
        pixels: Its images, if the job writes those straight into the batch.
        tasks: The first row and the result of each task.
        lost_rows: The rows that made their workers crash or hang.
    """

    item: WorkItem
    pixels: Array | None
    tasks: list[tuple[int, TaskResult]]
    lost_rows: dict[int, Failure]


class PreparedBatch(NamedTuple):
    """A batch that was made ahead of its turn, and the results of its tasks, without their values."""

    batch: Any
    tasks: list[TaskResult]


class Collector:
    """The main process's side of one job in a pool.

    Attributes:
        job_number: The job's number in work items.
        learned_row_bytes: The shared memory that a row's values need, as far as results have shown.
    """

    def __init__(self, job: Job, pool: Pool) -> None:
        self.job_number = pool.register(job)
        self.learned_row_bytes: int | None = None
        self._job = job
        self._pool = pool
        self._memory = HostMemory()

    def __reduce__(self) -> tuple[Any, ...]:
        return Collector, (self._job, self._pool)

    def row_bytes(self, pixel_shape: PixelShape) -> int | None:
        """The shared memory for a row. Without a fixed shape it is learned, and any excess goes through the pipe."""
        if pixel_shape:
            return math.prod(pixel_shape)
        return self.learned_row_bytes

    @contextlib.contextmanager
    def collect(self, request: Request, pixel_shape: PixelShape, copy: bool) -> Iterator[BatchResults]:
        """Waits for a request. Without `copy`, the arrays in its results are valid only within the context."""
        with self._pool.collect(request) as collected:
            yield self._results_in(collected, pixel_shape, copy)

    def prepare_ahead(
        self, request: Request, pixel_shape: PixelShape, copy: bool, make_batch: Callable[[BatchResults], Any]
    ) -> None:
        """Has another thread call `make_batch` as soon as a request is loaded, unless any of its rows has failed."""

        def prepare(collected: Collected) -> PreparedBatch | None:
            results = self._results_in(collected, pixel_shape, copy)
            tasks = [result for _, result in results.tasks]
            if results.lost_rows or any(result.failures for result in tasks):
                return None
            batch = make_batch(results)
            for result in tasks:
                result.values = None
            return PreparedBatch(batch, tasks)

        self._pool.prepare_ahead(request, on_this_device(prepare))

    def take_prepared(self, request: Request) -> PreparedBatch | None:
        """The batch of `prepare_ahead`. If there is none, `collect` the request."""
        prepared: PreparedBatch | None = self._pool.take_prepared(request)
        return prepared

    def free_memory(self) -> None:
        self._memory = HostMemory()

    def _results_in(self, collected: Collected, pixel_shape: PixelShape, copy: bool) -> BatchResults:
        item, work, memory = collected
        pixels = None
        if pixel_shape:
            pixels = np.frombuffer(memory, np.uint8).reshape(item.rows, *pixel_shape)
        tasks = []
        end_rows = [first_row for first_row, _ in work.results[1:]] + [item.rows]
        for (first_row, pickled), end_row in zip(work.results, end_rows, strict=False):
            result: TaskResult = pickle.loads(pickled)
            serialized = result.values
            if isinstance(serialized, transport.SerializedBatch):
                task_memory = memory[first_row * item.row_bytes :]
                result.values = transport.deserialize(serialized, task_memory, self._memory.copy_of if copy else None)
                task_bytes = serialized.needed_bytes + len(serialized.pickled)
                self._learn_row_bytes(task_bytes // (end_row - first_row))
            tasks.append((first_row, result))
        lost_rows = {failed.row: Failure.of_failed_row(failed) for failed in work.failed_rows}
        return BatchResults(item, pixels, tasks, lost_rows)

    def _learn_row_bytes(self, size: int) -> None:
        if size < (self.learned_row_bytes or 0):
            return
        with_margin = math.ceil(size * 9 / 8)  # sizes vary
        blocks = math.ceil(with_margin / _ROW_ALIGNMENT) + 1
        self.learned_row_bytes = blocks * _ROW_ALIGNMENT
