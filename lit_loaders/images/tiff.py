"""TIFFs. Pillow reads one if it sees all the bands that are asked for, and tifffile any other."""

import contextlib
import io
import logging
import math
import re
from typing import Any

import numpy as np
from PIL import Image

from lit_loaders._base.errors import ImageError, SetupError, import_extra
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.bands import from_array
from lit_loaders.images.lazy import Buffer, DecodedImage, check_size
from lit_loaders.images.pillow import UnknownFormatError, from_pil, opened, orientation_of

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS_PER_SAMPLE, _DESCRIPTION, _SAMPLES_PER_PIXEL = 258, 270, 277
# How tifffile, ImageJ and OME say in a description that the pages are the bands of one image.
_STACK = re.compile(r'"shape": \[\d+, \d+, \d+|channels=|SizeC="[^1]')
_MORE_BANDS = Notice.warning(
    "tiff-bands-unread",
    "The TIFF has more bands or pages than are read. To keep them all, pass decode={'channels': N}.",
)
_CUT_TO_8_BITS = Notice.warning(
    "tiff-cut-to-8-bits",
    "The TIFF's 16-bit colours are cut to 8 bits before value_range applies. Install tifffile and imagecodecs.",
)


def open_tiff(data: Buffer, options: DecodeOptions) -> DecodedImage:
    logger = logging.getLogger("PIL.TiffImagePlugin")
    logger.addFilter(_is_not_about_bands)
    try:
        with contextlib.suppress(UnknownFormatError), opened(data, options) as image:
            if decoded := _with_pillow(image, data, options):
                return decoded
    finally:
        logger.removeFilter(_is_not_about_bands)
    return from_array(_read_bands(data, options), options)


def _is_not_about_bands(record: logging.LogRecord) -> bool:
    return "More samples per pixel" not in str(record.msg)


def _with_pillow(image: Image.Image, data: Buffer, options: DecodeOptions) -> DecodedImage | None:
    """None where tifffile has to read the file."""
    tags = getattr(image, "tag_v2", {})
    seen, stored = len(image.getbands()), tags.get(_SAMPLES_PER_PIXEL, 1)
    if options.channels not in (1, 3):
        return (
            from_pil(image, options, data) if options.channels == seen == stored == 4 and not _is_16_bit(tags) else None
        )
    pages = getattr(image, "n_frames", 1) if _STACK.search(str(tags.get(_DESCRIPTION))) else 1
    # tifffile stores an H x W x C array as H pages of W x C, and one of those is no picture at all.
    has_row_pages = image.width < min(image.height, pages)
    if stored > max(seen, 4) or seen < stored < 4 or has_row_pages or (seen, pages, options.channels) == (1, 3, 3):
        return None
    notes = [_MORE_BANDS] if stored > seen or pages > 1 else []
    if options.value_range and seen == stored == 3 and _is_16_bit(tags):
        with contextlib.suppress(ImageError):
            if orientation_of(image) == 1:
                return from_array(_read_bands(data, options), options)
        notes.append(_CUT_TO_8_BITS)
    decoded = from_pil(image, options, data)
    decoded.notices = [*decoded.notices, *notes]
    return decoded


def _is_16_bit(tags: Any) -> bool:
    return bool(np.max(tags.get(_BITS_PER_SAMPLE, 8)) > 8)


def _read_bands(data: Buffer, options: DecodeOptions) -> np.ndarray:
    """The bands of a TIFF as H x W x C, whether it stores them by pixel, as planes or as pages."""
    try:
        tifffile = import_extra("tifffile", "tiff", "Reading a TIFF with these bands")
    except ImportError as error:
        raise (ImageError if options.channels in (1, 3) else SetupError)(f"unless it is damaged: {error}") from None
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            series = file.series[0]
            rows, columns = series.axes.index("Y"), series.axes.index("X")
            check_size(series.shape[rows], series.shape[columns], options)
            if math.prod(series.shape) > options.max_pixels * max(4, options.channels):
                raise ImageError(f"the TIFF has the shape {series.shape}, which is over the limit of max_pixels")
            ends = (
                sum(span)
                for page in series.pages
                if page
                for span in zip(page.dataoffsets, page.databytecounts, strict=False)
            )
            if max(ends, default=0) > len(data):
                raise ImageError("the TIFF is cut off")
            values: np.ndarray = series.asarray(maxworkers=1)
            # Pages that were appended one by one are a series each.
            if values.ndim == 2 and [one.shape for one in file.series] == [values.shape] * options.channels:
                return np.stack([one.asarray(maxworkers=1) for one in file.series], axis=2)
    except (ImageError, MemoryError):
        raise
    except Exception as error:
        raise ImageError(f"the TIFF is damaged, or needs another codec ({error})") from None
    # tifffile stores an H x W x C array as H pages unless it is told otherwise.
    if values.ndim == 3 and values.shape[2] == options.channels != values.shape[0]:
        return values
    return np.moveaxis(values, (rows, columns), (0, 1)).reshape(values.shape[rows], values.shape[columns], -1)
