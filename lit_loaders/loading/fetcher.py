"""Gets a loaded batch into the trainer's process, and replaces or leaves out its bad samples."""

import contextlib
import math
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.notices import Notifier
from lit_loaders._base.text import printable
from lit_loaders.diagnostics.stats import LoaderStats
from lit_loaders.images.lazy import Array
from lit_loaders.loading.collate import Unstacked, collate_marked
from lit_loaders.loading.config import LoaderConfig
from lit_loaders.loading.skips import SkipPolicy
from lit_loaders.loading.worker.job import BatchJob, BatchSpec, TaskResult
from lit_loaders.pool import transport
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, WorkItem
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.plan import EpochPlan

_HINT_STEPS = 4


class Pass(NamedTuple):
    """One run through an epoch's plan. `id` tells apart passes that share a plan, as evaluation's do."""

    fetcher: "Fetcher"
    plan: EpochPlan
    id: int
    workers: int
    pixel_shape: tuple[int, ...] | None


class BatchRequest(NamedTuple):
    """A request to the pool for one step of a pass. On a later `attempt`, `retry` is the pickled BatchSpec to load."""

    epoch_pass: Pass
    step: int
    attempt: int = 0
    retry: bytes = b""

    def spec(self) -> BatchSpec:
        if self.retry:
            retried: BatchSpec = pickle.loads(self.retry)
            return retried
        plan, later = self.epoch_pass.plan, self.step + _HINT_STEPS
        rows, hinted = (
            plan.layout.rows_of(self.step),
            self.epoch_pass.fetcher.job.takes_hints and later < plan.layout.steps,
        )
        upcoming = plan.indices(plan.layout.rows_of(later)).tolist() if hinted else []
        indices, seeds = plan.indices(rows).tolist(), plan.seeds(rows).tolist()
        return BatchSpec(plan.epoch, indices, seeds, plan.batch_seed(self.step), upcoming)

    def work_item(self) -> WorkItem:
        fetcher, spec = self.epoch_pass.fetcher, self.spec()
        sizes = len(spec.indices), self.epoch_pass.workers, fetcher.row_bytes(self.epoch_pass.pixel_shape) or 0
        payload, row_inputs = spec.to_bytes()
        return WorkItem(fetcher.job_number, payload, *sizes, fetcher.job.whole, row_inputs=row_inputs)

    def describe(self, row: int) -> str:
        plan, indices, name = self.epoch_pass.plan, self.spec().indices, self.epoch_pass.fetcher.job.samples.name
        where = f"{plan.split} split, rank {plan.layout.shard.rank}, epoch {plan.epoch}, step {self.step}"
        if row == NO_ROW:
            return printable(f"the batch that starts with {name(indices[0])} ({where})")
        return printable(f"{name(indices[row])} (sample {indices[row]}; {where})")


@dataclass
class _Rows:
    """The rows of a batch, gathered from all of its tasks."""

    spec: BatchSpec
    pixels: Array | None
    values: Any
    failures: dict[int, Failure]


class Fetcher:
    """The trainer's side of one job. It collects batches from the pool, or loads them itself without workers."""

    def __init__(self, job: BatchJob, pool: Pool, config: LoaderConfig, stats: LoaderStats, notifier: Notifier) -> None:
        self.job = job
        self.job_number = pool.register(job)
        self.stats = stats
        self._pool = pool
        self._skips = SkipPolicy(job.samples, config, stats)
        self._seen_row_bytes: int | None = None
        self._notifier = notifier

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, job_number=state["_pool"].register(state["job"]))

    def row_bytes(self, pixel_shape: tuple[int, ...] | None) -> int | None:
        """The shared memory for a row. Unless its shape is fixed, that is learned; what does not fit takes the pipe."""
        return math.prod(pixel_shape) if pixel_shape else self._seen_row_bytes

    @contextlib.contextmanager
    def fetch(self, request: BatchRequest) -> Iterator[tuple[Any, list[int]]]:
        """A requested batch, which is valid until the context ends, and its indices: none if all were skipped."""
        with contextlib.ExitStack() as leases:
            rows = self._without_failures(request, leases.enter_context(self._load(request)), leases)
            indices = rows.spec.indices
            if self.job.collates or not indices:
                yield rows.values, indices
                return
            try:
                batch = collate_marked(rows.values)
            except (TypeError, ValueError) as error:
                raise type(error)(f"Could not collate {request.describe(NO_ROW)}. {error}") from None
            yield batch if rows.pixels is None else (Unstacked(rows.pixels, is_pixels=True), batch), indices

    def _without_failures(self, request: BatchRequest, rows: _Rows, leases: contextlib.ExitStack) -> _Rows:
        """Training replaces bad samples, and evaluation leaves them out."""
        attempt, plan = 0, request.epoch_pass.plan
        while rows.failures:
            if NO_ROW in rows.failures:
                raise rows.failures[NO_ROW].error(request.describe(NO_ROW))
            attempt, spec, failed = attempt + 1, rows.spec, sorted(rows.failures)
            for row in failed:
                self._skips.record(spec.indices[row], rows.failures[row], attempt)
            if plan.order is None:
                kept = [row for row in range(len(spec.indices)) if row not in rows.failures]
                spec = _only(spec, kept)
                if not self.job.whole or not kept:
                    pixels = None if rows.pixels is None else rows.pixels[kept]
                    return _Rows(spec, pixels, [rows.values[row] for row in kept], {})
            else:
                for row in failed:
                    spec.indices[row] = plan.substitute(spec.indices[row], spec.seeds[row], attempt)
            again = pickle.dumps(spec if self.job.whole else _only(spec, failed))
            retry = request._replace(attempt=attempt, retry=again)
            if request.epoch_pass.workers:
                self._pool.add_urgent(retry)
            patch = leases.enter_context(self._load(retry))
            rows = patch if self.job.whole else _patched(rows, failed, patch)
        return rows

    @contextlib.contextmanager
    def _load(self, request: BatchRequest) -> Iterator[_Rows]:
        shape = request.epoch_pass.pixel_shape
        if not request.epoch_pass.workers:
            count = len((spec := request.spec()).indices)
            rows = _Rows(spec, np.empty((count, *shape), np.uint8) if shape else None, [None] * count, {})
            self._add(rows, 0, self.job.run_here(spec, rows.pixels))
            yield rows
            return
        with self._pool.collect(request) as (item, work, memory):
            pixels = np.frombuffer(memory, np.uint8).reshape(item.rows, *shape) if shape else None
            failures = {failed.row: Failure.of_failed_row(failed) for failed in work.failed_rows}
            rows = _Rows(BatchSpec.of(item), pixels, [None] * item.rows, failures)
            for start, pickled in work.results:
                result: TaskResult = pickle.loads(pickled)
                if isinstance(sent := result.values, transport.SerializedBatch):
                    result.values = transport.deserialize(sent, memory[start * item.row_bytes :], self.job.collates)
                    size = (sent.needed + len(sent.pickled)) // (item.rows if self.job.whole else len(result.values))
                    if size >= (self._seen_row_bytes or 0):  # an eighth is added, since sizes vary
                        self._seen_row_bytes = -(-size * 9 // 8 // 64) * 64 + 64
                self._add(rows, start, result)
            yield rows

    def _add(self, rows: _Rows, start: int, result: TaskResult) -> None:
        rows.failures |= {row if row == NO_ROW else start + row: failure for row, failure in result.failures.items()}
        if NO_ROW in result.failures:
            return
        if self.job.collates and not result.failures:
            rows.values = result.values
        else:
            rows.values[start : start + len(result.values)] = result.values
        self.stats.record_task(result, self.job.samples.name)
        for notice, index in result.notices.items():
            self._notifier.show(notice, self.job.samples.name(index))


def _only(spec: BatchSpec, rows: list[int]) -> BatchSpec:
    indices, seeds = ([values[row] for row in rows] for values in (spec.indices, spec.seeds))
    return spec._replace(indices=indices, seeds=seeds, upcoming=[])


def _patched(rows: _Rows, places: list[int], patch: _Rows) -> _Rows:
    for place, value in zip(places, patch.values, strict=True):
        rows.values[place] = value
    if rows.pixels is not None and patch.pixels is not None:
        rows.pixels[places] = patch.pixels
    rows.failures = {row if row == NO_ROW else places[row]: failure for row, failure in patch.failures.items()}
    return rows
