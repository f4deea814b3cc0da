"""Fills two gaps in Pillow's PNG reader: it cuts 16-bit colours to 8 bits, and refuses files with large metadata."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from lit_loaders.images.lazy import Buffer

START = b"\x89PNG\r\n\x1a\n"
_END_CHUNK = b"IEND\xaeB`\x82"
# The end chunk is looked for in this many last bytes first, which saves a copy of the whole file.
_TAIL_BYTES = 64

# A chunk is its length and type, its body, and a checksum.
_CHUNK_HEAD = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
# The types of the chunks that hold a colour profile or a text.
_METADATA_CHUNKS = (b"iCCP", b"zTXt", b"iTXt", b"tEXt")
# Pillow's limit for one decompressed chunk.
_MAX_METADATA_BYTES = 1 << 20
# zlib expands data at most about a thousandfold, so a chunk of this length cannot reach the limit.
_HARMLESS_CHUNK_BYTES = 1000


def has_end_chunk(data: Buffer) -> bool:
    return _END_CHUNK in bytes(data[-_TAIL_BYTES:]) or _END_CHUNK in bytes(data)


def is_16_bit(image: Image.Image) -> bool:
    """Whether a PNG that Pillow has opened, but not yet loaded, has 16 bits for each value."""
    tiles = getattr(image, "tile", None)
    if not tiles:
        return False
    raw_mode = str(tiles[0].args)
    return raw_mode.endswith(";16B")


def add_low_bytes(high_bytes: np.ndarray, data: Buffer) -> np.ndarray:
    """Returns the uint16 values of a 16-bit colour PNG, given the H x W x C high bytes that Pillow has read.

    Pillow decodes the file again, with a raw mode that keeps the other byte of each value. It has no mode for 16-bit
    colour. torchvision's `decode_png` has one, but is deprecated since torchvision 0.29 and is to be removed.
    """
    image = Image.open(io.BytesIO(without_large_metadata(data)), formats=["PNG"])
    tile = image.tile[0]
    raw_mode = str(tile.args)
    if raw_mode == "LA;16B":
        # This raw mode has no little-endian form. Read as RGBA, the four bytes of a pixel come out unchanged:
        # the high and low bytes of grey, and then those of alpha.
        image.tile = [tile._replace(args="RGBA")]
        low_bytes = np.asarray(image)[:, :, [1, 1, 1, 3]]
    else:
        image.tile = [tile._replace(args=raw_mode.replace(";16B", ";16L"))]
        low_bytes = np.asarray(image).reshape(high_bytes.shape)
    return np.asarray(high_bytes.astype(np.uint16) << 8 | low_bytes)


def without_large_metadata(data: Buffer) -> Buffer:
    """Returns the file without the colour profiles and texts that exceed a megabyte in all. They affect no pixel.

    Pillow cannot be told to skip these chunks. Raising its limits would let a small file expand to gigabytes, and
    LOAD_TRUNCATED_IMAGES, which makes it ignore the limit for one chunk, also makes it accept damaged pixels.
    """
    oversized_chunks = _find_oversized_chunks(data)
    if not oversized_chunks:
        return data
    stripped = bytearray(data)
    for chunk in reversed(oversized_chunks):
        del stripped[chunk]
    return stripped


def _find_oversized_chunks(data: Buffer) -> list[slice]:
    oversized_chunks = []
    bytes_allowed = _MAX_METADATA_BYTES
    chunk_at = len(START)
    while chunk_at + _CHUNK_HEAD.size <= len(data):
        length, chunk_type = _CHUNK_HEAD.unpack_from(data, chunk_at)
        body_at = chunk_at + _CHUNK_HEAD.size
        chunk_end = body_at + length + _CHECKSUM_BYTES
        if chunk_type in _METADATA_CHUNKS and length > _HARMLESS_CHUNK_BYTES and chunk_end <= len(data):
            size = _decompressed_size(chunk_type, bytes(data[body_at : body_at + length]))
            if size >= bytes_allowed:
                oversized_chunks.append(slice(chunk_at, chunk_end))
            else:
                bytes_allowed -= size
        chunk_at = chunk_end
    return oversized_chunks


def _decompressed_size(chunk_type: bytes, body: bytes) -> int:
    """The size of a metadata chunk's contents. Decompression stops at the limit."""
    if chunk_type == b"tEXt":
        return len(body)
    _keyword, _, fields = body.partition(b"\0")
    if chunk_type == b"iTXt":
        is_uncompressed = fields[:1] == b"\0"
        if is_uncompressed:
            return len(body)
        # Two flags, a language and a translated keyword come before the stream.
        stream = fields[2:].split(b"\0", 2)[-1]
    else:
        # Only the compression method comes before the stream.
        stream = fields[1:]
    try:
        return len(zlib.decompressobj().decompress(stream, _MAX_METADATA_BYTES))
    except zlib.error:
        return len(body)
