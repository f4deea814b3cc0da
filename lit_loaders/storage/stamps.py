"""Stamps: the size and times of a local file or folder, which show whether it has changed."""

import os
import time
from collections.abc import Mapping

import xxhash

# [size, mtime, ctime], with the times in nanoseconds, or None for a missing file. It is a list so that it equals
# the copy that comes back from JSON.
Stamp = list[int] | None

_NANOSECONDS_PER_SECOND = 10**9
# The seconds between the ticks of a file system's clock. A coarse clock is one that stores whole seconds.
_COARSE_TICK = 2.0
_FINE_TICK = 0.02
_SAMPLE_BYTES = 1 << 15


def stamp(path: str | int) -> Stamp:
    """The stamp of a path or an open descriptor. None if there is no such file.

    A path that leads into an archive has the archive's stamp.
    """
    try:
        status = os.stat(path)
    except (NotADirectoryError, FileNotFoundError):  # Windows does not tell these apart
        file_above = _file_above(str(path))
        return None if file_above is None else stamp(file_above)
    except OSError:
        return None
    # Copying tools restore the mtime, but they cannot restore the ctime. On Windows, that is the time of creation.
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    return [status.st_size, status.st_mtime_ns, changed]


def _file_above(path: str) -> str | None:
    """The file that a missing path leads into, if there is one."""
    while not os.path.exists(path) and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    return path if os.path.isfile(path) else None


def has_changed(stamps: Mapping[str, Stamp]) -> bool:
    """Whether any of the paths no longer has the stamp that was recorded for it."""
    return any(stamp(path) != recorded for path, recorded in stamps.items())


def settled_stamp(path: str) -> Stamp:
    """A stamp that any later change is sure to alter. Take it before reading the path.

    A second change within one tick of the file system's clock would leave the stamp as it is. So if the path has
    only just changed, this waits for the tick to end.
    """
    current_stamp = stamp(path)
    if current_stamp is None:
        return None
    _, _, ctime = current_stamp
    tick = _COARSE_TICK if ctime % _NANOSECONDS_PER_SECOND == 0 else _FINE_TICK
    seconds_left = ctime / _NANOSECONDS_PER_SECOND + tick - time.time()
    if 0 < seconds_left <= 2 * tick:  # a longer wait means that the file system's clock is ahead of ours
        time.sleep(seconds_left)
    return current_stamp


class FileVersion:
    """The state of a local file when it came into use: its stamp, and a hash of a piece of its contents."""

    def __init__(self, path: str) -> None:
        self.stamp = stamp(path)
        self._path = path
        self._sample = _hash_of_middle(path)

    def has(self, current_stamp: Stamp) -> bool:
        """Whether the file, whose stamp is now `current_stamp`, still has this version's contents.

        If only the ctime differs, the cause is either harmless, such as chmod or a new hard link, or it is a copy
        that restored the mtime. The hash decides between these.
        """
        if current_stamp == self.stamp:
            return True
        if not _same_size_and_mtime(current_stamp, self.stamp):
            return False
        if _hash_of_middle(self._path) != self._sample:
            return False
        self.stamp = current_stamp  # so that later calls need not read the file
        return True


def _same_size_and_mtime(first: Stamp, second: Stamp) -> bool:
    if first is None or second is None:
        return False
    return first[:2] == second[:2]


def _hash_of_middle(path: str) -> int | None:
    """A hash of the bytes in the middle of a file. None if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _SAMPLE_BYTES) // 2)
            return xxhash.xxh3_64_intdigest(file.read(_SAMPLE_BYTES))
    except OSError:
        return None
