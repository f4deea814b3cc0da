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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that sends read-only memory maps by their path."""

    def reducer_override(self, value: Any) -> Any:
        # A mapped array travels as its path, so that all workers share one copy.
        file = file_behind(value) if isinstance(value, np.ndarray) and value.flags.c_contiguous else None
        if file is not None and file.version.has(stamp(file.path)):
            return MappedFile.array, (file, value.dtype, value.shape, file.offset_of(value))
        if isinstance(value, np.memmap) and value.mode == "r" and isinstance(value.base, mmap.mmap):
            path = str(value.filename)
            if os.path.exists(path):
                order = "F" if np.isfortran(value) else "C"
                return np.memmap, (path, value.dtype, "r", value.offset, value.shape, order)
        return super().reducer_override(value)


class CloudPickled:
    """A wrapper that unpickles as its value, even a lambda or a notebook's function, which ddp_spawn cannot pickle."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return pickle.loads, (pickle.dumps(self._value),)
        except (pickle.PicklingError, AttributeError):
            return pickle.loads, (cloudpickle.dumps(self._value),)


def pickle_jobs(jobs: Mapping[int, Job], start_method: str) -> bytes:
    stream = io.BytesIO()
    try:
        _Pickler(stream).dump(dict(jobs))
    except Exception as error:
        raise UsageTypeError(
            f"The start method {start_method!r} has to pickle the data and transforms, and could not: {error}. "
            "Open files and locks on first use instead of in __init__, or pass pool={'start_method': 'fork'}."
        ) from error
    return stream.getvalue()
