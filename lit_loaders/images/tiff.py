"""Decodes TIFFs: the plain forms with Pillow, and all others with tifffile, which is optional."""

import contextlib
import logging

from PIL import Image, TiffImagePlugin

from lit_loaders._base.errors import ImageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.lazy import Buffer, DecodedImage
from lit_loaders.images.pillow import UnknownFormatError, from_pil, opened
from lit_loaders.images.tiff_arrays import BANDS_UNREAD, decode_with_tifffile
from lit_loaders.images.tiff_form import OPTIONAL_COMPRESSIONS, TiffForm

# TIFF and BigTIFF, each in both byte orders.
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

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
            assert isinstance(image, TiffImagePlugin.TiffImageFile)
            form = TiffForm.of(image.tag_v2.get, is_big_endian=data[:2] == b"MM")
            pages = image.n_frames if form.is_stack else 1
            if form.suits_pillow(options.channels) and not form.are_pages_bands(pages, options.channels):
                try:
                    return _decode_opened(image, form, pages, data, options)
                except OSError:
                    if form.compression not in OPTIONAL_COMPRESSIONS:
                        raise
    finally:
        pillow_log.removeFilter(_is_not_about_bands)
    return decode_with_tifffile(data, options)


def _is_not_about_bands(record: logging.LogRecord) -> bool:
    return "More samples per pixel" not in str(record.msg)


def _decode_opened(
    image: Image.Image, form: TiffForm, pages: int, data: Buffer, options: DecodeOptions
) -> DecodedImage:
    """Decodes a TIFF that suits Pillow, and warns of any bands or bits that are lost."""
    notices = []
    if form.bands > len(image.getbands()) or pages > 1:
        notices.append(BANDS_UNREAD)
    if options.value_range and form.bands > 1 and form.bits > 8:  # Pillow keeps only 8 bits of each colour
        with contextlib.suppress(ImageError):
            return decode_with_tifffile(data, options)
        notices.append(_CUT_TO_8_BITS)

    decoded = from_pil(image, options, data)
    decoded.notices = [*decoded.notices, *notices]
    return decoded
