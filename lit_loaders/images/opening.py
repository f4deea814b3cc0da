"""Opens whatever a source returns as a LazyImage. The format is told by content, never by name."""

import re
import time

import numpy as np
import torch
from PIL import Image

from lit_loaders.errors import ImageError
from lit_loaders.images.jpeg import JpegImage, check_scan
from lit_loaders.images.jpeg_header import START, read_header
from lit_loaders.images.lazy import Array, Buffer, DecodedImage, LazyImage, check_size
from lit_loaders.images.pillow import decode_with_pillow, from_pil
from lit_loaders.images.tiles import TiledJpegImage
from lit_loaders.kernel.library import kernel
from lit_loaders.options import DecodeOptions

_RAW_HEADER = re.compile(rb"P([56])\n(\d{1,9}) (\d{1,9})\n255\n")
_PAM = b"P7\nWIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL 255\nENDHDR\n"
_PAM_HEADER = re.compile(_PAM.replace(b"%d", rb"(\d{1,9})"))
_ALPHA = (
    "The fourth channel of an array is taken as alpha, and the others are blended with white. "
    "To keep it, as for near-infrared, pass decode={'channels': 4}."
)
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(avi[fs]|hei[cx])", re.DOTALL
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
    if data[:2] == START:
        header = read_header(data)
        check_size(header.height, header.width, options)
        if header.precision == 8 and header.components in (1, 3) and options.channels in (1, 3):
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
    return decode_with_pillow(data, options)


def _open_pixels(image: object, options: DecodeOptions) -> DecodedImage:
    if isinstance(image, torch.Tensor):
        image = (image.permute(1, 2, 0) if is_channels_first(image) else image).numpy()
    if isinstance(image, np.ndarray):
        if image.ndim == 3 and image.shape[2] == 1:
            image = image[:, :, 0]
        shallow = image.dtype == np.uint8 and (image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4))
        if not shallow and not (image.dtype == np.uint16 and image.ndim == 2):
            raise ImageError(f"pixels must be uint8 H x W x C or H x W, not {image.dtype} of the shape {image.shape}")
        check_size(image.shape[0], image.shape[1], options)
        if shallow and image.shape[2:] == (() if options.channels == 1 else (options.channels,)):
            return DecodedImage(np.asarray(image).reshape(*image.shape[:2], options.channels))
        decoded = from_pil(Image.fromarray(image), options)
        decoded.warnings = [_ALPHA] if image.shape[2:] == (4,) else decoded.warnings
        return decoded
    if not isinstance(image, Image.Image):
        raise ImageError(f"a source must give encoded bytes, a PIL image or uint8 pixels, not {type(image).__name__}")
    check_size(image.height, image.width, options)
    return from_pil(image, options)


def is_channels_first(tensor: torch.Tensor) -> bool:
    return tensor.ndim == 3 and (tensor.shape[0] in (1, 3) or tensor.shape[0] == 4 < tensor.shape[2])
