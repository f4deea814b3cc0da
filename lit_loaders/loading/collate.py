"""Stacks samples into a batch, with one copy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders.images.lazy import Array
from lit_loaders.transforms.pending_floats import PendingFloats
from lit_loaders.transforms.steps import Pixels, pixels_of

# numpy's codes for integers, floats, booleans and complex numbers.
_NUMERIC_KINDS = "iufbc"


@dataclass
class Unstacked:
    """The rows of one tensor of a batch. They are copied only once their destination is known.

    Attributes:
        rows: An array for each sample. Rows of bfloat16, which numpy lacks, are held as int16.
        dtype: The type of the tensor.
        is_pixels: True for uint8 images whose last three axes are H x W x C. The loader normalises those.
        pending: If the pixels stand for a transform's own floats, the way to each row's. They share one Conversion.
    """

    rows: Sequence[np.ndarray] | np.ndarray
    dtype: torch.dtype = torch.uint8
    is_pixels: bool = False
    pending: Sequence[PendingFloats] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.rows[0].shape

    def as_planes(self) -> "Unstacked":
        """The pixels as C x H x W."""
        return Unstacked([np.moveaxis(row, -1, -3) for row in self.rows])

    def stacked(self, out: torch.Tensor) -> torch.Tensor:
        """Copies the rows into `out`, and returns it."""
        bits = out.view(torch.int16) if out.dtype == torch.bfloat16 else out
        if isinstance(self.rows, np.ndarray):
            np.copyto(bits.numpy(), self.rows)
        else:
            np.stack(self.rows, out=bits.numpy())
        return out


def fast_collate(samples: Sequence[Any]) -> Any:
    """Stacks samples into a batch. It also works as the collate_fn of a stock DataLoader.

    Args:
        samples: Numpy arrays, PIL images, tensors or numbers, or tuples, lists and dicts of these.

    Returns:
        The same structure, holding tensors. PIL images and uint8 H x W x C or H x W arrays become uint8 N x C x H x W
        with channels-last strides.
    """
    return _collate(samples, _image_pixels, _as_tensor)


def collate_marked(samples: Sequence[Any]) -> Any:
    """Like `fast_collate`, but only values that are marked as Pixels are images, and arrays are left Unstacked."""
    return _collate(samples, _marked_pixels, lambda rows: rows)


def _as_tensor(rows: Unstacked) -> torch.Tensor:
    batch = rows.stacked(torch.empty(rows.shape, dtype=rows.dtype, device="cpu"))
    if rows.is_pixels:
        return batch.permute(0, 3, 1, 2)
    return batch


def _marked_pixels(value: Any) -> Array | None:
    return value.array if isinstance(value, Pixels) else None


def _image_pixels(value: Any) -> Array | None:
    if isinstance(value, Image.Image):
        return pixels_of(value)
    if not isinstance(value, np.ndarray) or value.dtype != np.uint8:
        return None
    if value.ndim == 2:
        return value[:, :, None]
    if value.ndim == 3 and value.shape[2] <= 4:
        return value
    return None


def _collate(
    samples: Sequence[Any], as_pixels: Callable[[Any], Array | None], stack: Callable[[Unstacked], Any]
) -> Any:
    """Collates by the type of the first sample. `as_pixels` finds the images, and `stack` finishes each array."""
    if not len(samples):
        raise UsageError("There are no samples to collate.")
    first = samples[0]
    if isinstance(first, int | float | np.number | np.bool_):
        return _collate_numbers(samples)
    first_pixels = as_pixels(first)
    if first_pixels is not None:
        return stack(_rows_of([first_pixels, *map(as_pixels, samples[1:])], is_pixels=True))
    if isinstance(first, PendingFloats):
        return stack(_pending_rows(samples))
    if isinstance(first, torch.Tensor):
        return _collate_tensors(samples, stack)
    if isinstance(first, np.ndarray) and first.dtype.kind in _NUMERIC_KINDS:
        return stack(_rows_of(samples))
    if isinstance(first, Mapping):
        if any(sample.keys() != first.keys() for sample in samples):
            raise UsageError(f"Samples have different keys: {list({tuple(sample) for sample in samples})}.")
        return {key: _collate([sample[key] for sample in samples], as_pixels, stack) for key in first}
    if isinstance(first, tuple | list):
        if any(len(sample) != len(first) for sample in samples):
            raise UsageError(f"Samples have different lengths: {sorted(set(map(len, samples)))}. Pass a collate_fn.")
        members = [_collate(column, as_pixels, stack) for column in zip(*samples, strict=True)]
        return sequence_like(first, members)
    if isinstance(first, str | bytes) or hasattr(first, "__fspath__") or all(sample is None for sample in samples):
        return list(samples)
    raise UsageTypeError(f"A {type(first).__name__} cannot be stacked into a batch. Pass a collate_fn that handles it.")


def sequence_like(template: Sequence[Any], members: list[Any]) -> Any:
    """The members in a list, tuple or named tuple of the same type as `template`."""
    sequence_type: Any = type(template)
    if hasattr(template, "_fields"):
        return sequence_type(*members)
    return sequence_type(members)


def _collate_numbers(samples: Sequence[Any]) -> torch.Tensor:
    numbers = np.array(samples)
    if numbers.dtype.kind not in _NUMERIC_KINDS:
        raise UsageTypeError(f"Samples hold numbers beside other things, such as None: {samples[:8]}.")
    if numbers.dtype.kind in "iu":
        numbers = numbers.astype(np.int64, copy=False)
    return torch.from_numpy(numbers)


def _collate_tensors(samples: Sequence[torch.Tensor], stack: Callable[[Unstacked], Any]) -> Any:
    first = samples[0]
    if first.requires_grad or first.device.type != "cpu" or first.is_sparse:  # numpy cannot view these
        _check_shapes(samples)
        return torch.stack(list(samples))
    if first.dtype == torch.bfloat16:
        bits = _rows_of([sample.bfloat16().view(torch.int16) for sample in samples])
        return stack(Unstacked(bits.rows, torch.bfloat16))
    return stack(_rows_of(samples))


def _pending_rows(samples: Sequence[Any]) -> Unstacked:
    """The rows of float images, of which the first is PendingFloats. They stay uint8 if all are converted alike."""
    conversion = samples[0].conversion
    if not all(isinstance(sample, PendingFloats) and sample.conversion == conversion for sample in samples):
        return _rows_of(samples)
    _check_shapes([sample.pixels.transpose(2, 0, 1) for sample in samples])
    return Unstacked([sample.pixels for sample in samples], is_pixels=True, pending=samples)


def _check_shapes(values: Sequence[Any]) -> None:
    shapes = dict.fromkeys(tuple(getattr(value, "shape", ())) for value in values)
    if len(shapes) > 1:
        raise UsageError(
            f"The samples of a batch have different shapes: {list(shapes)[:4]}. "
            "Let the transform give them one size, or pass a collate_fn."
        )


def _rows_of(values: Sequence[Any], is_pixels: bool = False) -> Unstacked:
    arrays = [value.numpy() if type(value) is torch.Tensor else np.asarray(value) for value in values]
    _check_shapes(arrays)
    numpy_dtype = np.result_type(*{array.dtype for array in arrays})
    torch_dtype = torch.from_numpy(np.empty(0, numpy_dtype)).dtype
    return Unstacked(arrays, torch_dtype, is_pixels)
