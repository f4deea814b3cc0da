"""Arrays of any depth and number of channels, such as those of .npy files and of the user's reader."""

import io
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.errors import ImageError, SetupError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.depth import array_to_8_bits
from lit_loaders.images.lazy import Buffer, DecodedImage, check_size
from lit_loaders.images.pillow import from_pil

NPY_START = b"\x93NUMPY"
_ALPHA = (
    "The {} channel of an array is taken as alpha, and the others are blended with white. "
    "To keep it, as for near-infrared, pass decode={{'channels': {}}}."
)


def read_npy(data: Buffer) -> np.ndarray:
    stream = io.BytesIO(data)
    try:
        version = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        if dtype.kind not in "uifb":
            raise ImageError(f"the .npy file holds {dtype}, and not numbers")
        return np.ndarray(shape, dtype, data, stream.tell(), order="F" if is_fortran else "C")
    except (ValueError, TypeError, SyntaxError, OverflowError) as error:
        raise ImageError(f"the .npy file is cut off or damaged ({error})") from None


def read_with_reader(data: Buffer, options: DecodeOptions) -> Any:
    assert options.reader is not None
    try:
        pixels = options.reader(bytes(data))
    except (ImportError, NameError) as error:
        raise SetupError(f"decode's reader cannot run: {error!r}") from error
    except Exception as error:
        raise ImageError(f"decode's reader raised {error!r}") from error
    if not isinstance(pixels, np.ndarray | torch.Tensor | Image.Image):
        raise SetupError(f"decode's reader must return an array or a PIL image, not a {type(pixels).__name__}")
    return pixels


def from_array(given: np.ndarray | torch.Tensor, options: DecodeOptions) -> DecodedImage:
    """An array as 8-bit pixels with the channels of `options`."""
    values, notes = _channels_last(given, options.channels), list[Notice]()
    check_size(values.shape[0], values.shape[1], options)
    bands = values.shape[2]
    if bands != options.channels and (bands > 4 or options.channels not in (1, 3)):
        raise ImageError(
            f"the image has the shape {tuple(given.shape)}, and decode has channels={options.channels}. "
            f"To keep all of its bands, pass decode={{'channels': {min(given.shape) if given.ndim == 3 else bands}}}"
        )
    pixels = values if values.dtype == np.uint8 else array_to_8_bits(values, options, notes)
    if bands == options.channels:
        return DecodedImage(pixels, notes)
    decoded = from_pil(Image.fromarray(np.ascontiguousarray(pixels[:, :, 0] if bands == 1 else pixels)), options)
    decoded.notices = notes + (
        [Notice.warning("channel-taken-as-alpha", _ALPHA.format("second" if bands == 2 else "fourth", bands))]
        if bands in (2, 4)
        else []
    )
    return decoded


def _channels_last(given: np.ndarray | torch.Tensor, channels: int) -> np.ndarray:
    values = np.asarray(given.numpy() if isinstance(given, torch.Tensor) else given)
    if values.ndim not in (2, 3) or values.dtype.kind not in "uifb":
        raise ImageError(f"pixels must be H x W x C or H x W numbers, not {values.dtype} of the shape {values.shape}")
    if values.ndim == 2:
        return values[:, :, None]
    return np.moveaxis(values, 0, 2) if is_channels_first(given, channels) else values


def is_channels_first(pixels: np.ndarray | torch.Tensor, channels: int) -> bool:
    """Whether 3-D pixels are C x H x W. Where either would fit, tensors are, and arrays are not."""
    first, _, last = pixels.shape
    if isinstance(pixels, torch.Tensor) and channels in (1, 3):
        return first in (1, 3) or first == 4 < last
    if channels in (first, last):
        return first == channels and (last != channels or isinstance(pixels, torch.Tensor))
    return first <= 4 < last
