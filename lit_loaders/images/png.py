"""Takes oversized metadata out of a PNG, since Pillow refuses a sound image for it."""

import struct
import zlib

from lit_loaders.images.lazy import Buffer

START = b"\x89PNG\r\n\x1a\n"
_CHUNK_HEAD = struct.Struct(">I4s")
# Pillow's limit for one chunk. Zlib expands at most about a thousandfold, so shorter chunks need no look.
_MOST_BYTES, _SURELY_SMALL = 1 << 20, 1000


def without_large_metadata(data: Buffer) -> Buffer:
    """The file, less any colour profiles and texts beyond a megabyte in all. Neither changes the pixels."""
    place, room, dropped = len(START), _MOST_BYTES, []
    while place + _CHUNK_HEAD.size <= len(data):
        length, kind = _CHUNK_HEAD.unpack_from(data, place)
        body, place = place + _CHUNK_HEAD.size, place + length + 12
        if kind in (b"iCCP", b"zTXt", b"iTXt", b"tEXt") and length > _SURELY_SMALL and place <= len(data):
            if (size := _unpacked_size(kind, bytes(data[body : body + length]))) >= room:
                dropped.append(slice(body - _CHUNK_HEAD.size, place))
            else:
                room -= size
    if not dropped:
        return data
    kept = bytearray(data)
    for span in reversed(dropped):
        del kept[span]
    return kept


def _unpacked_size(kind: bytes, body: bytes) -> int:
    rest = body.partition(b"\0")[2]
    if kind == b"tEXt" or (kind == b"iTXt" and rest[:1] == b"\0"):
        return len(body)
    # In iTXt, two flags, a language and a keyword come before the stream. The others have only its method.
    stream = rest[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else rest[1:]
    try:
        return len(zlib.decompressobj().decompress(stream, _MOST_BYTES))
    except zlib.error:
        return len(body)
