"""The messages between the trainer's process, the supervisor and the workers."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

# Stands for a whole work item, where no single row is at fault or in progress.
NO_ROW = -1


class WorkItem(NamedTuple):
    """A batch of rows for the pool to compute. Row r owns `row_bytes` of the arena, from `offset + r * row_bytes`.

    Workers 0 to `workers` - 1 share the rows, unless the item is `whole`, which makes it a single task.
    `payload` is for all rows, and `row_inputs` holds a record of equal size for each.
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
    """The rows of a work item that one worker does in one go.

    A `retry` reads nothing in the background, so that a crash can be traced to one row.
    """

    item: WorkItem
    start: int
    stop: int
    retry: bool = False

    def to_message(self) -> tuple[Any, ...]:
        """This task with the inputs of its own rows alone, as a plain tuple, which pickles several times faster."""
        item, start, stop, _ = self
        size = len(item.row_inputs) // item.rows
        return (*self[1:], *item[:-1], item.row_inputs[start * size : stop * size])

    @classmethod
    def from_message(cls, message: tuple[Any, ...]) -> "Task":
        return cls(WorkItem(*message[3:]), *message[:3])


class Job(Protocol):
    """The code and data that workers need in order to run tasks."""

    @property
    def waits_on_reads(self) -> bool:
        """Whether reads are slow, so that a worker gains from seeing its tasks early."""

    def start_reads(self, task: Task) -> None:
        """Runs when a task joins a worker's queue."""

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        """Does the task, calling `enter_row` before each row."""


class RequestUpdate(NamedTuple):
    """A message to the supervisor: new work items, and the id of each that is still needed, most urgent first."""

    items: list[WorkItem]
    ranking: list[int]


class TaskReport(NamedTuple):
    """A worker's reply to its oldest task."""

    result: bytes
    seconds: float
    waits_on_reads: bool


class FailedRow(NamedTuple):
    """A row (or NO_ROW) that was given up, because workers kept crashing or hanging on it."""

    row: int
    reason: str


class WorkResult(NamedTuple):
    """The final message about a work item, after which no worker touches its memory.

    `results` has each task's first row and result. It is empty for an item that was dropped.
    """

    id: int
    results: list[tuple[int, bytes]]
    failed_rows: list[FailedRow]


class WorkerRestarted(NamedTuple):
    """A message that a worker was replaced, with the work item and row that it was on."""

    item: int | None
    row: int
    reason: str


class StartupFailed(NamedTuple):
    """A message that workers keep failing as they start."""

    reason: str
