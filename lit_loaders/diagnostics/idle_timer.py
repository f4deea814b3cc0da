"""Measures how long a GPU is idle between batches, with CUDA events and without ever waiting for one.

The host runs ahead of a GPU, so its own wait for a batch says little: the GPU may be busy with earlier steps all the
while. An event that is queued when a batch is asked for and one that is queued when it is ready are reached at the
same moment unless the GPU has run out of work between them.
"""

from collections import deque
from typing import NamedTuple, Protocol

from typing_extensions import Self

from lit_loaders.diagnostics.stats import LoaderStats


class Event(Protocol):
    """A recorded torch.cuda.Event."""

    @property
    def device(self) -> object: ...

    def query(self) -> bool: ...

    def elapsed_time(self, end_event: Self) -> float: ...


class _Interval(NamedTuple):
    """The events around one batch. `previous` is when the batch before it was ready."""

    stats: LoaderStats
    previous: Event
    asked: Event
    ready: Event


class IdleTimer:
    """The events of a group's loaders that the GPU has yet to reach."""

    def __init__(self) -> None:
        self._pending: deque[_Interval] = deque()
        self._latest: Event | None = None

    def record(self, stats: LoaderStats | None, asked: Event, ready: Event, starts_pass: bool) -> None:
        """Adds a batch. It has no `stats` if it waited for the workers to start, which is not counted."""
        follows = self._latest is not None and self._latest.device == asked.device and not starts_pass
        if stats is not None:
            self._pending.append(_Interval(stats, self._latest if self._latest and follows else asked, asked, ready))
        self._latest = ready
        self.collect()

    def collect(self) -> None:
        """Adds the intervals that the GPU has finished to their statistics."""
        while self._pending and all(event.query() for event in self._pending[0][1:]):
            stats, previous, asked, ready = self._pending.popleft()
            stats.record_device(busy=previous.elapsed_time(asked) / 1000, idle=asked.elapsed_time(ready) / 1000)
