"""The worker pool as the trainer's process uses it: set the list of requests, then collect their results."""

import itertools
import math
import multiprocessing.util
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from lit_loaders._base.notices import log
from lit_loaders.pool.arena import Arena, ProgressTable
from lit_loaders.pool.channel import Channel
from lit_loaders.pool.launch import ChildProcess, default_start_method
from lit_loaders.pool.messages import Job, RequestUpdate, StartupFailed, WorkerRestarted, WorkItem, WorkResult
from lit_loaders.pool.pickling import pickle_jobs
from lit_loaders.pool.supervisor import START_SECONDS, TICK, SupervisorSetup, supervise
from lit_loaders.pool.threads import single_threaded

_RESTARTS = 5
# The supervisor itself may pause this long while it ends a worker.
_LEAST_SUPERVISOR_TIMEOUT = 3.0


class Request(Protocol):
    """A piece of work that a caller wants done. Equal requests are served once."""

    def __hash__(self) -> int: ...

    def work_item(self) -> WorkItem: ...

    def describe(self, row: int) -> str:
        """Names a row (or NO_ROW) for the log."""


@dataclass
class _Submitted:
    """A work item that the supervisor has been sent, and its result once that has arrived."""

    item: WorkItem
    result: WorkResult | None = None


class _Session:
    """One supervisor process, with its memory and work items. After a failure it is replaced as a whole."""

    def __init__(self, jobs: dict[int, Job], start_method: str, timeout: float) -> None:
        fork = start_method == "fork"
        preload = sorted({type(job).__module__ for job in jobs.values()}) if start_method == "forkserver" else []
        sent = jobs if fork else pickle_jobs(jobs, start_method)
        setup = SupervisorSetup(sent, start_method != "spawn", preload, timeout, os.getpid())
        self.owner = os.getpid()
        self.jobs = set(jobs)
        self.arena = Arena.create()
        self.submitted: dict[Request, _Submitted] = {}
        self._timeout = timeout
        self._progress = ProgressTable(self.arena.descriptor)
        self._dropped: dict[int, int] = {}
        self._ids = itertools.count()
        with single_threaded():
            self.child = ChildProcess(fork, supervise, [self.arena.descriptor], setup)
        self.channel = Channel(self.child.connection)

    def set_requests(self, requests: Sequence[Request], new_items: dict[Request, WorkItem]) -> None:
        self._receive()
        for request in self.submitted.keys() - set(requests):
            submitted = self.submitted.pop(request)
            if submitted.result:
                self.arena.release(submitted.item.offset)
            else:
                self._dropped[submitted.item.id] = submitted.item.offset
        for request, item in new_items.items():
            offset = self.arena.allocate(item.rows * item.row_bytes)
            self.submitted[request] = _Submitted(item._replace(id=next(self._ids), offset=offset))
        ranking = [self.submitted[request].item.id for request in requests]
        self.channel.send(RequestUpdate([self.submitted[request].item for request in new_items], ranking))

    def wait(self, request: Request) -> bool:
        """Waits for a request's result. Returns False if the supervisor dies or hangs first."""
        submitted, heartbeats, silent = self.submitted[request], -1, 0.0
        while submitted.result is None:
            if self.channel.ended or silent > max(
                self._timeout, _LEAST_SUPERVISOR_TIMEOUT if heartbeats else START_SECONDS
            ):
                return False
            if self.channel.wait(TICK):
                self._receive()
            elif self.child.wait(0) is not None:
                return False
            else:
                # Ticks are counted instead of clock time, so that a suspended job is not taken for a hung one.
                before, heartbeats = heartbeats, self._progress.heartbeats()
                silent = silent + TICK if heartbeats == before else 0.0
        return True

    def end(self, grace: float = 2.0) -> str:
        self.channel.close()
        exit_reason = self.child.end(grace)
        self.arena.close()
        return exit_reason

    def _receive(self) -> None:
        for message in self.channel.receive():
            if isinstance(message, StartupFailed):
                raise RuntimeError(f"The loader's workers fail as they start: {message.reason}")
            item_id = message.item if isinstance(message, WorkerRestarted) else message.id
            request = next((key for key, sent in self.submitted.items() if sent.item.id == item_id), None)
            if isinstance(message, WorkerRestarted):
                doing = f"While loading {request.describe(message.row)}" if request else "Between needed samples"
                log.warning("%s, %s\nThe worker was replaced.", doing, message.reason)
            elif request:
                self.submitted[request].result = message
            else:
                self.arena.release(self._dropped.pop(message.id))


class Pool:
    """A set of worker processes that starts on first use.

    A request holds all that decides its result, so the pool can be stopped or restarted at any time without loss.
    """

    def __init__(self, start_method: str | None = None, timeout: float | None = None) -> None:
        self._start_method = start_method
        self._timeout = timeout
        self._jobs: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
        self._job_ids = itertools.count()
        self._session: _Session | None = None
        self._finalizer: multiprocessing.util.Finalize[str] | None = None
        self._requests: list[Request] = []

    def __reduce__(self) -> tuple[type["Pool"], tuple[str | None, float | None]]:
        return Pool, (self._start_method, self._timeout)

    def configure(self, start_method: str | None, timeout: float | None) -> None:
        """Stops the workers. The next ones start with these settings."""
        self.stop()
        self._start_method, self._timeout = start_method, timeout

    def register(self, job: Job) -> int:
        """Returns the job's number in work items. Using a job that was registered after the start restarts the pool."""
        number = next((number for number, known in self._jobs.items() if known is job), None)
        if number is None:
            self._jobs[number := next(self._job_ids)] = job
        return number

    def set_requests(self, requests: Sequence[Request]) -> None:
        """Replaces the list of requests, most urgent first. Work on any other is dropped."""
        self._requests = list(dict.fromkeys(requests))
        with self._stopping_on_error():
            session = self._live_session()
            if session is None and not self._requests:
                return
            items = {key: key.work_item() for key in self._requests if session is None or key not in session.submitted}
            if session is None or all(item.job in session.jobs for item in items.values()):
                (session or self._start()).set_requests(self._requests, items)
            else:
                self._restart()

    def add_urgent(self, request: Request) -> None:
        """Puts a request ahead of the present ones."""
        self.set_requests([request, *self._requests])

    @property
    def is_running(self) -> bool:
        return self._live_session() is not None

    def is_ready(self, request: Request) -> bool:
        session = self._live_session()
        return bool(session and request in session.submitted and session.submitted[request].result)

    @contextmanager
    def collect(self, request: Request) -> Iterator[tuple[WorkItem, WorkResult, memoryview]]:
        """Waits for a listed request. Its memory is valid until the context ends."""
        with self._stopping_on_error():
            session = self._wait(request)
        submitted = session.submitted.pop(request)
        self._requests.remove(request)
        item = submitted.item
        assert submitted.result
        try:
            yield item, submitted.result, session.arena.view(item.offset, item.rows * item.row_bytes)
        finally:
            session.arena.release(item.offset)

    def stop(self, grace: float = 2.0) -> str:
        """Ends the processes, and says how the supervisor ended."""
        session = self._live_session()
        self._session, self._requests = None, []
        if session is None:
            return ""
        if self._finalizer:
            self._finalizer.cancel()
        return session.end(grace)

    def _live_session(self) -> _Session | None:
        # A session that came through a fork belongs to the parent.
        return self._session if self._session and self._session.owner == os.getpid() else None

    def _start(self) -> _Session:
        timeout = math.inf if not self._timeout or "pydevd" in sys.modules else self._timeout
        self._session = _Session(dict(self._jobs), self._start_method or default_start_method(), timeout)
        # Unlike atexit, this also runs in a child of multiprocessing, and before that joins its own children.
        self._finalizer = multiprocessing.util.Finalize(self, self._session.end, exitpriority=10)
        return self._session

    def _restart(self, grace: float = 2.0) -> str:
        requests = self._requests
        exit_reason = self.stop(grace)
        self.set_requests(requests)
        return exit_reason

    def _wait(self, request: Request) -> _Session:
        for _ in range(_RESTARTS):
            session = self._session
            assert session
            if session.wait(request):
                return session
            stuck = not session.channel.ended and session.child.wait(0) is None
            exit_reason = self._restart(grace=0 if stuck else 0.5)
            exit_reason = "stopped responding" if stuck else exit_reason
            log.warning("The loader's supervisor (pid %d) %s. A new one was started.", session.child.pid, exit_reason)
        raise RuntimeError(f"The loader's supervisor failed {_RESTARTS} times in a row; the last one {exit_reason}.")

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """Ctrl-C can land in the middle of a message, so a session that it interrupts is never used again."""
        try:
            yield
        except BaseException:
            self.stop()
            raise
