"""The iterator of a Loader."""

import time
from collections.abc import Sized
from typing import Any

from lit_loaders.loading import advice
from lit_loaders.loading.batch_format import formatted
from lit_loaders.loading.device import InTransfer
from lit_loaders.loading.fetcher import Pass, StagedBatch
from lit_loaders.loading.output_check import check_training_batch
from lit_loaders.loading.runner import LoaderRunner


class LoaderIterator:
    """One pass over a loader. It owns the position within the pass, and starts the pass at the first `next()`."""

    def __init__(self, loader: Sized, runner: LoaderRunner) -> None:
        self._loader = loader
        self._runner = runner
        self._has_started = False
        self._has_delivered = False

    def __iter__(self) -> "LoaderIterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        asked_at = time.perf_counter()
        next_start = self._runner.state.next_start
        step = None
        try:
            with self._runner.group.lock:
                if not self._has_started:
                    self._start()
                while self._step < self._stop:
                    step = self._step
                    batch, indices = self._deliver(asked_at)
                    self._move_to(step + 1)
                    if indices:  # an empty batch would make every mean NaN
                        return batch
        except BaseException as error:
            if step is not None:
                # As in a DataLoader, an error uses up its batch. After Ctrl-C, the same batch comes again.
                if isinstance(error, Exception):
                    step += 1
                self._move_to(step)
            elif not self._has_started:
                self._runner.state.start_next_at(next_start.epoch, next_start.step)
            self._runner.group.environment.on_error()
            if isinstance(error, StopIteration):
                raise RuntimeError("User code raised StopIteration, which would end the epoch early.") from error
            raise
        raise StopIteration

    def remaining(self) -> tuple[Pass, range]:
        """The pass, and the steps that the workers have yet to deliver."""
        return self._pass, range(self._step, self._stop)

    def _start(self) -> None:
        runner = self._runner
        self._pass, self._steps = runner.start_pass(self._loader)
        self._spec = runner.spec
        self._transfer = runner.transfer()
        self._stage = self._transfer.stage_collated if self._pass.fetcher.job.collates else self._transfer.stage
        self._stop = self._pass.plan.layout.steps
        if self._steps.stop is not None:
            self._stop = min(self._stop, self._steps.stop)
        self._move_to(self._steps.start)
        self._has_started = True
        if not self._spec.config.persistent_workers:
            runner.group.stop_if_unused_after(self)
        for notice in advice.on_pass(self._spec, self._steps, runner.last_placement, runner.abandoned_passes):
            runner.group.notifier.show(notice)

    def _move_to(self, step: int) -> None:
        self._step = step
        if self._steps.updates_resume_state:
            self._runner.state.record(self._steps.epoch, step, self._stop)
        if step >= self._stop and not self._spec.config.persistent_workers:
            self._runner.group.stop_if_unused()

    def _deliver(self, asked_at: float) -> tuple[Any, list[int]]:
        """The finished batch of the present step, and its indices."""
        runner = self._runner
        fetcher = self._pass.fetcher
        asked_on_gpu = self._transfer.mark()
        is_first_step = runner.start_step(self)
        self._update_requests(waiting=self._pass.workers > 0)

        row_bytes = fetcher.collector.row_bytes(self._pass.pixel_shape)
        stage = self._stage if self._has_delivered else self._check_and_stage
        staged = fetcher.fetch(self._pass.request(self._step), stage)
        if not staged.indices:
            return None, staged.indices
        extras = self._extras(staged.indices)
        batch, ready_on_gpu = self._transfer.finish(staged.contents)
        if asked_on_gpu and ready_on_gpu:
            # The first step includes the start of the workers, which is not counted as idle time.
            stats = None if is_first_step else fetcher.stats
            runner.group.idle_timer.record(stats, asked_on_gpu, ready_on_gpu, not self._has_delivered)
        if self._spec.batch_transform is not None:
            seed = self._pass.plan.batch_seed(self._step)
            batch = self._transfer.transformed(batch, self._spec.batch_transform, seed)
        batch = formatted(batch, extras, self._spec.config.batch_keys)

        self._step += 1  # from here on, the pool is asked for later steps
        self._record(staged, asked_at, is_first_step)
        # The look-ahead may be short at first, and depends on the size of a batch.
        if is_first_step or row_bytes != fetcher.collector.row_bytes(self._pass.pixel_shape):
            self._update_requests(waiting=False)
        if self._pass.workers:
            fetcher.stage_ahead(self._pass.request(self._step), self._stage)
        return batch, staged.indices

    def _update_requests(self, waiting: bool) -> None:
        training_steps = self._steps if self._runner.training else None
        self._runner.group.request(self._runner, waiting, training_steps)

    def _check_and_stage(self, batch: Any) -> InTransfer:
        """Stages the first batch of a pass. In training, it is compared with the evaluation images."""
        if self._spec.evaluation_output and not self._pass.fetcher.job.collates:
            notice = check_training_batch(batch, self._spec.evaluation_output)
            if notice is not None:
                self._runner.group.notifier.show(notice)
        return self._stage(batch)

    def _extras(self, indices: list[int]) -> Any:
        if self._spec.extras is None or self._pass.fetcher.job.collates:
            return None
        extras, _ = self._transfer.finish(self._transfer.stage(self._spec.extras(indices)))
        return extras

    def _record(self, staged: StagedBatch, asked_at: float, is_first_step: bool) -> None:
        runner = self._runner
        previous_delivery, now = runner.group.record_delivery()
        previous = previous_delivery if self._has_delivered else None
        self._pass.fetcher.stats.record_batch(
            len(staged.indices), is_first_step, previous, asked_at, staged.loaded_at, now
        )
        runner.record_batch(staged.indices, self._steps, is_first_of_pass=not self._has_delivered)
        self._has_delivered = True
