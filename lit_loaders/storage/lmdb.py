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

_MOST_OPEN = 64
_WALK = """
import sys, lmdb
with lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=False).begin(buffers=True) as transaction:
    for key, record in transaction.cursor():
        bytes(record[-1:])
"""


class LmdbHandle:
    """An open LMDB that all sources of its file share, since a process cannot open one twice."""

    _shared: ClassVar["weakref.WeakValueDictionary[str, LmdbHandle]"] = weakref.WeakValueDictionary()
    # Each takes descriptors, so only the latest stay open. The oldest comes first.
    _open_ones: ClassVar["weakref.WeakKeyDictionary[LmdbHandle, None]"] = weakref.WeakKeyDictionary()
    _lock = threading.Lock()

    def __init__(self, path: str) -> None:
        self._path = path
        self._environment: Any = None
        self._owner = self._readers = 0

    @classmethod
    def of(cls, path: str) -> "LmdbHandle":
        return cls._shared.setdefault(os.path.realpath(path), cls(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return LmdbHandle.of, (self._path,)

    @contextlib.contextmanager
    def begin(self) -> Iterator[Any]:
        with self._lock:
            if self._owner != os.getpid():
                self.close()
                for idle in [handle for handle in self._open_ones if not handle._readers][:-_MOST_OPEN]:
                    idle.close()
                self._environment, self._owner, self._readers = self._open(), os.getpid(), 0
            self._open_ones.pop(self, None)
            self._open_ones[self] = None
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
        self._environment, self._owner = None, 0
        self._open_ones.pop(self, None)

    def _open(self) -> Any:
        lmdb, is_folder = import_extra("lmdb", "lmdb", "Reading an LMDB"), os.path.isdir(self._path)
        try:
            # Without a lock nothing is written beside the data.
            return lmdb.open(self._path, subdir=is_folder, readonly=True, lock=False, readahead=False)
        except lmdb.Error as error:
            raise DataError(
                f"{self._path} cannot be opened as an LMDB: {error}. If this program has it open, close it first."
            ) from None

    def check_whole(self, data_file: str) -> None:
        """Raises if the file lacks a page that is in use, since reading that would crash the process."""
        with self.begin():
            page = self._environment.stat()["psize"]
            needed, size = (self._environment.info()["last_pgno"] + 1) * page, os.path.getsize(data_file)
        # LMDB does not write free pages at the end, so only reading every record tells a short file from a cut one.
        walk = [sys.executable, "-c", _WALK, data_file]
        if size < needed and (size % page or subprocess.run(walk, capture_output=True, check=False).returncode):
            raise DataError(f"{self._path} is cut off: it has {size:,} of its {needed:,} bytes. Copy it again.")


def is_lmdb(path: str) -> bool:
    return os.path.isfile(os.path.join(path, "data.mdb")) or (path.endswith((".lmdb", ".mdb")) and os.path.isfile(path))
