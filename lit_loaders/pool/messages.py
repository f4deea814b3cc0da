"""What the trainer's process, the supervisor and the workers say to each other."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

NO_ROW = -1


class Order(NamedTuple):
    """A batch of rows. Row r owns `row_bytes` of the arena, from `offset + r * row_bytes`."""

    job: int
    payload: bytes
    rows: int
    workers: int
    row_bytes: int = 0
    whole: bool = False
    id: int = 0
    offset: int = 0


class Task(NamedTuple):
    """Some rows of an order. A `retry` runs nothing in the background, so that a crash has one suspect."""

    order: Order
    start: int
    stop: int
    retry: bool = False


class Job(Protocol):
    """The work behind a series of orders."""

    @property
    def waits_on_reads(self) -> bool:
        """Whether seeing tasks early would hide latency."""

    def start(self, worker: int, workers: int) -> None:
        """Runs in a worker, before each of its tasks."""

    def anticipate(self, task: Task) -> None:
        """Runs when a task joins the worker's queue."""

    def run(self, task: Task, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        """Does the task, calling `enter_row` before each row."""


class Wish(NamedTuple):
    """New orders, and every order that is still wanted, most urgent first."""

    orders: list[Order]
    ranking: list[int]


class Report(NamedTuple):
    """A worker's answer to its oldest task."""

    result: bytes
    seconds: float
    waits_on_reads: bool


class Loss(NamedTuple):
    """A row (or NO_ROW) that was given up, because workers kept failing on it."""

    row: int
    reason: str


class Done(NamedTuple):
    """The last word on an order: no worker will touch its memory again. A dropped order has no results."""

    id: int
    results: list[tuple[int, bytes]]
    losses: list[Loss]


class Incident(NamedTuple):
    """A worker was replaced."""

    order: int | None
    row: int
    reason: str


class Broken(NamedTuple):
    """Workers cannot start."""

    reason: str
