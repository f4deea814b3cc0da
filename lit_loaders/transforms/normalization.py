"""Normalisation: from uint8 pixels to floats, by a mean and a standard deviation for each channel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lit_loaders._base.errors import UsageError
from lit_loaders.images.lazy import Array

# (mean, std), on a scale of 0 to 1. Each has one value, or one for each channel.
Normalization = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_CACHED_ELEMENTS = 1 << 15


def as_floats(values: Any, factor: float = 1) -> tuple[float, ...]:
    return tuple((torch.as_tensor(values, dtype=torch.float64).flatten() * factor).tolist())


def as_normalization(mean: Any, std: Any) -> Normalization:
    """Checks the user's `mean` and `std`, which are numbers, sequences, arrays or tensors."""
    given = f"{mean!r} and {std!r}"
    try:
        means, stds = as_floats(mean), as_floats(std)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"mean and std must be numbers, one for each channel, not {given}.") from None
    if not (means and stds) or min(stds) <= 0:
        raise UsageError(f"mean and std need one value for each channel, and std above 0: {given}.")
    if max(*means, *stds) > 2:
        raise UsageError(f"mean and std are on a scale of 0 to 1, so divide {given} by 255.")
    return means, stds


def per_channel(values: tuple[float, ...], channels: int) -> np.ndarray:
    if channels != 3 and values in (IMAGENET_MEAN, IMAGENET_STD):
        return np.full(channels, np.mean(values))
    if len(values) not in (1, channels):
        raise UsageError(f"mean and std need one value, or one for each of the {channels} channel(s), not {values}.")
    return np.broadcast_to(np.array(values), channels)


def is_same_normalization(first: Normalization | None, second: Normalization | None) -> bool:
    if first is None or second is None:
        return first is second
    return all(
        (len(one) == len(other) or 1 in (len(one), len(other))) and np.allclose(one, other, atol=1e-3)
        for one, other in zip(first, second, strict=True)
    )


def describe_normalization(normalization: Normalization | None) -> str:
    if normalization is None:
        return "uint8 values, by normalize=False"
    mean, std = (", ".join(f"{value:.4g}" for value in values) for values in normalization)
    return f"mean ({mean}) and std ({std})"


def scale_and_shift(normalization: Normalization, channels: int) -> np.ndarray:
    """2 x C floats, such that a normalised value is pixel x scale + shift."""
    mean, std = (per_channel(values, channels) for values in normalization)
    return np.array([1 / (255 * std), -mean / std], np.float32)


def normalize_on_cpu(images: Sequence[Array] | Array, normalization: Normalization, out: np.ndarray) -> None:
    """Normalises H x W x C images in pieces that fit the CPU's cache. Threads would take cores from the workers."""
    width, channels = out.shape[-2:]
    lines = max(1, _CACHED_ELEMENTS // (width * channels))
    scale, shift = np.tile(scale_and_shift(normalization, channels), lines * width)
    for pixels, floats in [(images, out)] if isinstance(images, np.ndarray) else zip(images, out, strict=True):
        source, target = pixels.reshape(-1), floats.reshape(-1)
        for start in range(0, len(source), len(scale)):
            piece = target[start : start + len(scale)]
            piece[:] = source[start : start + len(scale)]
            piece *= scale[: len(piece)]
            piece += shift[: len(piece)]


def normalize_into_planes(images: Sequence[Array] | Array, normalization: Normalization, out: np.ndarray) -> None:
    """The same into C x H x W images."""
    scale, shift = scale_and_shift(normalization, out.shape[-3])[:, :, None, None]
    for pixels, planes in zip(images, out, strict=True):
        planes[:] = np.moveaxis(pixels, -1, -3)
        planes *= scale
        planes += shift
