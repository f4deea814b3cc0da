"""Opens a source's image as a LazyImage. A file's format is detected from its content, and never from its name."""

import contextlib
import re
import time

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.errors import ImageError, SetupError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.bands import NPY_START, from_array, read_npy, read_with_reader
from lit_loaders.images.jpeg import JpegImage, check_scan
from lit_loaders.images.jpeg_header import START, read_header
from lit_loaders.images.lazy import Array, Buffer, DecodedImage, LazyImage, check_size
from lit_loaders.images.pillow import decode_with_pillow, from_pil
from lit_loaders.images.tiff import TIFF_STARTS, open_tiff
from lit_loaders.images.tiles import TiledJpegImage
from lit_loaders.kernel.library import kernel

# The headers that `encode_raw` writes: PGM (P5) for one channel, PPM (P6) for three, and PAM for any other number.
_PGM_OR_PPM_HEADER = re.compile(rb"P(?P<version>[56])\n(?P<width>\d{1,9}) (?P<height>\d{1,9})\n255\n")
_PAM_TEMPLATE = b"P7\nWIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL 255\nENDHDR\n"
_PAM_HEADER = re.compile(_PAM_TEMPLATE.replace(b"%d", rb"(\d{1,9})"))

# The first bytes of JPEG, PNG, .npy, GIF, WebP, TIFF, AVIF and HEIC files.
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|\x93NUMPY|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(avi[fs]|hei[cx])", re.DOTALL
)
_DICOM_SIGNATURE_SPAN = slice(128, 132)
# `encode_tiled` puts the tile table in the first segment, before this offset. A table elsewhere is ignored.
_FIRST_SEGMENT_BYTES = 16
_READER_ADVICE = "Pass a function that decodes it as decode={'reader': FUNCTION}"


def open_image(image: object, options: DecodeOptions) -> LazyImage:
    """Opens encoded bytes, a PIL image, an array or a tensor. Most JPEGs are decoded later, and all else at once."""
    start_time = time.perf_counter()
    lazy_image: LazyImage
    if not isinstance(image, Buffer):
        lazy_image = _open_pixels(image, options)
    elif options.reader is not None:
        lazy_image = _open_pixels(read_with_reader(image, options), options)
    elif image[:2] == START:
        lazy_image = _open_jpeg(image, options)
    else:
        lazy_image = _open_other_format(image, options)
    if options.value_range and not lazy_image.was_scaled:
        lazy_image.notices = [*lazy_image.notices, *notices_for_8_bits(options)]
    lazy_image.seconds += time.perf_counter() - start_time
    return lazy_image


def notices_for_8_bits(options: DecodeOptions) -> list[Notice]:
    """The warning for an 8-bit image, if the options have a value_range that would change it."""
    if options.value_range in (None, (0, 255)):
        return []
    text = (
        f"value_range={options.value_range} is not applied to 8-bit images such as this one, only to deeper ones. "
        "To stretch it, use a transform, or a reader that returns floats."
    )
    return [Notice.warning("value-range-unused", text)]


def has_image_signature(data: Buffer) -> bool:
    """Whether bytes start like a file in one of the common image formats."""
    return _SIGNATURES.match(data) is not None


def encode_raw(pixels: Array) -> bytes:
    """Encodes H x W x C pixels as a binary PGM, PPM or PAM file. Other tools open these, and they need no decoding."""
    height, width, channels = pixels.shape
    if channels == 1:
        header = b"P5\n%d %d\n255\n" % (width, height)
    elif channels == 3:
        header = b"P6\n%d %d\n255\n" % (width, height)
    else:
        header = _PAM_TEMPLATE % (width, height, channels)
    return header + pixels.tobytes()


def _open_jpeg(data: Buffer, options: DecodeOptions) -> LazyImage:
    header = read_header(data)
    check_size(header.height, header.width, options)
    if header.precision != 8:
        raise ImageError(f"it is a {header.precision}-bit JPEG, and only 8-bit ones are decoded. {_READER_ADVICE}")

    if header.components not in (1, 3) or options.channels not in (1, 3):
        # Only Pillow converts these, such as CMYK files.
        check_scan(data)
        decoded = decode_with_pillow(data, options)
        decoded.is_declined = kernel() is not None
        return decoded

    if header.tiles and header.tiles.start < _FIRST_SEGMENT_BYTES:
        return TiledJpegImage(data, header, options)
    orientation = 1
    if options.exif_orientation and header.orientation:
        orientation = header.orientation
    return JpegImage(data, header, options, header.width, orientation)


def _open_other_format(data: Buffer, options: DecodeOptions) -> DecodedImage:
    raw_image = _open_pgm_or_ppm(data, options) or _open_pam(data, options)
    if raw_image is not None:
        return raw_image
    if data[: len(NPY_START)] == NPY_START:
        return from_array(read_npy(data), options)
    if data[_DICOM_SIGNATURE_SPAN] == b"DICM":
        return _open_dicom(data, options)
    if data[:4] in TIFF_STARTS:
        return open_tiff(data, options)
    return decode_with_pillow(data, options)


def _open_dicom(data: Buffer, options: DecodeOptions) -> DecodedImage:
    """A DICOM file may be a valid TIFF as well. Otherwise it needs a reader."""
    if data[:4] in TIFF_STARTS:
        with contextlib.suppress(ImageError, SetupError):
            return open_tiff(data, options)
    raise ImageError(
        f"it is a DICOM file. {_READER_ADVICE}, such as lambda data: pydicom.dcmread(BytesIO(data)).pixel_array"
    )


def _open_pgm_or_ppm(data: Buffer, options: DecodeOptions) -> DecodedImage | None:
    """Returns a view of the file's pixels, or None unless it has the form of `encode_raw` and the right channels."""
    header = _PGM_OR_PPM_HEADER.match(data)
    if header is None:
        return None
    height = int(header["height"])
    width = int(header["width"])
    channels = 3 if header["version"] == b"6" else 1
    check_size(height, width, options)
    if channels != options.channels or len(data) - header.end() != height * width * channels:
        return None
    return DecodedImage(np.ndarray((height, width, channels), np.uint8, data, header.end()))


def _open_pam(data: Buffer, options: DecodeOptions) -> DecodedImage | None:
    """Returns the file's pixels, or None unless it is a PAM file in the form of `encode_raw`."""
    header = _PAM_HEADER.match(data)
    if header is None:
        return None
    width, height, channels = map(int, header.groups())
    if len(data) - header.end() != height * width * channels:
        return None
    return from_array(np.ndarray((height, width, channels), np.uint8, data, header.end()), options)


def _open_pixels(image: object, options: DecodeOptions) -> DecodedImage:
    if isinstance(image, torch.Tensor):
        is_float = image.is_floating_point()
    elif isinstance(image, np.ndarray):
        is_float = image.dtype.kind == "f"
    elif isinstance(image, Image.Image):
        check_size(image.height, image.width, options)
        return from_pil(image, options)
    else:
        raise ImageError(f"a source must give encoded bytes, a PIL image or uint8 pixels, not {type(image).__name__}")

    # A Dataset's floats may be normalised already, so they are scaled only on request.
    if is_float and not (options.reader or options.value_range):
        raise ImageError(
            f"pixels must be uint8 H x W x C or H x W, not {image.dtype} of the shape {tuple(image.shape)}. "
            "To scale floats, pass decode={'value_range': (low, high)}"
        )
    return from_array(image, options)
