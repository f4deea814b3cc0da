"""The iterator of a Loader."""

import sys
import time
import weakref
from collections.abc import Sized
from typing import Any, NamedTuple

from lit_loaders.loading import advice
from lit_loaders.loading.batch_format import formatted
from lit_loaders.loading.fetcher import BatchRequest, Pass
from lit_loaders.loading.runner import LoaderRunner


class _Staged(NamedTuple):
    """A batch and its extras that have been copied out of shared memory, with the time at which they were loaded."""

    batch: Any
    indices: list[int]
    ready: float


class LoaderIterator:
    """One pass over a loader. It alone holds the pass's position, and it starts the pass at the first `next()`."""

    def __init__(self, loader: Sized, runner: LoaderRunner) -> None:
        self._loader, self._runner = loader, runner
        self._started = self._delivered = False
        # The outcome of the next step, if its copy to the GPU was started early.
        self._ahead: _Staged | Exception | None = None

    def __iter__(self) -> "LoaderIterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        asked, step, next_start = time.perf_counter(), None, self._runner.state.next_start
        try:
            with self._runner.group.lock:
                if not self._started:
                    caller = sys._getframe(1)
                    self._start((caller.f_code, caller.f_lineno))
                while self._step < self._stop:
                    step = self._step
                    batch, indices = self._deliver(asked)
                    self._move_to(step + 1)
                    if indices:  # an empty batch would make means NaN
                        return batch
        except BaseException as error:
            # As in a DataLoader, an error uses up its batch. After Ctrl-C, the same batch comes again.
            self._ahead = None
            if step is not None:
                self._move_to(step + isinstance(error, Exception))
            elif not self._started:
                self._runner.state.start_next_at(*next_start)
            self._runner.group.environment.on_error()
            if isinstance(error, StopIteration):
                raise RuntimeError("User code raised StopIteration, which would end the epoch early.") from error
            raise
        raise StopIteration

    def remaining(self) -> tuple[Pass, range]:
        return self._pass, range(self._step + (self._ahead is not None), self._stop)

    def _start(self, call_site: object) -> None:
        runner = self._runner
        self._pass, self._steps, placement = runner.start_pass(self._loader, call_site)
        self._spec, self._transfer = runner.spec, runner.transfer()
        self._stop = len(range(self._pass.plan.layout.steps)[: self._steps.stop])
        self._move_to(self._steps.start)
        self._started = True
        if not self._spec.config.persistent_workers:
            weakref.finalize(self, runner.group.stop_if_unused).atexit = False
        for notice in advice.on_pass(self._spec, placement, runner.abandoned_passes):
            runner.group.notifier.show(notice)

    def _move_to(self, step: int) -> None:
        self._step = step
        if self._steps.is_saved:
            self._runner.state.record(self._steps.epoch, step, self._stop)
        if step >= self._stop and not self._spec.config.persistent_workers:
            self._runner.group.stop_if_unused()

    def _deliver(self, asked: float) -> tuple[Any, list[int]]:
        runner, fetcher, transfer = self._runner, self._pass.fetcher, self._transfer
        gpu_asked, training = transfer.mark(), self._steps if runner.training else None
        first = runner.start_step(self)
        runner.group.request(runner, self._ahead is None and self._pass.workers > 0, training)
        staged, self._ahead, row_bytes = self._ahead, None, fetcher.row_bytes(self._pass.pixel_shape)
        if isinstance(staged, Exception):
            raise staged
        batch, indices, ready = self._stage() if staged is None else (*staged[:2], time.perf_counter())
        if not indices:
            return None, indices
        (batch, extras), gpu_ready = transfer.pinned(batch) if fetcher.job.collates else transfer.finish(batch)
        if gpu_asked and gpu_ready:
            runner.group.idle_timer.record(None if first else fetcher.stats, gpu_asked, gpu_ready, not self._delivered)
        if self._spec.batch_transform is not None:
            batch = transfer.transformed(batch, self._spec.batch_transform, self._pass.plan.batch_seed(self._step))
        batch = formatted(batch, extras, self._spec.config.batch_keys)
        self._step += 1  # from here on, the pool is asked about later steps
        if row_bytes != fetcher.row_bytes(self._pass.pixel_shape):  # the look-ahead depends on the size
            runner.group.request(runner, training=training)
        if transfer.stages_ahead and runner.group.pool.is_ready(BatchRequest(self._pass, self._step)):
            try:
                self._ahead = self._stage()
            except Exception as error:  # it is raised when its batch is asked for
                self._ahead = error
        previous, now = runner.group.record_delivery()
        fetcher.stats.record_batch(len(indices), first, previous if self._delivered else None, asked, ready, now)
        runner.record_batch(indices, self._steps, went_on=self._delivered)
        self._delivered = True
        return batch, indices

    def _stage(self) -> _Staged:
        with self._pass.fetcher.fetch(BatchRequest(self._pass, self._step)) as (batch, indices):
            ready, as_it_is = time.perf_counter(), self._pass.fetcher.job.collates or not indices
            if as_it_is:
                return _Staged((batch, None), indices, ready)
            if self._spec.expectation and not self._delivered and (warning := self._spec.expectation.warning(batch)):
                self._runner.group.notifier.show(warning)
            extras = self._spec.extras(indices) if self._spec.extras else None
            return _Staged(self._transfer.stage((batch, extras)), indices, ready)
