"""A parallel map over a range of samples, for commands that visit every sample once."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Task, WorkItem
from lit_loaders.pool.pool import Pool

_CHUNK_BYTES = 16 << 20
_CHUNKS_AHEAD = 3


def _attempt(function: Callable[[int], Any], index: int) -> Any:
    try:
        return function(index)
    except Exception as error:
        return Failure.of(error)


class _MapJob:
    """The job that calls a function on each index of a task."""

    waits_on_reads = False

    def __init__(self, function: Callable[[int], Any]) -> None:
        self._function = function

    def start_reads(self, task: Task) -> None:
        pass

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        first, results = int(task.item.payload), []
        for row in range(task.start, task.stop):
            enter_row(row)
            results.append(_attempt(self._function, first + row))
        return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)


@dataclass(frozen=True, eq=False)
class _Chunk:
    """A request for the function's results on a run of indices."""

    job: int
    indices: range
    workers: int
    name: Callable[[int], str]

    def work_item(self) -> WorkItem:
        return WorkItem(self.job, b"%d" % self.indices.start, len(self.indices), self.workers)

    def describe(self, row: int) -> str:
        return "a group of samples" if row == NO_ROW else self.name(self.indices[row])


def map_samples(
    function: Callable[[int], Any], indices: range, name: Callable[[int], str], workers: int, pool: Pool
) -> Iterator[Any]:
    """Yields each index's result in order, or a Failure in its place. Stops the pool at the end."""
    if not workers:
        yield from (_attempt(function, index) for index in indices)
        return
    job = _MapJob(function)
    number, rows = pool.register(job), workers
    chunks: deque[_Chunk] = deque()
    try:
        while indices or chunks:
            while indices and len(chunks) < _CHUNKS_AHEAD:
                chunks.append(_Chunk(number, indices[:rows], workers, name))
                indices = indices[rows:]
            pool.set_requests(chunks)
            chunk = chunks.popleft()
            with pool.collect(chunk) as (_, done, _):
                results = {failed.row: Failure.of_failed_row(failed) for failed in done.failed_rows}
                for start, data in done.results:
                    results.update(enumerate(pickle.loads(data), start))
            if NO_ROW in results:
                raise results[NO_ROW].error(chunk.describe(NO_ROW))
            row_bytes = sum(len(data) for _, data in done.results) // len(results) + 1
            rows = max(workers, min(32 * workers, 2 * rows, _CHUNK_BYTES // row_bytes))
            yield from (results[row] for row in range(len(results)))
    finally:
        pool.stop()
