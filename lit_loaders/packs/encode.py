"""Encodes one image in the form in which a pack stores it."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin

from lit_loaders._base.options import CacheOptions, DecodeOptions
from lit_loaders.images.depth import is_deep
from lit_loaders.images.jpeg import JpegImage
from lit_loaders.images.jpeg_header import START, read_header
from lit_loaders.images.lazy import Array, Buffer, DecodedImage, LazyImage
from lit_loaders.images.opening import encode_raw, open_image
from lit_loaders.images.pillow import opened, orientation_of, to_pil
from lit_loaders.images.tiles import TiledJpegImage, encode_tiled, retile
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.base import Crop
from lit_loaders.transforms.resize import resample

_QUALITY_OF_SHRUNK_JPEG = 90
_SUBSAMPLING_420 = 2  # Pillow's number for chroma at half the width and height
_UPRIGHT = 1  # the EXIF orientation that needs no turning
_PNG_AND_WEBP_MAGICS = (b"\x89PNG", b"RIFF")


@dataclass(frozen=True)
class Encoding:
    """The way in which a pack stores images. Calling it encodes one image.

    Its repr is part of cache keys and of packs, so the class and its fields keep their names.

    Attributes:
        cache: The mode, the longest side and the JPEG quality.
        decode: The options for decoding the original.
        crop: A crop whose size is set. With one, the pack stores the cropped pixels, and `cache` is not used.
    """

    cache: CacheOptions
    decode: DecodeOptions
    crop: Crop | None = None

    def __call__(self, image: Any, lazy: LazyImage | None = None) -> bytes:
        """Encodes an image as a source returned it. `lazy` is the same image, if it has been opened already."""
        if lazy is None:
            lazy = open_image(image, self.decode)
        if self.crop is not None:
            return encode_raw(_cropped(lazy, self.crop, self.decode.channels))

        # Bytes in a usual image format, as opposed to pixels or the input of a user's reader.
        is_image_file = isinstance(image, Buffer) and self.decode.reader is None
        max_side = self.cache.max_side
        quality = self.cache.quality
        if max_side is not None and max(lazy.height, lazy.width) > max_side:
            if not quality and is_image_file and image[: len(START)] == START:
                quality = _QUALITY_OF_SHRUNK_JPEG
            return self._encode_pixels(_shrunk(lazy, max_side), quality, is_image_file=is_image_file)

        if self.cache.mode == "disk" and is_image_file and quality is None:
            kept = self._without_loss(image, lazy)
            if kept:
                return kept
        return self._encode_pixels(lazy.whole(), quality, is_image_file=is_image_file)

    def _encode_pixels(self, pixels: Array, quality: int | None, *, is_image_file: bool) -> bytes:
        """Pixels as a tiled JPEG if there is a `quality`, as a PNG if they came from a file, and otherwise raw."""
        is_grey_or_rgb = pixels.shape[2] in (1, 3)
        if self.cache.mode == "raw" or not is_grey_or_rgb:
            return encode_raw(pixels)
        if quality:
            tiled = encode_tiled(to_pil(pixels), _UPRIGHT, _SUBSAMPLING_420, quality=quality, optimize=True)
            return tiled or _encode_png(pixels)
        if is_image_file:
            return _encode_png(pixels)
        return encode_raw(pixels)

    def _without_loss(self, data: Buffer, lazy: LazyImage) -> bytes | None:
        """A JPEG in tiles, or the original bytes if all decode options give the same pixels for them. Else None."""
        if isinstance(lazy, TiledJpegImage):
            return bytes(data)
        is_jpeg = isinstance(lazy, JpegImage)
        if not is_jpeg and data[:4] not in _PNG_AND_WEBP_MAGICS:
            return None
        with opened(data, self.decode) as image:
            if is_jpeg and isinstance(image, JpegImagePlugin.JpegImageFile):
                return self._jpeg_without_loss(data, image)
            if _is_plain_png_or_webp(data, image):
                return bytes(data)
        return None

    def _jpeg_without_loss(self, data: Buffer, image: JpegImagePlugin.JpegImageFile) -> bytes | None:
        orientation = read_header(data).orientation or _UPRIGHT
        applied_orientation = orientation if self.decode.exif_orientation else _UPRIGHT
        tiled = retile(data, image, applied_orientation)
        if tiled:
            return tiled
        if orientation == _UPRIGHT:
            return bytes(data)
        return None


def _is_plain_png_or_webp(data: Buffer, image: Image.Image) -> bool:
    """Whether the image is an upright, opaque PNG or WebP with 8 bits of grey or RGB."""
    if image.mode not in ("RGB", "L") or image.has_transparency_data or is_deep(image, data):
        return False
    return image.format in ("PNG", "WEBP") and orientation_of(image) == _UPRIGHT


def _encode_png(pixels: Array) -> bytes:
    stream = io.BytesIO()
    to_pil(pixels).save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def _cropped(lazy: LazyImage, crop: Crop, channels: int) -> Array:
    assert isinstance(crop.size, tuple)
    pixels = np.empty((*crop.size, channels), np.uint8)
    seed = 0  # only crops that ignore their seed are cached
    crop.render(lazy, seed, pixels)
    return pixels


def _shrunk(lazy: LazyImage, max_side: int) -> Array:
    """The whole image, resized so that its longer side is `max_side`."""
    scale = max_side / max(lazy.height, lazy.width)
    original = lazy.whole()
    height = max(1, round(lazy.height * scale))
    width = max(1, round(lazy.width * scale))
    pixels = np.empty((height, width, original.shape[2]), np.uint8)
    whole_box = (0, 0, lazy.height, lazy.width)
    resample(DecodedImage(original), Resampling(whole_box, (height, width), interpolation="bicubic"), pixels)
    return pixels
