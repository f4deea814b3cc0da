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

_MAP_FAILED = ctypes.c_void_p(-1).value


@functools.cache
def _libc() -> ctypes.CDLL:
    """The C library, whose `mmap` is used because Python's keeps a descriptor for each map."""
    library = ctypes.CDLL(None, use_errno=True)
    library.mmap.restype = ctypes.c_void_p
    library.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    library.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    library.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return library


class MappedFile:
    """A whole file, mapped for as long as this object or one of its arrays lives.

    It pickles as its path and version, so that spawned workers map the same file and do not copy it.

    Attributes:
        path: The file's path.
        version: The version that the file must have. By default it is the file's version when it is mapped.
        size: The file's size in bytes.
    """

    def __init__(self, path: str, version: FileVersion | None = None) -> None:
        self.path = path
        self.version = version or FileVersion(path)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if not self.version.has(stamp(file.fileno())):
                    raise DataChangedError.of(path)
                self.size = status.st_size
                self._inode = status.st_ino
                self._address = self._map(file.fileno())
        except FileNotFoundError:
            if version is None:
                raise
            raise DataChangedError.of(path, "was deleted") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedFile, (self.path, self.version)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Lets numpy view the map as bytes. Such an array keeps this object alive, as its `base`."""
        is_read_only = True
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self._address, is_read_only)}

    def array(self, dtype: Any = np.uint8, shape: tuple[int, ...] | None = None, offset: int = 0) -> np.ndarray:
        """A view of part of the file. By default it is the whole file, as bytes."""
        if shape is None:
            shape = (self.size - offset,)
        if 0 in shape:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, buffer=np.asarray(self), offset=offset)

    def offset_of(self, array: np.ndarray) -> int:
        """The position in the file at which a view of it starts."""
        return int(array.ctypes.data) - self._address

    def check_unchanged(self) -> None:
        """Raises if the file was written to. Deleting or replacing it does no harm: the map keeps the old file."""
        try:
            was_replaced = os.stat(self.path).st_ino != self._inode
        except OSError:
            return
        if was_replaced:
            return
        current_stamp = stamp(self.path)
        if current_stamp is not None and not self.version.has(current_stamp):
            raise DataChangedError.of(self.path)

    def advise(self, advice: str, start: int = 0, stop: int | None = None) -> None:
        """Calls `madvise` on a range, if the platform has this `advice`, which is the name of a constant in `mmap`."""
        if not hasattr(mmap, advice) or not self.size:
            return
        if stop is None:
            stop = self.size
        page_start = start - start % mmap.PAGESIZE
        _libc().madvise(self._address + page_start, stop - page_start, getattr(mmap, advice))

    def _map(self, descriptor: int) -> int:
        """Maps the file, and returns its address. An empty file cannot be mapped, and gets the address 0."""
        if not self.size:
            return 0
        if os.name == "nt":  # Python's own map keeps a handle, of which Windows has enough
            python_map = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            self._own = np.frombuffer(python_map, np.uint8)
            return int(self._own.ctypes.data)
        address: int = _libc().mmap(None, self.size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == _MAP_FAILED:
            error_number = ctypes.get_errno()
            raise OSError(error_number, f"{self.path} cannot be mapped: {os.strerror(error_number)}")
        unmap = weakref.finalize(self, _libc().munmap, address, self.size)
        unmap.atexit = False  # arrays may still be read while the interpreter exits
        return address


def file_behind(array: np.ndarray) -> MappedFile | None:
    """The mapped file that an array is a view of, if there is one."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, MappedFile):
        return base
    return None
