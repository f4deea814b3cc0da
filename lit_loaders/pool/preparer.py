"""A thread in the main process that turns a finished work item into a batch, before that batch is asked for."""

import contextlib
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from lit_loaders.pool.channel import SharedChannel
from lit_loaders.pool.messages import WorkItem, WorkResult

# The thread is woken by a message. This limit is for the case that the main thread has taken the message first.
_WAIT_SECONDS = 0.01
_STOP_SECONDS = 5.0


class Collected(NamedTuple):
    """A finished work item, its result, and its slot in the arena."""

    item: WorkItem
    result: WorkResult
    memory: memoryview


@dataclass
class Submission:
    """A work item that the supervisor has been sent. Only the main thread changes this record.

    Attributes:
        item: The work item.
        result: Its result, once the main thread has received that.
        prepared: The value that the Preparer makes of it, if it was given one to make.
    """

    item: WorkItem
    result: WorkResult | None = None
    prepared: "Future[Any] | None" = None


class _Preparation(NamedTuple):
    """A function to call on a submission's result, and the Future for its value."""

    submission: Submission
    memory: memoryview
    function: Callable[[Collected], Any]
    future: "Future[Any]"


class Preparer:
    """Calls functions on the results of work items as they arrive, on a thread that starts with the first.

    This only saves time. A function must change nothing, since its value may never be used. If it raises, or has not
    begun when the value is needed, the main thread does the work itself, and so meets any error in its own place.
    """

    def __init__(self, channel: SharedChannel) -> None:
        self._channel = channel
        self._queue: queue.SimpleQueue[_Preparation | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="lit_loaders preparer", daemon=True)
        self._is_stopped = False

    def submit(self, submission: Submission, memory: memoryview, function: Callable[[Collected], Any]) -> "Future[Any]":
        """Queues a function. Its Future can be cancelled until the result has arrived, and has None after an error."""
        future: Future[Any] = Future()
        self._queue.put(_Preparation(submission, memory, function, future))
        if self._thread.ident is None:
            self._thread.start()
        return future

    def stop(self) -> None:
        self._is_stopped = True
        self._queue.put(None)
        # The garbage collector may end a pool on any thread.
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        while not self._is_stopped:
            self._prepare(self._queue.get())

    def _prepare(self, preparation: _Preparation | None) -> None:
        if preparation is None:
            return
        submission, memory, function, future = preparation
        result = self._wait_for_result(submission, future)
        if result is None or not future.set_running_or_notify_cancel():
            return
        value = None
        with contextlib.suppress(BaseException):
            value = function(Collected(submission.item, result, memory))
        future.set_result(value)

    def _wait_for_result(self, submission: Submission, future: "Future[Any]") -> WorkResult | None:
        seconds = 0.0  # it may be among the messages that were peeked at before
        while submission.result is None and not future.cancelled() and not self._is_stopped:
            messages = self._channel.peek(seconds)
            if messages is None:
                return None
            for message in messages:
                if isinstance(message, WorkResult) and message.id == submission.item.id:
                    return message
            seconds = _WAIT_SECONDS
        return submission.result
