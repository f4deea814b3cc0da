"""Float tensors that were made for a user's code. If it returns one unchanged, its uint8 pixels are sent instead."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torchvision import tv_tensors

from lit_loaders.transforms.pending_floats import PendingFloats
from lit_loaders.transforms.steps import map_members


class MadeFloats:
    """The tensors that `make_tensor` has made for one sample."""

    def __init__(self) -> None:
        # Each tensor is held, so that its id stays its own.
        self._by_id: dict[int, tuple[torch.Tensor, PendingFloats]] = {}

    def add(self, tensor: torch.Tensor, pending: PendingFloats) -> None:
        self._by_id[id(tensor)] = tensor, pending

    def deferred_in(self, sample: Any) -> Any:
        """The sample with PendingFloats in place of each tensor that is as it was made. It then forgets them."""
        if not self._by_id:
            return sample
        sample = map_members(sample, self._deferred)
        self._by_id = {}
        return sample

    def _deferred(self, value: Any) -> Any:
        if id(value) not in self._by_id or value.requires_grad or value.dtype != torch.float32 or value.ndim != 3:
            return value
        _, pending = self._by_id[id(value)]
        # A tensor's version counter misses changes through `.numpy()` and `.data`, so only its values can tell.
        if pending.equals(value.numpy()):
            return pending
        return value


_CURRENT: ContextVar[MadeFloats | None] = ContextVar("made_floats", default=None)


@contextlib.contextmanager
def tracking_floats() -> Iterator[MadeFloats]:
    """Collects the tensors that `make_tensor` makes within the context."""
    made_floats = MadeFloats()
    token = _CURRENT.set(made_floats)
    try:
        yield made_floats
    finally:
        _CURRENT.reset(token)


def make_tensor(pending: PendingFloats, channels_last: bool = False, is_tv_image: bool = False) -> torch.Tensor:
    """Computes the floats as a C x H x W tensor."""
    tensor = torch.from_numpy(pending.compute(channels_last))
    if is_tv_image:
        tensor = tv_tensors.Image(tensor)
    made_floats = _CURRENT.get()
    if made_floats is not None:
        made_floats.add(tensor, pending)
    return tensor
