"""Moves a running pass along: one finished batch for each call."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from lit_loaders.loading.delivery import Delivery
from lit_loaders.loading.feed import BatchRequest
from lit_loaders.loading.passes import Cursor, Passes
from lit_loaders.seeding import derive, preserved_globals, seed_globals
from lit_loaders.transforms.recognise import Statistics


@dataclass(frozen=True)
class Finish:
    """What is done to a batch once it is loaded."""

    statistics: Statistics | None
    pin: bool
    batch_transform: Callable[..., Any] | None = None


class Conveyor:
    """Delivers to the device of the place in which it was made."""

    def __init__(self, passes: Passes, finish: Finish) -> None:
        self._passes, self._crew, self._feed = passes, passes.crew, passes.feed
        self._batch_transform = finish.batch_transform
        self.device = self._crew.place.device
        self._delivery = Delivery(self.device, finish.statistics, finish.pin and self._crew.place.may_pin)

    def step(self, cursor: Cursor, asked: float) -> tuple[Any, list[int]]:
        """The next step's batch and its samples. There are none of those if every one was skipped."""
        self._passes.open = True
        staged, cursor.staged = cursor.staged, None
        request = self._passes.advance(cursor)
        try:
            ready, batch, indices = self._fetch(request, staged)
        finally:
            if cursor.step == cursor.stop and not self._crew.terms.persistent:
                self._crew.rest()
        if not indices:
            return None, indices
        batch = self._finished(batch, request)
        self._stage_ahead(cursor)
        # The time since the last batch of any split, so that a validation run is not counted as a training step.
        previous = self._crew.delivered_at if cursor.delivered else None
        cursor.delivered, self._crew.delivered_at = True, time.perf_counter()
        self._feed.meter.delivered(len(indices), previous, asked, ready, self._crew.delivered_at)
        return batch, indices

    def _fetch(self, request: BatchRequest, staged: Any) -> tuple[float, Any, list[int]]:
        window = self._feed.window(request.plan.cut.batch_size, request.plan.epoch)
        self._crew.wish(self._passes, request if staged is None and self._feed.workers else None)
        if isinstance(staged, Exception):
            raise staged
        fetched = self._stage(request) if staged is None else (time.perf_counter(), staged[0], staged[1])
        if window != self._feed.window(request.plan.cut.batch_size, request.plan.epoch):
            self._crew.wish(self._passes)  # the first batch has shown how large batches are
        return fetched

    def _stage(self, request: BatchRequest) -> tuple[float, Any, list[int]]:
        with self._feed.take(request) as (batch, indices):
            ready = time.perf_counter()
            return ready, batch if self._feed.job.collate_fn or not indices else self._delivery.stage(batch), indices

    def _stage_ahead(self, cursor: Cursor) -> None:
        """Starts the next batch's copy to the GPU, if that batch is loaded already."""
        if self._delivery.stages_ahead and cursor.step < cursor.stop:
            request = self._passes.request(cursor)
            if self._crew.pool.is_ready(request):
                try:
                    cursor.staged = self._stage(request)[1:]
                except Exception as error:  # it is raised when its batch is asked for
                    cursor.staged = error

    def _finished(self, staged: Any, request: BatchRequest) -> Any:
        batch = (self._delivery.hand_over if self._feed.job.collate_fn else self._delivery.finish)(staged)
        if self._batch_transform is None:
            return batch
        if not isinstance(batch, tuple | list):
            raise TypeError(f"batch_transform needs batches such as (images, labels), not a {type(batch).__name__}.")
        seed = derive(request.plan.batch_seed(request.step), "batch transform")
        with preserved_globals(), contextlib.ExitStack() as stack:
            seed_globals(seed)
            if self.device.type == "cuda":
                stack.enter_context(torch.random.fork_rng([self.device]))
                stack.enter_context(torch.cuda.device(self.device))
                torch.cuda.manual_seed(seed)
            return (*self._batch_transform(*batch[:2]), *batch[2:])
