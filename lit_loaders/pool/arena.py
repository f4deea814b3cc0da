"""The pool's shared memory: one nameless file, which vanishes with the last process that holds it.

The file starts with the progress table. The slots follow, each of which holds one batch.
"""

import contextlib
import mmap
import os
import sys
import tempfile
from typing import NamedTuple

from lit_loaders._base.rounding import round_up

MAX_WORKERS = 1000
_TABLE_BYTES = 1 << 16
_INITIAL_FILE_BYTES = 1 << 20
# The table's cells are 64-bit integers. Each process writes to a separate cache line, the supervisor to the first.
_CELLS_PER_LINE = 8
_HEARTBEAT_CELL = 0


def nameless_file() -> int:
    """Creates an empty file, and returns its descriptor. On Linux it is memory that /dev/shm's size does not limit."""
    if hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):
            return os.memfd_create("lit_loaders")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class WorkerProgress(NamedTuple):
    """The row that a worker is on, and the number of rows that it has entered so far."""

    row: int
    rows_entered: int


class ProgressTable:
    """Shared counters that show whether the supervisor and each worker are making progress."""

    def __init__(self, descriptor: int) -> None:
        table = mmap.mmap(descriptor, _TABLE_BYTES)
        self._cells = memoryview(table).cast("q")

    def heartbeat(self) -> None:
        """Records that the supervisor is still running."""
        self._cells[_HEARTBEAT_CELL] += 1

    def heartbeats(self) -> int:
        return self._cells[_HEARTBEAT_CELL]

    def enter_row(self, worker: int, row: int) -> None:
        """Records that a worker starts on a row."""
        first_cell = (worker + 1) * _CELLS_PER_LINE
        self._cells[first_cell] = row
        self._cells[first_cell + 1] += 1

    def keep_alive(self, worker: int) -> None:
        """Records that a worker is not hung, although it is still on the same row."""
        self._cells[(worker + 1) * _CELLS_PER_LINE + 1] += 1

    def progress(self, worker: int) -> WorkerProgress:
        first_cell = (worker + 1) * _CELLS_PER_LINE
        return WorkerProgress(row=self._cells[first_cell], rows_entered=self._cells[first_cell + 1])


class Arena:
    """The shared memory that holds batches. A slot in it is identified by its offset in the file.

    Only the process that created the arena allocates slots, so it needs no lock.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._map = mmap.mmap(descriptor, 0)
        self._file_size = len(self._map)
        self._next_offset = _TABLE_BYTES
        self._slot_sizes: dict[int, int] = {}
        self._free_slots: list[int] = []

    @classmethod
    def create(cls) -> "Arena":
        descriptor = nameless_file()
        os.ftruncate(descriptor, _INITIAL_FILE_BYTES)
        return cls(descriptor)

    def view(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self._map):  # the file has grown since this process mapped it
            self._map = mmap.mmap(self.descriptor, 0)
        return memoryview(self._map)[offset : offset + size]

    def allocate(self, size: int) -> int:
        """Returns the offset of a slot of at least `size` bytes. The smallest free slot that fits is used again."""
        # Of equal slots, the last one to be released is taken.
        large_enough = [offset for offset in reversed(self._free_slots) if self._slot_sizes[offset] >= size]
        if not large_enough:
            self._discard_free_slots()
            return self._append_slot(size)
        smallest = min(large_enough, key=lambda offset: self._slot_sizes[offset])
        self._free_slots.remove(smallest)
        return smallest

    def release(self, offset: int) -> None:
        self._free_slots.append(offset)

    def close(self) -> None:
        os.close(self.descriptor)

    def _append_slot(self, size: int) -> int:
        """Adds a slot of whole pages after all others, and lengthens the file if need be."""
        offset = self._next_offset
        slot_size = round_up(max(size, 1), mmap.PAGESIZE)
        self._slot_sizes[offset] = slot_size
        self._next_offset += slot_size
        if self._next_offset > self._file_size:
            self._file_size = 2 * self._next_offset
            if sys.platform == "win32":  # a longer map lengthens the file, where ftruncate would write all the zeros
                self._map = mmap.mmap(self.descriptor, self._file_size)
            else:
                os.ftruncate(self.descriptor, self._file_size)
        return offset

    def _discard_free_slots(self) -> None:
        """Gives the memory of the free slots back to the system, since the batches have outgrown them."""
        for offset in self._free_slots:
            size = self._slot_sizes.pop(offset)
            if hasattr(mmap, "MADV_REMOVE"):
                with contextlib.suppress(OSError, ValueError):
                    self._map.madvise(mmap.MADV_REMOVE, offset, size)
        self._free_slots.clear()
