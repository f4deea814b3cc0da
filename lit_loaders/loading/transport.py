"""Any result from a worker to the trainer. Its arrays go through the task's shared memory where they fit."""

import io
import pickle
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

_SMALL = 512


class Parcel(NamedTuple):
    """`spans` has each array's place in the task's memory, or its bytes. `needed` is the room that they all take."""

    skeleton: bytes
    spans: list[tuple[int, int] | bytearray]
    needed: int


def _tensor(array: np.ndarray, dtype: torch.dtype, axes: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(array if array.flags.writeable else array.copy()).view(dtype).permute(axes)


def _reduce(value: Any) -> Any:
    """torch would pickle a tensor's whole storage, which for a row of a TensorDataset is the whole dataset."""
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and value.is_cpu and not value.is_quantized:
        plain = value.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
        order = sorted(range(plain.ndim), key=plain.stride().__getitem__, reverse=True)
        dense = plain.permute(order).contiguous()
        array = (dense.view(torch.int16) if dense.dtype == torch.bfloat16 else dense).numpy()
        rebuild = _tensor, (array, plain.dtype, tuple(order.index(axis) for axis in range(plain.ndim)))
        return rebuild if type(value) is torch.Tensor else NotImplemented
    if type(value) is np.ndarray and not value.flags.forc and not value.dtype.hasobject:
        return np.asarray, (value.copy(),)
    return NotImplemented


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return _reduce(value)


class _CloudPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = _reduce(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


def pack(value: Any, memory: memoryview) -> Parcel:
    try:
        return _pack(_Pickler, value, memory)
    except (pickle.PicklingError, AttributeError):  # a class that cannot be imported by name
        return _pack(_CloudPickler, value, memory)


def _pack(pickler: type[pickle.Pickler], value: Any, memory: memoryview) -> Parcel:
    spans: list[tuple[int, int] | bytearray] = []
    used = 0

    def place(buffer: pickle.PickleBuffer) -> bool:
        nonlocal used
        data = buffer.raw()
        if len(data) < _SMALL:
            return True
        start, stop = used, used + len(data)
        used = -(-stop // 64) * 64
        if stop <= len(memory):
            memory[start:stop] = data
        spans.append((start, stop) if stop <= len(memory) else bytearray(data))
        return False

    stream = io.BytesIO()
    pickler(stream, 5, buffer_callback=place).dump(value)
    return Parcel(stream.getvalue(), spans, used)


def unpack(parcel: Parcel, memory: memoryview, copy: bool) -> Any:
    """Without `copy`, the arrays are views that last only as long as the memory is lent."""
    buffers: list[Any] = [memory[slice(*span)] if isinstance(span, tuple) else span for span in parcel.spans]
    return pickle.loads(parcel.skeleton, buffers=[np.array(buffer) for buffer in buffers] if copy else buffers)
