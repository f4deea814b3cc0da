"""The description of the images that a transform produces."""

from dataclasses import dataclass

import torch

from lit_loaders.transforms.base import Size
from lit_loaders.transforms.normalization import Normalization


@dataclass(frozen=True, kw_only=True)
class OutputSpec:
    """The size, channels, type and normalisation of the images in one data set's batches.

    Attributes:
        sizes: The size of each view, the largest first. A view whose size is unknown is left out.
        channels: The number of channels, or None if a step may change it.
        normalization: The mean and std of the float images. It is None if the images are uint8.
        is_certain: False if an unrecognised step or Dataset may change the normalisation.
        workers_make_floats: True if the transform itself returns floats, which the loader passes on unchanged.
        uint8_normalization: The mean and std that the loader applies to any image that reaches it as uint8. With None,
            such images stay uint8. Unless the workers make floats, this equals `normalization`.
        channels_last: Whether the loader gives those images channels-last strides.
    """

    sizes: tuple[Size, ...] = ()
    channels: int | None = None
    normalization: Normalization | None = None
    is_certain: bool = False
    workers_make_floats: bool = False
    uint8_normalization: Normalization | None = None
    channels_last: bool = True


def may_use_mps(device: torch.device | None = None) -> bool:
    """Whether tensors may reach Apple's GPU, where torch's BatchNorm and pooling have faults with channels-last."""
    is_named = device is not None and device.type == "mps"
    return is_named or torch.backends.mps.is_available()


def describe_size(size: Size) -> str:
    height, width = size
    if height == width:
        return str(height)
    return f"{height} x {width}"
