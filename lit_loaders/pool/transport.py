"""Sends any result from a worker to the trainer's process. Its arrays go through shared memory where they fit."""

import io
import pickle
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

_SMALL = 512


class SerializedBatch(NamedTuple):
    """A pickled result. `spans` has each array's place in shared memory, or its bytes; `needed` is their total size."""

    pickled: bytes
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
    """A pickler that sends tensors as numpy arrays."""

    def reducer_override(self, value: Any) -> Any:
        return _reduce(value)


class _CloudPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """The same, for results whose classes cannot be imported by name."""

    def reducer_override(self, value: Any) -> Any:
        reduced = _reduce(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


def serialize(value: Any, memory: memoryview) -> SerializedBatch:
    try:
        return _serialize(_Pickler, value, memory)
    except (pickle.PicklingError, AttributeError):  # a class that cannot be imported by name
        return _serialize(_CloudPickler, value, memory)


def _serialize(pickler: type[pickle.Pickler], value: Any, memory: memoryview) -> SerializedBatch:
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
    return SerializedBatch(stream.getvalue(), spans, used)


def deserialize(serialized: SerializedBatch, memory: memoryview, copy: bool) -> Any:
    """The result again. Without `copy`, its arrays are views that are valid only as long as `memory` is."""
    buffers: list[Any] = [memory[slice(*span)] if isinstance(span, tuple) else span for span in serialized.spans]
    return pickle.loads(serialized.pickled, buffers=[np.array(buffer) for buffer in buffers] if copy else buffers)
