"""Read-only memory maps that hold no file descriptor, so that thousands of sources fit under `ulimit -n`."""

import ctypes
import functools
import mmap
import os
import weakref
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataChangedError
from lit_loaders.storage.stamps import FileVersion, stamp


@functools.cache
def _libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    library.mmap.restype = ctypes.c_void_p
    library.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    library.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    library.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return library


class MappedFile:
    """A whole file, mapped for as long as this object or an array of it lives.

    It pickles as its path, so that spawned workers share one copy. With a `version`, the file must still have it.
    """

    def __init__(self, path: str, version: FileVersion | None = None) -> None:
        self.path, self.version = path, version or FileVersion(path)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if not self.version.has(stamp(file.fileno())):
                    raise DataChangedError.of(path)
                self.size, self._inode = status.st_size, status.st_ino
                self._address = self._map(file.fileno()) if self.size else 0
        except FileNotFoundError:
            if version is None:
                raise
            raise DataChangedError.of(path, "was deleted") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedFile, (self.path, self.version)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self._address, True)}

    def array(self, dtype: Any = np.uint8, shape: tuple[int, ...] | None = None, offset: int = 0) -> np.ndarray:
        """Part of the file as an array. By default it is all of it, as bytes."""
        shape = (self.size - offset,) if shape is None else shape
        return np.ndarray(shape, dtype, np.asarray(self), offset) if all(shape) else np.empty(shape, dtype)

    def offset_of(self, array: np.ndarray) -> int:
        return int(array.ctypes.data) - self._address

    def check_unchanged(self) -> None:
        """Raises if the file was written to. If it was deleted or replaced, the map still has the old one."""
        try:
            is_same_file = os.stat(self.path).st_ino == self._inode
        except OSError:
            return
        if is_same_file and (found := stamp(self.path)) and not self.version.has(found):
            raise DataChangedError.of(self.path)

    def advise(self, advice: str, start: int = 0, stop: int | None = None) -> None:
        """Tells the system how a range will be read, where it takes such advice. `advice` is a name in `mmap`."""
        if hasattr(mmap, advice) and self.size:
            start -= start % mmap.PAGESIZE
            _libc().madvise(self._address + start, (self.size if stop is None else stop) - start, getattr(mmap, advice))

    def _map(self, descriptor: int) -> int:
        if os.name == "nt":  # Python's own map keeps a handle, of which Windows has enough
            self._own = np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
            return int(self._own.ctypes.data)
        address: int = _libc().mmap(None, self.size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), f"{self.path} cannot be mapped: {os.strerror(ctypes.get_errno())}")
        weakref.finalize(self, _libc().munmap, address, self.size).atexit = False
        return address


def file_behind(array: np.ndarray) -> MappedFile | None:
    """The mapped file that an array is a view of, if there is one."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, MappedFile) else None
