"""Tunes the C library's allocator in a worker."""

import ctypes
import functools
import sys

# From glibc's <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_MAX_KEPT_BYTES = 256 << 20


@functools.cache
def keep_freed_memory() -> None:
    """Has this process reuse large blocks. glibc would map fresh pages for each batch that a collate_fn stacks."""
    if sys.platform != "linux":
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _MAX_KEPT_BYTES)
