"""Measures how long a GPU is idle between batches, with CUDA events and without ever waiting for one.

The host runs ahead of a GPU, so its own wait for a batch says little: the GPU may be busy with earlier steps all the
while. So one event is queued when a batch is asked for, and another when it is ready. The GPU reaches both at the
same moment, unless it has run out of work between them.
"""

from collections import deque
from typing import NamedTuple, Protocol

from typing_extensions import Self

from lit_loaders.diagnostics.stats import LoaderStats

_MILLISECONDS_PER_SECOND = 1000


class Event(Protocol):
    """The part of a recorded torch.cuda.Event that the timer uses."""

    @property
    def device(self) -> object: ...

    def query(self) -> bool: ...

    def elapsed_time(self, end_event: Self) -> float: ...


class _Interval(NamedTuple):
    """The events around one batch. The GPU is busy from `previous` to `asked`, and idle from `asked` to `ready`.

    Attributes:
        stats: The statistics of the batch's loader.
        previous: When the batch before it was ready.
        asked: When this batch was asked for.
        ready: When this batch was ready.
    """

    stats: LoaderStats
    previous: Event
    asked: Event
    ready: Event

    def is_finished(self) -> bool:
        return self.previous.query() and self.asked.query() and self.ready.query()


class IdleTimer:
    """Adds a GPU's busy and idle seconds to the statistics of a group's loaders, once it has reached their events."""

    def __init__(self) -> None:
        self._pending: deque[_Interval] = deque()
        self._last_ready: Event | None = None

    def record(self, stats: LoaderStats | None, asked: Event, ready: Event, starts_pass: bool) -> None:
        """Adds a batch. Pass None as `stats` if it waited for the workers to start, which is not counted."""
        previous = self._last_ready
        if previous is None or starts_pass or previous.device != asked.device:
            previous = asked  # no step led up to this batch, so it has no busy time
        if stats is not None:
            self._pending.append(_Interval(stats, previous, asked, ready))
        self._last_ready = ready
        self.collect()

    def collect(self) -> None:
        """Adds the intervals that the GPU has finished to their statistics."""
        while self._pending and self._pending[0].is_finished():
            interval = self._pending.popleft()
            busy = interval.previous.elapsed_time(interval.asked) / _MILLISECONDS_PER_SECOND
            idle = interval.asked.elapsed_time(interval.ready) / _MILLISECONDS_PER_SECOND
            interval.stats.record_device(busy=busy, idle=idle)
