"""The pool's policy: which task next, which to drop, which to retry. It has no process and no clock."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lit_loaders.pool.messages import NO_ROW, Done, Loss, Order, Report, Task, Wish

TRIES = 3
# Long enough that messages cost under 1% of a task, short enough that demand soon overtakes a guess.
TASK_SECONDS = 0.025


@dataclass
class _Progress:
    order: Order
    next_row: int = 0
    running: int = 0
    wanted: bool = True
    retries: deque[Task] = field(default_factory=deque)
    strikes: Counter[int] = field(default_factory=Counter)
    results: list[tuple[int, bytes]] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)

    @property
    def has_tasks(self) -> bool:
        return self.wanted and (bool(self.retries) or self.next_row < self.order.rows)


class Scheduler:
    """An order with a count of n is served by workers 0 to n - 1. Each worker does its tasks in turn."""

    def __init__(self) -> None:
        self.queues: defaultdict[int, deque[Task]] = defaultdict(deque)
        self._orders: dict[int, _Progress] = {}
        self._ranking: list[int] = []
        self._row_seconds: dict[int, float] = {}
        self._waits_on_reads: dict[int, bool] = {}
        self._finished: list[Done] = []

    def wish(self, wish: Wish) -> None:
        self._orders.update((order.id, _Progress(order)) for order in wish.orders)
        self._ranking = wish.ranking
        for unwanted in self._orders.keys() - set(wish.ranking):
            self._orders[unwanted].wanted = False
            self._settle(self._orders[unwanted])

    def assign(self, workers: Iterable[int]) -> Iterator[tuple[int, Task]]:
        """Hands out tasks, to the workers with the shortest queues first."""
        available = list(workers)
        for depth in range(3):
            for worker in available:
                if len(self.queues[worker]) == depth and (task := self._next_task(worker)):
                    self.queues[worker].append(task)
                    yield worker, task

    def finish(self, worker: int, report: Report) -> None:
        task = self.queues[worker].popleft()
        job, seconds = task.order.job, report.seconds / (task.stop - task.start)
        self._row_seconds[job] = 0.75 * self._row_seconds.get(job, seconds) + 0.25 * seconds
        self._waits_on_reads[job] = report.waits_on_reads
        progress = self._orders[task.order.id]
        progress.running -= 1
        progress.results.append((task.start, report.result))
        self._settle(progress)

    def lose(self, worker: int, row: int, reason: str) -> None:
        """The worker is gone. It was on `row` of its oldest task."""
        tasks = list(self.queues.pop(worker, ()))
        affected = [self._orders[task.order.id] for task in tasks]
        for position, (task, progress) in enumerate(zip(tasks, affected, strict=True)):
            progress.running -= 1
            progress.retries.extend(self._blame(progress, task, row, reason) if position == 0 else [task])
        for progress in affected:
            self._settle(progress)

    def take_finished(self) -> list[Done]:
        finished, self._finished = self._finished, []
        return finished

    def _blame(self, progress: _Progress, task: Task, row: int, reason: str) -> list[Task]:
        """Counts a failure against a row, and returns what should be run again."""
        row = row if task.start <= row < task.stop else NO_ROW
        progress.strikes[row] += 1
        if progress.strikes[row] < TRIES:
            return [task._replace(retry=True)]
        progress.losses.append(Loss(row, reason))
        if row == NO_ROW or task.order.whole:
            return []
        around = [(task.start, row), (row + 1, task.stop)]
        return [Task(task.order, start, stop, retry=True) for start, stop in around if start < stop]

    def _next_task(self, worker: int) -> Task | None:
        for order_id in self._ranking:
            progress = self._orders.get(order_id)
            if progress is None or not progress.has_tasks or worker >= progress.order.workers:
                continue
            if not self._may_queue(self.queues[worker], progress.order):
                return None
            progress.running += 1
            if progress.retries:
                return progress.retries.popleft()
            start = progress.next_row
            progress.next_row = min(start + self._task_rows(progress.order), progress.order.rows)
            return Task(progress.order, start, progress.next_row)
        return None

    def _may_queue(self, queue: deque[Task], order: Order) -> bool:
        """A waiting task spares a worker the round trip, but must not sit behind a long one."""
        if not queue:
            return True
        if self._waits_on_reads.get(order.job):
            return True
        first = queue[0]
        expected = self._row_seconds.get(first.order.job, math.inf) * (first.stop - first.start)
        return len(queue) == 1 and expected < 2 * TASK_SECONDS

    def _task_rows(self, order: Order) -> int:
        if order.whole:
            return order.rows
        seconds = self._row_seconds.get(order.job)
        if seconds is None:
            return 1
        rounds = max(1, math.ceil(order.rows * seconds / (TASK_SECONDS * order.workers)))
        return math.ceil(order.rows / (rounds * order.workers))

    def _settle(self, progress: _Progress) -> None:
        if progress.running == 0 and not progress.has_tasks and progress.order.id in self._orders:
            del self._orders[progress.order.id]
            results = sorted(progress.results, key=lambda result: result[0]) if progress.wanted else []
            self._finished.append(Done(progress.order.id, results, progress.losses))
