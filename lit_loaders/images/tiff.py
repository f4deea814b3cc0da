"""Decodes TIFFs: with Pillow if it can read all the bands that are needed, and otherwise with tifffile.

tifffile is optional, and needs imagecodecs for LZW and JPEG compression. So deep TIFFs stay with Pillow too, wherever
it can read them, and depth.py scales them.
"""

import contextlib
import io
import logging
import math
import re
from types import ModuleType
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from lit_loaders._base.errors import ImageError, SetupError, import_extra
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.bands import from_array
from lit_loaders.images.depth import tiff_tag
from lit_loaders.images.lazy import Buffer, DecodedImage, check_size
from lit_loaders.images.pillow import UnknownFormatError, from_pil, opened, orientation_of

# TIFF and BigTIFF, each in both byte orders.
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# With these words in the description, tifffile, ImageJ and OME mark the pages as the bands of one image.
_STACK_DESCRIPTION = re.compile(r'"shape": \[\d+, \d+, \d+|channels=|SizeC="[^1]')

_BANDS_UNREAD = Notice.warning(
    "tiff-bands-unread",
    "The TIFF has more bands or pages than are read. To keep them all, pass decode={'channels': N}.",
)
_CUT_TO_8_BITS = Notice.warning(
    "tiff-cut-to-8-bits",
    "The TIFF's 16-bit colours are cut to 8 bits before value_range applies. Install tifffile and imagecodecs.",
)


def open_tiff(data: Buffer, options: DecodeOptions) -> DecodedImage:
    # Pillow logs an error for a file that has more bands than it supports, although tifffile then reads it.
    pillow_log = logging.getLogger("PIL.TiffImagePlugin")
    pillow_log.addFilter(_is_not_about_bands)
    try:
        with contextlib.suppress(UnknownFormatError), opened(data, options) as image:
            if _can_pillow_read(image, options.channels):
                return _decode_opened(image, data, options)
    finally:
        pillow_log.removeFilter(_is_not_about_bands)
    return _decode_with_tifffile(data, options)


def _is_not_about_bands(record: logging.LogRecord) -> bool:
    return "More samples per pixel" not in str(record.msg)


def _can_pillow_read(image: Image.Image, channels: int) -> bool:
    """Whether Pillow's reading of an opened TIFF has the bands that are needed for `channels` channels."""
    pillow_bands = len(image.getbands())
    stored_bands = _count_stored_bands(image)
    if channels not in (1, 3):
        return channels == pillow_bands == stored_bands == 4 and not _has_deep_samples(image)

    pages = _count_stacked_pages(image)
    # Pillow may drop the fourth of four bands, which is padding or alpha in most files.
    drops_needed_bands = stored_bands > pillow_bands and stored_bands != 4
    # tifffile stores an H x W x C array as H pages of W x C, and one such page is no picture at all.
    pages_are_rows = image.width < min(image.height, pages)
    pages_are_colours = pillow_bands == 1 and pages == 3 and channels == 3
    return not (drops_needed_bands or pages_are_rows or pages_are_colours)


def _decode_opened(image: Image.Image, data: Buffer, options: DecodeOptions) -> DecodedImage:
    """Decodes a TIFF that Pillow can read, and warns of any bands or bits that are lost."""
    if options.channels not in (1, 3):
        return from_pil(image, options, data)

    pillow_bands = len(image.getbands())
    stored_bands = _count_stored_bands(image)
    notices = []
    if stored_bands > pillow_bands or _count_stacked_pages(image) > 1:
        notices.append(_BANDS_UNREAD)
    if options.value_range and pillow_bands == stored_bands == 3 and _has_deep_samples(image):
        # Pillow keeps only 8 bits of each colour, so tifffile is better. But it does not turn an image upright.
        if orientation_of(image) == 1:
            with contextlib.suppress(ImageError):
                return _decode_with_tifffile(data, options)
        notices.append(_CUT_TO_8_BITS)

    decoded = from_pil(image, options, data)
    decoded.notices = [*decoded.notices, *notices]
    return decoded


def _count_stored_bands(image: Image.Image) -> int:
    bands: int = tiff_tag(image, ExifTags.Base.SamplesPerPixel, default=1)
    return bands


def _count_stacked_pages(image: Image.Image) -> int:
    """The number of pages, if the description says that they form one image, and otherwise 1."""
    description = str(tiff_tag(image, ExifTags.Base.ImageDescription))
    if _STACK_DESCRIPTION.search(description):
        return getattr(image, "n_frames", 1)
    return 1


def _has_deep_samples(image: Image.Image) -> bool:
    bits_of_bands = tiff_tag(image, ExifTags.Base.BitsPerSample, default=8)
    return bool(np.max(bits_of_bands) > 8)


def _decode_with_tifffile(data: Buffer, options: DecodeOptions) -> DecodedImage:
    tifffile = _import_tifffile(options.channels)
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            _check_series(file.series[0], len(data), options)
            bands = _read_bands(file, options.channels)
    except (ImageError, MemoryError):
        raise
    except Exception as error:
        raise ImageError(f"the TIFF is damaged, or needs another codec ({error})") from None
    return from_array(bands, options)


def _import_tifffile(channels: int) -> ModuleType:
    try:
        return import_extra("tifffile", "tiff", "Reading a TIFF with these bands")
    except ImportError as error:
        message = f"unless it is damaged: {error}"
        # Among grey or RGB images, this may be one bad file. With other channels, no file would load.
        if channels in (1, 3):
            raise ImageError(message) from None
        raise SetupError(message) from None


def _check_series(series: Any, file_size: int, options: DecodeOptions) -> None:
    """Raises an ImageError if a series of pages is too large to decode, or reaches beyond the end of its file."""
    height = series.shape[series.axes.index("Y")]
    width = series.shape[series.axes.index("X")]
    check_size(height, width, options)
    if math.prod(series.shape) > options.max_pixels * max(4, options.channels):
        raise ImageError(f"the TIFF has the shape {series.shape}, which is over the limit of max_pixels")
    for page in series.pages:
        if not page:
            continue
        for offset, length in zip(page.dataoffsets, page.databytecounts, strict=False):
            if offset + length > file_size:
                raise ImageError("the TIFF is cut off")


def _read_bands(file: Any, channels: int) -> np.ndarray:
    """Reads a TiffFile as H x W x C, whether it stores the bands pixel by pixel, as planes or as pages."""
    first_series = file.series[0]
    values: np.ndarray = first_series.asarray(maxworkers=1)

    # Pages that were appended one by one are a series each.
    has_series_per_band = values.ndim == 2 and len(file.series) == channels
    if has_series_per_band and all(series.shape == values.shape for series in file.series):
        return np.stack([series.asarray(maxworkers=1) for series in file.series], axis=2)

    # By default, tifffile stores an H x W x C array as H pages, so the names of the axes are wrong.
    if values.ndim == 3 and values.shape[2] == channels and values.shape[0] != channels:
        return values

    row_axis = first_series.axes.index("Y")
    column_axis = first_series.axes.index("X")
    values = np.moveaxis(values, (row_axis, column_axis), (0, 1))
    height, width = values.shape[:2]
    return values.reshape(height, width, -1)
