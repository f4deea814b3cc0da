"""Reads a worker's samples, on threads if the source is remote or has proved to be slow."""

import os
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lit_loaders.sources.samples import ConcatSource

_NUM_THREADS = 64
# A read that takes longer than this counts as slow.
_SLOW_READ_SECONDS = 0.001
# The weight of the latest read in the moving average of the share of slow reads.
_SMOOTHING = 0.2
# Threads are used while more than this share of reads is slow.
_THREADED_SLOW_SHARE = 0.5
# Each epoch starts just below that share, since the files may be in the page cache by then. One slow read exceeds it.
_NEW_EPOCH_SLOW_SHARE = 0.45


class SampleReader:
    """A reader of a job's samples. It starts the reads of queued tasks early, where that is allowed and helps.

    Call `start` when a task is queued, and `claim` when it runs. If that gives None, `read` each sample.
    """

    def __init__(self, samples: ConcatSource) -> None:
        self._samples = samples
        self._allows_threads = all(part.reader_traits.concurrent_reads for part in samples.parts)
        self._is_remote = any(part.reader_traits.remote for part in samples.parts)
        self._slow_share = 0.0
        self._epoch = 0
        self._executor: ThreadPoolExecutor | None = None
        self._executor_pid = 0
        self._futures_by_task: dict[Hashable, list[Future[Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleReader, (self._samples,)

    @property
    def overlaps(self) -> bool:
        """Whether reads run on threads at present, and so overlap with decoding."""
        return self._allows_threads and (self._is_remote or self._slow_share > _THREADED_SLOW_SHARE)

    def start(self, key: Hashable, indices: Sequence[int], epoch: int) -> None:
        """Starts to read the samples of the task `key` on threads, if threads are in use."""
        if epoch != self._epoch:
            self._epoch = epoch
            self._slow_share = min(self._slow_share, _NEW_EPOCH_SLOW_SHARE)
        if not self.overlaps or key in self._futures_by_task:
            return
        executor = self._executor_of_this_process()
        self._futures_by_task[key] = [executor.submit(self._samples.__getitem__, index) for index in indices]

    def claim(self, key: Hashable) -> list[Future[Any]] | None:
        """Hands over the future of each sample of a task. None if its reads were not started."""
        return self._futures_by_task.pop(key, None)

    def read(self, index: int) -> Any:
        """Reads one sample on this thread, and records whether that was slow."""
        start_time = time.perf_counter()
        item = self._samples[index]
        was_slow = time.perf_counter() - start_time > _SLOW_READ_SECONDS
        self._slow_share += _SMOOTHING * (float(was_slow) - self._slow_share)
        return item

    def close(self) -> None:
        if self._executor is not None and self._executor_pid == os.getpid():
            self._executor.shutdown(wait=False, cancel_futures=True)
        self._executor = None

    def _executor_of_this_process(self) -> ThreadPoolExecutor:
        # A forked child inherits the executor, but not its threads.
        if self._executor is None or self._executor_pid != os.getpid():
            self._executor = ThreadPoolExecutor(_NUM_THREADS, "lit_loaders reader")
            self._executor_pid = os.getpid()
        return self._executor
