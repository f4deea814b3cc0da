"""The worker pool as the main process uses it: set the list of requests, then collect their results."""

import itertools
import math
import multiprocessing.util
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lit_loaders._base.notices import log
from lit_loaders.pool.launch import default_start_method
from lit_loaders.pool.messages import Job
from lit_loaders.pool.preparer import Collected
from lit_loaders.pool.session import STOP_SECONDS, Request, Session

_MAX_SUPERVISOR_FAILURES = 5
# The time that a supervisor gets to exit after its socket has closed, so that its true exit code is reported.
_EXIT_SECONDS = 0.5


class Pool:
    """A set of worker processes that starts on first use.

    A request's result depends on the request alone, so the pool can be stopped or restarted at any time without loss.

    Args:
        start_method: "fork", "forkserver" or "spawn". None is the platform's default.
        timeout: The seconds without progress after which a worker is replaced. None or 0 waits for ever.
    """

    def __init__(self, start_method: str | None = None, timeout: float | None = None) -> None:
        self._start_method = start_method
        self._timeout = timeout
        self._jobs: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
        self._job_numbers = itertools.count()
        self._session: Session | None = None
        self._finalizer: multiprocessing.util.Finalize[str] | None = None
        self._requests: list[Request] = []

    def __reduce__(self) -> tuple[type["Pool"], tuple[str | None, float | None]]:
        """A copy has the same settings, but no jobs and no processes."""
        return Pool, (self._start_method, self._timeout)

    def configure(self, start_method: str | None, timeout: float | None) -> None:
        """Stops the workers. The next ones start with these settings."""
        self.stop()
        self._start_method = start_method
        self._timeout = timeout

    def register(self, job: Job) -> int:
        """Returns the job's number in work items. Using a job that was registered after the start restarts the pool."""
        for number, registered in self._jobs.items():
            if registered is job:
                return number
        number = next(self._job_numbers)
        self._jobs[number] = job
        return number

    def set_requests(self, requests: Sequence[Request]) -> None:
        """Replaces the list of requests, most urgent first. Work on any other request is dropped."""
        self._requests = list(dict.fromkeys(requests))  # each once, at its most urgent position
        with self._stopping_on_error():
            session = self._live_session()
            if session is not None:
                self._update_session(session)
            elif self._requests:
                items = {request: request.work_item() for request in self._requests}
                self._start_session().set_requests(self._requests, items)

    def add_urgent(self, request: Request) -> None:
        """Puts a request ahead of the present ones."""
        self.set_requests([request, *self._requests])

    @property
    def is_running(self) -> bool:
        return self._live_session() is not None

    def prepare_ahead(self, request: Request, function: Callable[[Collected], Any]) -> None:
        """Has the Preparer call a function on a request's result, if that request is on the list."""
        with self._stopping_on_error():
            session = self._live_session()
            if session is not None:
                session.prepare_ahead(request, function)

    def take_prepared(self, request: Request) -> Any:
        """That function's value, with which the request leaves the list. If it is None, `collect` the request."""
        with self._stopping_on_error():
            assert self._session is not None
            value = self._session.prepared_value(request)
        if value is None:
            return None
        with self.collect(request):  # this takes it off the list, and frees its slot
            return value

    @contextmanager
    def collect(self, request: Request) -> Iterator[Collected]:
        """Waits for a request, and takes it off the list. Its memory is valid until the context ends."""
        with self._stopping_on_error():
            session = self._wait(request)
        submission = session.submissions.pop(request)
        self._requests.remove(request)
        item = submission.item
        assert submission.result is not None
        try:
            yield Collected(item, submission.result, session.memory_of(item))
        finally:
            session.arena.release(item.offset)

    def stop(self, grace: float = STOP_SECONDS) -> str:
        """Ends the processes, and forgets the requests. Returns a phrase that says how the supervisor ended."""
        session = self._live_session()
        self._session = None
        self._requests = []
        if session is None:
            return ""
        if self._finalizer is not None:
            if not self._finalizer.still_active():  # it has ended the session, since this process is exiting
                return ""
            self._finalizer.cancel()
        return session.end(grace)

    def _live_session(self) -> Session | None:
        # A session that came through a fork belongs to the parent.
        if self._session is None or self._session.owner_pid != os.getpid():
            return None
        return self._session

    def _start_session(self) -> Session:
        is_debugging = "pydevd" in sys.modules  # the debugger of PyCharm and VS Code
        timeout = math.inf
        if self._timeout and not is_debugging:
            timeout = self._timeout
        start_method = self._start_method or default_start_method()
        self._session = Session(dict(self._jobs), start_method, timeout)
        # Unlike atexit, this also runs in a child of multiprocessing, and before that child joins its own children.
        self._finalizer = multiprocessing.util.Finalize(self, self._session.end, exitpriority=10)
        return self._session

    def _update_session(self, session: Session) -> None:
        """Sends the requests to a running session, or restarts the pool if its workers lack one of their jobs."""
        new_items = {request: request.work_item() for request in self._requests if request not in session.submissions}
        if all(item.job in session.job_numbers for item in new_items.values()):
            session.set_requests(self._requests, new_items)
        else:
            self._restart()

    def _restart(self, grace: float = STOP_SECONDS) -> str:
        """Starts a new session with the same requests. Returns a phrase that says how the old supervisor ended."""
        requests = self._requests
        exit_reason = self.stop(grace)
        self.set_requests(requests)
        return exit_reason

    def _wait(self, request: Request) -> Session:
        """Waits for a request, and returns the session that has its result. A supervisor that fails is replaced."""
        for _ in range(_MAX_SUPERVISOR_FAILURES):
            session = self._session
            assert session is not None
            if session.wait(request):
                return session
            if session.is_supervisor_alive():
                self._restart(grace=0)
                exit_reason = "stopped responding"
            else:
                exit_reason = self._restart(grace=_EXIT_SECONDS)
            log.warning("The loader's supervisor (pid %d) %s. A new one was started.", session.child.pid, exit_reason)
        raise RuntimeError(
            f"The loader's supervisor failed {_MAX_SUPERVISOR_FAILURES} times in a row; the last one {exit_reason}."
        )

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """Stops the pool on any exception. Ctrl-C can land in mid-message, which leaves the session unusable."""
        try:
            yield
        except BaseException:
            self.stop()
            raise
