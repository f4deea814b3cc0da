"""A parallel map over a range of samples, for commands that visit every sample once."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Task, WorkItem, WorkResult
from lit_loaders.pool.pool import Pool

_CHUNKS_AHEAD = 3
_MAX_CHUNK_BYTES = 16 << 20
_MAX_ROWS_PER_WORKER = 32


def map_samples(
    function: Callable[[int], Any], indices: range, name: Callable[[int], str], workers: int, pool: Pool
) -> Iterator[Any]:
    """Yields `function(index)` for each index in order, or a Failure in its place. Stops the pool at the end.

    `name(index)` names a sample in messages. With no `workers`, the function runs in this process.
    """
    if not workers:
        for index in indices:
            yield _result_or_failure(function, index)
        return

    job = _MapJob(function)  # the pool holds its jobs weakly, so this variable keeps it alive
    job_number = pool.register(job)
    chunk_rows = workers
    chunks: deque[_Chunk] = deque()
    remaining = indices
    try:
        while remaining or chunks:
            while remaining and len(chunks) < _CHUNKS_AHEAD:
                chunks.append(_Chunk(job_number, remaining[:chunk_rows], workers, name))
                remaining = remaining[chunk_rows:]
            pool.set_requests(chunks)
            chunk = chunks.popleft()
            with pool.collect(chunk) as collected:
                values = _values_in(collected.result, chunk)
                chunk_rows = _next_chunk_rows(chunk_rows, workers, _bytes_per_row(collected.result, len(values)))
            yield from values
    finally:
        pool.stop()


def _result_or_failure(function: Callable[[int], Any], index: int) -> Any:
    try:
        return function(index)
    except Exception as error:
        return Failure.of(error)


class _MapJob:
    """The Job that calls a function on each index of a task. A work item's payload is its first index."""

    waits_on_reads = False

    def __init__(self, function: Callable[[int], Any]) -> None:
        self._function = function

    def start_reads(self, task: Task) -> None:
        pass

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        first_index = int(task.item.payload)
        values = []
        for row in range(task.start, task.stop):
            enter_row(row)
            values.append(_result_or_failure(self._function, first_index + row))
        return pickle.dumps(values, pickle.HIGHEST_PROTOCOL)


@dataclass(frozen=True, eq=False)
class _Chunk:
    """A Request for the function's values on a run of consecutive indices."""

    job_number: int
    indices: range
    workers: int
    sample_name: Callable[[int], str]

    def work_item(self) -> WorkItem:
        payload = str(self.indices.start).encode()
        return WorkItem(self.job_number, payload, rows=len(self.indices), workers=self.workers)

    def describe(self, row: int) -> str:
        if row == NO_ROW:
            return "a group of samples"
        return self.sample_name(self.indices[row])


def _values_in(result: WorkResult, chunk: _Chunk) -> list[Any]:
    """The function's value, or a Failure, for each row of a chunk. A failure outside any row is raised."""
    by_row: dict[int, Any] = {failed.row: Failure.of_failed_row(failed) for failed in result.failed_rows}
    for first_row, pickled in result.results:
        by_row.update(enumerate(pickle.loads(pickled), first_row))
    if NO_ROW in by_row:
        raise by_row[NO_ROW].to_exception(chunk.describe(NO_ROW))
    return [by_row[row] for row in range(len(by_row))]


def _bytes_per_row(result: WorkResult, rows: int) -> int:
    """The mean size of a row's pickled value, which is never 0."""
    total_bytes = sum(len(pickled) for _, pickled in result.results)
    return total_bytes // rows + 1


def _next_chunk_rows(rows: int, workers: int, bytes_per_row: int) -> int:
    """Doubles the length of the chunks within their limits, and always leaves a row for each worker."""
    most_rows = min(_MAX_ROWS_PER_WORKER * workers, _MAX_CHUNK_BYTES // bytes_per_row)
    return max(workers, min(2 * rows, most_rows))
