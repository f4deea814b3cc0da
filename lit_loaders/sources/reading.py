"""Reads a worker's samples, ahead of their turn if the source is remote or has proved to be slow."""

import collections
import functools
import os
import time
import weakref
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lit_loaders.sources.runs import FetchedRun, RunStore
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage import outages
from lit_loaders.storage.backends import MAX_CONNECTIONS
from lit_loaders.storage.remote import host_of

# A read that takes longer than this counts as slow.
_SLOW_READ_SECONDS = 0.001
# The weight of the latest read in the moving average of the share of slow reads.
_SMOOTHING = 0.2
# Threads are used while more than this share of reads is slow.
_THREADED_SLOW_SHARE = 0.5
# Each epoch starts just below that share, since the files may be in the page cache by then. One slow read exceeds it.
_NEW_EPOCH_SLOW_SHARE = 0.45
# A host with this share of the samples is waited for in an outage. The others may just be dead links.
_MAIN_HOST_SHARE = 0.1
_NAMES_FOR_HOSTS = 100

# A function that waits for a read which was started earlier, and returns its item.
PendingRead = Callable[[], Any]


class SampleReader:
    """A reader of a job's samples. It starts the reads of queued tasks early, where that is allowed and helps.

    Call `start` when a task is queued, and `claim` when it runs. If that gives None, `read` each sample.

    Args:
        samples: The samples.
        runs: The store of their runs, if they are to be fetched a run at a time.

    Attributes:
        is_remote: Whether any of the samples are read over a network.
    """

    def __init__(self, samples: ConcatSource, runs: RunStore | None = None) -> None:
        self._samples = samples
        self._runs = runs
        self._allows_threads = all(part.reader_traits.concurrent_reads for part in samples.parts)
        self.is_remote = any(part.reader_traits.remote for part in samples.parts)
        if self.is_remote:
            outages.known_hosts.update(_main_hosts(samples))
        self._slow_share = 0.0
        self._epoch = 0
        self._executor: ThreadPoolExecutor | None = None
        self._executor_pid = 0
        self._reads_by_task: dict[Hashable, list[PendingRead]] = {}
        # By (epoch, run), for as long as a pending read needs it.
        self._fetches: MutableMapping[tuple[int, int], Future[FetchedRun | None]] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_reader, (self._samples, self._runs, set(outages.known_hosts))

    @property
    def overlaps(self) -> bool:
        """Whether reads run on threads at present, and so overlap with decoding."""
        return self._allows_threads and (self.is_remote or self._slow_share > _THREADED_SLOW_SHARE)

    def start(self, key: Hashable, indices: Sequence[int], epoch: int) -> None:
        """Starts to read the samples of the task `key` on threads, if threads are in use."""
        if epoch != self._epoch:
            self._epoch = epoch
            self._slow_share = min(self._slow_share, _NEW_EPOCH_SLOW_SHARE)
        if self.overlaps and key not in self._reads_by_task:
            executor = self._executor_of_this_process()
            self._reads_by_task[key] = [self._start_read(executor, index, epoch) for index in indices]

    def claim(self, key: Hashable) -> list[PendingRead] | None:
        """Hands over the read of each sample of a task. None if its reads were not started."""
        return self._reads_by_task.pop(key, None)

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

    def _start_read(self, executor: ThreadPoolExecutor, index: int, epoch: int) -> PendingRead:
        part, row = self._samples.locate(index)
        if part.stream is not None and part.stream.has(part.source_index(row)):  # a thread would only slow it down
            return functools.partial(part.item, row)
        if self._runs is None or not part.has_remote_ranges:
            return executor.submit(part.item, row).result
        key = (epoch, self._runs.run_of(index))
        fetch = self._fetches.get(key)
        if fetch is None or (fetch.done() and fetch.exception()):
            fetch = self._fetches[key] = executor.submit(self._runs.fetch, *key)
        return functools.partial(_read_from_run, fetch, index, part, row)

    def _executor_of_this_process(self) -> ThreadPoolExecutor:
        # A forked child inherits the executor and its futures, but not its threads.
        if self._executor is None or self._executor_pid != os.getpid():
            self._executor = ThreadPoolExecutor(MAX_CONNECTIONS, "lit_loaders reader")
            self._executor_pid = os.getpid()
            self._fetches.clear()
        return self._executor


def _read_from_run(fetch: "Future[FetchedRun | None]", index: int, part: SourceSubset, row: int) -> Any:
    run = fetch.result()
    stored = None if run is None else run.read(index)
    return part.item(row, stored)


def _main_hosts(samples: ConcatSource) -> list[str]:
    """The hosts that have a large share of the samples. A table of URLs is opened without a request to any."""
    indices = range(0, len(samples), max(1, len(samples) // _NAMES_FOR_HOSTS))
    counts = collections.Counter(host_of(samples.name(index)) for index in indices)
    return [host for host, count in counts.items() if count >= _MAIN_HOST_SHARE * len(indices)]


def _unpickled_reader(samples: ConcatSource, runs: RunStore | None, known_hosts: set[str]) -> SampleReader:
    """A spawned worker learns here, as a forked one knows, that a silent host is having an outage."""
    outages.known_hosts.update(known_hosts)
    return SampleReader(samples, runs)
