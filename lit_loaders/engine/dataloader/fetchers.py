"""Gets the batch of a step, from the workers or in this process, in the form in which torch's DataLoader has it."""

import contextlib
import functools
import operator
import pickle
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from lit_loaders._base.notices import Notifier
from lit_loaders._base.text import printable
from lit_loaders.loading.collector import BatchResults, Collector, PixelShape
from lit_loaders.loading.host_memory import HostMemory
from lit_loaders.loading.worker.columns import can_collate_in_parts, join_parts
from lit_loaders.loading.worker.dataset_job import DatasetJob, Progress, Step
from lit_loaders.loading.worker.records import TaskResult
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Job, WorkItem
from lit_loaders.pool.pool import Pool
from lit_loaders.sources.datasets import sample_name

_TIMEOUT_ADVICE = "If a sample is only slow, give the DataLoader a longer timeout."
_MAX_KEY_LENGTH = 80
# A smaller batch, such as one of table rows, is copied in less time than it takes to wake a thread.
_MIN_BYTES_FOR_THREAD = 1 << 16


class StepRequest(NamedTuple):
    """A request to the pool for one step. A predicted step's request equals that of the real one, if both agree."""

    fetcher: "DatasetFetcher"
    step: Step
    is_one_task: bool

    def work_item(self) -> WorkItem:
        return self.fetcher.work_item(self)

    def describe(self, row: int) -> str:
        return self.fetcher.describe(self.step, row)


class DatasetFetcher:
    """Fetches the batches of any map-style Dataset.

    Args:
        loader: The DataLoader. Its attributes are read now.
        notifier: The DataLoader's Notifier.
        memory: The allocator of its batches.

    Attributes:
        job: The job that workers need.
    """

    def __init__(self, loader: DataLoader[Any], notifier: Notifier, memory: HostMemory) -> None:
        self._dataset = loader.dataset
        self._workers = loader.num_workers
        self._makes_batches = loader.batch_sampler is not None
        self._notifier = notifier
        self._pins = loader.pin_memory and torch.cuda.is_available()
        self._allocate = functools.partial(memory.tensor, pin=self._pins)
        self._dataset_job = DatasetJob(loader.dataset, loader.collate_fn, self._makes_batches, loader.worker_init_fn)
        self._is_one_task = not self._dataset_job.loads_rows or not can_collate_in_parts(loader.collate_fn)
        self._pixel_shape: PixelShape = None
        self.job: Job = self._dataset_job

    def connect(self, pool: Pool, collector: Collector) -> None:
        """Gives the fetcher the pool that has its job. A loader without workers needs none."""
        self._pool = pool
        self._collector = collector

    def is_outdated(self) -> bool:
        """Whether loading in this process would miss a change to the Dataset, which torch would see at once."""
        return False

    @property
    def knows_row_bytes(self) -> bool:
        return self._collector.row_bytes(self._pixel_shape) is not None

    @property
    def batches_for_all_workers(self) -> int:
        """The fewest batches that keep every worker busy."""
        return self._workers if self._is_one_task else 1

    def request(self, step: Step) -> StepRequest:
        return StepRequest(self, step, self._is_one_task or step.rows == 1)

    def work_item(self, request: StepRequest) -> WorkItem:
        return WorkItem(
            job=self._collector.job_number,
            payload=pickle.dumps(tuple(request.step)),
            rows=request.step.rows,
            workers=self._workers,
            row_bytes=self._collector.row_bytes(self._pixel_shape) or 0,
            whole=request.is_one_task,
        )

    def describe(self, step: Step, row: int) -> str:
        """Names one row of a batch in a message, or the whole batch for NO_ROW."""
        keys = list(step.keys()) if self._makes_batches else [step.keys()]
        if not keys:
            return "an empty batch"
        if row == NO_ROW and len(keys) > 1:
            return f"the batch that starts with {self.describe(step, 0)}"
        key = keys[max(row, 0)]
        with contextlib.suppress(Exception):  # a key need not be an index, nor one that the Dataset has
            return printable(sample_name(self._dataset, operator.index(key)))
        return printable(f"{type(self._dataset).__name__}[{repr(key)[:_MAX_KEY_LENGTH]}]")

    def fetch(self, step: Step) -> Any:
        """The batch of a step. With workers, the pool must have its request."""
        if not self._workers:
            return self._pinned(self._load_here(step))
        prepared = self._collector.take_prepared(self.request(step))
        if prepared is None:
            return self._pinned(self._from_workers(step))
        for result in prepared.tasks:
            self._show_notices(step, result)
        return prepared.batch

    def prepare_ahead(self, step: Step) -> None:
        """Has another thread make the batch of a step, as soon as the workers have loaded it."""
        batch_bytes = step.rows * (self._collector.row_bytes(self._pixel_shape) or 0)
        if batch_bytes < _MIN_BYTES_FOR_THREAD:
            return
        request = self.request(step)

        def make_batch(results: BatchResults) -> Any:
            return self._pinned(self._joined(request, results))

        self._collector.prepare_ahead(request, self._pixel_shape, request.is_one_task, make_batch)

    def _pinned(self, batch: Any) -> Any:
        return pin_memory(batch) if self._pins else batch

    def _joined(self, request: StepRequest, results: BatchResults) -> Any:
        """The batch of tasks that have all succeeded."""
        values = [result.values for _, result in results.tasks]
        if request.is_one_task:
            return values[0]
        return join_parts(values, self._allocate)

    def _from_workers(self, step: Step) -> Any:
        request = self.request(step)
        with self._collector.collect(request, None, copy=request.is_one_task) as results:
            self._raise_lost_row(step, results)
            for _, result in results.tasks:
                self._check_result(step, result)
            with contextlib.suppress(Exception):
                return self._joined(request, results)
        # These samples are left to default_collate itself, which gives a batch or its own error.
        self._is_one_task = True
        self._pool.add_urgent(self.request(step))
        return self._from_workers(step)

    def _load_here(self, step: Step) -> Any:
        progress = Progress()
        try:
            batch = self._dataset_job.run_here(step, progress)
        except Exception as error:
            named = Failure.of(error)._replace(details="").to_exception(self.describe(step, progress.row))
            if type(named) is not type(error):
                raise
            raise named from error
        self._check_result(step, progress.result)
        return batch

    def _raise_lost_row(self, step: Step, results: BatchResults) -> None:
        for row, failure in results.lost_rows.items():
            raise failure.to_exception(self.describe(step, row), _TIMEOUT_ADVICE)

    def _check_result(self, step: Step, result: TaskResult) -> None:
        """Raises a task's error, and shows its notices."""
        for row, failure in result.failures.items():
            raise failure.to_exception(self.describe(step, row))
        self._show_notices(step, result)

    def _show_notices(self, step: Step, result: TaskResult) -> None:
        for notice, row in result.notices.items():
            self._notifier.show(notice, self.describe(step, row))
