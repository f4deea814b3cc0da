"""One run of the supervisor, as seen from the main process."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from lit_loaders._base.notices import log
from lit_loaders.pool.arena import Arena, ProgressTable
from lit_loaders.pool.channel import SharedChannel
from lit_loaders.pool.launch import ChildProcess
from lit_loaders.pool.messages import Job, RequestUpdate, StartupFailed, WorkerRestarted, WorkItem, WorkResult
from lit_loaders.pool.pickling import pickle_jobs
from lit_loaders.pool.preparer import Collected, Preparer, Submission
from lit_loaders.pool.supervisor import START_SECONDS, TICK_SECONDS, SupervisorSetup, supervise
from lit_loaders.pool.threads import single_threaded

# The time that the supervisor gets to end its workers and exit, before it is killed.
STOP_SECONDS = 2.0
# The supervisor itself may pause this long while it ends a worker.
_MIN_SUPERVISOR_TIMEOUT = 3.0


class Request(Protocol):
    """A piece of work that a caller wants done. Equal requests are served once."""

    def __hash__(self) -> int: ...

    def work_item(self) -> WorkItem: ...

    def describe(self, row: int) -> str:
        """Names a row (or NO_ROW) for the log."""


class Session:
    """One supervisor process, with its memory and work items. After a failure it is replaced as a whole.

    Attributes:
        owner_pid: The id of the process that started the session.
        job_numbers: The numbers of the jobs that the workers were started with.
        arena: The shared memory.
        submissions: The state of each request that is still needed, and has not been collected.
        child: The supervisor's process.
    """

    def __init__(self, jobs: dict[int, Job], start_method: str, timeout: float) -> None:
        setup = _supervisor_setup(jobs, start_method, timeout)
        self.owner_pid = os.getpid()
        self.job_numbers = set(jobs)
        self.arena = Arena.create()
        self.submissions: dict[Request, Submission] = {}
        self._timeout = timeout
        self._progress_table = ProgressTable(self.arena.descriptor)
        # The slots of dropped items, by the item's id. Workers may write to one until its WorkResult arrives.
        self._dropped_slots: dict[int, int] = {}
        self._item_ids = itertools.count()
        with single_threaded():
            self.child = ChildProcess(supervise, [self.arena.descriptor], [setup], fork=start_method == "fork")
        self._channel = SharedChannel(self.child.connection)
        self._preparer = Preparer(self._channel)

    def set_requests(self, requests: Sequence[Request], new_items: dict[Request, WorkItem]) -> None:
        """Sends the supervisor the needed requests. `new_items` has the work item of each that is not submitted yet."""
        self._receive()
        for request in self.submissions.keys() - set(requests):
            self._drop(request)

        placed_items = []
        for request, item in new_items.items():
            offset = self.arena.allocate(item.rows * item.row_bytes)
            placed_item = item._replace(id=next(self._item_ids), offset=offset)
            self.submissions[request] = Submission(placed_item)
            placed_items.append(placed_item)

        ranking = [self.submissions[request].item.id for request in requests]
        self._channel.send(RequestUpdate(placed_items, ranking))

    def memory_of(self, item: WorkItem) -> memoryview:
        return self.arena.view(item.offset, item.rows * item.row_bytes)

    def prepare_ahead(self, request: Request, function: Callable[[Collected], Any]) -> None:
        submission = self.submissions.get(request)
        if submission is not None and submission.prepared is None:
            submission.prepared = self._preparer.submit(submission, self.memory_of(submission.item), function)

    def prepared_value(self, request: Request) -> Any:
        """The value that was prepared of a request's result, or None. It waits only if the function is running."""
        future = self.submissions[request].prepared
        if future is None or future.cancel():
            return None
        return future.result()

    def wait(self, request: Request) -> bool:
        """Waits for a request's result. Returns False if the supervisor dies or hangs first."""
        submission = self.submissions[request]
        last_heartbeats: int | None = None
        silent_seconds = 0.0
        while submission.result is None:
            if self._channel.ended:
                return False
            if self._channel.wait(TICK_SECONDS):
                self._receive()
                continue
            if self.child.has_exited():
                return False

            heartbeats = self._progress_table.heartbeats()
            if heartbeats == last_heartbeats:
                # Ticks are counted instead of clock time, so that a suspended job is not taken for a hung one.
                silent_seconds += TICK_SECONDS
            else:
                silent_seconds = 0.0
            last_heartbeats = heartbeats
            if silent_seconds > self._silence_limit(has_started=heartbeats > 0):
                return False
        return True

    def is_supervisor_alive(self) -> bool:
        return not self._channel.ended and not self.child.has_exited()

    def end(self, grace: float = STOP_SECONDS) -> str:
        """Ends the supervisor and its workers. Returns a phrase that says how the supervisor ended."""
        self._preparer.stop()
        self._channel.close()
        exit_reason = self.child.end(grace)
        self.arena.close()
        return exit_reason

    def _silence_limit(self, has_started: bool) -> float:
        """The seconds without a heartbeat after which the supervisor counts as hung."""
        least = _MIN_SUPERVISOR_TIMEOUT if has_started else START_SECONDS
        return max(self._timeout, least)

    def _drop(self, request: Request) -> None:
        submission = self.submissions.pop(request)
        item = submission.item
        if submission.prepared is not None:
            submission.prepared.cancel()  # if it is running, it may read a slot that is in new use, and is discarded
        if submission.result is None:
            self._dropped_slots[item.id] = item.offset
        else:
            self.arena.release(item.offset)

    def _receive(self) -> None:
        for message in self._channel.receive():
            if isinstance(message, StartupFailed):
                raise RuntimeError(f"The loader's workers fail as they start: {message.reason}")
            if isinstance(message, WorkerRestarted):
                self._log_restart(message)
            else:
                self._store_result(message)

    def _store_result(self, result: WorkResult) -> None:
        request = self._request_with_id(result.id)
        if request is None:
            self.arena.release(self._dropped_slots.pop(result.id))
        else:
            self.submissions[request].result = result

    def _log_restart(self, restart: WorkerRestarted) -> None:
        request = self._request_with_id(restart.item_id)
        moment = "Between needed samples"
        if request is not None:
            moment = f"While loading {request.describe(restart.row)}"
        log.warning("%s, %s\nThe worker was replaced.", moment, restart.reason)

    def _request_with_id(self, item_id: int | None) -> Request | None:
        """The request of a work item, or None if the item was dropped."""
        for request, submission in self.submissions.items():
            if submission.item.id == item_id:
                return request
        return None


def _supervisor_setup(jobs: dict[int, Job], start_method: str, timeout: float) -> SupervisorSetup:
    """The supervisor's settings for a start method.

    With "forkserver" the supervisor is that server: a fresh interpreter that imports the jobs' modules once, and forks
    the workers. With "spawn" each worker is a fresh interpreter too.
    """
    preload = []
    if start_method == "forkserver":
        preload = sorted({type(job).__module__ for job in jobs.values()})
    sent_jobs = jobs if start_method == "fork" else pickle_jobs(jobs, start_method)
    return SupervisorSetup(
        jobs=sent_jobs,
        fork_workers=start_method != "spawn",
        preload=preload,
        timeout=timeout,
        main_pid=os.getpid(),
    )
