"""The supervisor: a single-threaded process that starts workers, gives them tasks and replaces those that fail."""

import errno
import importlib
import math
import os
import signal
import socket
import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from lit_loaders._base.startup import long_lived_imports
from lit_loaders.pool.arena import ProgressTable
from lit_loaders.pool.channel import Channel, ChannelSet
from lit_loaders.pool.messages import READY, Job, RequestUpdate, StartupFailed, TaskReport, WorkerRestarted
from lit_loaders.pool.scheduler import Scheduler
from lit_loaders.pool.worker import STACK_SIGNAL
from lit_loaders.pool.worker_handle import WorkerHandle

# The interval at which processes are checked for crashes and hangs.
TICK_SECONDS = 0.1
# Importing torch from a cold network disk can take this long, whatever the timeout.
START_SECONDS = 60.0
# A longer turn of the loop means that the job was suspended, and workers must not be blamed for that time.
_LONGEST_TURN_SECONDS = 3 * TICK_SECONDS
_START_TRIES = 5
# The time that a failed worker gets to exit, so that its true exit code is reported.
_EXIT_SECONDS = 0.5
# The time that idle workers get to flush their output and exit, when the pool stops.
_SHUTDOWN_SECONDS = 0.2
# A SIGTERM to the whole job may reach this process this much later than a worker, or this much earlier.
_SIGTERM_LATE_SECONDS = 0.1
_SIGTERM_EARLY_SECONDS = 10.0
_SIGTERM_POLL_SECONDS = 0.005
_ADVICE_FOR_LIMITS: dict[int | None, str] = {
    errno.EMFILE: "Each worker takes four file descriptors. Raise `ulimit -n`, or lower num_workers.",
    errno.EAGAIN: "Raise the limit on processes (`ulimit -u`, or a container's), or lower num_workers.",
    errno.ENOMEM: "Lower num_workers.",
}


class SupervisorSetup(NamedTuple):
    """The supervisor's settings.

    Attributes:
        jobs: The workers' jobs by number. They are pickled, unless they came through a fork.
        fork_workers: False makes each worker a fresh interpreter.
        preload: Modules to import once, before any worker is forked.
        timeout: The seconds without progress after which a worker is replaced.
        main_pid: The id of the main process.
    """

    jobs: Mapping[int, Job] | bytes
    fork_workers: bool
    preload: list[str]
    timeout: float
    main_pid: int


def supervise(connection: socket.socket, arena_file: int, setup: SupervisorSetup) -> None:
    """The main function of the supervisor's process."""
    with long_lived_imports():
        for module in setup.preload:
            importlib.import_module(module)
    _Supervisor(connection, arena_file, setup).run()


class _Supervisor:
    """The supervisor's event loop. It reports events to the Scheduler, and carries out its decisions."""

    def __init__(self, connection: socket.socket, arena_file: int, setup: SupervisorSetup) -> None:
        self._trainer = Channel(connection)
        self._channels = ChannelSet()
        self._channels.add(self._trainer, owner=None)  # every other channel's owner is its worker
        self._arena_file = arena_file
        self._progress_table = ProgressTable(arena_file)
        self._setup = setup
        self._scheduler = Scheduler()
        self._workers: list[WorkerHandle] = []  # by number
        # The workers that may have room for a task. To try all workers after each report would cost more than the rest.
        self._candidates: list[WorkerHandle] = []
        self._failed_starts: Counter[int] = Counter()  # in a row, by the worker's number
        self._last_sigterm_time = -math.inf
        signal.signal(signal.SIGTERM, self._record_sigterm)

    def run(self) -> None:
        """Serves the main process until it closes its socket or dies."""
        last_time = time.monotonic()
        seconds_since_check = 0.0
        try:
            while not self._trainer.ended:
                self._progress_table.heartbeat()
                self._receive_messages()

                now = time.monotonic()
                seconds_since_check += min(now - last_time, _LONGEST_TURN_SECONDS)
                last_time = now
                if seconds_since_check >= TICK_SECONDS:
                    if self._has_trainer_died():
                        break
                    for worker in list(self._workers):
                        self._check_worker(worker, seconds_since_check)
                    seconds_since_check = 0.0

                self._send_tasks_and_results()
        finally:
            self._stop_workers()

    # Messages

    def _receive_messages(self) -> None:
        """Waits for at most one tick, and handles the workers' messages and then the main process's."""
        trainer_is_active = False
        for worker in self._channels.wait(TICK_SECONDS):
            if worker is None:
                trainer_is_active = True
                continue
            self._receive_from(worker)
            self._candidates.append(worker)
            if worker.channel.ended:
                self._replace_dead_worker(worker)
        if trainer_is_active:
            for update in self._trainer.receive():
                self._apply_update(update)

    def _receive_from(self, worker: WorkerHandle) -> None:
        for message in worker.channel.receive():
            worker.stalled_seconds = 0.0
            if message == READY:
                worker.ready = True
                self._failed_starts[worker.number] = 0
            else:
                self._scheduler.finish(worker.number, TaskReport(*message))

    def _apply_update(self, update: RequestUpdate) -> None:
        """Passes the main process's requests to the Scheduler, and starts any further workers that they ask for."""
        self._scheduler.set_requests(update)
        needed_workers = max((item.workers for item in update.items), default=0)
        for number in range(len(self._workers), needed_workers):
            self._workers.append(self._start_worker(number))
            self._progress_table.heartbeat()
        self._candidates = list(self._workers)

    def _send_tasks_and_results(self) -> None:
        ready_workers = [worker.number for worker in self._candidates if worker.ready]
        self._candidates = []
        for number, task in self._scheduler.assign(ready_workers):
            self._channels.send(self._workers[number].channel, task.to_message())
        for result in self._scheduler.take_finished():
            self._channels.send(self._trainer, result)

    # Starting and stopping workers

    def _start_worker(self, number: int) -> WorkerHandle:
        setup = self._setup
        try:
            worker = WorkerHandle(number, setup.jobs, self._arena_file, self._progress_table, fork=setup.fork_workers)
        except OSError as error:
            advice = _ADVICE_FOR_LIMITS.get(error.errno, "")
            self._trainer.send(StartupFailed(f"worker {number} could not be started ({error}). {advice}".strip()))
            raise SystemExit(0) from None
        self._channels.add(worker.channel, owner=worker)
        return worker

    def _stop_workers(self) -> None:
        for worker in self._workers:
            worker.channel.close()
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for worker in self._workers:
            worker.child.end(grace=max(0, deadline - time.monotonic()))

    # Crashes and hangs

    def _has_trainer_died(self) -> bool:
        # On Windows a parent's id never changes, and only the closed socket shows its end.
        return sys.platform != "win32" and os.getppid() != self._setup.main_pid

    def _check_worker(self, worker: WorkerHandle, elapsed_seconds: float) -> None:
        """Replaces a worker that has died, or that has made no progress within the timeout."""
        progress = self._progress_table.progress(worker.number)
        has_progressed = progress != worker.last_progress
        worker.last_progress = progress
        # A worker may be dead although its socket is open, if a process that it started holds the socket.
        if not has_progressed and worker.child.has_exited():
            self._replace_dead_worker(worker)
            return

        is_idle = worker.ready and not self._scheduler.queues[worker.number]
        if has_progressed or is_idle:
            worker.stalled_seconds = 0.0
        else:
            worker.stalled_seconds += elapsed_seconds

        timeout = self._setup.timeout
        if not worker.ready:
            timeout = max(timeout, START_SECONDS)
        if worker.stalled_seconds >= timeout:
            self._handle_hang(worker, timeout)

    def _handle_hang(self, worker: WorkerHandle, timeout: float) -> None:
        """Kills and replaces a worker that has run out of time, unless the user is debugging it."""
        stack = worker.request_stack()
        if worker.is_in_debugger(stack):
            worker.stalled_seconds = 0.0
            return
        if not stack and STACK_SIGNAL is not None:
            stack = "It gave no Python stack: it is stopped, or stuck in a system call."
        worker.child.end(grace=0)
        self._replace_worker(worker, f"made no progress for {timeout:g} s (the timeout), so it was killed\n{stack}")

    def _replace_dead_worker(self, worker: WorkerHandle) -> None:
        exit_reason = worker.child.end(grace=_EXIT_SECONDS)
        self._replace_worker(worker, f"{exit_reason}\n{worker.read_stack()}")

    def _replace_worker(self, worker: WorkerHandle, cause: str) -> None:
        """Requeues the tasks of a worker whose process has ended, and starts another with the same number."""
        self._receive_from(worker)  # it may have finished tasks before it ended
        self._channels.remove(worker.channel)
        worker.close()

        reason = f"worker {worker.number} (pid {worker.child.pid}) {cause}".strip()
        if self._was_terminated_with_job(worker):
            # It is replaced all the same, since the main process may need more batches before it can save a checkpoint.
            self._scheduler.requeue(worker.number)
        else:
            self._report_failure(worker, reason)

        if self._failed_starts[worker.number] >= _START_TRIES:
            self._trainer.send(StartupFailed(reason))
            self._workers.remove(worker)
            raise SystemExit(0)
        self._workers[worker.number] = self._start_worker(worker.number)
        self._candidates = list(self._workers)

    def _report_failure(self, worker: WorkerHandle, reason: str) -> None:
        """Informs the main process and the Scheduler that a worker has failed, and on which row."""
        queue = self._scheduler.queues[worker.number]
        item_id = queue[0].item.id if queue else None
        row = self._progress_table.progress(worker.number).row
        self._channels.send(self._trainer, WorkerRestarted(item_id, row, reason))
        self._scheduler.lose_worker(worker.number, row, reason)
        if not worker.ready:
            self._failed_starts[worker.number] += 1

    # SIGTERM to the whole job

    def _record_sigterm(self, *_: object) -> None:
        self._last_sigterm_time = time.monotonic()

    def _was_terminated_with_job(self, worker: WorkerHandle) -> bool:
        """Whether a SIGTERM ended the worker, and this process got one too.

        A job scheduler such as SLURM may signal the worker first, so this waits a moment for the second signal.
        """
        if worker.child.wait(0) != -signal.SIGTERM:
            return False
        deadline = time.monotonic() + _SIGTERM_LATE_SECONDS
        while time.monotonic() - self._last_sigterm_time > _SIGTERM_EARLY_SECONDS:
            if time.monotonic() > deadline:
                return False
            time.sleep(_SIGTERM_POLL_SECONDS)
        return True
