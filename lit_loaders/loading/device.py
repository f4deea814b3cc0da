"""Moves loaded batches to this rank's device: pinning, copying and normalising. Nothing here waits for the device."""

import contextlib
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils.pin_memory import pin_memory

from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.seeding import derive, preserved_globals, seed_globals
from lit_loaders.diagnostics.idle_timer import Event
from lit_loaders.loading.collate import Unstacked
from lit_loaders.transforms.normalization import Normalization, normalize_into_planes, normalize_on_cpu, scale_and_shift

# Above this size, the allocator takes fresh pages from the system, which cost more than the copy into them.
_WORTH_RECYCLING = 1 << 16


class _OnDevice(NamedTuple):
    """A marker for uint8 N x H x W x C pixels that are on the device and have yet to be normalised."""

    pixels: torch.Tensor


class PixelFormat(NamedTuple):
    """The form in which pixels are delivered: floats or, without a `normalization`, uint8; and their strides."""

    normalization: Normalization | None
    channels_last: bool = True


def _map(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Unstacked | _OnDevice | torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _map(member, change) for key, member in value.items()}
    if isinstance(value, tuple | list):
        members: Iterator[Any] = (_map(member, change) for member in value)
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
    return value


class DeviceTransfer:
    """The path from shared memory to finished tensors on one device, which are the user's to keep.

    Batches for the CPU are pinned too if the model `may_use_cuda`, but only once something else has started CUDA.
    """

    def __init__(self, device: torch.device, pixel_format: PixelFormat, pin: bool, may_use_cuda: bool) -> None:
        self.device = device
        self._normalization, self._channels_last = pixel_format
        self._pin, self._may_use_cuda = pin, may_use_cuda
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._spare: deque[np.ndarray] = deque(maxlen=4)
        self._coefficients: dict[int, torch.Tensor] = {}

    @property
    def stages_ahead(self) -> bool:
        return self._stream is not None

    @property
    def _uses_cuda(self) -> bool:
        feeds_cuda = self.device.type == "cpu" and self._may_use_cuda and torch.cuda.is_initialized()
        return self._stream is not None or feeds_cuda

    def mark(self) -> Event | None:
        """An event that the GPU reaches when it has done all that is queued now. None if no GPU is in use."""
        if not self._uses_cuda:
            return None
        event: Event = self._current_stream().record_event(torch.cuda.Event(enable_timing=True))
        return event

    def stage(self, batch: Any) -> tuple[Any, Any]:
        """Copies a batch out of shared memory, and starts its copy to the device."""
        if self._stream is None:
            return _map(batch, self._send), None
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return _map(batch, self._send), self._stream.record_event()

    def finish(self, staged: tuple[Any, Any]) -> tuple[Any, Event | None]:
        """Makes a staged batch ready for use on the current stream, and marks the moment at which it has arrived."""
        batch, copied = staged
        if copied is not None:
            self._current_stream().wait_event(copied)
        arrived = self.mark()
        return batch if self.device.type == "cpu" else _map(batch, self._receive), arrived

    def pinned(self, batch: Any) -> tuple[Any, Event | None]:
        """The same for the result of a collate_fn, which is pinned but otherwise delivered as it is."""
        with torch.cuda.device(self.device) if self._stream else contextlib.nullcontext():
            return pin_memory(batch) if self._pin and self._uses_cuda else batch, self.mark()

    def transformed(self, batch: Any, transform: Callable[..., Any], seed: int) -> Any:
        """Applies a batch_transform, with the host's and the device's generators seeded for this batch alone."""
        if not isinstance(batch, tuple | list):
            raise UsageTypeError(
                f"batch_transform needs batches such as (images, labels), not a {type(batch).__name__}."
            )
        seed = derive(seed, "batch transform")
        with preserved_globals(), contextlib.ExitStack() as stack:
            seed_globals(seed)
            if self.device.type == "cuda":
                stack.enter_context(torch.random.fork_rng([self.device]))
                stack.enter_context(torch.cuda.device(self.device))
                torch.cuda.manual_seed(seed)
            result = transform(*batch[:2])
            if isinstance(result, Mapping | torch.Tensor):
                return (result, *batch[2:]) if batch[2:] else result
            return (*result, *batch[2:])

    def _current_stream(self) -> Any:
        return torch.cuda.current_stream(self.device if self._stream else None)

    def _send(self, value: Unstacked | torch.Tensor) -> torch.Tensor | _OnDevice:
        if isinstance(value, torch.Tensor):
            return self._moved(value.pin_memory() if self._pin and self._uses_cuda and value.is_cpu else value)
        if value.is_pixels and self.device.type == "cpu":
            return self._finished_on_cpu(value)
        moved = self._moved(value.stacked(self._empty(value.shape, value.dtype)))
        return _OnDevice(moved) if value.is_pixels else moved

    def _finished_on_cpu(self, pixels: Unstacked) -> torch.Tensor:
        laid_out = pixels if self._channels_last else pixels.as_planes()
        if self._normalization is None:
            host = laid_out.stacked(self._empty(laid_out.shape, torch.uint8))
        else:
            host = self._empty(laid_out.shape, torch.float32)
            normalize = normalize_on_cpu if self._channels_last else normalize_into_planes
            normalize(pixels.rows, self._normalization, host.numpy())
        return host.movedim(-1, -3) if self._channels_last else host

    def _moved(self, host: torch.Tensor) -> torch.Tensor:
        host = host.float() if self.device.type == "mps" and host.dtype == torch.float64 else host
        return host.to(self.device, non_blocking=self._stream is not None)

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Host memory for one member of a batch. Where it can be, it is that of a batch that the user has dropped."""
        size, pin = math.prod(shape) * dtype.itemsize, self._pin and self._uses_cuda
        # torch recycles pinned memory itself, once the copy from it is done.
        if pin or size < _WORTH_RECYCLING:
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pin)
        for _ in range(len(self._spare)):
            if len(block := self._spare.popleft()) == size:
                break
            self._spare.append(block)
        else:
            block = np.empty(size, np.uint8)
        # A tensor's storage holds this very view, so the view dies with the last tensor that can see it.
        view = block.view()
        weakref.finalize(view, self._spare.append, block).atexit = False
        return torch.from_numpy(view).view(dtype).view(shape)

    def _receive(self, value: _OnDevice | torch.Tensor) -> torch.Tensor:
        tensor = value.pixels if isinstance(value, _OnDevice) else value
        if self._stream is not None:
            tensor.record_stream(self._current_stream())
        if not isinstance(value, _OnDevice):
            return tensor
        if self._normalization is not None:
            if (channels := tensor.shape[-1]) not in self._coefficients:
                with torch.inference_mode(False):  # they outlive a validation pass
                    coefficients = torch.from_numpy(scale_and_shift(self._normalization, channels))
                    self._coefficients[channels] = self._moved(coefficients)
            scale, shift = self._coefficients[channels]
            tensor = torch.addcmul(shift, tensor, scale)
        return tensor.movedim(-1, -3) if self._channels_last else tensor.movedim(-1, -3).contiguous()
