"""Pickling of jobs and functions, for processes that do not inherit them through fork."""

import io
import mmap
import os
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np

from lit_loaders._base.errors import UsageTypeError
from lit_loaders.pool.messages import Job
from lit_loaders.storage.mapped_files import MappedFile, file_behind
from lit_loaders.storage.stamps import stamp

# A function and its arguments, which pickle calls in order to rebuild an object.
Reduction = tuple[Any, ...]


def pickle_jobs(jobs: Mapping[int, Job], start_method: str) -> bytes:
    """Pickles the jobs for the workers. The `start_method` is only named in the error."""
    stream = io.BytesIO()
    try:
        _JobPickler(stream).dump(dict(jobs))
    except Exception as error:
        raise UsageTypeError(
            f"The start method {start_method!r} has to pickle the data and transforms, and could not: {error}. "
            "Open files and locks on first use instead of in __init__, or on Linux pass pool={'start_method': 'fork'}."
        ) from error
    return stream.getvalue()


class _JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that sends read-only memory maps by their path, so that all workers share one copy."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            reduction = _reduce_mapped_file_array(value) or _reduce_memmap(value)
            if reduction is not None:
                return reduction
        return super().reducer_override(value)


def _reduce_mapped_file_array(array: np.ndarray) -> Reduction | None:
    """Reduces an array that lies in a MappedFile, unless the file has changed since it was mapped."""
    if not array.flags.c_contiguous:
        return None
    file = file_behind(array)
    if file is None or not file.version.has(stamp(file.path)):
        return None
    return MappedFile.array, (file, array.dtype, array.shape, file.offset_of(array))


def _reduce_memmap(array: np.ndarray) -> Reduction | None:
    """Reduces a read-only `np.memmap` whose file still exists."""
    if not isinstance(array, np.memmap) or array.mode != "r":
        return None
    is_whole_map = isinstance(array.base, mmap.mmap)  # the base of a slice is another array
    path = str(array.filename)
    if not is_whole_map or not os.path.exists(path):
        return None
    order = "F" if np.isfortran(array) else "C"
    return np.memmap, (path, array.dtype, "r", array.offset, array.shape, order)


class CloudPickled:
    """A wrapper that unpickles as its value, even a lambda or a notebook's function, which ddp_spawn cannot pickle."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> Reduction:
        try:
            pickled = pickle.dumps(self._value)
        except (pickle.PicklingError, AttributeError):
            pickled = cloudpickle.dumps(self._value)
        return pickle.loads, (pickled,)
