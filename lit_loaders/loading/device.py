"""Moves loaded batches to this rank's device: pinning, copying and normalising."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils.pin_memory import pin_memory

from lit_loaders.seeding import derive, preserved_globals, seed_globals
from lit_loaders.transforms.normalization import Normalization, normalize_on_cpu, scale_and_shift
from lit_loaders.transforms.pipeline import Pixels


class _OnDevice(NamedTuple):
    """A marker for uint8 N x H x W x C pixels that are on the device and have yet to be normalised."""

    pixels: torch.Tensor


def _map(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Pixels | _OnDevice | torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _map(member, change) for key, member in value.items()}
    if isinstance(value, tuple | list):
        members: Iterator[Any] = (_map(member, change) for member in value)
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
    return value


class DeviceTransfer:
    """The path from shared memory to finished tensors on one device, which are the user's to keep."""

    def __init__(self, device: torch.device, normalization: Normalization | None, pin: bool) -> None:
        self.device = device
        self.pin = pin and device.type in ("cpu", "cuda") and torch.cuda.is_available()
        self._normalization = normalization
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._spare: deque[np.ndarray] = deque(maxlen=2)
        self._coefficients: dict[int, torch.Tensor] = {}

    @property
    def stages_ahead(self) -> bool:
        return self._stream is not None

    def stage(self, batch: Any) -> Any:
        """Copies a batch out of shared memory, and starts its copy to the device."""
        if self._stream is None:
            return _map(batch, self._send), None
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return _map(batch, self._send), self._stream.record_event()

    def finish(self, staged: Any) -> Any:
        """Makes a staged batch ready for use on the current stream."""
        batch, copied = staged
        if copied is not None:
            torch.cuda.current_stream(self.device).wait_event(copied)
        return batch if self.device.type == "cpu" else _map(batch, self._receive)

    def pinned(self, batch: Any) -> Any:
        """The result of a collate_fn, which is pinned but otherwise delivered as it is."""
        return pin_memory(batch) if self.pin else batch

    def transformed(self, batch: Any, transform: Callable[..., Any], seed: int) -> tuple[Any, ...]:
        """Applies a batch_transform, with the host's and the device's generators seeded for this batch alone."""
        if not isinstance(batch, tuple | list):
            raise TypeError(f"batch_transform needs batches such as (images, labels), not a {type(batch).__name__}.")
        seed = derive(seed, "batch transform")
        with preserved_globals(), contextlib.ExitStack() as stack:
            seed_globals(seed)
            if self.device.type == "cuda":
                stack.enter_context(torch.random.fork_rng([self.device]))
                stack.enter_context(torch.cuda.device(self.device))
                torch.cuda.manual_seed(seed)
            return (*transform(*batch[:2]), *batch[2:])

    def _send(self, value: Pixels | torch.Tensor) -> Any:
        if isinstance(value, torch.Tensor):
            value = value.float() if self.device.type == "mps" and value.dtype == torch.float64 else value
            return (value.pin_memory() if self.pin and value.is_cpu else value).to(self.device, non_blocking=self.pin)
        pixels = value.array
        floats = self.device.type == "cpu" and self._normalization is not None
        # Each pinned tensor is fresh: torch keeps it from reuse until the copy from it is done.
        host = (
            torch.empty(pixels.shape, dtype=torch.float32 if floats else torch.uint8, pin_memory=True)
            if self.pin
            else torch.from_numpy(self._recycled(pixels.shape, np.float32 if floats else np.uint8))
        )
        if floats and self._normalization:
            normalize_on_cpu(pixels, self._normalization, host.numpy())
        else:
            np.copyto(host.numpy(), pixels)
        if self.device.type == "cpu":
            return host.permute(0, 3, 1, 2)
        return _OnDevice(host.to(self.device, non_blocking=self.pin))

    def _recycled(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        """An empty array, in the memory of a batch that the user has dropped. Fresh pages cost more than a copy."""
        block = self._spare.pop() if self._spare else None
        if block is None or block.shape != shape or block.dtype != dtype:
            block = np.empty(shape, dtype)
        # A tensor's storage holds this very view, so the view dies with the last tensor that can see it.
        view = block.view()
        weakref.finalize(view, self._spare.append, block).atexit = False
        return view

    def _receive(self, value: _OnDevice | torch.Tensor) -> torch.Tensor:
        tensor = value.pixels if isinstance(value, _OnDevice) else value
        if self._stream is not None:
            tensor.record_stream(torch.cuda.current_stream(self.device))
        if not isinstance(value, _OnDevice):
            return tensor
        if self._normalization is not None:
            if (channels := tensor.shape[3]) not in self._coefficients:
                with torch.inference_mode(False):  # they outlive a validation pass
                    coefficients = scale_and_shift(self._normalization, channels)
                    self._coefficients[channels] = torch.tensor(coefficients, device=self.device)
            scale, shift = self._coefficients[channels]
            tensor = tensor.float().mul_(scale).add_(shift)
        return tensor.permute(0, 3, 1, 2)
