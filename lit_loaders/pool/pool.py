"""The pool as the trainer's process sees it: say what is wanted, then collect it."""

import itertools
import math
import multiprocessing.util
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from lit_loaders.errors import log
from lit_loaders.pool import channel as channels
from lit_loaders.pool.arena import OwnedArena
from lit_loaders.pool.launch import Child, default_start_method
from lit_loaders.pool.messages import Broken, Done, Incident, Job, Order, Wish
from lit_loaders.pool.shipping import pack_jobs
from lit_loaders.pool.supervisor import START_SECONDS, TICK, Setup, Stopwatch, supervise
from lit_loaders.pool.threads import single_threaded

_RESTARTS = 5
# The supervisor itself may pause this long while it ends a worker.
_LEAST_PATIENCE = 3.0


class Request(Protocol):
    """Something that is wanted. Equal requests are served once."""

    def __hash__(self) -> int: ...

    def order(self) -> Order: ...

    def describe(self, row: int) -> str:
        """Names a row (or NO_ROW) for the log."""


@dataclass
class _Placed:
    order: Order
    done: Done | None = None


class _Session:
    """One supervisor, with its memory and orders. A failed session is thrown away whole."""

    def __init__(self, jobs: dict[int, Job], start_method: str, timeout: float) -> None:
        fork = start_method == "fork"
        preload = sorted({type(job).__module__ for job in jobs.values()}) if start_method == "forkserver" else []
        shipped = jobs if fork else pack_jobs(jobs, start_method)
        setup = Setup(shipped, start_method != "spawn", preload, timeout, os.getpid())
        self.owner = os.getpid()
        self.jobs = set(jobs)
        self.arena = OwnedArena()
        with single_threaded():
            self.child = Child(fork, supervise, [self.arena.descriptor], setup)
        self.channel = channels.Channel(self.child.connection)
        self.placed: dict[Request, _Placed] = {}
        self.dropped: dict[int, int] = {}
        self._ids = itertools.count()

    def want(self, requests: Sequence[Request], orders: dict[Request, Order]) -> None:
        for request in self.placed.keys() - set(requests):
            placed = self.placed.pop(request)
            if placed.done:
                self.arena.release(placed.order.offset)
            else:
                self.dropped[placed.order.id] = placed.order.offset
        for request, order in orders.items():
            offset = self.arena.allocate(order.rows * order.row_bytes)
            self.placed[request] = _Placed(order._replace(id=next(self._ids), offset=offset))
        ranking = [self.placed[request].order.id for request in requests]
        self.channel.send(Wish([self.placed[request].order for request in orders], ranking))

    def hear(self) -> None:
        for message in self.channel.receive():
            if isinstance(message, Broken):
                raise RuntimeError(f"The loader's workers fail as they start: {message.reason}")
            order_id = message.order if isinstance(message, Incident) else message.id
            request = next((key for key, placed in self.placed.items() if placed.order.id == order_id), None)
            if isinstance(message, Incident):
                doing = f"While loading {request.describe(message.row)}" if request else "Between needed samples"
                log.warning("%s, %s\nThe worker was replaced.", doing, message.reason)
            elif request:
                self.placed[request].done = message
            else:
                self.arena.release(self.dropped.pop(message.id))

    def end(self, grace: float = 2.0) -> str:
        self.channel.close()
        fate = self.child.end(grace)
        self.arena.close()
        return fate


class Pool:
    """Starts on first use, and again whenever it has to. Requests are pure, so a restart loses nothing."""

    def __init__(self, start_method: str | None = None, timeout: float | None = None) -> None:
        self._start_method = start_method
        self._timeout = timeout
        self._jobs: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
        self._job_ids = itertools.count()
        self._session: _Session | None = None
        self._finalizer: Any = None
        self._wanted: list[Request] = []

    def register(self, job: Job) -> int:
        """The job's number in orders. Jobs that are registered before the pool starts spare it a restart."""
        number = next((number for number, known in self._jobs.items() if known is job), None)
        if number is None:
            self._jobs[number := next(self._job_ids)] = job
        return number

    def want(self, requests: Sequence[Request]) -> None:
        """Replaces the wish list, most urgent first. Whatever is not on it is dropped."""
        self._wanted = list(dict.fromkeys(requests))
        with self._stopping_on_error():
            session = self._live_session()
            if session is None and not self._wanted:
                return
            orders = {key: key.order() for key in self._wanted if session is None or key not in session.placed}
            if session is None:
                session = self._start()
            elif any(order.job not in session.jobs for order in orders.values()):
                self._restart()
                return
            session.hear()
            session.want(self._wanted, orders)

    def is_ready(self, request: Request) -> bool:
        session = self._live_session()
        return bool(session and request in session.placed and session.placed[request].done)

    @contextmanager
    def collect(self, request: Request) -> Iterator[tuple[Order, Done, memoryview]]:
        """Waits for a wanted request, and lends its memory."""
        with self._stopping_on_error():
            session = self._wait(request)
        placed = session.placed.pop(request)
        self._wanted.remove(request)
        order = placed.order
        assert placed.done
        try:
            yield order, placed.done, session.arena.view(order.offset, order.rows * order.row_bytes)
        finally:
            session.arena.release(order.offset)

    @property
    def wanted(self) -> list[Request]:
        return list(self._wanted)

    def stop(self, grace: float = 2.0) -> str:
        """Ends the processes, and says how the supervisor went."""
        session = self._live_session()
        self._session, self._wanted = None, []
        if session is None:
            return ""
        self._finalizer.cancel()
        return session.end(grace)

    def _live_session(self) -> _Session | None:
        # A session that came through a fork belongs to the parent.
        return self._session if self._session and self._session.owner == os.getpid() else None

    @property
    def _patience(self) -> float:
        return math.inf if not self._timeout or "pydevd" in sys.modules else self._timeout

    def _start(self) -> _Session:
        self._session = _Session(dict(self._jobs), self._start_method or default_start_method(), self._patience)
        # Unlike atexit, this also runs in a child of multiprocessing, and before that joins its own children.
        self._finalizer = multiprocessing.util.Finalize(self, self._session.end, exitpriority=10)
        return self._session

    def _restart(self, grace: float = 2.0) -> str:
        wanted = self._wanted
        fate = self.stop(grace)
        self.want(wanted)
        return fate

    def _wait(self, request: Request) -> _Session:
        for _ in range(_RESTARTS):
            session = self._session
            assert session
            if self._wait_while_alive(session, session.placed[request]):
                return session
            stuck = not session.channel.ended and session.child.wait(0) is None
            fate = self._restart(grace=0 if stuck else 0.5)
            fate = "stopped responding" if stuck else fate
            log.warning("The loader's supervisor (pid %d) %s. A new one was started.", session.child.pid, fate)
        raise RuntimeError(f"The loader's supervisor failed {_RESTARTS} times in a row; the last one {fate}.")

    def _wait_while_alive(self, session: _Session, placed: _Placed) -> bool:
        stopwatch, beats, silent = Stopwatch(), session.arena.beats(), 0.0
        while placed.done is None:
            limit = max(self._patience, _LEAST_PATIENCE if beats else START_SECONDS)
            if session.channel.ended or silent > limit:
                return False
            if channels.wait([session.channel], TICK):
                session.hear()
            elif session.child.wait(0) is not None:
                return False
            before, beats, elapsed = beats, session.arena.beats(), stopwatch.lap()
            silent = silent + elapsed if beats == before else 0.0
        return True

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """Ctrl-C can land in mid-message, so nothing that it interrupts is trusted again."""
        try:
            yield
        except BaseException:
            self.stop()
            raise
