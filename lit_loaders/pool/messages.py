"""The messages between the main process, the supervisor and the workers.

trainer  -- RequestUpdate ------------------------------>  supervisor  -- Task --------------->  worker
trainer  <-- WorkResult, WorkerRestarted, StartupFailed --  supervisor  <-- READY, TaskReport --  worker
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

# Stands for a whole work item, where no single row is at fault or in progress.
NO_ROW = -1
# A worker's first message, once it has loaded its jobs.
READY = "ready"


class WorkItem(NamedTuple):
    """A batch of rows for the pool to compute.

    Attributes:
        job: The number of the Job that computes the rows, from `Pool.register`.
        payload: The job's input that all rows share.
        rows: The number of rows.
        workers: Workers 0 to `workers` - 1 share the rows.
        row_bytes: The shared memory of one row. Row r's starts at `offset + r * row_bytes` in the arena.
        whole: Whether all rows must be a single task.
        id: The item's number in later messages. The pool sets it.
        offset: The start of the item's slot in the arena. The pool sets it.
        row_inputs: The job's input for each row, as records of equal size. It must stay the last field.
    """

    job: int
    payload: bytes
    rows: int
    workers: int
    row_bytes: int = 0
    whole: bool = False
    id: int = 0
    offset: int = 0
    row_inputs: bytes = b""


class Task(NamedTuple):
    """The rows of a work item, from `start` to just before `stop`, that one worker computes in one go.

    A `retry` reads nothing in the background, so that a crash can be traced to one row.
    """

    item: WorkItem
    start: int
    stop: int
    retry: bool = False

    def to_message(self) -> tuple[Any, ...]:
        """This task as a flat tuple, which pickles several times faster. Other rows' inputs are left out."""
        item, start, stop, retry = self
        record_size = len(item.row_inputs) // item.rows
        row_inputs = item.row_inputs[start * record_size : stop * record_size]
        return (start, stop, retry, *item[:-1], row_inputs)

    @classmethod
    def from_message(cls, message: tuple[Any, ...]) -> "Task":
        start, stop, retry, *item_fields = message
        return cls(WorkItem(*item_fields), start, stop, retry)


class Job(Protocol):
    """The code and data that workers need in order to run tasks."""

    @property
    def waits_on_reads(self) -> bool:
        """Whether reads are slow, so that a worker gains from receiving its tasks early."""

    def start_reads(self, task: Task) -> None:
        """Starts any background reads for a task, as soon as the task joins a worker's queue."""

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        """Computes a task, and returns its result. `memory` is the part of the arena that belongs to its rows.

        It must call `enter_row` before each row, so that a crash or a hang can be traced to that row.
        """


class RequestUpdate(NamedTuple):
    """The main process's list of needed work.

    Attributes:
        items: The work items that the supervisor has not been sent before.
        ranking: The ids of all items that are still needed, most urgent first. Any other item is dropped.
    """

    items: list[WorkItem]
    ranking: list[int]


class TaskReport(NamedTuple):
    """A worker's reply to its oldest task: the job's result, the time that it took, and `Job.waits_on_reads`."""

    result: bytes
    seconds: float
    waits_on_reads: bool


class FailedRow(NamedTuple):
    """A row (or NO_ROW) that was given up, because workers kept crashing or hanging on it."""

    row: int
    reason: str


class WorkResult(NamedTuple):
    """The final message about a work item, after which no worker touches its memory.

    Attributes:
        id: The work item's id.
        results: The first row and the result of each task, in order. It is empty for an item that was dropped.
        failed_rows: The rows that were given up.
    """

    id: int
    results: list[tuple[int, bytes]]
    failed_rows: list[FailedRow]


class WorkerRestarted(NamedTuple):
    """A message that a worker was replaced, with the work item and row that it was on. An idle worker has no item."""

    item_id: int | None
    row: int
    reason: str


class StartupFailed(NamedTuple):
    """A message that workers keep failing as they start."""

    reason: str
