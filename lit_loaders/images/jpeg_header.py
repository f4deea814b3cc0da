"""The facts in a JPEG's header that partial decoding needs."""

import re
import struct
from dataclasses import dataclass, field

from lit_loaders._base.errors import ImageError
from lit_loaders.images.lazy import Buffer

START, END = b"\xff\xd8", b"\xff\xd9"
TILE_MARKER, TILE_TAG = 0xE9, b"LitTiles\0"
_BASELINE = {0xC0, 0xC1}
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_WITHOUT_LENGTH = {0x01, *range(0xD0, 0xD8)}
_EXIF_MARKER, _RESTART_MARKER, _SCAN_MARKER = 0xE1, 0xDD, 0xDA
_NEXT_MARKER = re.compile(rb"\xff[^\x00\xff]")
_END_MARKER = re.compile(END)
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')


@dataclass
class Header:
    """The fields of a JPEG's header. Those that end in `_at` are byte offsets into the file."""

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
    inessential: list[slice] = field(default_factory=list)  # stray bytes, and JFIF and Adobe segments


def read_header(data: Buffer) -> Header:
    """Also refuses a file that has no end marker, since decoding a crop might never reach the cut."""
    try:
        header = _walk(data)
    except (IndexError, struct.error):
        raise ImageError("the JPEG is cut off in its header") from None
    if not header.size_at:
        raise ImageError("the JPEG has no frame header")
    if (len(data) < header.scan_at + 2 or data[-2:] != END) and not _END_MARKER.search(data, header.scan_at):
        raise ImageError("the JPEG is cut off: it has no end marker")
    return header


def _walk(data: Buffer) -> Header:
    header, at, xmp_orientation = Header(), 2, None
    while True:
        if data[at] != 0xFF or data[at + 1] in (0x00, 0xFF):
            found = _NEXT_MARKER.search(data, at)
            if not found:
                raise IndexError
            header.inessential.append(slice(at, found.start()))
            at = found.start()
        marker = data[at + 1]
        if marker in _WITHOUT_LENGTH:
            at += 2
            continue
        body, at = at + 4, at + 2 + (data[at + 2] << 8 | data[at + 3])
        if at < body or marker in (START[1], END[1]):
            raise ImageError("the JPEG's header is damaged")
        if marker in _FRAMES:
            _read_frame(header, marker, data, body)
        elif marker == _SCAN_MARKER:
            header.single_scan = header.baseline and data[body] == header.components
            header.scan_at = at
            header.orientation = header.orientation or xmp_orientation
            return header
        elif marker in (0xE0, 0xEE):
            header.inessential.append(slice(body - 4, at))
        elif marker == _RESTART_MARKER:
            header.restart_interval = data[body] << 8 | data[body + 1]
        elif marker == TILE_MARKER and data[body : body + len(TILE_TAG)] == TILE_TAG:
            header.tiles = slice(body + len(TILE_TAG), at)
        elif marker == _EXIF_MARKER:
            if data[body : body + 5] == b"Exif\0":
                header.orientation = header.orientation or _exif_orientation(memoryview(data)[body + 6 : at])
            elif (found := _XMP_ORIENTATION.search(data, body, at)) and 1 <= int(found[1]) <= 8:
                xmp_orientation = int(found[1])


def _read_frame(header: Header, marker: int, data: Buffer, body: int) -> None:
    if header.size_at:
        raise ImageError("the JPEG has two frame headers")
    header.precision, header.height, header.width, header.components = struct.unpack_from(">BHHB", data, body)
    header.size_at = body + 1
    header.baseline = marker in _BASELINE
    if header.components > 1:
        factors = [data[body + 7 + 3 * component] for component in range(header.components)]
        header.block_width = 8 * max(factor >> 4 for factor in factors)
        header.block_height = 8 * max(factor & 15 for factor in factors)


def _exif_orientation(tiff: memoryview) -> int | None:
    """None where there is no tag; 1 where it is invalid."""
    order = "<" if bytes(tiff[:2]) == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        for entry in range(struct.unpack_from(order + "H", tiff, directory)[0]):
            at = directory + 2 + 12 * entry
            tag, kind = struct.unpack_from(order + "HH", tiff, at)
            if tag == 0x0112:
                (value,) = struct.unpack_from(order + {1: "B", 4: "I", 9: "I"}.get(kind, "H"), tiff, at + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return None
