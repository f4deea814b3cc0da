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

from lit_loaders._base import heartbeat
from lit_loaders._base.startup import long_lived_imports
from lit_loaders.pool.arena import Arena, ProgressTable
from lit_loaders.pool.channel import Channel
from lit_loaders.pool.launch import die_with_parent
from lit_loaders.pool.messages import NO_ROW, READY, Job, Task, TaskReport
from lit_loaders.pool.threads import limit_torch_threads

# The signal with which the supervisor asks a worker for its stack trace. Windows lacks it.
STACK_SIGNAL = getattr(signal, "SIGVTALRM", None)
_IDLE_WAIT_SECONDS = 60


def serve(
    connection: socket.socket,
    arena_file: int,
    stack_file: int,
    worker: int,
    supervisor_pid: int,
    jobs: Mapping[int, Job] | bytes,
) -> None:
    """The main function of worker number `worker`. Any crash leaves its stack trace in `stack_file`."""
    _exit_with_supervisor(supervisor_pid)
    _send_stack_traces_to(stack_file)
    try:
        loaded_jobs = _load_jobs(jobs)
        limit_torch_threads()
        _work(Channel(connection), Arena(arena_file), worker, loaded_jobs)
    except Exception:
        os.write(stack_file, traceback.format_exc().encode(errors="backslashreplace"))
        os._exit(1)


def _work(channel: Channel, arena: Arena, worker: int, jobs: Mapping[int, Job]) -> None:
    """Runs tasks until the supervisor closes the socket. Stack traces are cut at this function, by its name."""
    progress = ProgressTable(arena.descriptor)
    enter_row = functools.partial(progress.enter_row, worker)
    heartbeat.listen(functools.partial(progress.keep_alive, worker))
    tasks: deque[Task] = deque()
    channel.send(READY)
    while not channel.ended:
        if channel.unsent or not tasks:
            channel.wait(_IDLE_WAIT_SECONDS)
        for message in channel.receive():
            task = Task.from_message(message)
            tasks.append(task)
            jobs[task.item.job].start_reads(task)
        # The last report must be sent in full first, or a crash in this task would be blamed on the last one.
        if not tasks or channel.unsent or channel.ended:
            continue

        task = tasks.popleft()
        job = jobs[task.item.job]
        # Reads that overlap cost no worker's time. Counting the wait would shrink the tasks, and so the overlap.
        clock = time.thread_time if job.waits_on_reads else time.perf_counter
        start_time = clock()
        result = job.run(task, worker, _memory_of(task, arena), enter_row)
        enter_row(NO_ROW)
        report = TaskReport(result, clock() - start_time, job.waits_on_reads)
        channel.send(tuple(report))  # a plain tuple pickles faster


def _memory_of(task: Task, arena: Arena) -> memoryview:
    """The part of the arena that belongs to a task's rows."""
    item = task.item
    offset = item.offset + task.start * item.row_bytes
    size = (task.stop - task.start) * item.row_bytes
    return arena.view(offset, size)


def _load_jobs(jobs: Mapping[int, Job] | bytes) -> Mapping[int, Job]:
    if not isinstance(jobs, bytes):
        return jobs
    with long_lived_imports():
        unpickled: Mapping[int, Job] = pickle.loads(jobs)
    return unpickled


def _send_stack_traces_to(stack_file: int) -> None:
    """Has faulthandler write the stack on a crash and on STACK_SIGNAL. It works even while C code holds the GIL."""
    # If it was enabled in the parent, enabling it again would not displace handlers that were installed since.
    faulthandler.disable()
    faulthandler.enable(stack_file)
    if STACK_SIGNAL is not None:
        faulthandler.register(STACK_SIGNAL, stack_file, all_threads=True)


def _exit_with_supervisor(supervisor_pid: int) -> None:
    """Makes sure that this process ends with the supervisor, even in the middle of a sample."""
    die_with_parent()
    if sys.platform == "win32":
        return  # a parent's id never changes there; the closed socket ends the worker
    if os.getppid() != supervisor_pid:  # it has died already
        os._exit(0)
    if sys.platform != "linux":
        threading.Thread(target=_exit_when_orphaned, args=(supervisor_pid,), daemon=True).start()


def _exit_when_orphaned(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(0)
