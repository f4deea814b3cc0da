"""A worker's life: take tasks, run them in turn, report."""

import faulthandler
import functools
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Mapping

from lit_loaders.pool import channel as channels
from lit_loaders.pool.arena import Arena
from lit_loaders.pool.launch import die_with_parent
from lit_loaders.pool.messages import NO_ROW, Job, Report, Task
from lit_loaders.pool.threads import limit_torch_threads

STACK_SIGNAL = getattr(signal, "SIGVTALRM", None)
READY = "ready"


def serve(
    connection: socket.socket,
    arena_file: int,
    stack_file: int,
    worker: int,
    supervisor: int,
    jobs: Mapping[int, Job] | bytes,
) -> None:
    _follow(supervisor)
    # faulthandler writes from C, so it answers even while native code holds the GIL.
    faulthandler.enable(stack_file)
    if STACK_SIGNAL:
        faulthandler.register(STACK_SIGNAL, stack_file, all_threads=True)
    try:
        loaded: Mapping[int, Job] = pickle.loads(jobs) if isinstance(jobs, bytes) else jobs
        limit_torch_threads()
        _work(channels.Channel(connection), Arena(arena_file), worker, loaded)
    except Exception:
        os.write(stack_file, traceback.format_exc().encode(errors="backslashreplace"))
        os._exit(1)


def _work(channel: channels.Channel, arena: Arena, worker: int, jobs: Mapping[int, Job]) -> None:
    enter_row = functools.partial(arena.enter_row, worker)
    tasks: deque[Task] = deque()
    channel.send(READY)
    while not channel.ended:
        if channel.unsent or not tasks:
            channels.wait([channel], 60)
        for task in channel.receive():
            tasks.append(task)
            jobs[task.order.job].anticipate(task)
        if tasks and not channel.unsent and not channel.ended:
            task = tasks.popleft()
            order, job = task.order, jobs[task.order.job]
            job.start(worker, order.workers)
            began = time.perf_counter()
            memory = arena.view(order.offset + task.start * order.row_bytes, (task.stop - task.start) * order.row_bytes)
            result = job.run(task, memory, enter_row)
            enter_row(NO_ROW)
            channel.send(Report(result, time.perf_counter() - began, job.waits_on_reads))


def _follow(supervisor: int) -> None:
    """Makes sure that this process ends with the supervisor, even in the middle of a sample."""
    die_with_parent()
    if sys.platform == "win32":
        return  # a parent's id never changes there; the closed socket ends the worker
    if os.getppid() != supervisor:
        os._exit(0)
    if sys.platform != "linux":
        threading.Thread(target=_exit_when_orphaned, args=(supervisor,), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)
