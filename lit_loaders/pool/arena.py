"""The pool's shared memory: one nameless file, which vanishes with the last process that holds it.

The file starts with the progress table. The slots of the batches follow.
"""

import contextlib
import mmap
import os
import tempfile

MOST_WORKERS = 1000
_TABLE_BYTES = 1 << 16
_CELLS_PER_LINE = 8  # each process writes a cache line of its own


def nameless_file() -> int:
    """A descriptor of an empty file. On Linux it is memory that the size of /dev/shm does not limit."""
    if hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):
            return os.memfd_create("lit_loaders")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class ProgressTable:
    """Shared counters that show whether the supervisor and each worker are making progress."""

    def __init__(self, descriptor: int) -> None:
        self._cells = memoryview(mmap.mmap(descriptor, _TABLE_BYTES)).cast("q")

    def heartbeat(self) -> None:
        self._cells[0] += 1

    def heartbeats(self) -> int:
        return self._cells[0]

    def enter_row(self, worker: int, row: int) -> None:
        cell = (worker + 1) * _CELLS_PER_LINE
        self._cells[cell] = row
        self._cells[cell + 1] += 1

    def progress(self, worker: int) -> tuple[int, int]:
        """The row that a worker is on, and how many rows it has entered."""
        cell = (worker + 1) * _CELLS_PER_LINE
        return self._cells[cell], self._cells[cell + 1]


class Arena:
    """The shared memory that holds batches. Only the process that created it allocates, so it needs no lock."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._map = mmap.mmap(descriptor, 0)
        self._capacity = len(self._map)
        self._end = _TABLE_BYTES
        self._sizes: dict[int, int] = {}
        self._free: list[int] = []

    @classmethod
    def create(cls) -> "Arena":
        descriptor = nameless_file()
        os.ftruncate(descriptor, 1 << 20)
        return cls(descriptor)

    def view(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self._map):
            self._map = mmap.mmap(self.descriptor, 0)
        return memoryview(self._map)[offset : offset + size]

    def allocate(self, size: int) -> int:
        fitting = [offset for offset in reversed(self._free) if self._sizes[offset] >= size]
        if fitting:
            offset = min(fitting, key=self._sizes.__getitem__)
            self._free.remove(offset)
            return offset
        self._discard_free_slots()
        offset, size = self._end, -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
        self._sizes[offset] = size
        self._end += size
        if self._end > self._capacity:
            self._capacity = 2 * self._end
            os.ftruncate(self.descriptor, self._capacity)
        return offset

    def release(self, offset: int) -> None:
        self._free.append(offset)

    def close(self) -> None:
        os.close(self.descriptor)

    def _discard_free_slots(self) -> None:
        """Gives back the memory of slots that batches have outgrown."""
        for offset in self._free:
            size = self._sizes.pop(offset)
            if hasattr(mmap, "MADV_REMOVE"):
                with contextlib.suppress(OSError, ValueError):
                    self._map.madvise(mmap.MADV_REMOVE, offset, size)
        self._free.clear()
