"""The pool's policy: which task runs next, and which is dropped or retried. It uses no process and no clock.

A work item is a batch, and a row is one of its samples. A task is a range of rows for one worker. A job is the code
that loads them.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lit_loaders.pool.messages import NO_ROW, FailedRow, RequestUpdate, Task, TaskReport, WorkItem, WorkResult

# A row is given up once this many workers have crashed or hung on it.
TRIES = 3
# Long enough that messages cost under 1% of a task, and short enough that an urgent batch soon overtakes prefetching.
TASK_SECONDS = 0.025
# The supervisor keeps up with this many workers at any batch size. With more workers, prefetched batches are cut
# into fewer and longer tasks.
_FEW_WORKERS = 16
_LONGEST_QUEUE = 2
# Queued tasks have their reads in flight, and this many cover a latency of 0.8 s.
_LONGEST_READING_QUEUE = 32
# The weight of the latest task in the moving average of a job's time for each row.
_LATEST_WEIGHT = 0.25


class _FailureSite(NamedTuple):
    """The row that a failure counts against. For a failure outside any row, it is NO_ROW and the task's first row."""

    row: int
    task_start: int | None = None

    @classmethod
    def of(cls, task: Task, row: int) -> "_FailureSite":
        if task.start <= row < task.stop:
            return cls(row)
        # Each task has a count of its own, or several workers that die at once would use up the tries.
        return cls(NO_ROW, task.start)


@dataclass
class _ItemState:
    """The progress of one work item.

    Attributes:
        item: The work item.
        position: Its position in the latest ranking, where 0 is the most urgent.
        wanted: False once a ranking has left it out.
        next_row: The first row that has never been in a task.
        running: The number of its tasks that are in workers' queues.
        retries: The tasks of lost workers, which are handed out before any new rows.
        failures: The number of workers that have failed at each site.
        results: The first row and the result of each finished task.
        failed_rows: The rows that were given up.
    """

    item: WorkItem
    position: int = 0
    wanted: bool = True
    next_row: int = 0
    running: int = 0
    retries: deque[Task] = field(default_factory=deque)
    failures: Counter[_FailureSite] = field(default_factory=Counter)
    results: list[tuple[int, bytes]] = field(default_factory=list)
    failed_rows: list[FailedRow] = field(default_factory=list)

    @property
    def has_tasks(self) -> bool:
        """Whether any task is still to be handed out."""
        if not self.wanted:
            return False
        return bool(self.retries) or self.next_row < self.item.rows


class Scheduler:
    """A state machine that cuts work items into tasks, and assigns these to workers.

    Its events are `set_requests`, `finish`, `lose_worker` and `requeue`. Its decisions come out of `assign` and
    `take_finished`.

    Attributes:
        queues: For each worker's number, the tasks that it has been sent and has not finished. It runs the first one.
    """

    def __init__(self) -> None:
        self.queues: defaultdict[int, deque[Task]] = defaultdict(deque)
        self._states: dict[int, _ItemState] = {}  # of the unfinished items, by id
        self._ranking: list[_ItemState] = []
        self._finished: list[WorkResult] = []
        # These are learnt from the workers' reports, for each job.
        self._row_seconds: dict[int, float] = {}
        self._waits_on_reads: dict[int, bool] = {}

    # Events

    def set_requests(self, update: RequestUpdate) -> None:
        """Adds the new work items, and drops all that the new ranking leaves out."""
        for item in update.items:
            self._states[item.id] = _ItemState(item)

        self._ranking = []
        for position, item_id in enumerate(update.ranking):
            state = self._states.get(item_id)
            if state is not None:  # the main process also lists finished items, until it has collected them
                state.position = position
                self._ranking.append(state)

        for item_id in self._states.keys() - set(update.ranking):
            state = self._states[item_id]
            state.wanted = False
            self._complete_if_done(state)

    def finish(self, worker: int, report: TaskReport) -> None:
        """Records the result of a worker's oldest task."""
        task = self.queues[worker].popleft()
        job = task.item.job
        latest = report.seconds / (task.stop - task.start)
        average = self._row_seconds.get(job, latest)
        self._row_seconds[job] = (1 - _LATEST_WEIGHT) * average + _LATEST_WEIGHT * latest
        self._waits_on_reads[job] = report.waits_on_reads

        state = self._states[task.item.id]
        state.running -= 1
        state.results.append((task.start, report.result))
        self._complete_if_done(state)

    def lose_worker(self, worker: int, row: int, reason: str) -> None:
        """Requeues the tasks of a worker that failed while it was on `row` of its oldest task."""
        queue = self.queues[worker]
        if queue:
            failed_task = queue.popleft()
            retries = self._count_failure(failed_task, row, reason)
            self._take_back(failed_task, retries)
        self.requeue(worker)

    def requeue(self, worker: int) -> None:
        """Requeues the tasks of a worker that has ended, without counting a failure against any of them."""
        for task in self.queues.pop(worker, ()):
            self._take_back(task, retries=[task])

    # Decisions

    def assign(self, workers: Iterable[int]) -> Iterator[tuple[int, Task]]:
        """Yields each worker that gets a new task, with that task. The workers with the shortest queues come first."""
        pending = [state for state in self._ranking if state.has_tasks]
        if not pending:
            return
        available = list(workers)
        longest_queue = _LONGEST_READING_QUEUE if any(self._waits_on_reads.values()) else _LONGEST_QUEUE
        for queue_length in range(longest_queue):
            for worker in available:
                queue = self.queues[worker]
                if len(queue) != queue_length:
                    continue
                task = self._next_task(worker, pending)
                if task is None:
                    continue
                queue.append(task)
                yield worker, task
                if not pending:
                    return

    def take_finished(self) -> list[WorkResult]:
        """Returns the results of the work items that have ended since the last call."""
        finished = self._finished
        self._finished = []
        return finished

    # Cutting items into tasks

    def _next_task(self, worker: int, pending: list[_ItemState]) -> Task | None:
        """Takes a task of the most urgent item that the worker may serve. Its last task takes an item off `pending`."""
        for index, state in enumerate(pending):
            item = state.item
            if worker >= item.workers:
                continue
            if not self._may_queue(self.queues[worker], item):
                return None

            if state.retries:
                task = state.retries.popleft()
            else:
                stop = min(state.next_row + self._rows_per_task(item, state.position), item.rows)
                task = Task(item, state.next_row, stop)
                state.next_row = stop
            state.running += 1
            if not state.has_tasks:
                del pending[index]
            return task
        return None

    def _may_queue(self, queue: deque[Task], item: WorkItem) -> bool:
        """Whether a task of the item may join a worker's queue.

        A waiting task spares the worker a round trip to the supervisor, but must not sit behind a long one.
        """
        if not queue:
            return True
        if self._waits_on_reads.get(item.job):  # a queued task starts its reads in the background
            return True
        if len(queue) >= _LONGEST_QUEUE:
            return False
        current = queue[0]
        row_seconds = self._row_seconds.get(current.item.job, math.inf)
        expected_seconds = row_seconds * (current.stop - current.start)
        return expected_seconds < 2 * TASK_SECONDS

    def _rows_per_task(self, item: WorkItem, position: int) -> int:
        """The length of an item's tasks, such that workers get equal shares, in tasks of about TASK_SECONDS."""
        if item.whole:
            return item.rows
        row_seconds = self._row_seconds.get(item.job)
        if row_seconds is None:  # the job's first tasks measure its speed
            return 1
        tasks_per_worker = max(1, math.ceil(item.rows * row_seconds / (TASK_SECONDS * item.workers)))
        # All workers share the most urgent item. One that is further back in the ranking can do with fewer:
        # of 64 workers, 32 share the item at position 2, and never fewer than 16 any later one.
        fewest_workers = min(item.workers, _FEW_WORKERS)
        sharing_workers = max(item.workers / (1 + position / 2), fewest_workers)
        return math.ceil(item.rows / (tasks_per_worker * sharing_workers))

    # Failures and completion

    def _count_failure(self, task: Task, row: int, reason: str) -> list[Task]:
        """Counts a worker's failure against a row of its task, and returns the tasks to run in that task's place."""
        site = _FailureSite.of(task, row)
        state = self._states[task.item.id]
        state.failures[site] += 1
        if state.failures[site] < TRIES:
            return [task._replace(retry=True)]

        state.failed_rows.append(FailedRow(site.row, reason))
        if site.row == NO_ROW or task.item.whole:
            return []
        rows_before = Task(task.item, task.start, row, retry=True)
        rows_after = Task(task.item, row + 1, task.stop, retry=True)
        return [part for part in (rows_before, rows_after) if part.start < part.stop]

    def _take_back(self, task: Task, retries: list[Task]) -> None:
        """Replaces a lost worker's task by the tasks that retry it."""
        state = self._states[task.item.id]
        state.running -= 1
        state.retries.extend(retries)
        self._complete_if_done(state)

    def _complete_if_done(self, state: _ItemState) -> None:
        """Ends an item that has no task left to hand out or to wait for. Only then may its memory be used again."""
        if state.running or state.has_tasks or state.item.id not in self._states:
            return
        del self._states[state.item.id]
        results = sorted(state.results) if state.wanted else []  # by first row
        state.results.clear()  # they may be large, and the ranking keeps the state until the next update
        self._finished.append(WorkResult(state.item.id, results, state.failed_rows))
