"""Reads the fields of a JPEG's header that partial decoding needs.

This runs for every sample. Pillow's reader parses every table and tag, and does not give the fields' offsets.
"""

import re
import struct
from dataclasses import dataclass, field

from lit_loaders._base.errors import ImageError
from lit_loaders.images.lazy import Buffer

# A header is a series of segments. Each has the byte 0xFF, a marker byte, a length of two bytes, and a body.
START = b"\xff\xd8"
END = b"\xff\xd9"
# The APP9 segment that holds the table of a tiled JPEG (see tiles.py).
TILE_MARKER = 0xE9
TILE_TAG = b"LitTiles\0"

_START_AND_END_MARKERS = {START[1], END[1]}
_BASELINE_FRAME_MARKERS = {0xC0, 0xC1}
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKERS_WITHOUT_BODY = {0x01, *range(0xD0, 0xD8)}
_JFIF_AND_ADOBE_MARKERS = {0xE0, 0xEE}
_EXIF_OR_XMP_MARKER = 0xE1
_RESTART_INTERVAL_MARKER = 0xDD
_SCAN_MARKER = 0xDA

_ANY_MARKER_PATTERN = re.compile(rb"\xff[^\x00\xff]")
_END_PATTERN = re.compile(END)
_XMP_ORIENTATION_PATTERN = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
_CUT_OFF_IN_HEADER = "the JPEG is cut off in its header"

# A frame's body starts with the precision, height, width and number of components.
_FRAME_FIELDS = struct.Struct(">BHHB")
# Each component then has an id, its two sampling factors in one byte, and the number of its quantisation table.
_COMPONENT_BYTES = 3

# One byte of padding and a TIFF directory follow this tag.
_EXIF_TAG = b"Exif\0"
_DIRECTORY_ENTRY_BYTES = 12
_ORIENTATION_TAG = 0x0112
# struct's formats for the TIFF types BYTE, LONG and SLONG. An orientation should be a SHORT, but may be one of these.
_FORMAT_OF_TIFF_TYPE = {1: "B", 4: "I", 9: "I"}


@dataclass
class Header:
    """The fields of a JPEG's header.

    Attributes:
        height: The height of the stored image.
        width: The width of the stored image.
        size_at: The offset of the height in the file. The width follows it.
        precision: The number of bits in each value.
        components: The number of colour components.
        block_height: The height in pixels of a block (an MCU), which is the unit of coding.
        block_width: The width in pixels of a block.
        baseline: Whether the image is sequential and Huffman-coded.
        single_scan: Whether it is baseline, and its first scan holds all components.
        restart_interval: The number of blocks between restart markers, or 0 if there are none.
        scan_at: The offset of the first scan's compressed data.
        orientation: The orientation in the EXIF data, or else in the XMP data, or None.
        tiles: The position of the table of a tiled JPEG.
        inessential: The positions of stray bytes, and of JFIF and Adobe segments.
    """

    height: int = 0
    width: int = 0
    size_at: int = 0
    precision: int = 0
    components: int = 0
    block_height: int = 8
    block_width: int = 8
    baseline: bool = False
    single_scan: bool = False
    restart_interval: int = 0
    scan_at: int = 0
    orientation: int | None = None
    tiles: slice | None = None
    inessential: list[slice] = field(default_factory=list)


def read_header(data: Buffer) -> Header:
    """Reads a JPEG's header. A file with no end marker is refused, since decoding a crop might never reach the cut."""
    try:
        header = _read_segments(data)
    except (IndexError, struct.error):
        raise ImageError(_CUT_OFF_IN_HEADER) from None
    if not header.size_at:
        raise ImageError("the JPEG has no frame header")
    # Nearly every file ends with the marker, which saves the search.
    ends_with_marker = len(data) >= header.scan_at + 2 and data[-2:] == END
    if not ends_with_marker and not _END_PATTERN.search(data, header.scan_at):
        raise ImageError("the JPEG is cut off: it has no end marker")
    return header


def remove_inessential(stream: bytearray, header: Header) -> None:
    """Deletes stray bytes, and JFIF and Adobe segments, from a copy of a file. This moves the header's fields."""
    for span in reversed(header.inessential):
        del stream[span]


def _read_segments(data: Buffer) -> Header:
    """Reads the segments up to the first scan. They are handled in line, to save a call for each."""
    header = Header()
    xmp_orientation = None
    start = len(START)
    while True:
        if data[start] != 0xFF or data[start + 1] in (0x00, 0xFF):
            start = _skip_stray_bytes(header, data, start)
        marker = data[start + 1]
        if marker in _MARKERS_WITHOUT_BODY:
            start += 2
            continue
        length = data[start + 2] << 8 | data[start + 3]  # it counts its own two bytes
        body_at = start + 4
        end = start + 2 + length
        if end < body_at or marker in _START_AND_END_MARKERS:
            raise ImageError("the JPEG's header is damaged")

        if marker in _FRAME_MARKERS:
            _read_frame(header, marker, data, body_at)
        elif marker == _SCAN_MARKER:
            header.single_scan = header.baseline and data[body_at] == header.components
            header.scan_at = end
            header.orientation = header.orientation or xmp_orientation
            return header
        elif marker in _JFIF_AND_ADOBE_MARKERS:
            header.inessential.append(slice(start, end))
        elif marker == _RESTART_INTERVAL_MARKER:
            header.restart_interval = data[body_at] << 8 | data[body_at + 1]
        elif marker == TILE_MARKER and data[body_at : body_at + len(TILE_TAG)] == TILE_TAG:
            header.tiles = slice(body_at + len(TILE_TAG), end)
        elif marker == _EXIF_OR_XMP_MARKER:
            if data[body_at : body_at + len(_EXIF_TAG)] != _EXIF_TAG:
                xmp_orientation = _xmp_orientation(data, body_at, end) or xmp_orientation
            elif header.orientation is None:
                tiff_at = body_at + len(_EXIF_TAG) + 1
                header.orientation = _exif_orientation(memoryview(data)[tiff_at:end])
        start = end


def _skip_stray_bytes(header: Header, data: Buffer, start: int) -> int:
    """Records the bytes before the next marker as inessential, and returns the offset of that marker."""
    next_marker = _ANY_MARKER_PATTERN.search(data, start)
    if next_marker is None:
        raise ImageError(_CUT_OFF_IN_HEADER)
    header.inessential.append(slice(start, next_marker.start()))
    return next_marker.start()


def _read_frame(header: Header, marker: int, data: Buffer, body_at: int) -> None:
    if header.size_at:
        raise ImageError("the JPEG has two frame headers")
    header.precision, header.height, header.width, header.components = _FRAME_FIELDS.unpack_from(data, body_at)
    header.size_at = body_at + 1
    header.baseline = marker in _BASELINE_FRAME_MARKERS
    if header.components > 1:
        factors_at = body_at + _FRAME_FIELDS.size + 1
        sampling_factors = [data[factors_at + _COMPONENT_BYTES * index] for index in range(header.components)]
        header.block_width = 8 * max(factors >> 4 for factors in sampling_factors)
        header.block_height = 8 * max(factors & 0x0F for factors in sampling_factors)


def _exif_orientation(tiff: memoryview) -> int | None:
    """The orientation in EXIF data. It is None if there is no such tag, and 1 if the tag's value is invalid."""
    byte_order = "<" if bytes(tiff[:2]) == b"II" else ">"
    try:
        (directory_at,) = struct.unpack_from(byte_order + "I", tiff, 4)
        (entry_count,) = struct.unpack_from(byte_order + "H", tiff, directory_at)
        for index in range(entry_count):
            entry_at = directory_at + 2 + _DIRECTORY_ENTRY_BYTES * index
            tag, tiff_type = struct.unpack_from(byte_order + "HH", tiff, entry_at)
            if tag != _ORIENTATION_TAG:
                continue
            value_format = _FORMAT_OF_TIFF_TYPE.get(tiff_type, "H")
            (orientation,) = struct.unpack_from(byte_order + value_format, tiff, entry_at + 8)
            if 1 <= orientation <= 8:
                return int(orientation)
            return 1
    except struct.error:
        pass  # broken metadata is no reason to refuse good pixels
    return None


def _xmp_orientation(data: Buffer, start: int, end: int) -> int | None:
    """The orientation in a segment of XMP data, if it has a valid one."""
    match = _XMP_ORIENTATION_PATTERN.search(data, start, end)
    if match is not None and 1 <= int(match[1]) <= 8:
        return int(match[1])
    return None
