"""Open LMDB environments, which the sources of one process share."""

import contextlib
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar

from lit_loaders._base.errors import DataError, import_extra

# Each open environment takes file descriptors, so only this many idle ones stay open.
_MAX_IDLE = 64
_NO_PROCESS = 0
_READ_EVERY_RECORD = """
import sys, lmdb
with lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=False).begin(buffers=True) as transaction:
    for key, record in transaction.cursor():
        bytes(record[-1:])
"""


def is_lmdb(path: str) -> bool:
    """Whether a local path is an LMDB's folder, or a file with an LMDB's suffix."""
    if os.path.isfile(os.path.join(path, "data.mdb")):
        return True
    return path.endswith((".lmdb", ".mdb")) and os.path.isfile(path)


class LmdbHandle:
    """The one handle that all sources of an LMDB share, since a process cannot open an LMDB twice.

    Get it with `LmdbHandle.of(path)`. It opens the environment on first use, and again after a fork or a `close`.
    """

    _by_path: ClassVar["weakref.WeakValueDictionary[str, LmdbHandle]"] = weakref.WeakValueDictionary()
    # An ordered set of the open handles. The least recently used comes first.
    _open_handles: ClassVar["weakref.WeakKeyDictionary[LmdbHandle, None]"] = weakref.WeakKeyDictionary()
    _lock = threading.Lock()

    def __init__(self, path: str) -> None:
        self._path = path
        self._environment: Any = None
        self._owner = _NO_PROCESS  # the id of the process that opened the environment
        self._readers = 0  # the number of running transactions

    @classmethod
    def of(cls, path: str) -> "LmdbHandle":
        """The shared handle of the LMDB at `path`."""
        return cls._by_path.setdefault(os.path.realpath(path), cls(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return LmdbHandle.of, (self._path,)

    @contextlib.contextmanager
    def begin(self) -> Iterator[Any]:
        """Runs a read-only transaction, during which the environment stays open."""
        with self._lock:
            if self._owner != os.getpid():
                self._reopen()
            # Adding the handle anew moves it to the end.
            self._open_handles.pop(self, None)
            self._open_handles[self] = None
            self._readers += 1
        try:
            with self._environment.begin() as transaction:
                yield transaction
        finally:
            with self._lock:
                self._readers -= 1

    def close(self) -> None:
        if self._environment is not None:
            self._environment.close()
        self._environment = None
        self._owner = _NO_PROCESS
        self._open_handles.pop(self, None)

    def check_whole(self, data_file: str) -> None:
        """Raises a DataError if the file lacks a page that is in use, since reading that would crash the process."""
        with self.begin():
            page_size = self._environment.stat()["psize"]
            page_count = self._environment.info()["last_pgno"] + 1
            size = os.path.getsize(data_file)
        full_size = page_count * page_size
        if size >= full_size:
            return
        # LMDB does not write the free pages at the end, so a short file may still have every record.
        if size % page_size == 0 and _can_read_every_record(data_file):
            return
        raise DataError(f"{self._path} is cut off: it has {size:,} of its {full_size:,} bytes. Copy it again.")

    def _reopen(self) -> None:
        self.close()
        idle_handles = [handle for handle in self._open_handles if not handle._readers]
        for handle in idle_handles[:-_MAX_IDLE]:
            handle.close()
        self._environment = _open_environment(self._path)
        self._owner = os.getpid()
        self._readers = 0


def _open_environment(path: str) -> Any:
    lmdb = import_extra("lmdb", "lmdb", "Reading an LMDB")
    try:
        # Without a lock, nothing is written beside the data.
        return lmdb.open(path, subdir=os.path.isdir(path), readonly=True, lock=False, readahead=False)
    except lmdb.Error as error:
        raise DataError(
            f"{path} cannot be opened as an LMDB: {error}. If this program has it open, close it first."
        ) from None


def _can_read_every_record(data_file: str) -> bool:
    """Tries it in a child process, since a missing page crashes the reader."""
    command = [sys.executable, "-c", _READ_EVERY_RECORD, data_file]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0
