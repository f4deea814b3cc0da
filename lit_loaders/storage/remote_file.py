"""A file object for a URL, which reads ahead only as far as its reader has been going in order."""

import contextlib
import io
import os
import tempfile
from collections.abc import Callable
from typing import IO, Any

from lit_loaders.storage.backends import NoRangesError

_FIRST_READ_BYTES = 4 << 10
_LARGEST_READ_BYTES = 8 << 20
_GROWTH = 8
# A reader that skips no more than this, as from one header in a tar to the next, counts as going in order.
_LARGEST_GAP_BYTES = 1 << 20


class RemoteFile(io.RawIOBase):
    """A seekable binary file of `size` bytes, which `read_range(start, size)` fetches.

    If the server cannot send ranges, `download(out)` writes the whole file to a temporary one instead.
    """

    def __init__(
        self, read_range: Callable[[int, int], bytes], download: Callable[[IO[bytes]], None], size: int
    ) -> None:
        self._read_range = read_range
        self._download = download
        self._copy: IO[bytes] | None = None
        self._size = size
        self._position = 0
        self._chunk = b""
        self._chunk_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
        super().close()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("The position is before the start of the file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        count = max(0, min(len(out), self._size - self._position))
        done = 0
        while done < count:
            if not 0 <= self._position - self._chunk_start < len(self._chunk):
                self._fetch_chunk(needed=count - done)
            offset = self._position - self._chunk_start
            piece = memoryview(self._chunk)[offset : offset + count - done]
            out[done : done + len(piece)] = piece
            done += len(piece)
            self._position += len(piece)
        return count

    def _fetch_chunk(self, needed: int) -> None:
        gap = self._position - (self._chunk_start + len(self._chunk))
        size = _FIRST_READ_BYTES
        if 0 <= gap <= _LARGEST_GAP_BYTES:
            size = min(max(size, len(self._chunk) * _GROWTH), _LARGEST_READ_BYTES)
        self._chunk = self._read(self._position, min(max(size, needed), self._size - self._position))
        self._chunk_start = self._position

    def _read(self, start: int, size: int) -> bytes:
        if self._copy is None:
            with contextlib.suppress(NoRangesError):
                return self._read_range(start, size)
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
            self._download(self._copy)
        self._copy.seek(start)
        return self._copy.read(size)
