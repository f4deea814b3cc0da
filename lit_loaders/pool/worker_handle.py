"""The supervisor's handle on one worker process."""

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

from lit_loaders.pool.arena import ProgressTable, nameless_file
from lit_loaders.pool.channel import Channel
from lit_loaders.pool.launch import ChildProcess
from lit_loaders.pool.messages import NO_ROW, Job
from lit_loaders.pool.worker import STACK_SIGNAL, serve

_MAX_STACK_BYTES = 1 << 20
# A worker that is asked for its stack trace gets this many pauses of this length to write it.
_STACK_POLLS = 20
_STACK_POLL_SECONDS = 0.01


class WorkerHandle:
    """Starts a worker process, and holds the supervisor's knowledge of it.

    Attributes:
        number: The worker's number, which its replacement takes over.
        child: Its process.
        channel: The supervisor's end of its socket.
        ready: Whether it has loaded its jobs, and can take tasks.
        last_progress: Its entry in the progress table, when the supervisor last looked.
        stalled_seconds: How long it has been waited for without making progress.
    """

    def __init__(
        self, number: int, jobs: Mapping[int, Job] | bytes, arena_file: int, table: ProgressTable, *, fork: bool
    ) -> None:
        table.enter_row(number, NO_ROW)  # the entry may still hold the row of a worker that failed
        self.number = number
        # The worker writes its stack trace here when it crashes, and when it is asked.
        self._stack_file = nameless_file()
        self.child = ChildProcess(serve, [arena_file, self._stack_file], [number, os.getpid(), jobs], fork=fork)
        self.channel = Channel(self.child.connection)
        self.ready = False
        self.last_progress = table.progress(number)
        self.stalled_seconds = 0.0

    def read_stack(self) -> str:
        """Returns and clears the stack trace that the worker has written."""
        os.lseek(self._stack_file, 0, os.SEEK_SET)
        text = os.read(self._stack_file, _MAX_STACK_BYTES).decode(errors="replace")
        os.ftruncate(self._stack_file, 0)
        os.lseek(self._stack_file, 0, os.SEEK_SET)
        return _trim_stack(text)

    def request_stack(self) -> str:
        """Asks the running worker for its stack trace. It is empty if the worker cannot answer."""
        if STACK_SIGNAL is not None and self.ready:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.child.pid, STACK_SIGNAL)
            self._wait_for_stack()
        return self.read_stack()

    def is_in_debugger(self, stack: str) -> bool:
        """Whether a native debugger has stopped the worker, or its stack trace shows pdb or an IDE's debugger."""
        return self._is_traced() or "/bdb.py" in stack or "pydevd" in stack

    def close(self) -> None:
        """Closes the descriptors of a worker that has ended."""
        self.channel.close()
        os.close(self._stack_file)

    def _wait_for_stack(self) -> None:
        """Waits until the stack file has some text, and has stopped growing."""
        for _ in range(_STACK_POLLS):
            size_before = os.fstat(self._stack_file).st_size
            time.sleep(_STACK_POLL_SECONDS)
            if size_before and size_before == os.fstat(self._stack_file).st_size:
                return

    def _is_traced(self) -> bool:
        try:
            status = Path(f"/proc/{self.child.pid}/stat").read_text()
        except OSError:
            return False
        # The line reads "pid (name) state ...", and the state "t" is a tracing stop.
        _, _, after_name = status.rpartition(") ")
        return after_name.startswith("t")


def _trim_stack(text: str) -> str:
    """Cuts faulthandler's output down to the frames that the worker's loop has called."""
    stack, _, _ = text.partition("\nExtension modules:")
    # The innermost frame comes first. Those after the worker's loop were inherited through fork.
    loop_frame = stack.rfind(" in _work\n")
    if loop_frame > 0:
        line_start = stack.rfind("\n", 0, loop_frame)
        stack = stack[:line_start]
    return stack.strip()
