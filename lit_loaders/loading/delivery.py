"""From lent memory to finished tensors that are the user's to keep."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from lit_loaders.images.picture import Array
from lit_loaders.transforms.pipeline import Pixels
from lit_loaders.transforms.recognise import Statistics

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_CACHED_ELEMENTS = 1 << 15


class _OnDevice(NamedTuple):
    """uint8 N x H x W x C that has yet to be normalised."""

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


class _Recycler:
    """Reuses a batch's memory once the user has let go of it. Fresh pages cost more than filling them does."""

    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=2)

    def empty(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        block = self._spare.pop() if self._spare else None
        if block is None or block.shape != shape or block.dtype != dtype:
            block = np.empty(shape, dtype)
        # A tensor's storage holds this very view, so the view dies with the last tensor that can see it.
        lent = block.view()
        weakref.finalize(lent, self._spare.append, block).atexit = False
        return lent


class Delivery:
    """`stage` copies a batch out and starts it on its way; `finish` makes it ready for the current stream."""

    def __init__(self, device: torch.device, statistics: Statistics | None, pin: bool) -> None:
        self.device = device
        self.pin = pin and device.type in ("cpu", "cuda") and torch.cuda.is_available()
        self._statistics = statistics
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._recycler = _Recycler()
        self._coefficients: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @property
    def stages_ahead(self) -> bool:
        return self._stream is not None

    def stage(self, batch: Any) -> Any:
        if self._stream is None:
            return _map(batch, self._send), None
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return _map(batch, self._send), self._stream.record_event()

    def finish(self, staged: Any) -> Any:
        batch, copied = staged
        if copied is not None:
            torch.cuda.current_stream(self.device).wait_event(copied)
        return batch if self.device.type == "cpu" else _map(batch, self._receive)

    def hand_over(self, batch: Any) -> Any:
        """For the result of a collate_fn, which is delivered as it is."""
        from torch.utils.data._utils.pin_memory import pin_memory

        return pin_memory(batch) if self.pin else batch

    def _send(self, value: Pixels | torch.Tensor) -> Any:
        if isinstance(value, torch.Tensor):
            value = value.float() if self.device.type == "mps" and value.dtype == torch.float64 else value
            return (value.pin_memory() if self.pin and value.is_cpu else value).to(self.device, non_blocking=self.pin)
        pixels = value.array
        floats = self.device.type == "cpu" and self._statistics is not None
        # Each pinned tensor is fresh: torch keeps it from reuse until the copy from it is done.
        host = (
            torch.empty(pixels.shape, dtype=torch.float32 if floats else torch.uint8, pin_memory=True)
            if self.pin
            else torch.from_numpy(self._recycler.empty(pixels.shape, np.float32 if floats else np.uint8))
        )
        if floats:
            self._normalise_here(pixels, host.numpy())
        else:
            np.copyto(host.numpy(), pixels)
        if self.device.type == "cpu":
            return host.permute(0, 3, 1, 2)
        return _OnDevice(host.to(self.device, non_blocking=self.pin))

    def _receive(self, value: _OnDevice | torch.Tensor) -> torch.Tensor:
        tensor = value.pixels if isinstance(value, _OnDevice) else value
        if self._stream is not None:
            tensor.record_stream(torch.cuda.current_stream(self.device))
        if not isinstance(value, _OnDevice):
            return tensor
        if self._statistics is not None:
            scale, shift = self._coefficients_for(tensor.shape[3])
            tensor = tensor.float().mul_(scale).add_(shift)
        return tensor.permute(0, 3, 1, 2)

    def _normalise_here(self, pixels: Array, out: np.ndarray) -> None:
        """In pieces that stay in the cache, and with no threads to take cores from the workers."""
        width, channels = pixels.shape[2:]
        lines = max(1, _CACHED_ELEMENTS // (width * channels))
        scale, shift = (np.tile(values.numpy(), lines * width) for values in self._coefficients_for(channels))
        source, target = pixels.reshape(-1), out.reshape(-1)
        for start in range(0, len(source), len(scale)):
            piece = target[start : start + len(scale)]
            piece[:] = source[start : start + len(scale)]
            piece *= scale[: len(piece)]
            piece += shift[: len(piece)]

    def _coefficients_for(self, channels: int) -> tuple[torch.Tensor, torch.Tensor]:
        if channels not in self._coefficients:
            assert self._statistics
            mean, std = (per_channel(values, channels) for values in self._statistics)
            with torch.inference_mode(False):
                scale, shift = (
                    torch.tensor(values, dtype=torch.float32, device=self.device)
                    for values in (1 / (255 * std), -mean / std)
                )
            self._coefficients[channels] = scale, shift
        return self._coefficients[channels]


def per_channel(values: tuple[float, ...], channels: int) -> np.ndarray:
    if channels == 1 and values in (IMAGENET_MEAN, IMAGENET_STD):
        return np.array([np.mean(values)])
    if len(values) not in (1, channels):
        raise ValueError(f"mean and std need one value, or one for each of the {channels} channel(s), not {values}.")
    return np.broadcast_to(np.array(values), channels)
