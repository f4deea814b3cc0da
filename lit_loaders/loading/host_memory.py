"""CPU memory for batches. It is used again once the user has dropped the batch."""

import contextlib
import math
import weakref
from collections import deque

import numpy as np
import torch

# Above this size, the allocator takes fresh pages from the system, which cost more than the copy into them.
_WORTH_RECYCLING_BYTES = 1 << 16
_MAX_SPARE_BUFFERS = 4
# A buffer may serve a smaller batch, such as the last of an epoch, if it is at most this many times as large.
_MAX_OVERSIZE = 2


class HostMemory:
    """An allocator of uninitialised CPU tensors and buffers, for one loader."""

    def __init__(self) -> None:
        self._spare_buffers: deque[np.ndarray] = deque(maxlen=_MAX_SPARE_BUFFERS)

    def tensor(self, shape: tuple[int, ...], dtype: torch.dtype, pin: bool) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        # torch recycles pinned memory itself, once the copy from it is done.
        if pin or size < _WORTH_RECYCLING_BYTES:
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pin)
        return torch.from_numpy(self._recycled(size)).view(dtype).view(shape)

    def copy_of(self, data: memoryview) -> memoryview:
        if len(data) < _WORTH_RECYCLING_BYTES:
            return np.array(data).data
        copy = self._recycled(len(data))
        copy[:] = data
        # An array made of this memoryview holds `copy`. One made of `copy` itself would hold only its base.
        return copy.data

    def _recycled(self, size: int) -> np.ndarray:
        """An array of bytes, whose memory becomes a spare buffer when this very array dies."""
        buffer = self._take_buffer(size)
        view = buffer[:size]
        weakref.finalize(view, self._spare_buffers.append, buffer).atexit = False
        return view

    def _take_buffer(self, size: int) -> np.ndarray:
        # A finaliser or another thread may change the deque at any moment, so it is rotated and never iterated over.
        with contextlib.suppress(IndexError):
            for _ in range(len(self._spare_buffers)):
                buffer = self._spare_buffers.popleft()
                if size <= len(buffer) <= size * _MAX_OVERSIZE:
                    return buffer
                self._spare_buffers.append(buffer)
        return np.empty(size, np.uint8)
