"""Decodes JPEGs with libjpeg-turbo, only down to the last row that is needed, and shrinks them by DCT scaling."""

import re
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg

from lit_loaders._base.errors import ImageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.jpeg_header import END, Header, read_header, remove_inessential
from lit_loaders.images.lazy import Array, Box, Buffer, LazyImage
from lit_loaders.images.pillow import decode_stored_jpeg
from lit_loaders.kernel.renderer import Jpeg

# Chroma upsampling reads this many pixels beyond the one that it computes.
CHROMA_MARGIN = 2

# simplejpeg raises a plain ValueError for every warning of libjpeg, so only libjpeg's words distinguish them.
# After these warnings, libjpeg carries on and invents pixels.
_DAMAGE_WARNINGS = (
    "premature end",
    "bad huffman code",
    "bad arithmetic code",
    "instead of rst",
    "inconsistent progression",
)
_UNREAD_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
# Some encoders leave up to this many bytes, or any amount of padding, before the end marker.
_MAX_STRAY_BYTES = 32
# The last three bytes of a baseline scan's header: coefficients 0 to 63, at full precision.
_BASELINE_SCAN_PARAMETERS = b"\x00\x3f\x00"
# The decoder picks the smallest scale that reaches a requested size. Below this side, several scales give one size.
_MIN_SIDE_TO_SHRINK = 16


class _Correction(NamedTuple):
    """The operations that turn a stored image upright, in the order in which they are applied."""

    flip_rows: bool = False
    flip_columns: bool = False
    transpose: bool = False


_CORRECTION_OF_ORIENTATION = {
    1: _Correction(),
    2: _Correction(flip_columns=True),
    3: _Correction(flip_rows=True, flip_columns=True),
    4: _Correction(flip_rows=True),
    5: _Correction(transpose=True),
    6: _Correction(flip_rows=True, transpose=True),
    7: _Correction(flip_rows=True, flip_columns=True, transpose=True),
    8: _Correction(flip_columns=True, transpose=True),
}


def ceil_div(length: int, divisor: int) -> int:
    """Divides and rounds up, as the decoder does with the sides of an image that it shrinks."""
    return -(-length // divisor)


class JpegImage(LazyImage):
    """An 8-bit JPEG with one or three components.

    The stored image is the one in the file, and the upright image is that with its EXIF `orientation` undone.
    `stored_width` is the width in the header, except in a TiledJpegImage, which is padded on the right.
    """

    def __init__(
        self, data: Buffer, header: Header, options: DecodeOptions, stored_width: int, orientation: int
    ) -> None:
        self._data = data
        self._header = header
        self._options = options
        self._stored_width = stored_width
        self._correction = _CORRECTION_OF_ORIENTATION[orientation]
        if self._correction.transpose:
            self.height = stored_width
            self.width = header.height
        else:
            self.height = header.height
            self.width = stored_width
        self.kernel_input = Jpeg(data, self.height, self.width, orientation)

    def can_shrink(self, factor: int) -> bool:
        # A flip would move the partial block at the far edge to the near one, and shift the whole grid.
        rows_fit = not self._correction.flip_rows or self._header.height % factor == 0
        columns_fit = not self._correction.flip_columns or self._stored_width % factor == 0
        return rows_fit and columns_fit

    def decode_and_verify(self) -> Array:
        """Returns the whole image, if the scan ends where the image does. Damage often shows in no other way."""
        try:
            # Only the warnings matter, so it decodes at the smallest scale.
            simplejpeg.decode_jpeg(self._data, min_height=1, min_width=1)
        except ValueError as error:
            unread_bytes = _count_unread_bytes(error)
            if unread_bytes > _MAX_STRAY_BYTES and not self._ends_with_padding():
                raise ImageError(f"the JPEG is damaged: its last {unread_bytes} bytes belong to no pixel") from None
        return self.whole()

    def _ends_with_padding(self) -> bool:
        """Whether the scan ends with a run of one byte."""
        data = bytes(self._data)
        scan_end = data.find(END, self._header.scan_at)
        tail = data[:scan_end][-_MAX_STRAY_BYTES:]
        return len(set(tail)) <= 1

    def _decode(self, box: Box, shrink: int) -> Array:
        pixels = self._decode_stored(self._to_stored_box(box, shrink), shrink)
        if self._correction.flip_rows:
            pixels = pixels[::-1]
        if self._correction.flip_columns:
            pixels = pixels[:, ::-1]
        if self._correction.transpose:
            pixels = pixels.transpose(1, 0, 2)
        return pixels

    def _to_stored_box(self, box: Box, shrink: int) -> Box:
        """Maps a box of the upright image to the stored image."""
        if self._correction.transpose:
            box = Box(top=box.left, left=box.top, bottom=box.right, right=box.bottom)
        if self._correction.flip_rows:
            height = self._header.height // shrink
            box = box._replace(top=height - box.bottom, bottom=height - box.top)
        if self._correction.flip_columns:
            width = self._stored_width // shrink
            box = box._replace(left=width - box.right, right=width - box.left)
        return box

    def _decode_stored(self, box: Box, shrink: int) -> Array:
        """Decodes a box of the stored image."""
        header = self._header
        data = self._data
        height = header.height
        if header.single_scan and not header.restart_interval:
            height = min(height, (box.bottom + CHROMA_MARGIN) * shrink)
        if height < header.height:
            # With a lower height in the header, the decoder stops below the box.
            data = bytearray(data)
            struct.pack_into(">H", data, header.size_at, height)
        pixels = decompress(data, height, header.width, shrink, self._options)
        return pixels[box.top : box.bottom, box.left : box.right]


def check_scan(data: Buffer) -> None:
    """Raises an ImageError if a JPEG's scan is damaged, which Pillow would silently decode to grey.

    libjpeg-turbo reports only its first warning, so the causes of harmless ones are first taken out of the header.
    """
    header = read_header(data)
    stream = bytearray(data)
    if header.baseline:
        parameters_at = header.scan_at - len(_BASELINE_SCAN_PARAMETERS)
        stream[parameters_at : header.scan_at] = _BASELINE_SCAN_PARAMETERS
    remove_inessential(stream, header)
    colourspace = "cmyk" if header.components == 4 else "gray"
    try:
        simplejpeg.decode_jpeg(stream, colourspace, min_height=1, min_width=1)  # the smallest scale is the fastest
    except ValueError as error:
        if any(warning in str(error).lower() for warning in _DAMAGE_WARNINGS):
            raise ImageError(f"the JPEG is damaged ({error})") from None


def decompress(data: Buffer, height: int, width: int, shrink: int, options: DecodeOptions) -> Array:
    """Decodes a JPEG of the given size, `shrink` times smaller. Pillow decodes those that simplejpeg cannot."""
    if shrink > 1 and max(height, width) < _MIN_SIDE_TO_SHRINK:
        return decode_stored_jpeg(data, options, shrink)

    rows = ceil_div(height, shrink)
    columns = ceil_div(width, shrink)
    pixels = np.empty((rows, columns, options.channels), np.uint8)
    colourspace = "rgb" if options.channels == 3 else "gray"
    try:
        if shrink > 1:
            decoded = simplejpeg.decode_jpeg(data, colourspace, buffer=pixels, min_height=rows, min_width=columns)
        else:
            decoded = simplejpeg.decode_jpeg(data, colourspace, buffer=pixels)
        if decoded.shape == pixels.shape:
            return pixels
    except ValueError as error:
        # A lowered height leaves the rest of the scan unread. libjpeg warns of that after it has written the last row.
        if _count_unread_bytes(error) > 0:
            return pixels
        check_scan(data)
    return decode_stored_jpeg(data, options, shrink)


def _count_unread_bytes(error: ValueError) -> int:
    """The number of bytes that libjpeg skipped before the end marker, or 0 if the error is about something else."""
    match = _UNREAD_BYTES_WARNING.search(str(error))
    if match is None:
        return 0
    return int(match[1])
