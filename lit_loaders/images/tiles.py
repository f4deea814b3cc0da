"""Reads and writes tiled JPEGs: ordinary JPEGs whose restart intervals form a grid, so that a crop decodes alone.

A tile is one restart interval. It is one block (MCU) high and a few blocks wide. The frame is padded on the right to a
whole number of tiles. An APP9 segment holds the tile table: the orientation, the true width and each tile's length.
"""

import io
import struct
from typing import Any

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin

from lit_loaders._base.errors import ImageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.jpeg import CHROMA_MARGIN, JpegImage, ceil_div, check_scan, decompress
from lit_loaders.images.jpeg_header import END, START, TILE_MARKER, TILE_TAG, Header, read_header, remove_inessential
from lit_loaders.images.lazy import Array, Box, Buffer
from lit_loaders.kernel.renderer import Jpeg

# The table starts with its version, the orientation and the true width. The tiles' lengths in bytes follow, row by row.
_TABLE_FIELDS = struct.Struct("<BBH")
_TABLE_VERSION = 1
_LENGTH_DTYPE = np.dtype("<u2")
_MAX_TILE_BYTES = 0xFFFF
_MAX_TILES = 32_000  # their lengths must fit in one segment
_DAMAGED_TABLE = "the JPEG's tile table is damaged"

_USUAL_TILE_WIDTH = 32
_MAX_TILE_WIDTH = 1024  # a tile's length must fit in 16 bits
_MAX_JPEG_SIDE = 65_500  # libjpeg's limit

# Pillow's numbers for chroma subsampling.
_SUBSAMPLING_444 = 0
_SUBSAMPLING_420 = 2

# The second bytes of successive restart markers, which count from 0 to 7 and start again.
_RESTART_MARKERS = (0xD0 + np.arange(_MAX_TILES + 1) % 8).astype(np.uint8)
# An Adobe segment that declares the components to be RGB, so that the decoder leaves them as they are.
_NO_COLOUR_TRANSFORM = b"\xff\xee\x00\x0eAdobe\x00\x64" + bytes(5)


class TiledJpegImage(JpegImage):
    """A tiled JPEG, of which only the tiles under a region are decoded."""

    def __init__(self, data: Buffer, header: Header, options: DecodeOptions) -> None:
        assert header.tiles
        self._table_end: int = header.tiles.stop
        self._tile_width = header.restart_interval * header.block_width
        if not header.single_scan or self._tile_width == 0:
            raise ImageError(_DAMAGED_TABLE)
        rows = ceil_div(header.height, header.block_height or 1)  # a damaged header may have a block height of 0
        columns = header.width // self._tile_width

        table = data[header.tiles]
        if len(table) != _TABLE_FIELDS.size + _LENGTH_DTYPE.itemsize * rows * columns:
            raise ImageError(_DAMAGED_TABLE)
        version, orientation, width = _TABLE_FIELDS.unpack_from(table)
        if version != _TABLE_VERSION or not 1 <= orientation <= 8 or not 0 < width <= columns * self._tile_width:
            raise ImageError(_DAMAGED_TABLE)
        super().__init__(data, header, options, width, orientation)
        self.kernel_input = Jpeg(data, self.height, self.width, orientation, is_tiled=True)

        # The length of each tile, and the offset of its end within the scan.
        lengths = np.frombuffer(table, _LENGTH_DTYPE, offset=_TABLE_FIELDS.size).astype(np.int64)
        self._lengths = lengths.reshape(rows, columns)
        self._ends = np.add.accumulate(lengths).reshape(rows, columns)
        if header.scan_at + self._ends.item(-1) != len(data):
            raise ImageError("the JPEG's tile table does not match its length")

    def _decode_stored(self, box: Box, shrink: int) -> Array:
        tile_height = self._header.block_height // shrink
        tile_width = self._tile_width // shrink
        tiles = self._tiles_under(box, tile_height, tile_width)
        height, width = self._size_of(tiles)
        stream = self._join_tiles(tiles, height, width)
        pixels = decompress(stream, height, width, shrink, self._options)

        top = tiles.top * tile_height
        left = tiles.left * tile_width
        return pixels[box.top - top : box.bottom - top, box.left - left : box.right - left]

    def _tiles_under(self, box: Box, tile_height: int, tile_width: int) -> Box:
        """The rows and columns of the tiles that are needed to decode a box of pixels."""
        rows, columns = self._lengths.shape
        # Along an axis on which chroma is subsampled, a pixel depends on its neighbours.
        row_margin = CHROMA_MARGIN if self._header.block_height > 8 else 0
        column_margin = CHROMA_MARGIN if self._header.block_width > 8 else 0
        top = max(0, (box.top - row_margin) // tile_height)
        left = max(0, (box.left - column_margin) // tile_width)
        bottom = min(rows, ceil_div(box.bottom + row_margin, tile_height))
        right = min(columns, ceil_div(box.right + column_margin, tile_width))
        return Box(top, left, bottom, right)

    def _size_of(self, tiles: Box) -> tuple[int, int]:
        """The height and width in pixels of a JPEG that is made of a rectangle of tiles."""
        header = self._header
        height = min(header.height, tiles.bottom * header.block_height) - tiles.top * header.block_height
        width = min(self._stored_width, tiles.right * self._tile_width) - tiles.left * self._tile_width
        # The frame must span as many blocks as the tiles hold, even if some are only padding.
        min_width = (tiles.right - tiles.left) * self._tile_width - header.block_width + 1
        return height, max(width, min_width)

    def _join_tiles(self, tiles: Box, height: int, width: int) -> bytearray:
        """Builds a JPEG of the given size from a rectangle of tiles."""
        header = self._header
        data = memoryview(self._data)
        scan = data[header.scan_at :]
        lengths = self._lengths[tiles.top : tiles.bottom, tiles.left : tiles.right]
        ends = self._ends[tiles.top : tiles.bottom, tiles.left : tiles.right]
        row_starts = (ends[:, 0] - lengths[:, 0]).tolist()
        row_ends = ends[:, -1].tolist()
        tile_rows = [scan[start:end] for start, end in zip(row_starts, row_ends, strict=True)]

        # The table is the first segment, and the decoder needs only those after it.
        segments = data[self._table_end : header.scan_at]
        stream = bytearray().join([START, segments, *tile_rows])
        size_at = len(START) + header.size_at - self._table_end
        struct.pack_into(">HH", stream, size_at, height, width)

        # Each tile ends with a restart marker, and these must count up from zero. The last becomes the end marker.
        # `stream_bytes` starts one byte before the scan, so a tile's end indexes the last byte of its marker.
        tile_ends = np.add.accumulate(lengths.ravel())
        stream_bytes = np.frombuffer(stream, np.uint8, offset=len(START) + len(segments) - 1)
        stream_bytes[tile_ends] = _RESTART_MARKERS[: len(tile_ends)]
        stream[-1] = END[1]
        return stream


def retile(data: Buffer, image: JpegImagePlugin.JpegImageFile, orientation: int) -> bytes | None:
    """Encodes a JPEG again in tiles, or returns None if it cannot be tiled. `image` is the file as Pillow opened it.

    The colour space, block grid and quantisation tables are kept, so that the second encoding is almost lossless.
    """
    is_grey = image.mode == "L"
    subsampling = _SUBSAMPLING_444 if is_grey else JpegImagePlugin.get_sampling(image)
    has_usual_subsampling = subsampling >= 0
    if not is_grey and not (_is_stored_as_ycbcr(image) and has_usual_subsampling):
        return None

    tables = [image.quantization[table_number] for *_, table_number in image.layer]
    if any(max(table) > 255 for table in tables):  # a baseline JPEG has 8-bit tables
        return None
    if len(tables) == 3 and tables[1] == tables[2]:  # Cb and Cr can share a table
        del tables[2]

    planes = _decode_planes(data, is_grey=is_grey)
    if planes is None:
        check_scan(data)
        # In draft mode, Pillow too skips the conversion to RGB.
        image.draft("L" if is_grey else "YCbCr", None)
        planes = image
    return encode_tiled(planes, orientation, subsampling, optimize=True, qtables=tables)


def _is_stored_as_ycbcr(image: JpegImagePlugin.JpegImageFile) -> bool:
    component_ids = [component_id for component_id, *_ in image.layer]
    is_stored_as_rgb = image.info.get("adobe_transform") == 0 or component_ids == list(b"RGB")
    return image.mode == "RGB" and not is_stored_as_rgb


def _decode_planes(data: Buffer, *, is_grey: bool) -> Image.Image | None:
    """Decodes a JPEG to grey or to Y, Cb and Cr, or returns None if simplejpeg cannot.

    Chroma is repeated and not smoothed, so that subsampling it again gives the same values.
    """
    header = read_header(data)
    stream = bytearray(data)
    remove_inessential(stream, header)
    stream[len(START) : len(START)] = _NO_COLOUR_TRANSFORM
    colourspace = "gray" if is_grey else "rgb"
    try:
        pixels = simplejpeg.decode_jpeg(stream, colourspace, fastupsample=True)
    except ValueError:
        return None
    mode = "L" if is_grey else "YCbCr"
    return Image.frombytes(mode, (header.width, header.height), pixels)


def encode_tiled(image: Image.Image, orientation: int, subsampling: int, **save_options: object) -> bytes | None:
    """Encodes an image as a tiled JPEG, or returns None if it is too large for that.

    `subsampling` is 0 for 4:4:4, 1 for 4:2:2 or 2 for 4:2:0. It and `save_options` go to Pillow's `save`.
    """
    if image.mode == "L":
        subsampling = _SUBSAMPLING_444
    block_width = 8 if subsampling == _SUBSAMPLING_444 else 16
    block_height = 16 if subsampling == _SUBSAMPLING_420 else 8
    blocks_per_tile = _choose_blocks_per_tile(image, block_height, block_width)
    tile_width = blocks_per_tile * block_width
    padded_width = ceil_div(image.width, tile_width) * tile_width
    if tile_width > _MAX_TILE_WIDTH or max(padded_width, image.height) > _MAX_JPEG_SIDE:
        return None

    data = _save_jpeg(
        _pad_right(image, padded_width),
        subsampling=subsampling,
        restart_marker_blocks=blocks_per_tile,
        exif=_exif_with(orientation),
        comment=b"",
        **save_options,
    )
    lengths = _measure_tiles(data)
    if lengths.max() > _MAX_TILE_BYTES:
        return None
    fields = _TABLE_FIELDS.pack(_TABLE_VERSION, orientation, image.width)
    body = TILE_TAG + fields + lengths.astype(_LENGTH_DTYPE).tobytes()
    segment_head = struct.pack(">BBH", 0xFF, TILE_MARKER, len(body) + 2)
    return b"".join([START, segment_head, body, data[len(START) :]])


def _choose_blocks_per_tile(image: Image.Image, block_height: int, block_width: int) -> int:
    """The width of a tile in blocks. It is near the usual width, unless the table would then have too many tiles."""
    max_tiles_per_row = _MAX_TILES // ceil_div(image.height, block_height)
    blocks_per_row = ceil_div(image.width, block_width)
    narrowest = max(_USUAL_TILE_WIDTH // block_width, ceil_div(blocks_per_row, max_tiles_per_row))
    if blocks_per_row <= narrowest:
        return blocks_per_row

    def padding_blocks(blocks_per_tile: int) -> int:
        return -blocks_per_row % blocks_per_tile

    # A slightly wider tile often needs less padding.
    return min(range(narrowest, narrowest + 3), key=padding_blocks)


def _pad_right(image: Image.Image, width: int) -> Image.Image:
    """Widens an image by repeating its last column, as an encoder does for a partial block."""
    padded = image.crop((0, 0, width, image.height))
    if width > image.width:
        last_column = image.crop((image.width - 1, 0, image.width, image.height))
        padding = last_column.resize((width - image.width, image.height), Image.Resampling.NEAREST)
        padded.paste(padding, (image.width, 0))
    return padded


def _exif_with(orientation: int) -> bytes:
    """EXIF data that gives other programs the orientation. An upright image needs none."""
    if orientation == 1:
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def _save_jpeg(image: Image.Image, **save_options: Any) -> bytes:
    stream = io.BytesIO()
    # Optimised tables need the whole file in one buffer, and Pillow's estimate of its size is short for noisy photos.
    previous_buffer_size = ImageFile.MAXBLOCK
    ImageFile.MAXBLOCK = max(previous_buffer_size, 6 * image.width * (image.height + 16))
    try:
        image.save(stream, "JPEG", **save_options)
    finally:
        ImageFile.MAXBLOCK = previous_buffer_size
    return stream.getvalue()


def _measure_tiles(data: bytes) -> np.ndarray:
    """The length in bytes of each restart interval of a JPEG, with the marker that ends it."""
    scan = np.frombuffer(data, np.uint8, offset=read_header(data).scan_at)
    ff_positions = np.flatnonzero(scan[:-1] == 0xFF)
    # Where 0xFF is data and not the start of a marker, a zero follows it.
    marker_positions = ff_positions[scan[ff_positions + 1] != 0]
    tile_ends = marker_positions + 2
    lengths: np.ndarray = np.diff(tile_ends, prepend=0)
    return lengths
