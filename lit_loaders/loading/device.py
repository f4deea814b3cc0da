"""Moves loaded batches to this rank's device: pinning, copying and normalising. Nothing here waits for the device."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from lit_loaders import _compat
from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.seeding import derive_seed, preserved_globals, seed_globals
from lit_loaders.diagnostics.idle_timer import Event
from lit_loaders.loading.collate import Unstacked, sequence_like
from lit_loaders.loading.erasures import BatchErasures
from lit_loaders.loading.host_memory import HostMemory
from lit_loaders.transforms.normalization import Normalization, normalize_into_planes, normalize_on_cpu, scale_and_shift
from lit_loaders.transforms.output import OutputSpec
from lit_loaders.transforms.pending_floats import PendingFloats

T = TypeVar("T")
R = TypeVar("R")

_MAX_NORMALIZATIONS = 64


class InTransfer(NamedTuple):
    """A batch on its way to the device.

    Attributes:
        batch: The batch.
        copied: On CUDA, the event at which its copy is complete.
        stays_on_host: True for the result of a collate_fn, which is delivered as it is.
    """

    batch: Any
    copied: Any = None
    stays_on_host: bool = False


class _StagedPixels(NamedTuple):
    """A marker for uint8 N x H x W x C pixels that have yet to be normalised on the device.

    Attributes:
        pixels: The pixels.
        normalization: Their mean and std, or None to leave them uint8.
        channels_last: Whether to give them channels-last strides.
        erasures: The rectangles to overwrite after that.
    """

    pixels: torch.Tensor
    normalization: Normalization | None
    channels_last: bool
    erasures: BatchErasures | None = None


def _map_tensors(value: Any, function: Callable[[Any], Any]) -> Any:
    """Applies a function to every tensor, or stand-in for one, within nested dicts, lists and tuples."""
    if isinstance(value, Unstacked | _StagedPixels | torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: _map_tensors(member, function) for key, member in value.items()}
    if isinstance(value, tuple | list):
        return sequence_like(value, [_map_tensors(member, function) for member in value])
    return value


def on_this_device(function: Callable[[T], R]) -> Callable[[T], R]:
    """Gives a function the calling thread's CUDA device. Any other thread starts on the first GPU."""
    if not torch.cuda.is_initialized():
        return function
    device = torch.cuda.current_device()

    def on_device(argument: T) -> R:
        torch.cuda.set_device(device)  # to switch back afterwards could start CUDA on that first GPU
        return function(argument)

    return on_device


class DeviceTransfer:
    """Turns batches in shared memory into tensors on one device, which the user may keep.

    `stage` copies a batch out of shared memory, on any thread. `finish` completes it on the model's thread. Pixels
    travel to a device as uint8, and are normalised there. On CUDA, `stage` also starts that copy, on a stream of its
    own. Other devices, such as MPS, must not be used by two threads.

    Args:
        device: The device to deliver to.
        output: The normalisation and the strides for uint8 images.
        pin: Whether to use pinned memory.
        may_use_cuda: True if the model may move CPU batches to a GPU. They are then pinned, once CUDA has been started.
        memory: The allocator of CPU tensors, if it is to outlive this object.
    """

    def __init__(
        self, device: torch.device, output: OutputSpec, pin: bool, may_use_cuda: bool, memory: HostMemory | None = None
    ) -> None:
        self.device = device
        self._normalization = output.uint8_normalization
        self._channels_last = output.channels_last
        self._pin = pin
        self._may_use_cuda = may_use_cuda
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._memory = memory or HostMemory()
        self._coefficients_on_device: dict[tuple[Normalization, int], torch.Tensor] = {}

    def mark(self) -> Event | None:
        """An event that the GPU reaches when it has done all the work that is queued now. None if no GPU is in use."""
        if not self._uses_cuda:
            return None
        event: Event = self._model_stream().record_event(torch.cuda.Event(enable_timing=True))
        return event

    def stage(self, batch: Any) -> InTransfer:
        """Copies a batch out of shared memory. On CUDA, it also starts the copy to the device."""
        if self._copy_stream is None:
            return InTransfer(_map_tensors(batch, self._send))
        with torch.cuda.stream(self._copy_stream):  # this also selects the stream's device
            batch = _map_tensors(batch, self._send)
            return InTransfer(batch, self._copy_stream.record_event())

    def stage_collated(self, batch: Any) -> InTransfer:
        """Like `stage`, for the result of a collate_fn. That is only pinned."""
        if self._pins:
            with torch.cuda.stream(self._copy_stream):
                batch = pin_memory(batch)
        return InTransfer(batch, stays_on_host=True)

    def finish(self, staged: InTransfer) -> tuple[Any, Event | None]:
        """Makes a staged batch ready for use on the model's stream. Returns it, and a `mark` of its arrival."""
        if staged.copied is not None:
            self._model_stream().wait_event(staged.copied)
        arrived = self.mark()
        if staged.stays_on_host or self.device.type == "cpu":
            return staged.batch, arrived
        return _map_tensors(staged.batch, self._receive), arrived

    def transformed(self, batch: Any, transform: Callable[..., Any], seed: int) -> Any:
        """Applies a batch_transform, with the host's and the device's generators seeded for this batch alone."""
        if not isinstance(batch, tuple | list):
            raise UsageTypeError(
                f"batch_transform needs batches such as (images, labels), not a {type(batch).__name__}."
            )
        images_and_labels = batch[:2]
        other_members = batch[2:]
        seed = derive_seed(seed, "batch transform")
        with preserved_globals(), contextlib.ExitStack() as stack:
            seed_globals(seed)
            if self.device.type == "cuda":
                stack.enter_context(torch.random.fork_rng([self.device]))
                stack.enter_context(torch.cuda.device(self.device))
                torch.cuda.manual_seed(seed)
            result = transform(*images_and_labels)
            if not isinstance(result, Mapping | torch.Tensor):
                return (*result, *other_members)
        if other_members:
            return (result, *other_members)
        return result

    @property
    def _uses_cuda(self) -> bool:
        if self._copy_stream is not None:
            return True
        return self.device.type == "cpu" and self._may_use_cuda and torch.cuda.is_initialized()

    @property
    def _pins(self) -> bool:
        return self._pin and self._uses_cuda

    def _model_stream(self) -> Any:
        device = self.device if self._copy_stream else None
        return torch.cuda.current_stream(device)

    def _send(self, value: Unstacked | torch.Tensor) -> torch.Tensor | _StagedPixels:
        if isinstance(value, torch.Tensor):
            if self._pins and value.is_cpu:
                value = value.pin_memory()
            return self._start_copy(value)
        if value.is_pixels and self.device.type == "cpu":
            return self._finish_on_cpu(value)
        on_host = value.stacked(self._host_tensor(value.shape, value.dtype))
        sent = self._start_copy(on_host)
        if value.is_pixels:
            return self._with_closing_steps(sent, value.pending)
        return sent

    def _start_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._copy_stream is None:
            return tensor
        return self._to_device(tensor)

    def _with_closing_steps(self, pixels: torch.Tensor, pending: Sequence[PendingFloats]) -> _StagedPixels:
        if not pending:
            return _StagedPixels(pixels, self._normalization, self._channels_last)
        erasures = BatchErasures.of(pending)
        if erasures is not None:
            erasures = erasures._replace(values=self._send(erasures.values))  # type: ignore[arg-type]
        return _StagedPixels(pixels, pending[0].conversion.normalization, False, erasures)

    def _finish_on_cpu(self, pixels: Unstacked) -> torch.Tensor:
        """N x C x H x W images, which are normalised during their one copy."""
        if pixels.pending:
            count, height, width, channels = pixels.shape
            images = self._host_tensor((count, channels, height, width), torch.float32)
            for pending, floats in zip(pixels.pending, images.numpy(), strict=True):
                pending.write(floats)
            return images

        in_memory_order = pixels if self._channels_last else pixels.as_planes()
        if self._normalization is None:
            images = in_memory_order.stacked(self._host_tensor(in_memory_order.shape, torch.uint8))
        else:
            images = self._host_tensor(in_memory_order.shape, torch.float32)
            normalize = normalize_on_cpu if self._channels_last else normalize_into_planes
            normalize(pixels.rows, self._normalization, images.numpy())
        if self._channels_last:
            return images.movedim(-1, -3)
        return images

    def _to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.device.type == "mps" and tensor.dtype == torch.float64:  # MPS has no doubles
            tensor = tensor.float()
        return tensor.to(self.device, non_blocking=self._copy_stream is not None)

    def _host_tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return self._memory.tensor(shape, dtype, self._pins)

    def _receive(self, value: _StagedPixels | torch.Tensor) -> torch.Tensor:
        if not isinstance(value, _StagedPixels):
            return self._finish_copy(value)
        images = self._finish_copy(value.pixels)
        if value.normalization is not None:
            scale, shift = self._coefficients(value.normalization, channels=images.shape[-1])
            images = torch.addcmul(shift, images, scale)
        images = images.movedim(-1, -3)
        if not value.channels_last:
            images = images.contiguous()
        if value.erasures is not None:
            value.erasures._replace(values=self._finish_copy(value.erasures.values)).apply(images)
        return images

    def _finish_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._copy_stream is None:
            return self._to_device(tensor)
        # Its memory belongs to the copy stream, which must not use it again until the model's stream is done with it.
        tensor.record_stream(self._model_stream())
        return tensor

    def _coefficients(self, normalization: Normalization, channels: int) -> torch.Tensor:
        """The scale and the shift of each channel, on the device."""
        key = (normalization, channels)
        if key not in self._coefficients_on_device:
            if len(self._coefficients_on_device) == _MAX_NORMALIZATIONS:
                self._coefficients_on_device.clear()
            with torch.inference_mode(False):  # they outlive a validation pass
                on_host = torch.from_numpy(scale_and_shift(normalization, channels))
                self._coefficients_on_device[key] = self._to_device(on_host)
        return self._coefficients_on_device[key]


_compat.serve_old_names(__name__)
