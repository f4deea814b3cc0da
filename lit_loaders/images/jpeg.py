"""JPEG through libjpeg-turbo: only down to the last row that is needed, and scaled while decoding."""

import re
import struct

import numpy as np
import simplejpeg

from lit_loaders._base.errors import ImageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.jpeg_header import END, Header, read_header
from lit_loaders.images.lazy import Array, Box, Buffer, LazyImage
from lit_loaders.images.pillow import decode_stored_jpeg
from lit_loaders.kernel.renderer import Jpeg

# After these warnings libjpeg carries on and invents pixels.
_DAMAGE = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst", "inconsistent progression")
# Chroma upsampling reads this far beyond a pixel.
MARGIN = 2
# Some encoders leave a few bytes, or padding, before the end marker.
_STRAY_BYTES = 32
# How each EXIF orientation is undone: (flip rows, flip columns, then transpose).
_UNDO = {
    1: (False, False, False),
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}


def shrunk(length: int, factor: int) -> int:
    return -(-length // factor)


class JpegImage(LazyImage):
    """An 8-bit grey or three-component JPEG."""

    def __init__(self, data: Buffer, header: Header, options: DecodeOptions, width: int, orientation: int) -> None:
        self._data = data
        self._header = header
        self._options = options
        self._stored_width = width
        self._flip_rows, self._flip_columns, self._transpose = _UNDO[orientation]
        self.height, self.width = (width, header.height) if self._transpose else (header.height, width)
        self.jpeg = Jpeg(data, self.height, self.width, orientation)

    def can_shrink(self, factor: int) -> bool:
        # A flip would move the partial block at the far edge to the near one, and shift the whole grid.
        rows_fit = not self._flip_rows or self._header.height % factor == 0
        return rows_fit and (not self._flip_columns or self._stored_width % factor == 0)

    def verified(self) -> Array:
        """The whole image, if the scan ends where the image does. Damage in mid-stream often shows in no other way."""
        try:
            simplejpeg.decode_jpeg(self._data, min_height=1, min_width=1)
        except ValueError as error:
            unread = re.search(r"(\d+) extraneous bytes before marker 0xd9", str(error))
            data = bytes(self._data)
            scan = data[: data.find(END, self._header.scan_at)]
            if unread and int(unread[1]) > _STRAY_BYTES and len(set(scan[-_STRAY_BYTES:])) > 1:
                raise ImageError(f"the JPEG is damaged: its last {unread[1]} bytes belong to no pixel") from None
        return self.whole()

    def _decode(self, box: Box, shrink: int) -> Array:
        top, left, bottom, right = (box.left, box.top, box.right, box.bottom) if self._transpose else box
        if self._flip_rows:
            top, bottom = self._header.height // shrink - bottom, self._header.height // shrink - top
        if self._flip_columns:
            left, right = self._stored_width // shrink - right, self._stored_width // shrink - left
        pixels = self._decode_stored(Box(top, left, bottom, right), shrink)
        pixels = pixels[:: -1 if self._flip_rows else 1, :: -1 if self._flip_columns else 1]
        return pixels.transpose(1, 0, 2) if self._transpose else pixels

    def _decode_stored(self, box: Box, shrink: int) -> Array:
        header, data = self._header, self._data
        height = header.height
        if header.single_scan and not header.restart_interval:
            height = min(height, (box.bottom + MARGIN) * shrink)
        if height < header.height:
            data = bytearray(data)
            struct.pack_into(">H", data, header.size_at, height)
        return decompress(data, height, header.width, shrink, self._options)[box.top : box.bottom, box.left : box.right]


def check_scan(data: Buffer) -> None:
    """Raises an ImageError if a JPEG's scan is damaged, which Pillow would decode to grey without a word.

    libjpeg-turbo reports only its first warning, so whatever could cause a harmless one is taken out of the header.
    """
    header, bare = read_header(data), bytearray(data)
    if header.baseline:
        bare[header.scan_at - 3 : header.scan_at] = b"\x00\x3f\x00"
    for span in reversed(header.inessential):
        del bare[span]
    try:
        simplejpeg.decode_jpeg(bare, "cmyk" if header.components == 4 else "gray", min_height=1, min_width=1)
    except ValueError as error:
        if any(sign in str(error).lower() for sign in _DAMAGE):
            raise ImageError(f"the JPEG is damaged ({error})") from None


def decompress(data: Buffer, height: int, width: int, shrink: int, options: DecodeOptions) -> Array:
    """Decodes a stream of the given size, `shrink` times smaller."""
    pixels = np.empty((shrunk(height, shrink), shrunk(width, shrink), options.channels), np.uint8)
    # The decoder picks the smallest scale that reaches the size asked for, and tiny images leave that open.
    exact = shrink == 1 or max(height, width) >= 16
    try:
        if exact:
            least = {"min_height": pixels.shape[0], "min_width": pixels.shape[1]} if shrink > 1 else {}
            colours = "rgb" if options.channels == 3 else "gray"
            decoded = simplejpeg.decode_jpeg(data, colours, buffer=pixels, **least)
            if decoded.shape == pixels.shape:
                return pixels
    except ValueError as error:
        # A lowered height leaves the rest of the scan unread. libjpeg notices after the last row.
        if str(error).endswith("extraneous bytes before marker 0xd9"):
            return pixels
        check_scan(data)
    return decode_stored_jpeg(data, options, shrink)
