"""The loaders that share one worker pool: those of an Engine, or the DataLoaders of a process."""

import threading
import time
import weakref
from typing import Any, Protocol

from lit_loaders._base.notices import Notifier
from lit_loaders._base.options import Shard
from lit_loaders.diagnostics.idle_timer import IdleTimer
from lit_loaders.loading import prefetch
from lit_loaders.loading.environment import Environment, StepRange
from lit_loaders.pool.pool import Pool


class Member(Protocol):
    """A loader in a group. LoaderRunner implements this, and so do a DataLoader's Workers."""

    def pending_steps(self, training_steps: StepRange | None) -> prefetch.PendingSteps[Any]:
        """The steps to load. Each of their passes has a method `request(step)`, which gives the pool's Request."""

    def needs_workers(self) -> bool: ...

    def close(self) -> None: ...


class LoaderGroup:
    """The owner of the pool. It merges its loaders' pending steps into one list of requests, and stops an unused pool.

    Attributes:
        environment: The source of the rank, the device and, under a Trainer, the position.
        pool: The worker processes.
        notifier: The Engine's Notifier.
        idle_timer: The timer of the GPU's waits for batches.
        latest_shard: The share of the data that this rank got in the latest pass.
        lock: Held by a thread while it uses any of the loaders.
    """

    def __init__(self, environment: Environment, pool: Pool, notifier: Notifier) -> None:
        self.environment = environment
        self.pool = pool
        self.notifier = notifier
        self.idle_timer = IdleTimer()
        self.latest_shard: Shard | None = None
        self.lock = threading.RLock()
        self._members: weakref.WeakSet[Member] = weakref.WeakSet()
        self._delivered_at = 0.0
        self._in_trainer = False
        # Requests refer back to the pool, so it would never be collected by itself.
        weakref.finalize(self, pool.stop).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return LoaderGroup, (self.environment, self.pool, self.notifier)

    def add(self, member: Member) -> None:
        self._members.add(member)

    def members(self) -> list[Member]:
        return list(self._members)

    def start_pass(self, in_trainer: bool) -> None:
        """Gives a Trainer new workers, since those of a plain loop hold old copies of the user's objects."""
        if in_trainer and not self._in_trainer:
            self.pool.stop()
        self._in_trainer = in_trainer

    def request(self, active: Member, waiting: bool = False, training_steps: StepRange | None = None) -> None:
        """Sends the pool the ranked requests of all loaders.

        Args:
            active: The loader in use, whose steps come first.
            waiting: True if its next batch is needed now.
            training_steps: Its pass, if it is training. Validation is then expected to follow.
        """
        others = [member.pending_steps(training_steps) for member in self._members if member is not active]
        ranked = prefetch.prioritize([active.pending_steps(None), *others], waiting)
        self.pool.set_requests([epoch_pass.request(step) for epoch_pass, step in ranked])

    def record_delivery(self) -> tuple[float, float]:
        """The times of the previous batch of any split and of this one. A step's time thus excludes validation."""
        previous = self._delivered_at
        self._delivered_at = time.perf_counter()
        return previous, self._delivered_at

    def stop_if_unused(self) -> bool:
        """Ends the workers unless a loader needs them. Returns whether it did."""
        with self.lock:
            is_unused = not any(member.needs_workers() for member in self._members)
            if is_unused:
                self.pool.stop()
            return is_unused

    def stop_if_unused_after(self, user: object) -> None:
        """Has `stop_if_unused` called when an object dies."""
        weakref.finalize(user, self._stop_if_unused_and_idle).atexit = False

    def _stop_if_unused_and_idle(self) -> None:
        # The garbage collector may call this on the Preparer's thread, for which the lock's holder is waiting.
        if self.lock.acquire(blocking=False):
            try:
                self.stop_if_unused()
            finally:
                self.lock.release()

    def close(self) -> None:
        with self.lock:
            self.pool.stop()
            for member in list(self._members):
                member.close()
