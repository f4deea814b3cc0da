"""The main loop of a worker process: receive tasks, run them in turn, and report each result."""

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

from lit_loaders._base.startup import long_lived_imports
from lit_loaders.pool.arena import Arena, ProgressTable
from lit_loaders.pool.channel import Channel
from lit_loaders.pool.launch import die_with_parent
from lit_loaders.pool.messages import NO_ROW, Job, Task, TaskReport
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
    _end_with(supervisor)
    # faulthandler writes from C, so it answers even while native code holds the GIL.
    # If it was enabled in the parent, enabling it again would not displace handlers that were installed since.
    faulthandler.disable()
    faulthandler.enable(stack_file)
    if STACK_SIGNAL:
        faulthandler.register(STACK_SIGNAL, stack_file, all_threads=True)
    try:
        with long_lived_imports():
            loaded: Mapping[int, Job] = pickle.loads(jobs) if isinstance(jobs, bytes) else jobs
        limit_torch_threads()
        _work(Channel(connection), Arena(arena_file), worker, loaded)
    except Exception:
        os.write(stack_file, traceback.format_exc().encode(errors="backslashreplace"))
        os._exit(1)


def _work(channel: Channel, arena: Arena, worker: int, jobs: Mapping[int, Job]) -> None:
    enter_row = functools.partial(ProgressTable(arena.descriptor).enter_row, worker)
    tasks: deque[Task] = deque()
    channel.send(READY)
    while not channel.ended:
        if channel.unsent or not tasks:
            channel.wait(60)
        for task in map(Task.from_message, channel.receive()):
            tasks.append(task)
            jobs[task.item.job].start_reads(task)
        if tasks and not channel.unsent and not channel.ended:
            task = tasks.popleft()
            item, job = task.item, jobs[task.item.job]
            began = time.perf_counter()
            memory = arena.view(item.offset + task.start * item.row_bytes, (task.stop - task.start) * item.row_bytes)
            result = job.run(task, worker, memory, enter_row)
            enter_row(NO_ROW)
            channel.send(tuple(TaskReport(result, time.perf_counter() - began, job.waits_on_reads)))


def _end_with(supervisor: int) -> None:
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
