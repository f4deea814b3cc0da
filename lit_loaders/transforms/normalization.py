"""Converts uint8 pixels to floats that are normalised by a mean and a standard deviation for each channel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lit_loaders._base.errors import UsageError
from lit_loaders.images.lazy import Array
from lit_loaders.kernel import operations
from lit_loaders.kernel.library import kernel

# (mean, std), on a scale of 0 to 1. Each has one value, or one for each channel.
Normalization = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# A larger mean or std must be on a scale of 0 to 255.
_MAX_STATISTIC = 2
# Statistics that differ by no more than this count as the same.
_TOLERANCE = 1e-3
# About this many values are normalised at a time, so that they stay in the CPU's cache.
_CHUNK_VALUES = 1 << 15


def as_floats(values: Any, factor: float = 1) -> tuple[float, ...]:
    """Converts a number, a sequence, an array or a tensor to a flat tuple of floats, multiplied by `factor`."""
    flat = torch.as_tensor(values, dtype=torch.float64).flatten()
    return tuple((flat * factor).tolist())


def as_normalization(mean: Any, std: Any) -> Normalization:
    """Checks the user's `mean` and `std`, which are numbers, sequences, arrays or tensors."""
    arguments = f"{mean!r} and {std!r}"
    try:
        means = as_floats(mean)
        stds = as_floats(std)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"mean and std must be numbers, one for each channel, not {arguments}.") from None
    if not means or not stds or min(stds) <= 0:
        raise UsageError(f"mean and std need one value for each channel, and std above 0: {arguments}.")
    if max(means + stds) > _MAX_STATISTIC:
        raise UsageError(f"mean and std are on a scale of 0 to 1, so divide {arguments} by 255.")
    return means, stds


def per_channel(values: tuple[float, ...], channels: int) -> np.ndarray:
    """Expands a mean or a std to one value for each channel. ImageNet's are averaged for images that are not RGB."""
    if channels != 3 and values in (IMAGENET_MEAN, IMAGENET_STD):
        return np.full(channels, np.mean(values))
    if len(values) not in (1, channels):
        raise UsageError(f"mean and std need one value, or one for each of the {channels} channel(s), not {values}.")
    return np.broadcast_to(np.array(values), channels)


def is_same_normalization(first: Normalization | None, second: Normalization | None) -> bool:
    """Whether two normalisations are equal apart from rounding. None stands for uint8 output."""
    if first is None or second is None:
        return first is second
    first_mean, first_std = first
    second_mean, second_std = second
    return _are_close(first_mean, second_mean) and _are_close(first_std, second_std)


def _are_close(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    can_broadcast = len(first) == len(second) or len(first) == 1 or len(second) == 1
    return can_broadcast and np.allclose(first, second, atol=_TOLERANCE)


def describe_normalization(normalization: Normalization | None) -> str:
    if normalization is None:
        return "uint8 values, by normalize=False"
    mean, std = normalization
    return f"mean ({_format_values(mean)}) and std ({_format_values(std)})"


def _format_values(values: tuple[float, ...]) -> str:
    return ", ".join(f"{value:.4g}" for value in values)


def scale_and_shift(normalization: Normalization, channels: int) -> np.ndarray:
    """Returns 2 x C floats, the scales and the shifts, such that a normalised value is pixel * scale + shift."""
    means, stds = normalization
    mean = per_channel(means, channels)
    std = per_channel(stds, channels)
    return np.array([1 / (255 * std), -mean / std], np.float32)


def normalize_on_cpu(images: Sequence[Array] | Array, normalization: Normalization, out: np.ndarray) -> None:
    """Normalises H x W x C images into `out`, in one thread. More threads would take cores from the workers."""
    if _normalize_in_kernel(images, normalization, out, is_planar=False):
        return
    width, channels = out.shape[-2:]
    rows_per_chunk = max(1, _CHUNK_VALUES // (width * channels))
    scales, shifts = np.tile(scale_and_shift(normalization, channels), rows_per_chunk * width)
    if isinstance(images, np.ndarray):
        _normalize_in_chunks(images, scales, shifts, out)
        return
    for pixels, floats in zip(images, out, strict=True):
        _normalize_in_chunks(pixels, scales, shifts, floats)


def _normalize_in_chunks(pixels: Array, scales: np.ndarray, shifts: np.ndarray, out: np.ndarray) -> None:
    """Normalises pixels as one flat array. `scales` and `shifts` have a value for each element of a chunk."""
    source = pixels.reshape(-1)
    target = out.reshape(-1)
    chunk_size = len(scales)
    for start in range(0, len(source), chunk_size):
        chunk = target[start : start + chunk_size]
        chunk[:] = source[start : start + chunk_size]
        chunk *= scales[: len(chunk)]
        chunk += shifts[: len(chunk)]


def normalize_into_planes(images: Sequence[Array] | Array, normalization: Normalization, out: np.ndarray) -> None:
    """Normalises H x W x C images into the C x H x W images of `out`."""
    if out.ndim == 4 and _normalize_in_kernel(images, normalization, out, is_planar=True):
        return
    channels = out.shape[-3]
    scale, shift = scale_and_shift(normalization, channels)[:, :, None, None]
    for pixels, planes in zip(images, out, strict=True):
        planes[:] = np.moveaxis(pixels, -1, -3)
        planes *= scale
        planes += shift


def _normalize_in_kernel(
    images: Sequence[Array] | Array, normalization: Normalization, out: np.ndarray, is_planar: bool
) -> bool:
    """Has the kernel write the same floats as numpy would. Returns False if it cannot take these images."""
    native_kernel = kernel()
    channels = images[0].shape[-1]
    if native_kernel is None or channels not in operations.CHANNELS:
        return False
    scales, shifts = scale_and_shift(normalization, channels)
    scalings = np.stack([scales, np.zeros_like(scales), -shifts, np.ones_like(scales)], axis=1).tobytes()
    if isinstance(images, np.ndarray) and not is_planar:
        operations.to_floats(native_kernel, images, scalings, out, is_planar)
        return True
    for pixels, floats in zip(images, out, strict=True):
        operations.to_floats(native_kernel, pixels, scalings, floats, is_planar)
    return True
