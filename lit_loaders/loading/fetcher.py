"""Gets a loaded batch into the main process, and replaces or leaves out its bad samples."""

import contextlib
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.notices import Notifier
from lit_loaders._base.text import printable
from lit_loaders.diagnostics.stats import LoaderStats
from lit_loaders.images.lazy import Array
from lit_loaders.loading.collate import Unstacked, collate_marked
from lit_loaders.loading.collector import BatchResults, Collector, PixelShape
from lit_loaders.loading.config import LoaderConfig
from lit_loaders.loading.device import InTransfer
from lit_loaders.loading.skips import SkipPolicy
from lit_loaders.loading.worker.job import BatchJob
from lit_loaders.loading.worker.records import BatchSpec, TaskResult
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, WorkItem
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.plan import EpochPlan

# A source that takes hints is told the samples of the batch this many steps ahead.
_HINT_STEPS = 4

# A function that copies a batch out of shared memory.
Stage = Callable[[Any], InTransfer]


class Pass(NamedTuple):
    """One run through an epoch's plan.

    Attributes:
        fetcher: The fetcher of its batches.
        plan: The samples of each step.
        id: A number that tells apart passes with the same plan, as all evaluation passes have.
        workers: The number of workers that may load it. With 0, it is loaded in this process.
        pixel_shape: The shape of one image, if workers write pixels straight into the batch.
    """

    fetcher: "Fetcher"
    plan: EpochPlan
    id: int
    workers: int
    pixel_shape: PixelShape

    def request(self, step: int) -> "BatchRequest":
        return BatchRequest(self, step)


class BatchRequest(NamedTuple):
    """A request to the pool for one step of a pass.

    Attributes:
        epoch_pass: The pass.
        step: The step.
        attempt: The number of times that bad samples of this batch have been replaced.
        retry: After the first attempt, the BatchSpec to load. It is pickled, since a request must be hashable.
    """

    epoch_pass: Pass
    step: int
    attempt: int = 0
    retry: bytes = b""

    def spec(self) -> BatchSpec:
        if self.retry:
            retried: BatchSpec = pickle.loads(self.retry)
            return retried
        plan = self.epoch_pass.plan
        rows = plan.layout.rows_of(self.step)
        hinted_step = self.step + _HINT_STEPS
        upcoming = []
        if self.epoch_pass.fetcher.job.takes_hints and hinted_step < plan.layout.steps:
            upcoming = plan.indices(plan.layout.rows_of(hinted_step)).tolist()
        return BatchSpec(
            epoch=plan.epoch,
            indices=plan.indices(rows).tolist(),
            seeds=plan.seeds(rows).tolist(),
            batch_seed=plan.batch_seed(self.step),
            upcoming=upcoming,
        )

    def work_item(self) -> WorkItem:
        fetcher = self.epoch_pass.fetcher
        spec = self.spec()
        payload, row_inputs = spec.to_bytes()
        return WorkItem(
            job=fetcher.collector.job_number,
            payload=payload,
            rows=len(spec.indices),
            workers=self.epoch_pass.workers,
            row_bytes=fetcher.collector.row_bytes(self.epoch_pass.pixel_shape) or 0,
            whole=fetcher.job.is_one_task,
            row_inputs=row_inputs,
        )

    def describe(self, row: int) -> str:
        """Names one row of the batch in a message, or the whole batch for NO_ROW."""
        plan = self.epoch_pass.plan
        samples = self.epoch_pass.fetcher.job.samples
        indices = self.spec().indices
        where = f"{plan.split} split, rank {plan.layout.shard.rank}, epoch {plan.epoch}, step {self.step}"
        if row == NO_ROW:
            return printable(f"the batch that starts with {samples.name(indices[0])} ({where})")
        return printable(f"{samples.name(indices[row])} (sample {indices[row]}; {where})")


class StagedBatch(NamedTuple):
    """A batch that has been copied out of shared memory.

    Attributes:
        contents: The batch, on its way to the device.
        indices: The batch's samples. There are none if all of them were skipped.
        loaded_at: The time at which the main thread's wait for the workers ended.
    """

    contents: InTransfer
    indices: list[int]
    loaded_at: float


@dataclass
class _LoadedRows:
    """The rows of a batch, gathered from all of its tasks.

    Attributes:
        spec: The samples that were loaded.
        pixels: Their images, if the job writes those straight into the batch.
        values: Each row's label if there are `pixels`, and otherwise its whole sample. Or the result of collate_fn.
        failures: The rows that could not be loaded. A failure of the whole batch has the row NO_ROW.
    """

    spec: BatchSpec
    pixels: Array | None
    values: Any
    failures: dict[int, Failure]

    @classmethod
    def of(cls, results: BatchResults, is_collated: bool) -> "_LoadedRows":
        loaded = cls(BatchSpec.of(results.item), results.pixels, [None] * results.item.rows, results.lost_rows)
        for first_row, result in results.tasks:
            loaded.add(first_row, result, is_collated)
        return loaded

    def add(self, first_row: int, result: TaskResult, is_collated: bool) -> None:
        """Adds the values and the failures of one task."""
        for position, failure in result.failures.items():
            row = NO_ROW if position == NO_ROW else first_row + position
            self.failures[row] = failure
        if is_collated and not result.failures:
            self.values = result.values
        elif NO_ROW not in result.failures:
            self.values[first_row : first_row + len(result.values)] = result.values

    def only(self, rows: list[int]) -> "_LoadedRows":
        pixels = None if self.pixels is None else self.pixels[rows]
        return _LoadedRows(self.spec.only(rows), pixels, [self.values[row] for row in rows], {})

    def replace_rows(self, rows: list[int], substitutes: "_LoadedRows") -> None:
        """Puts the substitutes in the place of these rows. Substitutes may have failed too."""
        for row, value in zip(rows, substitutes.values, strict=True):
            self.values[row] = value
        if self.pixels is not None and substitutes.pixels is not None:
            self.pixels[rows] = substitutes.pixels
        self.failures = {}
        for position, failure in substitutes.failures.items():
            row = NO_ROW if position == NO_ROW else rows[position]
            self.failures[row] = failure


class Fetcher:
    """The main process's side of one job. It collects batches from the pool, or loads them itself without workers."""

    def __init__(self, job: BatchJob, pool: Pool, config: LoaderConfig, stats: LoaderStats, notifier: Notifier) -> None:
        self.job = job
        self.collector = Collector(job, pool)
        self.stats = stats
        self._pool = pool
        self._notifier = notifier
        self._skips = SkipPolicy(job.samples, config, stats)

    def fetch(self, request: BatchRequest, stage: Stage) -> StagedBatch:
        """A request's batch. Unless `stage_ahead` has it, this waits for the batch, and stages it."""
        staged = self._take_staged(request) or self._load_and_stage(request, stage)
        plan = request.epoch_pass.plan
        if self.job.runs is not None and plan.order is not None:
            self.job.runs.remove_finished(plan.epoch, plan.order, plan.layout.rows_of(request.step).stop)
        return staged

    def stage_ahead(self, request: BatchRequest, stage: Stage) -> None:
        """Has another thread stage a request's batch, as soon as the workers have loaded it."""

        def make_batch(results: BatchResults) -> StagedBatch:
            return self._staged(request, _LoadedRows.of(results, self.job.collates), stage)

        self.collector.prepare_ahead(request, request.epoch_pass.pixel_shape, self.job.collates, make_batch)

    def close(self) -> None:
        self.job.close()
        self.collector.free_memory()

    def _take_staged(self, request: BatchRequest) -> StagedBatch | None:
        asked_at = time.perf_counter()
        prepared = self.collector.take_prepared(request) if request.epoch_pass.workers else None
        if prepared is None:
            return None
        for result in prepared.tasks:
            self._record_task(result)
        staged: StagedBatch = prepared.batch
        return staged._replace(loaded_at=asked_at)

    def _load_and_stage(self, request: BatchRequest, stage: Stage) -> StagedBatch:
        with contextlib.ExitStack() as leases:
            loaded = leases.enter_context(self._load(request))
            if request.epoch_pass.workers and any(failure.is_storage_error for failure in loaded.failures.values()):
                # The batch may have been loaded ahead, in an outage that is over.
                loaded = leases.enter_context(self._reload(request, loaded.spec, attempt=0))
            return self._staged(request, self._without_failures(request, loaded, leases), stage)

    def _staged(self, request: BatchRequest, loaded: _LoadedRows, stage: Stage) -> StagedBatch:
        loaded_at = time.perf_counter()
        indices = loaded.spec.indices
        contents = stage(self._collated(request, loaded)) if indices else InTransfer(None)
        return StagedBatch(contents, indices, loaded_at)

    def _collated(self, request: BatchRequest, loaded: _LoadedRows) -> Any:
        if self.job.collates:
            return loaded.values
        try:
            batch = collate_marked(loaded.values)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Could not collate {request.describe(NO_ROW)}. {error}") from None
        if loaded.pixels is None:
            return batch
        return Unstacked(loaded.pixels, is_pixels=True), batch

    def _without_failures(
        self, request: BatchRequest, loaded: _LoadedRows, leases: contextlib.ExitStack
    ) -> _LoadedRows:
        """Training replaces bad samples, and evaluation leaves them out. `leases` keeps each retry's memory valid."""
        plan = request.epoch_pass.plan
        is_training = plan.order is not None
        attempt = 0
        while loaded.failures:
            if NO_ROW in loaded.failures:
                raise loaded.failures[NO_ROW].to_exception(request.describe(NO_ROW))
            attempt += 1
            spec = loaded.spec
            failed_rows = sorted(loaded.failures)
            for row in failed_rows:
                self._skips.record(spec.indices[row], loaded.failures[row], attempt)

            if is_training:
                for row in failed_rows:
                    spec.indices[row] = plan.substitute(spec.indices[row], spec.seeds[row], attempt)
            else:
                good_rows = [row for row in range(len(spec.indices)) if row not in loaded.failures]
                if not self.job.is_one_task or not good_rows:
                    return loaded.only(good_rows)
                spec = spec.only(good_rows)

            if self.job.is_one_task:  # such a job can only load a whole batch again
                loaded = leases.enter_context(self._reload(request, spec, attempt))
            else:
                substitutes = leases.enter_context(self._reload(request, spec.only(failed_rows), attempt))
                loaded.replace_rows(failed_rows, substitutes)
        return loaded

    def _reload(
        self, request: BatchRequest, spec: BatchSpec, attempt: int
    ) -> contextlib.AbstractContextManager[_LoadedRows]:
        retry = request._replace(attempt=attempt, retry=pickle.dumps(spec))
        if request.epoch_pass.workers:
            self._pool.add_urgent(retry)
        return self._load(retry)

    def _load(self, request: BatchRequest) -> contextlib.AbstractContextManager[_LoadedRows]:
        if request.epoch_pass.workers:
            return self._collect_from_pool(request)
        return contextlib.nullcontext(self._load_in_this_process(request))

    def _load_in_this_process(self, request: BatchRequest) -> _LoadedRows:
        spec = request.spec()
        count = len(spec.indices)
        shape = request.epoch_pass.pixel_shape
        pixels = np.empty((count, *shape), np.uint8) if shape else None
        loaded = _LoadedRows(spec, pixels, [None] * count, {})
        result = self.job.run_here(spec, pixels)
        loaded.add(0, result, self.job.collates)
        self._record_task(result)
        return loaded

    @contextlib.contextmanager
    def _collect_from_pool(self, request: BatchRequest) -> Iterator[_LoadedRows]:
        with self.collector.collect(request, request.epoch_pass.pixel_shape, copy=self.job.collates) as results:
            for _, result in results.tasks:
                self._record_task(result)
            yield _LoadedRows.of(results, self.job.collates)

    def _record_task(self, result: TaskResult) -> None:
        if NO_ROW in result.failures:
            return
        self.stats.record_task(result, self.job.samples.name)
        for notice, index in result.notices.items():
            self._notifier.show(notice, self.job.samples.name(index))
