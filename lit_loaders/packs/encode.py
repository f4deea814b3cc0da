"""One sample in the form in which a pack stores it."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import JpegImagePlugin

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

_QUALITY_WHEN_RESIZED = 90
_SUBSAMPLED = 2


@dataclass(frozen=True)
class Encoding:
    """The way in which a pack stores images. With a `crop`, whose size must be set, it stores the cropped pixels.

    Its repr is part of cache keys and of packs, so the class and its fields keep their names.
    """

    cache: CacheOptions
    decode: DecodeOptions
    crop: Crop | None = None

    def __call__(self, image: Any, lazy: LazyImage | None = None) -> bytes:
        """Encodes what a source returned. `lazy` is the same image, if it has been opened already."""
        lazy, cache = lazy or open_image(image, self.decode), self.cache
        if self.crop is not None:
            assert isinstance(self.crop.size, tuple)
            pixels = np.empty((*self.crop.size, self.decode.channels), np.uint8)
            self.crop.render(lazy, 0, pixels)
            return encode_raw(pixels)
        encoded = isinstance(image, Buffer) and self.decode.reader is None
        too_large = cache.max_side is not None and max(lazy.height, lazy.width) > cache.max_side
        as_it_is = cache.mode == "disk" and encoded and not too_large and cache.quality is None
        if as_it_is and (kept := self._without_loss(image, lazy)):
            return kept
        pixels = _capped(lazy, cache.max_side) if cache.max_side and too_large else lazy.whole()
        quality = cache.quality or (_QUALITY_WHEN_RESIZED if too_large and encoded and image[:2] == START else None)
        if cache.mode == "raw" or not (encoded or quality) or pixels.shape[2] not in (1, 3):
            return encode_raw(pixels)
        if quality and (tiled := encode_tiled(to_pil(pixels), 1, _SUBSAMPLED, quality=quality, optimize=True)):
            return tiled
        stream = io.BytesIO()
        to_pil(pixels).save(stream, "PNG", compress_level=1)
        return stream.getvalue()

    def _without_loss(self, data: Buffer, lazy: LazyImage) -> bytes | None:
        """Tiles, or the original where every reader would see the same pixels in it."""
        if isinstance(lazy, TiledJpegImage):
            return bytes(data)
        if not isinstance(lazy, JpegImage) and data[:4] not in (b"\x89PNG", b"RIFF"):
            return None
        with opened(data, self.decode) as image:
            if isinstance(image, JpegImagePlugin.JpegImageFile) and isinstance(lazy, JpegImage):
                orientation = read_header(data).orientation or 1
                tiled = retile(data, image, orientation if self.decode.exif_orientation else 1)
                return tiled or (bytes(data) if orientation == 1 else None)
            plain = image.mode in ("RGB", "L") and not image.has_transparency_data and not is_deep(image, data)
            return bytes(data) if plain and image.format in ("PNG", "WEBP") and orientation_of(image) == 1 else None


def _capped(lazy: LazyImage, max_side: int) -> Array:
    scale = max_side / max(lazy.height, lazy.width)
    whole, size = lazy.whole(), (max(1, round(lazy.height * scale)), max(1, round(lazy.width * scale)))
    pixels = np.empty((*size, whole.shape[2]), np.uint8)
    resample(DecodedImage(whole), Resampling((0, 0, lazy.height, lazy.width), size, interpolation="bicubic"), pixels)
    return pixels
