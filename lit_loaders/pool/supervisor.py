"""The single-threaded process that starts, feeds, watches and replaces the workers."""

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

from lit_loaders.pool import channel as channels
from lit_loaders.pool import worker as worker_module
from lit_loaders.pool.arena import Arena, nameless_file
from lit_loaders.pool.launch import Child
from lit_loaders.pool.messages import NO_ROW, Broken, Incident, Job, Wish
from lit_loaders.pool.scheduler import Scheduler

TICK = 0.1
# Importing torch from a cold network disk can take this long, whatever the timeout.
START_SECONDS = 60.0
_START_TRIES = 5


class Setup(NamedTuple):
    jobs: Mapping[int, Job] | bytes
    fork_workers: bool
    preload: list[str]
    timeout: float
    trainer: int


class Stopwatch:
    """Counts only the time during which this process ran: a suspended job has not hung."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def lap(self) -> float:
        previous, self._last = self._last, time.monotonic()
        return min(self._last - previous, 3 * TICK)


class _Worker:
    def __init__(self, number: int, arena: Arena, setup: Setup) -> None:
        arena.enter_row(number, NO_ROW)
        self.number = number
        self.stack_file = nameless_file()
        files = [arena.descriptor, self.stack_file]
        self.child = Child(setup.fork_workers, worker_module.serve, files, number, os.getpid(), setup.jobs)
        self.channel = channels.Channel(self.child.connection)
        self.ready = False
        self.progress = arena.progress(number)
        self.stalled = 0.0

    def last_words(self) -> str:
        """Takes what the worker wrote about its stack."""
        os.lseek(self.stack_file, 0, os.SEEK_SET)
        text = os.read(self.stack_file, 1 << 20).decode(errors="replace")
        os.ftruncate(self.stack_file, 0)
        os.lseek(self.stack_file, 0, os.SEEK_SET)
        text = text.partition("\nExtension modules:")[0]
        # Frames below the worker's loop were inherited through fork.
        end = text.rfind(" in _work\n")
        return (text[: text.rfind("\n", 0, end)] if end > 0 else text).strip()

    def stack(self) -> str:
        if worker_module.STACK_SIGNAL and self.ready:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.child.pid, worker_module.STACK_SIGNAL)
            for _ in range(20):
                written = os.fstat(self.stack_file).st_size
                time.sleep(0.01)
                if written and written == os.fstat(self.stack_file).st_size:
                    break
        return self.last_words()

    def is_traced(self) -> bool:
        """Whether a native debugger has stopped the worker."""
        try:
            return Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(") ")[2].startswith("t")
        except OSError:
            return False


class _Supervisor:
    def __init__(self, connection: socket.socket, arena: Arena, setup: Setup) -> None:
        self._trainer = channels.Channel(connection)
        self._arena = arena
        self._setup = setup
        self._scheduler = Scheduler()
        self._workers: list[_Worker] = []
        self._failed_starts: Counter[int] = Counter()
        self._job_signalled_at = -math.inf
        signal.signal(signal.SIGTERM, self._note_job_signal)

    def run(self) -> None:
        stopwatch, unwatched = Stopwatch(), 0.0
        try:
            while not self._trainer.ended:
                self._arena.beat()
                self._exchange()
                unwatched += stopwatch.lap()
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
        active = channels.wait([self._trainer, *(worker.channel for worker in self._workers)], TICK)
        for worker in list(self._workers):
            if worker.channel in active:
                self._hear(worker)
            if worker.channel.ended:
                self._replace(worker)
        if self._trainer in active:
            for wish in self._trainer.receive():
                self._grant(wish)

    def _grant(self, wish: Wish) -> None:
        self._scheduler.wish(wish)
        while len(self._workers) < max((order.workers for order in wish.orders), default=0):
            self._workers.append(_Worker(len(self._workers), self._arena, self._setup))
            self._arena.beat()

    def _hear(self, worker: _Worker) -> None:
        for message in worker.channel.receive():
            worker.stalled = 0.0
            if message == worker_module.READY:
                worker.ready = True
                self._failed_starts[worker.number] = 0
            else:
                self._scheduler.finish(worker.number, message)

    def _dispatch(self) -> None:
        for number, task in self._scheduler.assign(worker.number for worker in self._workers if worker.ready):
            self._workers[number].channel.send(task)
        for done in self._scheduler.take_finished():
            self._trainer.send(done)

    def _watch(self, worker: _Worker, elapsed: float) -> None:
        if worker.child.wait(0) is not None:  # a process that it started may keep its socket open
            self._replace(worker)
            return
        progress = self._arena.progress(worker.number)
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
            stack = stack or "It gave no Python stack: it is stopped, or stuck in the kernel."
            self._replace(worker, f"made no progress for {limit:g} s (the timeout), so it was killed\n{stack}")

    def _replace(self, worker: _Worker, verdict: str = "") -> None:
        fate = worker.child.end(0 if verdict else 0.5)
        self._hear(worker)
        reason = f"worker {worker.number} (pid {worker.child.pid}) " + (verdict or f"{fate}\n{worker.last_words()}")
        reason = reason.strip()
        worker.channel.close()
        os.close(worker.stack_file)
        queue = self._scheduler.queues[worker.number]
        row = self._arena.progress(worker.number)[0]
        # A SIGTERM to the whole job is no news, and the trainer may need a few more batches.
        if time.monotonic() - self._job_signalled_at > 2:
            self._trainer.send(Incident(queue[0].order.id if queue else None, row, reason))
        self._scheduler.lose(worker.number, row, reason)
        self._failed_starts[worker.number] += not worker.ready
        if self._failed_starts[worker.number] >= _START_TRIES:
            self._trainer.send(Broken(reason))
            self._workers.remove(worker)
            raise SystemExit(0)
        self._workers[worker.number] = _Worker(worker.number, self._arena, self._setup)


def supervise(connection: socket.socket, arena_file: int, setup: Setup) -> None:
    for module in setup.preload:
        importlib.import_module(module)
    _Supervisor(connection, Arena(arena_file), setup).run()
