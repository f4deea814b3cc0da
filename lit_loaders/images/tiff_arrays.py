"""Reads a TIFF's values with tifffile, and gives them the meaning that its tags state."""

import io
import math
from types import ModuleType
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from lit_loaders._base.errors import ImageError, SetupError, import_extra
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.bands import check_bands
from lit_loaders.images.depth import range_of_array, scale
from lit_loaders.images.lazy import Array, Buffer, DecodedImage, check_size
from lit_loaders.images.pillow import from_pil
from lit_loaders.images.tiff_form import ASSOCIATED_ALPHA, JPEG_COMPRESSIONS, Photometric, TiffForm

BANDS_UNREAD = Notice.warning(
    "tiff-bands-unread",
    "The TIFF has more bands or pages than are read. To keep them all, pass decode={'channels': N}.",
)
_PACKAGES = "tifffile imagecodecs"
_MODE_OF_COLOUR_BANDS = {1: "L", 3: "RGB", 4: "CMYK"}
# The steps that turn an image upright, by the EXIF orientations that need each.
_TRANSPOSED = (5, 6, 7, 8)
_ROWS_REVERSED = (3, 4, 7, 8)
_COLUMNS_REVERSED = (2, 3, 6, 7)


def decode_with_tifffile(data: Buffer, options: DecodeOptions) -> DecodedImage:
    tifffile = _import_tifffile(options.channels)
    notices: list[Notice] = []
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            page = file.pages.first
            form = TiffForm.of(page.tags.valueof, is_big_endian=file.byteorder == ">")
            _check_series(file.series[0], len(data), options)
            values = _read_bands(file, form, options.channels, notices)
            palette = page.colormap
            orientation = page.tags.valueof(ExifTags.Base.Orientation.value)
    except (ImageError, MemoryError):
        raise
    except Exception as error:
        if "imagecodecs" in str(error):
            raise ImageError(f"the TIFF needs a codec ({error}). Install it with: pip install {_PACKAGES}") from None
        raise ImageError(f"the TIFF is damaged, or needs another codec ({error})") from None
    if values.dtype.kind not in "uifb":
        raise ImageError(f"the TIFF holds {values.dtype} values, which are no pixels")
    if options.exif_orientation:
        values = _upright(values, orientation)

    if options.channels in (1, 3):
        pixels = _as_grey_or_rgb(values, form, palette, options, notices)
    else:
        pixels = _as_bands(values, form, options, notices)
    return DecodedImage(pixels, notices, was_scaled=values.dtype != np.uint8)


def _import_tifffile(channels: int) -> ModuleType:
    try:
        return import_extra("tifffile", "tiff", "Reading this form of TIFF", _PACKAGES)
    except ImportError as error:
        message = f"unless it is damaged: {error}"
        # Among grey or RGB images, this may be one bad file. With other channels, no file would load.
        if channels in (1, 3):
            raise ImageError(message) from None
        raise SetupError(message) from None


# Reading


def _check_series(series: Any, file_size: int, options: DecodeOptions) -> None:
    """Raises an ImageError if a series of pages is too large to decode, or reaches beyond the end of its file."""
    check_size(series.keyframe.imagelength, series.keyframe.imagewidth, options)
    if math.prod(series.shape) > options.max_pixels * max(4, options.channels):
        raise ImageError(f"the TIFF has the shape {series.shape}, which is over the limit of max_pixels")
    for page in series.pages:
        if not page:
            continue
        for offset, length in zip(page.dataoffsets, page.databytecounts, strict=False):
            if offset + length > file_size:
                raise ImageError("the TIFF is cut off")


def _read_bands(file: Any, form: TiffForm, channels: int, notices: list[Notice]) -> np.ndarray:
    """Reads a TiffFile as H x W x C, whether it stores the bands pixel by pixel, as planes or as pages."""
    pages = len(file.pages)
    takes_all_pages = form.are_pages_bands(pages, channels) if channels in (1, 3) else form.bands != channels
    if pages == 1 or not takes_all_pages:
        if form.is_stack and pages > 1:
            notices.append(BANDS_UNREAD)
        return _with_bands_last(file.pages.first)

    series = file.series[0]
    # Pages that were appended one by one are a series each.
    has_series_per_band = series.ndim == 2 and len(file.series) == channels
    if has_series_per_band and all(other.shape == series.shape for other in file.series):
        return np.concatenate([_with_bands_last(other) for other in file.series], axis=2)

    # By default, tifffile stores an H x W x C array as H pages, so the names of the axes are wrong.
    if form.bands == 1 and series.shape[2:] == (channels,) and series.shape[0] != channels:
        rows: np.ndarray = series.asarray(maxworkers=1)
        return rows
    return _with_bands_last(series)


def _with_bands_last(page_or_series: Any) -> np.ndarray:
    values: np.ndarray = page_or_series.asarray(maxworkers=1)
    axes = page_or_series.axes
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    height, width = values.shape[:2]
    return values.reshape(height, width, -1)


def _upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    if orientation in _TRANSPOSED:
        values = values.swapaxes(0, 1)
    if orientation in _ROWS_REVERSED:
        values = values[::-1]
    if orientation in _COLUMNS_REVERSED:
        values = values[:, ::-1]
    return values


# The meaning of the values


def _as_bands(values: np.ndarray, form: TiffForm, options: DecodeOptions, notices: list[Notice]) -> Array:
    """All bands in 8 bits, each on the same scale."""
    check_bands(values, values.shape, options)
    pixels: Array = values
    if values.dtype != np.uint8 or form.bits != 8:
        pixels = scale(values, range_of_array(values, options, notices, form.bits))
    if form.photometric != Photometric.WHITE_IS_ZERO:
        return pixels
    if form.bands > 1:
        raise ImageError("the TIFF says that white is zero, which is unclear for its further bands")
    return np.asarray(255 - pixels)


def _as_grey_or_rgb(
    values: np.ndarray, form: TiffForm, palette: Any, options: DecodeOptions, notices: list[Notice]
) -> Array:
    """The colours in 8 bits, over white where they are transparent."""
    opacity = None
    if form.alpha_band is not None:
        opacity = _opacity(values[:, :, form.alpha_band, None], form.bits)
        values = np.delete(values, form.alpha_band, axis=2)
    colours = _colour_bands(values, form, options, notices)

    if form.photometric == Photometric.PALETTE:
        pixels = scale(palette.T[colours[:, :, 0].astype(np.intp)], (0, 255 if form.has_8_bit_palette else 65535))
    else:
        value_range = range_of_array(colours, options, notices, form.bits)
        if opacity is not None and ASSOCIATED_ALPHA in form.extras:
            colours = colours / np.where(opacity > 0, opacity, 1)
        pixels = scale(colours, value_range)
    if form.photometric == Photometric.WHITE_IS_ZERO:
        pixels = 255 - pixels

    height, width, bands = pixels.shape
    image = Image.frombytes(_MODE_OF_COLOUR_BANDS[bands], (width, height), pixels.tobytes())
    if opacity is not None:
        image = image.convert("RGB")
        image.putalpha(Image.fromarray(scale(opacity[:, :, 0], (0, 1))))
    return from_pil(image, options).whole()


def _opacity(alpha: np.ndarray, bits: int) -> np.ndarray:
    """An alpha band from 0 to 1. Its scale is that of its type, whatever the range of the colours."""
    largest = {"u": 2**bits - 1, "i": 2 ** (bits - 1) - 1}.get(alpha.dtype.kind, 1)
    opacity: np.ndarray = (alpha / largest).clip(0, 1)
    return opacity


def _colour_bands(values: np.ndarray, form: TiffForm, options: DecodeOptions, notices: list[Notice]) -> np.ndarray:
    """The first of the bands that are not alpha. One more may be left out, with a warning."""
    is_decoded_to_rgb = form.photometric == Photometric.YCBCR and form.compression in JPEG_COMPRESSIONS
    is_inverted_stack = form.photometric == Photometric.WHITE_IS_ZERO and form.bands == 1
    bands = values.shape[2]
    if form.photometric == Photometric.CMYK:
        count = 4
    elif form.photometric == Photometric.RGB or (is_decoded_to_rgb and not form.is_planar):
        count = 3
    elif form.photometric == Photometric.BLACK_IS_ZERO or is_inverted_stack:
        count = 3 if bands >= 3 else 1
    elif form.photometric in (Photometric.WHITE_IS_ZERO, Photometric.PALETTE):
        count = 1
    else:
        raise ImageError(
            f"the TIFF has {form.bits}-bit values of the photometric interpretation {form.photometric}, which are not "
            "decoded. Pass a function that decodes it as decode={'reader': FUNCTION}"
        )
    if not count <= bands <= count + 1:
        raise ImageError(
            f"the TIFF has {bands} bands besides any alpha, and decode has channels={options.channels}. "
            f"To keep all of its bands, pass decode={{'channels': {max(form.bands, min(values.shape))}}}"
        )
    if bands > count:
        notices.append(BANDS_UNREAD)
    return values[:, :, :count]
