"""The pool's policy: which task runs next, and which is dropped or retried. It uses no process and no clock."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lit_loaders.pool.messages import NO_ROW, FailedRow, RequestUpdate, Task, TaskReport, WorkItem, WorkResult

TRIES = 3
# Long enough that messages cost under 1% of a task, and short enough that an urgent batch soon overtakes look-ahead.
TASK_SECONDS = 0.025
# The supervisor keeps up with this many workers at any batch size. More of them get longer tasks for look-ahead.
_FEW_WORKERS = 16


@dataclass
class _ItemProgress:
    """The state of one work item: which rows have been handed out, finished or given up."""

    item: WorkItem
    next_row: int = 0
    running: int = 0
    wanted: bool = True
    retries: deque[Task] = field(default_factory=deque)
    failures: Counter[tuple[int, int]] = field(default_factory=Counter)
    results: list[tuple[int, bytes]] = field(default_factory=list)
    failed_rows: list[FailedRow] = field(default_factory=list)

    @property
    def has_tasks(self) -> bool:
        return self.wanted and (bool(self.retries) or self.next_row < self.item.rows)


class Scheduler:
    """A state machine that cuts work items into tasks and assigns these to workers' queues."""

    def __init__(self) -> None:
        self.queues: defaultdict[int, deque[Task]] = defaultdict(deque)
        self._items: dict[int, _ItemProgress] = {}
        self._ranking: list[int] = []
        self._row_seconds: dict[int, float] = {}
        self._waits_on_reads: dict[int, bool] = {}
        self._finished: list[WorkResult] = []

    def set_requests(self, update: RequestUpdate) -> None:
        self._items.update((item.id, _ItemProgress(item)) for item in update.items)
        self._ranking = update.ranking
        for unwanted in self._items.keys() - set(update.ranking):
            self._items[unwanted].wanted = False
            self._complete_if_idle(self._items[unwanted])

    def assign(self, workers: Iterable[int]) -> Iterator[tuple[int, Task]]:
        """Hands out tasks, to the workers with the shortest queues first."""
        ranked = enumerate(map(self._items.get, self._ranking))
        unassigned = [(place, progress) for place, progress in ranked if progress and progress.has_tasks]
        available = list(workers) if unassigned else []
        for depth in range(3):
            for worker in available:
                if unassigned and len(self.queues[worker]) == depth and (task := self._next_task(worker, unassigned)):
                    self.queues[worker].append(task)
                    yield worker, task

    def finish(self, worker: int, report: TaskReport) -> None:
        task = self.queues[worker].popleft()
        job, seconds = task.item.job, report.seconds / (task.stop - task.start)
        self._row_seconds[job] = 0.75 * self._row_seconds.get(job, seconds) + 0.25 * seconds
        self._waits_on_reads[job] = report.waits_on_reads
        progress = self._items[task.item.id]
        progress.running -= 1
        progress.results.append((task.start, report.result))
        self._complete_if_idle(progress)

    def lose_worker(self, worker: int, row: int, reason: str) -> None:
        """Requeues the tasks of a worker that failed while it was on `row` of its oldest task."""
        if self.queues[worker]:
            task = self.queues[worker].popleft()
            self._put_back(task, self._count_failure(self._items[task.item.id], task, row, reason))
        self.requeue(worker)

    def requeue(self, worker: int) -> None:
        """Requeues the tasks of a worker that has ended through no fault of theirs."""
        for task in self.queues.pop(worker, ()):
            self._put_back(task, [task])

    def take_finished(self) -> list[WorkResult]:
        finished, self._finished = self._finished, []
        return finished

    def _put_back(self, task: Task, retries: list[Task]) -> None:
        progress = self._items[task.item.id]
        progress.running -= 1
        progress.retries.extend(retries)
        self._complete_if_idle(progress)

    def _count_failure(self, progress: _ItemProgress, task: Task, row: int, reason: str) -> list[Task]:
        """Counts a failure against a row, and returns what should be run again."""
        row = row if task.start <= row < task.stop else NO_ROW
        # Failures outside any row count for each task, or several workers that die at once would use up the tries.
        suspect = row, task.start if row == NO_ROW else 0
        progress.failures[suspect] += 1
        if progress.failures[suspect] < TRIES:
            return [task._replace(retry=True)]
        progress.failed_rows.append(FailedRow(row, reason))
        if row == NO_ROW or task.item.whole:
            return []
        around = [(task.start, row), (row + 1, task.stop)]
        return [Task(task.item, start, stop, retry=True) for start, stop in around if start < stop]

    def _next_task(self, worker: int, unassigned: list[tuple[int, _ItemProgress]]) -> Task | None:
        """Takes a task of the first item that the worker may serve. An item leaves the list with its last task."""
        for number, (place, progress) in enumerate(unassigned):
            item = progress.item
            if worker >= item.workers:
                continue
            if not self._may_queue(self.queues[worker], item):
                return None
            progress.running += 1
            if progress.retries:
                task = progress.retries.popleft()
            else:
                task = Task(item, progress.next_row, min(progress.next_row + self._task_rows(item, place), item.rows))
                progress.next_row = task.stop
            if not progress.has_tasks:
                del unassigned[number]
            return task
        return None

    def _may_queue(self, queue: deque[Task], item: WorkItem) -> bool:
        """A waiting task spares a worker the round trip, but must not sit behind a long one."""
        if not queue:
            return True
        if self._waits_on_reads.get(item.job):
            return True
        first = queue[0]
        expected = self._row_seconds.get(first.item.job, math.inf) * (first.stop - first.start)
        return len(queue) == 1 and expected < 2 * TASK_SECONDS

    def _task_rows(self, item: WorkItem, place: int) -> int:
        """All workers share the most urgent item. One that is further back in the ranking can do with fewer."""
        if item.whole:
            return item.rows
        seconds = self._row_seconds.get(item.job)
        if seconds is None:
            return 1
        rounds = max(1, math.ceil(item.rows * seconds / (TASK_SECONDS * item.workers)))
        sharing = max(item.workers / (1 + place / 2), min(item.workers, _FEW_WORKERS))
        return math.ceil(item.rows / (rounds * sharing))

    def _complete_if_idle(self, progress: _ItemProgress) -> None:
        if progress.running == 0 and not progress.has_tasks and progress.item.id in self._items:
            del self._items[progress.item.id]
            results = sorted(progress.results, key=lambda result: result[0]) if progress.wanted else []
            self._finished.append(WorkResult(progress.item.id, results, progress.failed_rows))
