"""Tiled JPEG: an ordinary JPEG whose restart intervals form a grid, so that a crop decodes on its own.

A tile is one restart interval: one row of blocks (MCUs) high and a few wide. The frame is padded on the right to a
whole number of tiles. An APP9 segment holds the true width, the orientation and each tile's length in bytes.
"""

import io
import struct
from typing import Any

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin

from lit_loaders._base.errors import ImageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.jpeg import MARGIN, JpegImage, check_scan, decompress, shrunk
from lit_loaders.images.jpeg_header import END, START, TILE_MARKER, TILE_TAG, Header, read_header
from lit_loaders.images.lazy import Array, Box, Buffer
from lit_loaders.kernel.renderer import Jpeg

TILE_WIDTH = 32
_FIELDS = struct.Struct("<BBH")  # layout version, orientation, true width
_LAYOUT = 1
# An Adobe segment that calls the components RGB, so that the decoder leaves them as they are.
_NO_COLOUR_TRANSFORM = b"\xff\xee\x00\x0eAdobe\x00\x64" + bytes(5)
_MOST_TILES = 32_000  # their lengths must fit in one segment
_WIDEST_TILE = 1024  # a tile's length must fit in 16 bits
_RESTARTS = (0xD0 + np.arange(_MOST_TILES + 1) % 8).astype(np.uint8)


class TiledJpegImage(JpegImage):
    """A tiled JPEG, of which only the tiles under a region are decoded."""

    def __init__(self, data: Buffer, header: Header, options: DecodeOptions) -> None:
        assert header.tiles
        self._tile_width = header.restart_interval * header.block_width
        rows = shrunk(header.height, header.block_height or 1)
        columns = header.width // (self._tile_width or 1)
        table = data[header.tiles]
        sound = header.single_scan and self._tile_width and len(table) == _FIELDS.size + 2 * rows * columns
        layout, orientation, width = _FIELDS.unpack_from(table) if sound else (0, 0, 0)
        if layout != _LAYOUT or not 1 <= orientation <= 8 or not 0 < width <= columns * self._tile_width:
            raise ImageError("the JPEG's tile table is damaged")
        super().__init__(data, header, options, width, orientation)
        self.jpeg = Jpeg(data, self.height, self.width, orientation, is_tiled=True)
        lengths = np.frombuffer(table, "<u2", offset=_FIELDS.size).astype(np.int64)
        self._lengths = lengths.reshape(rows, columns)
        self._ends = np.add.accumulate(lengths).reshape(rows, columns)
        if header.scan_at + self._ends.item(-1) != len(data):
            raise ImageError("the JPEG's tile table does not match its length")

    def _decode_stored(self, box: Box, shrink: int) -> Array:
        header, data = self._header, memoryview(self._data)
        rows, columns = self._lengths.shape
        down, across = header.block_height // shrink, self._tile_width // shrink
        margin_y, margin_x = MARGIN * (header.block_height > 8), MARGIN * (header.block_width > 8)
        top, bottom = max(0, (box.top - margin_y) // down), min(rows, shrunk(box.bottom + margin_y, down))
        left, right = max(0, (box.left - margin_x) // across), min(columns, shrunk(box.right + margin_x, across))

        lengths, scan = self._lengths[top:bottom, left:right], data[header.scan_at :]
        starts = (self._ends[top:bottom, left] - lengths[:, 0]).tolist()
        stops = self._ends[top:bottom, right - 1].tolist()
        assert header.tiles
        # The table follows the start marker, and the decoder has no use for it.
        head = data[header.tiles.stop : header.scan_at]
        strips = [scan[start:stop] for start, stop in zip(starts, stops, strict=True)]
        stream = bytearray().join([START, head, *strips])

        # Each tile ends with a restart marker, and these must count up from zero.
        markers = np.add.accumulate(lengths.ravel())
        np.frombuffer(stream, np.uint8, offset=len(head) + 1)[markers] = _RESTARTS[: len(markers)]
        stream[-1] = END[1]
        height = min(header.height, bottom * header.block_height) - top * header.block_height
        width = min(self._stored_width, right * self._tile_width) - left * self._tile_width
        # The frame must span as many blocks as the tiles hold.
        width = max(width, (right - left) * self._tile_width - header.block_width + 1)
        struct.pack_into(">HH", stream, header.size_at - header.tiles.stop + len(START), height, width)
        pixels = decompress(stream, height, width, shrink, self._options)
        y, x = top * down, left * across
        return pixels[box.top - y : box.bottom - y, box.left - x : box.right - x]


def retile(data: Buffer, image: JpegImagePlugin.JpegImageFile, orientation: int) -> bytes | None:
    """The same JPEG in tiles, or None if its kind cannot be tiled.

    Keeping its colour space, block grid and quantisation tables makes the second encoding all but lossless.
    """
    subsampling = JpegImagePlugin.get_sampling(image)
    stored_as_rgb = image.info.get("adobe_transform") == 0 or [layer[0] for layer in image.layer] == list(b"RGB")
    if image.mode != "L" and (image.mode != "RGB" or subsampling < 0 or stored_as_rgb):
        return None
    tables = [image.quantization[layer[3]] for layer in image.layer]
    if max(map(max, tables)) > 255:
        return None
    planes = _stored_planes(data, image.mode == "L")
    if planes is None:
        check_scan(data)
        image.draft(image.mode.replace("RGB", "YCbCr"), None)
    tables = tables[: 2 + (tables[1:2] != tables[2:])]
    return encode_tiled(planes or image, orientation, max(subsampling, 0), optimize=True, qtables=tables)


def _stored_planes(data: Buffer, grey: bool) -> Image.Image | None:
    """Y, Cb and Cr, with chroma repeated and not smoothed, so that subsampling it again gives the same values."""
    header, stream = read_header(data), bytearray(data)
    for span in reversed(header.inessential):
        del stream[span]
    stream[len(START) : len(START)] = _NO_COLOUR_TRANSFORM
    try:
        pixels = simplejpeg.decode_jpeg(stream, "gray" if grey else "rgb", fastupsample=True)
    except ValueError:
        return None
    return Image.frombytes("L" if grey else "YCbCr", (header.width, header.height), pixels)


def encode_tiled(image: Image.Image, orientation: int, subsampling: int, **quality: object) -> bytes | None:
    """None for an image too large to tile. `subsampling` is Pillow's: 0 for 4:4:4, 1 for 4:2:2, 2 for 4:2:0."""
    subsampling = 0 if image.mode == "L" else subsampling
    block_width, block_height = (16 if subsampling else 8), (16 if subsampling == 2 else 8)
    most_columns = _MOST_TILES // shrunk(image.height, block_height)
    blocks = shrunk(image.width, block_width)
    least = max(TILE_WIDTH // block_width, shrunk(blocks, most_columns))
    # A slightly wider tile often needs less padding.
    run = min(range(least, least + 3), key=lambda run: -blocks % run) if blocks > least else blocks
    width = shrunk(blocks, run) * run * block_width
    if run * block_width > _WIDEST_TILE or max(width, image.height) > 65_500:
        return None
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    settings: dict[str, Any] = {"subsampling": subsampling, "restart_marker_blocks": run, "comment": b"", **quality}
    padded, stream = _padded(image, width), io.BytesIO()
    # Optimised tables need the whole file in one buffer, and Pillow's guess at its size is short for noisy photos.
    usual, ImageFile.MAXBLOCK = ImageFile.MAXBLOCK, max(ImageFile.MAXBLOCK, 6 * width * (image.height + 16))
    try:
        padded.save(stream, "JPEG", exif=exif.tobytes() if orientation != 1 else b"", **settings)
    finally:
        ImageFile.MAXBLOCK = usual
    data = stream.getvalue()
    scan = np.frombuffer(data, np.uint8, offset=read_header(data).scan_at)
    prefixes = np.flatnonzero(scan[:-1] == 0xFF)
    lengths = np.diff(prefixes[scan[prefixes + 1] != 0] + 2, prepend=0)
    if lengths.max() > 0xFFFF:
        return None
    table = TILE_TAG + _FIELDS.pack(_LAYOUT, orientation, image.width) + lengths.astype("<u2").tobytes()
    return b"".join([START, struct.pack(">BBH", 0xFF, TILE_MARKER, len(table) + 2), table, data[len(START) :]])


def _padded(image: Image.Image, width: int) -> Image.Image:
    """Repeats the last column, as an encoder does for a partial block."""
    padded = image.crop((0, 0, width, image.height))
    if width > image.width:
        edge = image.crop((image.width - 1, 0, image.width, image.height))
        padded.paste(edge.resize((width - image.width, image.height), Image.Resampling.NEAREST), (image.width, 0))
    return padded
