"""The supervisor: a single-threaded process that starts workers, gives them tasks and replaces those that fail."""

import contextlib
import importlib
import math
import os
import signal
import socket
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lit_loaders._base.startup import long_lived_imports
from lit_loaders.pool import worker as worker_module
from lit_loaders.pool.arena import ProgressTable, nameless_file
from lit_loaders.pool.channel import Channel, ChannelSet
from lit_loaders.pool.launch import ChildProcess
from lit_loaders.pool.messages import NO_ROW, Job, RequestUpdate, StartupFailed, TaskReport, WorkerRestarted
from lit_loaders.pool.scheduler import Scheduler

TICK = 0.1
# Importing torch from a cold network disk can take this long, whatever the timeout.
START_SECONDS = 60.0
_START_TRIES = 5
# The seconds by which a job's SIGTERM may reach this process after a worker, and before one.
_SIGNAL_SPREAD, _SIGNAL_MEMORY = 0.1, 10.0


class SupervisorSetup(NamedTuple):
    """What the supervisor needs to know as it starts. `jobs` are pickled unless they came through a fork."""

    jobs: Mapping[int, Job] | bytes
    fork_workers: bool
    preload: list[str]
    timeout: float
    trainer: int


class _Worker:
    """The supervisor's handle on one worker process."""

    def __init__(self, number: int, arena_file: int, table: ProgressTable, setup: SupervisorSetup) -> None:
        table.enter_row(number, NO_ROW)
        self.number = number
        self.stack_file = nameless_file()
        files = [arena_file, self.stack_file]
        self.child = ChildProcess(setup.fork_workers, worker_module.serve, files, number, os.getpid(), setup.jobs)
        self.channel = Channel(self.child.connection)
        self.ready = False
        self.progress = table.progress(number)
        self.stalled = 0.0

    def read_stack(self) -> str:
        """Returns and clears the stack trace that the worker has written."""
        os.lseek(self.stack_file, 0, os.SEEK_SET)
        text = os.read(self.stack_file, 1 << 20).decode(errors="replace")
        os.ftruncate(self.stack_file, 0)
        os.lseek(self.stack_file, 0, os.SEEK_SET)
        text = text.partition("\nExtension modules:")[0]
        # Frames below the worker's loop were inherited through fork.
        end = text.rfind(" in _work\n")
        return (text[: text.rfind("\n", 0, end)] if end > 0 else text).strip()

    def stack(self) -> str:
        """Asks the running worker for its stack trace."""
        if worker_module.STACK_SIGNAL and self.ready:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.child.pid, worker_module.STACK_SIGNAL)
            for _ in range(20):
                written = os.fstat(self.stack_file).st_size
                time.sleep(0.01)
                if written and written == os.fstat(self.stack_file).st_size:
                    break
        return self.read_stack()

    def is_traced(self) -> bool:
        """Whether a native debugger has stopped the worker."""
        try:
            return Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(") ")[2].startswith("t")
        except OSError:
            return False


class _Supervisor:
    """The supervisor's event loop. It carries out the Scheduler's decisions."""

    def __init__(self, connection: socket.socket, arena_file: int, setup: SupervisorSetup) -> None:
        self._trainer = Channel(connection)
        self._channels = ChannelSet()
        self._channels.add(self._trainer, None)
        self._arena_file = arena_file
        self._table = ProgressTable(arena_file)
        self._setup = setup
        self._scheduler = Scheduler()
        self._workers: list[_Worker] = []
        # The workers that may now get a task. To ask all of them after each report would cost more than the rest.
        self._candidates: list[_Worker] = []
        self._failed_starts: Counter[int] = Counter()
        self._job_signalled_at = -math.inf
        signal.signal(signal.SIGTERM, self._note_job_signal)

    def run(self) -> None:
        now, unwatched = time.monotonic(), 0.0
        try:
            while not self._trainer.ended:
                self._table.heartbeat()
                self._exchange()
                before, now = now, time.monotonic()
                # A long gap means that the job was suspended, and workers must not be blamed for that time.
                unwatched += min(now - before, 3 * TICK)
                if unwatched >= TICK:
                    if sys.platform != "win32" and os.getppid() != self._setup.trainer:
                        break
                    for worker in list(self._workers):
                        self._watch(worker, unwatched)
                    unwatched = 0.0
                self._dispatch()
        finally:
            for worker in self._workers:
                worker.channel.close()
            deadline = time.monotonic() + 0.2  # idle workers flush their output and leave by themselves
            for worker in self._workers:
                worker.child.end(max(0, deadline - time.monotonic()))

    def _note_job_signal(self, *_: object) -> None:
        self._job_signalled_at = time.monotonic()

    def _exchange(self) -> None:
        active = self._channels.wait(TICK)
        for worker in filter(None, active):
            self._receive(worker)
            self._candidates.append(worker)
            if worker.channel.ended:
                self._replace(worker)
        if None in active:
            for update in self._trainer.receive():
                self._accept(update)

    def _accept(self, update: RequestUpdate) -> None:
        self._scheduler.set_requests(update)
        while len(self._workers) < max((item.workers for item in update.items), default=0):
            self._workers.append(self._start_worker(len(self._workers)))
            self._table.heartbeat()
        self._candidates = list(self._workers)

    def _start_worker(self, number: int) -> _Worker:
        worker = _Worker(number, self._arena_file, self._table, self._setup)
        self._channels.add(worker.channel, worker)
        return worker

    def _receive(self, worker: _Worker) -> None:
        for message in worker.channel.receive():
            worker.stalled = 0.0
            if message == worker_module.READY:
                worker.ready = True
                self._failed_starts[worker.number] = 0
            else:
                self._scheduler.finish(worker.number, TaskReport(*message))

    def _dispatch(self) -> None:
        candidates, self._candidates = self._candidates, []
        for number, task in self._scheduler.assign(worker.number for worker in candidates if worker.ready):
            self._channels.send(self._workers[number].channel, task.to_message())
        for done in self._scheduler.take_finished():
            self._channels.send(self._trainer, done)

    def _watch(self, worker: _Worker, elapsed: float) -> None:
        progress = self._table.progress(worker.number)
        # A worker may be dead although its socket is open, if a process that it started holds that.
        if progress == worker.progress and worker.child.wait(0) is not None:
            self._replace(worker)
            return
        waited_on = not worker.ready or bool(self._scheduler.queues[worker.number])
        worker.stalled = worker.stalled + elapsed if waited_on and progress == worker.progress else 0.0
        worker.progress = progress
        limit = self._setup.timeout if worker.ready else max(self._setup.timeout, START_SECONDS)
        if worker.stalled < limit:
            return
        stack = worker.stack()
        if worker.is_traced() or "/bdb.py" in stack or "pydevd" in stack:
            worker.stalled = 0.0
        else:
            stack = stack or "It gave no Python stack: it is stopped, or stuck in a system call."
            self._replace(worker, f"made no progress for {limit:g} s (the timeout), so it was killed\n{stack}")

    def _ended_with_job(self, worker: _Worker) -> bool:
        """Whether a SIGTERM to the whole job ended the worker. A scheduler may signal it before this process."""
        if worker.child.wait(0) != -signal.SIGTERM:
            return False
        deadline = time.monotonic() + _SIGNAL_SPREAD
        while time.monotonic() - self._job_signalled_at > _SIGNAL_MEMORY:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def _replace(self, worker: _Worker, cause: str = "") -> None:
        exit_reason = worker.child.end(0 if cause else 0.5)
        self._receive(worker)
        reason = f"worker {worker.number} (pid {worker.child.pid}) " + (
            cause or f"{exit_reason}\n{worker.read_stack()}"
        )
        reason = reason.strip()
        self._channels.remove(worker.channel)
        worker.channel.close()
        os.close(worker.stack_file)
        queue = self._scheduler.queues[worker.number]
        row = self._table.progress(worker.number)[0]
        if self._ended_with_job(worker):  # the trainer may need more batches before it can save a checkpoint
            self._scheduler.requeue(worker.number)
        else:
            self._channels.send(self._trainer, WorkerRestarted(queue[0].item.id if queue else None, row, reason))
            self._scheduler.lose_worker(worker.number, row, reason)
            self._failed_starts[worker.number] += not worker.ready
        if self._failed_starts[worker.number] >= _START_TRIES:
            self._trainer.send(StartupFailed(reason))
            self._workers.remove(worker)
            raise SystemExit(0)
        self._workers[worker.number] = self._start_worker(worker.number)
        self._candidates = list(self._workers)


def supervise(connection: socket.socket, arena_file: int, setup: SupervisorSetup) -> None:
    with long_lived_imports():
        for module in setup.preload:
            importlib.import_module(module)
    _Supervisor(connection, arena_file, setup).run()
