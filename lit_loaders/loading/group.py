"""The loaders of one DataModule, and the worker pool that they share."""

import threading
import time
import weakref
from typing import Any, Protocol

from lit_loaders._base.notices import Notifier
from lit_loaders.diagnostics.idle_timer import IdleTimer
from lit_loaders.loading import prefetch
from lit_loaders.loading.environment import Environment, StepRange
from lit_loaders.loading.fetcher import BatchRequest, Pass
from lit_loaders.pool.pool import Pool


class Member(Protocol):
    """A loader, as its group sees it. LoaderRunner is the one implementation."""

    def position(self, training: StepRange | None) -> prefetch.PendingSteps[Pass]: ...

    def needs_workers(self) -> bool: ...

    def close(self) -> None: ...


class LoaderGroup:
    """The owner of the pool. It turns its loaders' positions into one list of requests, and stops an unused pool."""

    def __init__(self, environment: Environment, pool: Pool, notifier: Notifier) -> None:
        self.environment = environment
        self.pool = pool
        self.idle_timer = IdleTimer()
        self.lock = threading.RLock()
        self._members: weakref.WeakSet[Member] = weakref.WeakSet()
        self._delivered_at, self._in_trainer = 0.0, False
        self.notifier = notifier
        # Requests refer back to the pool, so it would never be collected by itself.
        weakref.finalize(self, pool.stop).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return LoaderGroup, (self.environment, self.pool, self.notifier)

    def add(self, member: Member) -> None:
        self._members.add(member)

    def start_pass(self, in_trainer: bool) -> None:
        """Workers that a plain loop started hold the user's objects as they were, so a Trainer gets new ones."""
        if in_trainer and not self._in_trainer:
            self.pool.stop()
        self._in_trainer = in_trainer

    def request(self, active: Member, waiting: bool = False, training: StepRange | None = None) -> None:
        """Updates the pool's requests. `training` is the pass of `active`, if validation may follow it."""
        others = [member.position(training) for member in self._members if member is not active]
        ranked = prefetch.prioritize([active.position(None), *others], waiting)
        self.pool.set_requests([BatchRequest(*position) for position in ranked])

    def record_delivery(self) -> tuple[float, float]:
        """The times of the previous batch of any split and of this one. Validation is thus no part of a step's time."""
        previous, self._delivered_at = self._delivered_at, time.perf_counter()
        return previous, self._delivered_at

    def stop_if_unused(self) -> bool:
        with self.lock:
            unused = not any(member.needs_workers() for member in self._members)
            if unused:
                self.pool.stop()
            return unused

    def close(self) -> None:
        with self.lock:
            self.pool.stop()
            for member in list(self._members):
                member.close()
