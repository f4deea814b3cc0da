"""A parallel map over samples, for commands that visit every sample once."""

import contextlib
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Task, WorkItem, WorkResult
from lit_loaders.pool.pool import Pool

_CHUNKS_AHEAD = 6
_MAX_CHUNK_BYTES = 8 << 20
_MAX_ROWS_PER_WORKER = 32
_READS_AHEAD_WITHOUT_WORKERS = 64

# A function of a sample's index. If it has a method `start_reads(indices)`, it is told of each index in advance, and
# returns whether that has started anything.
SampleFunction = Callable[[int], Any]


def map_samples(
    function: SampleFunction, indices: Sequence[int], name: Callable[[int], str], workers: int, pool: Pool
) -> Iterator[Any]:
    """Like `SampleMapper.map`, for one function. Stops the pool at the end."""
    with contextlib.closing(SampleMapper([function], workers, pool)) as mapper:
        yield from mapper.map(function, indices, name)


class SampleMapper:
    """A pool whose workers have some functions. It starts on first use. With no `workers`, they run in this process."""

    def __init__(self, functions: Sequence[SampleFunction], workers: int, pool: Pool) -> None:
        self._job = _MapJob(functions)
        self._job_number = pool.register(self._job)
        self._function_numbers = {id(function): number for number, function in enumerate(functions)}
        self._workers = workers
        self._pool = pool

    def map(self, function: SampleFunction, indices: Sequence[int], name: Callable[[int], str]) -> Iterator[Any]:
        """Yields `function(index)` for each index in order, or a Failure in its place. `name` is for messages."""
        workers = self._workers
        if not workers:
            yield from _map_here(function, indices)
            return

        function_number = self._function_numbers[id(function)]
        chunk_rows = workers
        chunks: deque[_Chunk] = deque()
        start = 0
        while start < len(indices) or chunks:
            while start < len(indices) and len(chunks) < _CHUNKS_AHEAD:
                chunk_indices = indices[start : start + chunk_rows]
                chunks.append(_Chunk(self._job_number, function_number, chunk_indices, workers, name))
                start += chunk_rows
            self._pool.set_requests(chunks)
            chunk = chunks.popleft()
            with self._pool.collect(chunk) as collected:
                values = _values_in(collected.result, chunk)
                chunk_rows = _next_chunk_rows(chunk_rows, workers, _bytes_per_row(collected.result, len(values)))
            yield from values

    def close(self) -> None:
        self._pool.stop()


def _map_here(function: SampleFunction, indices: Sequence[int]) -> Iterator[Any]:
    for start in range(0, len(indices), _READS_AHEAD_WITHOUT_WORKERS):
        chunk = indices[start : start + _READS_AHEAD_WITHOUT_WORKERS]
        _start_reads(function, chunk)
        for index in chunk:
            yield _result_or_failure(function, index)


def _start_reads(function: SampleFunction, indices: Sequence[int]) -> bool:
    start_reads = getattr(function, "start_reads", None)
    return start_reads is not None and bool(start_reads(indices))


def _result_or_failure(function: SampleFunction, index: int) -> Any:
    try:
        return function(index)
    except Exception as error:
        return Failure.of(error)


class _MapJob:
    """The Job that calls a function on each index of a task. A payload has the function's number and the indices."""

    def __init__(self, functions: Sequence[SampleFunction]) -> None:
        self._functions = functions
        self.waits_on_reads = False

    def start_reads(self, task: Task) -> None:
        number, indices = pickle.loads(task.item.payload)
        if not task.retry:
            self.waits_on_reads = _start_reads(self._functions[number], indices[task.start : task.stop])

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        number, indices = pickle.loads(task.item.payload)
        values = []
        for row in range(task.start, task.stop):
            enter_row(row)
            values.append(_result_or_failure(self._functions[number], indices[row]))
        return pickle.dumps(values, pickle.HIGHEST_PROTOCOL)


@dataclass(frozen=True, eq=False)
class _Chunk:
    """A Request for a function's values on some indices."""

    job_number: int
    function_number: int
    indices: Sequence[int]
    workers: int
    sample_name: Callable[[int], str]

    def work_item(self) -> WorkItem:
        payload = pickle.dumps((self.function_number, self.indices))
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
