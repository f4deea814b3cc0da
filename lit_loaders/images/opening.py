"""Opens whatever a source returns as a LazyImage. The format is told by content, never by name."""

import re
import time

import numpy as np
import torch
from PIL import Image

from lit_loaders._base.errors import ImageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.bands import NPY_START, from_array, read_npy, read_with_reader
from lit_loaders.images.jpeg import JpegImage, check_scan
from lit_loaders.images.jpeg_header import START, read_header
from lit_loaders.images.lazy import Array, Buffer, DecodedImage, LazyImage, check_size
from lit_loaders.images.pillow import decode_with_pillow, from_pil
from lit_loaders.images.tiff import TIFF_STARTS, open_tiff
from lit_loaders.images.tiles import TiledJpegImage
from lit_loaders.kernel.library import kernel

_RAW_HEADER = re.compile(rb"P([56])\n(\d{1,9}) (\d{1,9})\n255\n")
_PAM = b"P7\nWIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL 255\nENDHDR\n"
_PAM_HEADER = re.compile(_PAM.replace(b"%d", rb"(\d{1,9})"))
_READER = "Pass a function that decodes it as decode={'reader': FUNCTION}"
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|\x93NUMPY|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(avi[fs]|hei[cx])", re.DOTALL
)


def open_image(image: object, options: DecodeOptions) -> LazyImage:
    began = time.perf_counter()
    lazy = _open_bytes(image, options) if isinstance(image, Buffer) else _open_pixels(image, options)
    lazy.seconds += time.perf_counter() - began
    return lazy


def has_image_signature(data: Buffer) -> bool:
    return _SIGNATURES.match(data) is not None


def encode_raw(pixels: Array) -> bytes:
    """Binary PPM, PGM or PAM: other tools open it, and reading it back is a slice."""
    height, width, channels = pixels.shape
    if channels not in (1, 3):
        return _PAM % (width, height, channels) + pixels.tobytes()
    return b"P%d\n%d %d\n255\n" % (6 if channels == 3 else 5, width, height) + pixels.tobytes()


def _open_bytes(data: Buffer, options: DecodeOptions) -> LazyImage:
    if options.reader is not None:
        return _open_pixels(read_with_reader(data, options), options)
    if data[:2] == START:
        header = read_header(data)
        check_size(header.height, header.width, options)
        if header.precision != 8:
            raise ImageError(f"it is a {header.precision}-bit JPEG, and only 8-bit ones are decoded. {_READER}")
        if header.components in (1, 3) and options.channels in (1, 3):
            if header.tiles and header.tiles.start < 16:
                return TiledJpegImage(data, header, options)
            orientation = header.orientation if options.exif_orientation else None
            return JpegImage(data, header, options, header.width, orientation or 1)
        check_scan(data)
        decoded = decode_with_pillow(data, options)
        decoded.is_declined = kernel() is not None
        return decoded
    if raw := _RAW_HEADER.match(data):
        shape = int(raw[3]), int(raw[2]), 3 if raw[1] == b"6" else 1
        check_size(shape[0], shape[1], options)
        if shape[2] == options.channels and len(data) - raw.end() == shape[0] * shape[1] * shape[2]:
            return DecodedImage(np.ndarray(shape, np.uint8, data, raw.end()))
    if raw := _PAM_HEADER.match(data):
        shape = int(raw[2]), int(raw[1]), int(raw[3])
        if len(data) - raw.end() == shape[0] * shape[1] * shape[2]:
            return _open_pixels(np.ndarray(shape, np.uint8, data, raw.end()), options)
    if data[:6] == NPY_START:
        return from_array(read_npy(data), options)
    if data[128:132] == b"DICM" and data[:4] not in TIFF_STARTS:
        raise ImageError(
            f"it is a DICOM file. {_READER}, such as lambda data: pydicom.dcmread(BytesIO(data)).pixel_array"
        )
    return open_tiff(data, options) if data[:4] in TIFF_STARTS else decode_with_pillow(data, options)


def _open_pixels(image: object, options: DecodeOptions) -> DecodedImage:
    if isinstance(image, np.ndarray | torch.Tensor):
        is_float = image.is_floating_point() if isinstance(image, torch.Tensor) else image.dtype.kind == "f"
        if is_float and not (options.reader or options.value_range):  # they may be normalised already
            raise ImageError(
                f"pixels must be uint8 H x W x C or H x W, not {image.dtype} of the shape {tuple(image.shape)}. "
                "To scale floats, pass decode={'value_range': (low, high)}"
            )
        return from_array(image, options)
    if not isinstance(image, Image.Image):
        raise ImageError(f"a source must give encoded bytes, a PIL image or uint8 pixels, not {type(image).__name__}")
    check_size(image.height, image.width, options)
    return from_pil(image, options)
