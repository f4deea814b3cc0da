"""Stacks samples into a batch, with one copy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders.images.lazy import Array
from lit_loaders.transforms.steps import Pixels, pixels_of


@dataclass
class Unstacked:
    """The rows of one member of a batch, which are copied only once their destination is known.

    Rows of bfloat16, which numpy lacks, are held as int16. Those that `is_pixels` are uint8, ending in H x W x C.
    """

    rows: Sequence[np.ndarray] | np.ndarray
    dtype: torch.dtype = torch.uint8
    is_pixels: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.rows[0].shape

    def as_planes(self) -> "Unstacked":
        """Pixels as C x H x W."""
        return Unstacked([np.moveaxis(row, -1, -3) for row in self.rows])

    def stacked(self, out: torch.Tensor) -> torch.Tensor:
        target = (out.view(torch.int16) if out.dtype == torch.bfloat16 else out).numpy()
        if isinstance(self.rows, np.ndarray):
            np.copyto(target, self.rows)
        else:
            np.stack(self.rows, out=target)
        return out


def fast_collate(samples: Sequence[Any]) -> Any:
    """Stacks samples into a batch. It also works as the collate_fn of a stock DataLoader.

    Args:
        samples: Numpy arrays, PIL images, tensors or numbers, or tuples, lists and dicts of these.

    Returns:
        The same structure, holding tensors. PIL images and uint8 H x W x C or H x W arrays become uint8 N x C x H x W
        with channels-last strides.
    """
    return _collate(samples, _image_pixels, _stacked)


def collate_marked(samples: Sequence[Any]) -> Any:
    """As `fast_collate`, but images are those that are marked as Pixels, and arrays are left Unstacked."""
    return _collate(samples, lambda value: value.array if isinstance(value, Pixels) else None, lambda rows: rows)


def _stacked(rows: Unstacked) -> torch.Tensor:
    batch = rows.stacked(torch.empty(rows.shape, dtype=rows.dtype, device="cpu"))
    return batch.permute(0, 3, 1, 2) if rows.is_pixels else batch


def _image_pixels(value: Any) -> Array | None:
    if isinstance(value, Image.Image):
        return pixels_of(value)
    is_array = isinstance(value, np.ndarray) and value.dtype == np.uint8
    if is_array and (value.ndim == 2 or (value.ndim == 3 and value.shape[2] <= 4)):
        return np.reshape(value, (*value.shape[:2], -1))
    return None


def _collate(
    samples: Sequence[Any], as_pixels: Callable[[Any], Array | None], stack: Callable[[Unstacked], Any]
) -> Any:
    if not len(samples):
        raise UsageError("There are no samples to collate.")
    first = samples[0]
    if isinstance(first, int | float | np.number | np.bool_):
        numbers = np.array(samples)
        if numbers.dtype.kind not in "iufbc":
            raise UsageTypeError(f"Samples hold numbers beside other things, such as None: {samples[:8]}.")
        return torch.from_numpy(numbers.astype(np.int64, copy=False) if numbers.dtype.kind in "iu" else numbers)
    if (first_pixels := as_pixels(first)) is not None:
        return stack(_rows_of([first_pixels, *map(as_pixels, samples[1:])], is_pixels=True))
    if isinstance(first, torch.Tensor):
        if first.requires_grad or first.device.type != "cpu" or first.is_sparse:
            _check_shapes(samples)
            return torch.stack(list(samples))
        if first.dtype == torch.bfloat16:
            bits = _rows_of([sample.bfloat16().view(torch.int16) for sample in samples])
            return stack(Unstacked(bits.rows, torch.bfloat16))
        return stack(_rows_of(samples))
    if isinstance(first, np.ndarray) and first.dtype.kind in "iufbc":
        return stack(_rows_of(samples))
    if isinstance(first, Mapping):
        if any(sample.keys() != first.keys() for sample in samples):
            raise UsageError(f"Samples have different keys: {list({tuple(sample) for sample in samples})}.")
        return {key: _collate([sample[key] for sample in samples], as_pixels, stack) for key in first}
    if isinstance(first, tuple | list):
        if any(len(sample) != len(first) for sample in samples):
            raise UsageError(f"Samples have different lengths: {sorted(set(map(len, samples)))}. Pass a collate_fn.")
        members = [_collate(column, as_pixels, stack) for column in zip(*samples, strict=True)]
        return type(first)(*members) if hasattr(first, "_fields") else type(first)(members)
    if isinstance(first, str | bytes) or hasattr(first, "__fspath__") or all(sample is None for sample in samples):
        return list(samples)
    raise UsageTypeError(f"A {type(first).__name__} cannot be stacked into a batch. Pass a collate_fn that handles it.")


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
    dtype = np.result_type(*{array.dtype for array in arrays})
    return Unstacked(arrays, torch.from_numpy(np.empty(0, dtype)).dtype, is_pixels)
