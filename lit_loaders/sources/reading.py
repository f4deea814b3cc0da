"""Reads samples, on threads once the source has shown itself to be slow."""

import os
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lit_loaders.sources.samples import ConcatSource

_THREADS = 64
_SLOW_SECONDS = 0.001


class Reader:
    """A reader of a job's samples. It starts the reads of queued tasks early, where that is allowed and helps."""

    def __init__(self, samples: ConcatSource) -> None:
        self._samples = samples
        self._allowed = all(part.reader_traits.concurrent_reads for part in samples.parts)
        self._remote = any(part.reader_traits.remote for part in samples.parts)
        self._slowness = 0.0
        self._epoch = 0
        self._threads: tuple[int, ThreadPoolExecutor] | None = None
        self._started: dict[Hashable, list[Future[Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._samples,)

    @property
    def overlaps(self) -> bool:
        return self._allowed and (self._remote or self._slowness > 0.5)

    def start(self, key: Hashable, indices: Sequence[int], epoch: int) -> None:
        if epoch != self._epoch:  # by now the files may be in memory
            self._epoch, self._slowness = epoch, min(self._slowness, 0.45)
        if self.overlaps and key not in self._started:
            if self._threads is None or self._threads[0] != os.getpid():
                self._threads = os.getpid(), ThreadPoolExecutor(_THREADS, "lit_loaders reader")
            self._started[key] = [self._threads[1].submit(self._samples.__getitem__, index) for index in indices]

    def claim(self, key: Hashable) -> list[Future[Any]] | None:
        return self._started.pop(key, None)

    def read(self, index: int) -> Any:
        began = time.perf_counter()
        item = self._samples[index]
        self._slowness += 0.2 * ((time.perf_counter() - began > _SLOW_SECONDS) - self._slowness)
        return item

    def close(self) -> None:
        if self._threads and self._threads[0] == os.getpid():
            self._threads[1].shutdown(wait=False, cancel_futures=True)
        self._threads = None
