"""Stamps: the size and times of a local file or folder, which tell whether it has changed."""

import os
import time

Stamp = list[int] | None


def stamp(path: str | int) -> Stamp:
    """The stamp of a path or an open descriptor. None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Copying tools put mtimes back; they cannot do that to the ctime.
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def settled_stamp(path: str) -> Stamp:
    """A stamp that any later change is sure to alter. Take it before reading the path."""
    found = stamp(path)
    if found:
        # A change within the same tick of the file system's clock would leave the stamp as it is.
        tick = 2.0 if found[2] % 10**9 == 0 else 0.02
        if 0 < (wait := found[2] / 1e9 + tick - time.time()) <= 2 * tick:
            time.sleep(wait)
    return found
