"""Converts arrays of any depth and number of channels, such as those from .npy files and from the user's reader."""

import io
from typing import Any

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.errors import ImageError, SetupError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.depth import range_of_array, scale
from lit_loaders.images.lazy import Buffer, DecodedImage, check_size
from lit_loaders.images.pillow import from_pil

NPY_START = b"\x93NUMPY"
# numpy's codes for unsigned integers, signed integers, floats and booleans.
_NUMERIC_KINDS = "uifb"
# Pillow takes the last of two or four channels for alpha.
_ALPHA_CHANNEL = {2: "second", 4: "fourth"}


def read_npy(data: Buffer) -> np.ndarray:
    """Returns the array in a .npy file as a view of its bytes, where `np.load` would copy them."""
    stream = io.BytesIO(data)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(stream)
        if dtype.kind not in _NUMERIC_KINDS:
            raise ImageError(f"the .npy file holds {dtype}, and not numbers")
        if is_fortran:
            return np.ndarray(shape, dtype, buffer=data, offset=stream.tell(), order="F")
        return np.ndarray(shape, dtype, buffer=data, offset=stream.tell())
    except (ValueError, TypeError, SyntaxError, OverflowError) as error:
        raise ImageError(f"the .npy file is cut off or damaged ({error})") from None


def read_with_reader(data: Buffer, options: DecodeOptions) -> Any:
    """Decodes a file with the user's reader, and returns an array, a tensor or a PIL image."""
    assert options.reader is not None
    try:
        pixels = options.reader(bytes(data))
    except (ImportError, NameError) as error:
        # These would recur with every file, so the sample is not to blame.
        raise SetupError(f"decode's reader cannot run: {error!r}") from error
    except Exception as error:
        raise ImageError(f"decode's reader raised {error!r}") from error
    if not isinstance(pixels, np.ndarray | torch.Tensor | Image.Image):
        raise SetupError(f"decode's reader must return an array or a PIL image, not a {type(pixels).__name__}")
    return pixels


def from_array(array: np.ndarray | torch.Tensor, options: DecodeOptions) -> DecodedImage:
    """Converts an array to 8-bit pixels that have `options.channels` channels."""
    pixels = _to_channels_last(array, options.channels)
    height, width, bands = pixels.shape
    check_size(height, width, options)
    check_bands(pixels, tuple(array.shape), options)

    notices: list[Notice] = []
    is_deep = pixels.dtype != np.uint8
    if is_deep:
        pixels = scale(pixels, range_of_array(pixels, options, notices, bits=8 * pixels.dtype.itemsize))
    if bands == options.channels:
        return DecodedImage(pixels, notices, was_scaled=is_deep)

    # Up to four bands become grey or RGB in the same way as an image file does.
    if bands == 1:
        pixels = pixels[:, :, 0]
    decoded = from_pil(Image.fromarray(np.ascontiguousarray(pixels)), options)
    if bands in _ALPHA_CHANNEL:
        notices.append(_alpha_notice(bands))
    return DecodedImage(decoded.whole(), notices, was_scaled=is_deep)


def check_bands(pixels: np.ndarray, stored_shape: tuple[int, ...], options: DecodeOptions) -> None:
    """Raises an ImageError unless H x W x C pixels have the wanted channels, or can become grey or RGB."""
    bands = pixels.shape[2]
    if bands != options.channels and (bands > 4 or options.channels not in (1, 3)):
        suggested_channels = min(stored_shape) if len(stored_shape) == 3 else bands
        raise ImageError(
            f"the image has the shape {stored_shape}, and decode has channels={options.channels}. "
            f"To keep all of its bands, pass decode={{'channels': {suggested_channels}}}"
        )


def _alpha_notice(bands: int) -> Notice:
    return Notice.warning(
        "channel-taken-as-alpha",
        f"The {_ALPHA_CHANNEL[bands]} channel of an array is taken as alpha, and the others are blended with white. "
        f"To keep it, as for near-infrared, pass decode={{'channels': {bands}}}.",
    )


def _to_channels_last(array: np.ndarray | torch.Tensor, channels: int) -> np.ndarray:
    """Returns an H x W x C view of an H x W, H x W x C or C x H x W array."""
    values = array.numpy() if isinstance(array, torch.Tensor) else np.asarray(array)
    if values.ndim not in (2, 3) or values.dtype.kind not in _NUMERIC_KINDS:
        raise ImageError(f"pixels must be H x W x C or H x W numbers, not {values.dtype} of the shape {values.shape}")
    if values.ndim == 2:
        return values[:, :, None]
    if is_channels_first(array, channels):
        return np.moveaxis(values, 0, 2)
    return values


def is_channels_first(pixels: np.ndarray | torch.Tensor, channels: int) -> bool:
    """Whether 3-D pixels are C x H x W. If both layouts fit, a tensor is C x H x W and an array is H x W x C."""
    first_axis, _, last_axis = pixels.shape
    is_tensor = isinstance(pixels, torch.Tensor)
    if is_tensor and channels in (1, 3):
        is_rgba = first_axis == 4 and last_axis > 4
        return first_axis in (1, 3) or is_rgba
    if last_axis == channels:
        return is_tensor and first_axis == channels
    if first_axis == channels:
        return True
    return first_axis <= 4 and last_axis > 4
