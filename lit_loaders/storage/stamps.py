"""Stamps: the size and times of a local file or folder, which tell whether it has changed."""

import os
import time
from collections.abc import Mapping

import xxhash

Stamp = list[int] | None
_SAMPLE_BYTES = 1 << 15


def stamp(path: str | int) -> Stamp:
    """The stamp of a path or an open descriptor. None if there is no such file.

    A path that leads into an archive has the archive's stamp.
    """
    try:
        status = os.stat(path)
    except NotADirectoryError:
        return stamp(os.path.dirname(str(path)))
    except OSError:
        return None
    # Copying tools put mtimes back; they cannot do that to the ctime.
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def has_changed(stamps: Mapping[str, Stamp]) -> bool:
    """Whether any of the paths no longer has the stamp that was recorded for it."""
    return any(stamp(path) != recorded for path, recorded in stamps.items())


def settled_stamp(path: str) -> Stamp:
    """A stamp that any later change is sure to alter. Take it before reading the path."""
    found = stamp(path)
    if found:
        # A change within the same tick of the file system's clock would leave the stamp as it is.
        tick = 2.0 if found[2] % 10**9 == 0 else 0.02
        if 0 < (wait := found[2] / 1e9 + tick - time.time()) <= 2 * tick:
            time.sleep(wait)
    return found


class FileVersion:
    """The contents that a local file had when it came into use."""

    def __init__(self, path: str) -> None:
        self.stamp = stamp(path)
        self._path, self._sample = path, _sample(path)

    def has(self, found: Stamp) -> bool:
        """Whether the file, whose stamp is now `found`, still has these contents.

        The ctime alone moves with chmod or a new hard link, but also with a copy that put the mtime back. A piece of
        the file tells these apart.
        """
        if found != self.stamp and found and self.stamp and found[:2] == self.stamp[:2]:
            self.stamp = found if _sample(self._path) == self._sample else self.stamp
        return found == self.stamp


def _sample(path: str) -> int | None:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _SAMPLE_BYTES) // 2)
            return xxhash.xxh3_64_intdigest(file.read(_SAMPLE_BYTES))
    except OSError:
        return None
