"""The worker pool that a process's DataLoaders share, and one DataLoader's part in it."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from torch.utils.data import DataLoader

from lit_loaders._base.notices import Notifier
from lit_loaders.engine.dataloader.fetchers import DatasetFetcher, StepRequest
from lit_loaders.engine.dataloader.order import Order
from lit_loaders.loading import prefetch
from lit_loaders.loading.environment import Environment, StepRange
from lit_loaders.loading.group import LoaderGroup
from lit_loaders.loading.worker.frozen_jobs import ForkedJob, PickledJob
from lit_loaders.pool.launch import default_start_method
from lit_loaders.pool.pool import Pool

# For torch's default of 0, which would wait for a hung worker for ever.
DEFAULT_TIMEOUT = 120


def start_method_of(loader: DataLoader[Any]) -> str:
    if loader.multiprocessing_context is None:
        return default_start_method()
    return str(loader.multiprocessing_context.get_start_method())


def group_of(loader: DataLoader[Any]) -> LoaderGroup:
    """The group of all DataLoaders in this process that have the same start method, timeout and persistence.

    A loader without persistent workers starts its pool anew for each pass, which would end those of the others.
    """
    return _group(os.getpid(), start_method_of(loader), loader.timeout or DEFAULT_TIMEOUT, loader.persistent_workers)


@functools.cache
def _group(pid: int, start_method: str, timeout: float, is_persistent: bool) -> LoaderGroup:
    return LoaderGroup(Environment(), Pool(start_method, timeout), Notifier())


class _Pass(NamedTuple):
    """An Order, and the fetcher that makes requests of its steps."""

    fetcher: DatasetFetcher
    order: Order

    def request(self, step: int) -> StepRequest:
        return self.fetcher.request(self.order[step])


class Workers:
    """One DataLoader's use of the shared pool, with its Dataset as it was when this object was made.

    The pool runs for as long as any such object lives. Each pass has its own, unless the workers are persistent.

    Args:
        group: The owner of the pool.
        fetcher: The fetcher of the loader's batches.
        job: Its job, as the pool has it.
        look_ahead: The number of batches to load ahead.
    """

    def __init__(
        self, group: LoaderGroup, fetcher: DatasetFetcher, job: ForkedJob | PickledJob, look_ahead: int
    ) -> None:
        self.fetcher = fetcher
        self.job = job
        self._group = group
        self._look_ahead = look_ahead
        # Of the running passes, the latest first. Their iterators own them.
        self._orders: list[weakref.ref[Order]] = []
        self._predict_next_pass: Callable[[], Order | None] = lambda: None
        with group.lock:
            for member in group.members():  # the workers are about to start again, with this job too
                cast(Workers, member).job.find_changes()
            group.add(self)
        group.stop_if_unused_after(self)

    def expect(self, predict_next_pass: Callable[[int], Order | None]) -> None:
        """Sets the function that predicts the next pass's first steps. It runs once there is room for them."""
        self._predict_next_pass = functools.cache(functools.partial(predict_next_pass, self._look_ahead))

    def fetch(self, order: Order) -> Any:
        """The batch of an Order's current step. The following steps are loaded meanwhile."""
        order.read_until(order.step + 1 + self._look_ahead)
        with self._group.lock:
            self._orders = [weakref.ref(order), *(other for other in self._orders if other() not in (order, None))]
            self._group.request(self, waiting=True)
            return self.fetcher.fetch(order[order.step])

    def load_ahead(self) -> None:
        """Fills the look-ahead, which is short until the size of a batch is known."""
        with self._group.lock:
            self._group.request(self)

    def prepare_ahead(self, order: Order) -> None:
        """Has the batch of an Order's current step copied out of shared memory, as soon as it is loaded."""
        if order.pending:
            with self._group.lock:
                self.fetcher.prepare_ahead(order[order.step])

    def pending_steps(self, training_steps: StepRange | None) -> prefetch.PendingSteps[Any]:
        orders = [reference() for reference in self._orders]
        running = [(_Pass(self.fetcher, order), order.pending) for order in orders if order and order.pending]
        window = self._look_ahead
        if not self.fetcher.knows_row_bytes:  # such batches come through a pipe, which is slow
            window = min(window, self.fetcher.batches_for_all_workers - 1)
        return prefetch.PendingSteps(running, self._upcoming_passes(orders), window)

    def needs_workers(self) -> bool:
        return True

    def close(self) -> None:
        """The group closes no loader of torch's kind."""

    def _upcoming_passes(self, orders: list[Order | None]) -> Iterator[tuple[_Pass, range]]:
        latest = orders[0] if orders else None
        if latest is None or latest.is_fully_read:  # a sampler may draw from its generator until its very end
            predicted = self._predict_next_pass()
            if predicted is not None:
                yield _Pass(self.fetcher, predicted), predicted.pending
