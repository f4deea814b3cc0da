"""torch's `default_collate` in two steps, so that several workers can share one batch.

Each worker collates its samples into a part, which has a column wherever the batch will have a tensor. The main
process then joins the parts. Both steps go through torch's own `collate`, which decides the batch's structure.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as torch_collate
from torchvision import tv_tensors

from lit_loaders.transforms.pending_floats import PendingFloats

# Tensors below this size are stacked in the worker, since a copy costs less than sending each by itself.
_STACKED_BELOW_BYTES = 1 << 17

Allocate = Callable[[tuple[int, ...], torch.dtype], torch.Tensor]


class _Values:
    """A column of numbers or strings, which are left as they are."""

    def __init__(self, values: Sequence[Any], **_: Any) -> None:
        self.values = values


class _Tensors:
    """A column of tensors or arrays. Each of its `blocks` is some rows as one tensor, or one row as PendingFloats."""

    def __init__(self, values: Sequence[Any], **_: Any) -> None:
        first = values[0]
        if isinstance(first, np.ndarray):
            values = [torch.as_tensor(value) for value in values]
            first = values[0]
        self.blocks: list[torch.Tensor | PendingFloats]
        if isinstance(first, torch.Tensor) and first.nbytes < _STACKED_BELOW_BYTES:
            self.blocks = [_plain(torch.stack(list(values)))]
        else:
            self.blocks = [value if isinstance(value, PendingFloats) else _plain(value)[None] for value in values]


_COLUMNS: dict[Any, Callable[..., Any]] = {
    torch.Tensor: _Tensors,
    np.ndarray: _Tensors,
    PendingFloats: _Tensors,
    **dict.fromkeys((int, float, str, bytes, np.bool_, np.number), _Values),
}


def can_collate_in_parts(collate_fn: object) -> bool:
    """Whether a collate_fn is `default_collate`, with none of the user's functions for particular types."""
    functions = torch_collate.default_collate_fn_map.values()
    has_only_torchs = all(getattr(function, "__module__", None) == torch_collate.__name__ for function in functions)
    return collate_fn is torch_collate.default_collate and has_only_torchs


def collate_part(samples: list[Any]) -> Any:
    """Some samples of a batch as one part. It raises for any that `join_parts` cannot collate as torch does."""
    return torch_collate.collate(samples, collate_fn_map=_COLUMNS)


def join_parts(parts: list[Any], allocate: Allocate) -> Any:
    """The batch of all the parts' samples. It shares no memory with them."""
    joins: dict[Any, Callable[..., Any]] = {
        _Values: _join_values,
        _Tensors: functools.partial(_join_tensors, allocate=allocate),
    }
    return torch_collate.collate(parts, collate_fn_map=joins)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, tv_tensors.TVTensor):  # stacking these gives a plain tensor too
        tensor = tensor.as_subclass(torch.Tensor)
    is_dense = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized
    if type(tensor) is not torch.Tensor or not is_dense or not tensor.is_cpu or tensor.requires_grad:
        raise TypeError("only plain CPU tensors are joined")
    return tensor


def _join_values(columns: Sequence[_Values], **_: Any) -> Any:
    # Strings are delivered in the very sequence that they are given in, which is a tuple or a list.
    sequence_type: Any = type(columns[0].values)
    values = itertools.chain.from_iterable(column.values for column in columns)
    return torch_collate.default_collate(sequence_type(values))


def _join_tensors(columns: Sequence[_Tensors], allocate: Allocate, **_: Any) -> torch.Tensor:
    blocks = [block for column in columns for block in column.blocks]
    layouts = [_layout(block) for block in blocks]
    row_layouts = {(shape[1:], dtype) for shape, dtype in layouts}
    if len(row_layouts) > 1:
        raise ValueError("the rows differ in shape or type")
    ((row_shape, dtype),) = row_layouts
    lengths = [shape[0] for shape, _ in layouts]
    batch = allocate((sum(lengths), *row_shape), dtype)

    # numpy copies in one thread, where torch's threads would take cores from the workers.
    out = _as_array(batch)
    start = 0
    for block, length in zip(blocks, lengths, strict=True):
        if isinstance(block, PendingFloats):
            block.write(out[start])
        else:
            out[start : start + length] = _as_array(block)
        start += length
    return batch


def _layout(block: torch.Tensor | PendingFloats) -> tuple[tuple[int, ...], torch.dtype]:
    if isinstance(block, PendingFloats):
        height, width, channels = block.pixels.shape
        return (1, channels, height, width), torch.float32
    return tuple(block.shape), block.dtype


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:  # numpy lacks this type
        tensor = tensor.view(torch.int16)
    return tensor.numpy()
