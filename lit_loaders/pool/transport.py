"""Sends any result from a worker to the main process. Its arrays go through shared memory where they fit.

This uses pickle's out-of-band buffers (protocol 5), which keep the bytes of arrays apart from the pickle itself.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from lit_loaders._base.rounding import round_up

_PROTOCOL = 5
# A smaller array stays inside the pickle.
_MIN_SHARED_BYTES = 512
_ALIGNMENT = 64

# An array's (start, stop) in shared memory, or its bytes if it did not fit there.
Span = tuple[int, int] | bytearray


class SerializedBatch(NamedTuple):
    """A pickled result.

    Attributes:
        pickled: The pickle, without the bytes of its larger arrays.
        spans: The location of each of those arrays.
        needed_bytes: The bytes of shared memory that would hold them all.
    """

    pickled: bytes
    spans: list[Span]
    needed_bytes: int


def serialize(value: Any, memory: memoryview) -> SerializedBatch:
    """Pickles a result, and writes its arrays and tensors into `memory`."""
    try:
        return _serialize_with(_TensorPickler, value, memory)
    except (pickle.PicklingError, AttributeError):  # a class that cannot be imported by name
        return _serialize_with(_TensorCloudPickler, value, memory)


def deserialize(
    serialized: SerializedBatch, memory: memoryview, copy: Callable[[memoryview], memoryview] | None
) -> Any:
    """Unpickles a result. Without a function to `copy` them, its arrays are valid only as long as `memory` is."""
    buffers = []
    for span in serialized.spans:
        if isinstance(span, tuple):
            start, stop = span
            buffer = memory[start:stop]
        else:
            buffer = memoryview(span)
        buffers.append(buffer if copy is None else copy(buffer))
    return pickle.loads(serialized.pickled, buffers=buffers)


def dumps(value: Any) -> bytes:
    """An ordinary pickle, in which a tensor has only its own elements."""
    stream = io.BytesIO()
    _TensorCloudPickler(stream, _PROTOCOL).dump(value)
    return stream.getvalue()


def _serialize_with(pickler_class: type[pickle.Pickler], value: Any, memory: memoryview) -> SerializedBatch:
    stream = io.BytesIO()
    writer = _BufferWriter(memory)
    pickler_class(stream, _PROTOCOL, buffer_callback=writer.write).dump(value)
    return SerializedBatch(stream.getvalue(), writer.spans, writer.needed_bytes)


class _BufferWriter:
    """Writes a pickle's out-of-band buffers into shared memory, one after another."""

    def __init__(self, memory: memoryview) -> None:
        self._memory = memory
        self.spans: list[Span] = []
        self.needed_bytes = 0

    def write(self, buffer: pickle.PickleBuffer) -> bool:
        """Pickle's `buffer_callback`. It returns True for a buffer that should stay inside the pickle."""
        data = buffer.raw()
        if len(data) < _MIN_SHARED_BYTES:
            return True
        start = self.needed_bytes
        stop = start + len(data)
        self.needed_bytes = round_up(stop, _ALIGNMENT)
        if stop <= len(self._memory):
            self._memory[start:stop] = data
            self.spans.append((start, stop))
        else:
            self.spans.append(bytearray(data))
        return False


class _TensorPickler(pickle.Pickler):
    """A pickler that sends tensors as numpy arrays."""

    def reducer_override(self, value: Any) -> Any:
        return _reduce(value)


class _TensorCloudPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that sends tensors as numpy arrays, for classes that cannot be imported by name."""

    def reducer_override(self, value: Any) -> Any:
        reduction = _reduce(value)
        if reduction is NotImplemented:
            return super().reducer_override(value)
        return reduction


def _reduce(value: Any) -> Any:
    """Reduces a tensor or an array to contiguous bytes, which alone go out of band. Else returns NotImplemented."""
    if type(value) is torch.Tensor and value.layout == torch.strided and value.is_cpu and not value.is_quantized:
        return _reduce_tensor(value)
    if type(value) is np.ndarray and not value.flags.forc and not value.dtype.hasobject:
        # It is contiguous in neither Fortran nor C order.
        return np.asarray, (value.copy(),)
    return NotImplemented


def _reduce_tensor(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Reduces a tensor to an array of its own elements, and keeps its memory format, such as channels_last.

    torch would pickle the tensor's whole storage, which for a row of a TensorDataset is the whole dataset.
    """
    tensor = tensor.detach().resolve_conj().resolve_neg()
    strides = tensor.stride()
    memory_order = sorted(range(tensor.ndim), key=strides.__getitem__, reverse=True)
    original_order = tuple(memory_order.index(axis) for axis in range(tensor.ndim))
    contiguous = tensor.permute(memory_order).contiguous()
    if contiguous.dtype == torch.bfloat16:  # numpy lacks this type
        contiguous = contiguous.view(torch.int16)
    return _rebuild_tensor, (contiguous.numpy(), tensor.dtype, original_order)


def _rebuild_tensor(array: np.ndarray, dtype: torch.dtype, axes: tuple[int, ...]) -> torch.Tensor:
    if not array.flags.writeable:
        array = array.copy()
    return torch.from_numpy(array).view(dtype).permute(axes)
