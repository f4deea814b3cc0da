"""The store behind cache="stream": the bytes of a remote source's samples, which are added as they are first read.

A source has one file. It starts with a table, which has an entry for each sample, and the samples follow in the order
of their arrival. An entry is written last and holds a checksum, so a killed writer leaves nothing that could be served.
"""

import contextlib
import json
import os
import shutil
import struct
import threading
from pathlib import Path

import xxhash
from filelock import FileLock

from lit_loaders._base.notices import Notice
from lit_loaders.storage import cache_folder
from lit_loaders.storage.scratch import ScratchFolder, names_in_all_folders

# A sample's offset, size and checksum. An offset of 0 means that it is not there.
_ENTRY = struct.Struct("<QQQ")
# The disk keeps this much free, or a twentieth of its size if that is less.
_FREE_BYTES = 1 << 30
_LOCK_POLL_SECONDS = 0.001

# By process id, since a fork may copy a lock that is held. The file lock alone would leave threads polling.
_thread_locks: dict[int, threading.Lock] = {}


class StreamCache:
    """The cached samples of one source, which all processes on a node share.

    Only streams that no job is using make room. Within a stream, eviction would remove a sample that is needed sooner.

    Args:
        origin: The source's name.
        identity: The values that name the source, whatever its contents.
        stamp: A string that changes with its contents. The samples of any other stamp are deleted.
        count: The number of samples.
        max_bytes: The limit on all streams in the cache folder together.
        scratch: The job's folder, in which an empty file marks this stream as in use.
    """

    def __init__(
        self, origin: str, identity: object, stamp: str, count: int, max_bytes: int | None, scratch: ScratchFolder
    ) -> None:
        stem = cache_folder.entry("streams", identity)
        self.path = stem.with_name(f"{stem.name}-{cache_folder.digest(stamp, count)[:16]}.bytes")
        self._origin = origin
        self.max_bytes = max_bytes
        self._is_full = False
        self._scratch = scratch
        (scratch.path / self.path.name).touch()
        with cache_folder.locked(stem):
            for path in cache_folder.data_files(stem):
                is_too_large = max_bytes is not None and path.stat().st_size > max_bytes
                if path != self.path or is_too_large:
                    with contextlib.suppress(OSError):
                        path.unlink()
            table_bytes = count * _ENTRY.size
            with self.path.open("ab") as file:
                if file.tell() < table_bytes:
                    file.truncate(table_bytes)
            self.path.touch()
            stem.with_suffix(".json").write_text(json.dumps({"origin": origin}))

    def has(self, index: int) -> bool:
        try:
            with open(self.path, "rb", buffering=0) as file:
                file.seek(index * _ENTRY.size)
                return any(file.read(_ENTRY.size))
        except OSError:
            return False

    def get(self, index: int) -> bytes | None:
        """A sample's bytes, or None if they are missing or damaged."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                file.seek(index * _ENTRY.size)
                offset, size, checksum = _ENTRY.unpack(file.read(_ENTRY.size))
                if not offset or offset + size > os.fstat(file.fileno()).st_size:
                    return None
                file.seek(offset)
                data = file.read(size)
        except (OSError, struct.error):  # the cache has been cleared
            return None
        return data if xxhash.xxh3_64_intdigest(data, seed=index) == checksum else None

    def put(self, index: int, data: bytes) -> None:
        """Adds a sample, if there is room."""
        if self._is_full:
            return
        thread_lock = _thread_locks.setdefault(os.getpid(), threading.Lock())
        folder_lock = FileLock(cache_folder.entry("streams").with_suffix(".lock"))
        try:
            with thread_lock, folder_lock.acquire(poll_interval=_LOCK_POLL_SECONDS):
                if self.get(index) is None:
                    self._append(index, data)
        except OSError as error:
            self._stop(f"it cannot be written ({error})")

    def _append(self, index: int, data: bytes) -> None:
        while reason := self._why_no_room(len(data)):
            if not self._evict_oldest_unused():
                self._stop(reason)
                return
        with open(self.path, "r+b") as file:
            offset = file.seek(0, os.SEEK_END)
            file.write(data)
            file.seek(index * _ENTRY.size)
            file.write(_ENTRY.pack(offset, len(data), xxhash.xxh3_64_intdigest(data, seed=index)))

    def _why_no_room(self, size: int) -> str:
        disk = shutil.disk_usage(self.path.parent)
        if disk.free - size < min(_FREE_BYTES, disk.total // 20):
            return "its disk is nearly full"
        if self.max_bytes is not None and _bytes_in(self.path.parent) + size > self.max_bytes:
            return "it has reached max_bytes"
        return ""

    def _evict_oldest_unused(self) -> bool:
        in_use = names_in_all_folders() | {self.path.name}
        unused = [path for path in self.path.parent.glob("lit-*.bytes") if path.name not in in_use]
        if not unused:
            return False
        min(unused, key=os.path.getmtime).unlink()
        return True

    def _stop(self, reason: str) -> None:
        if not self._is_full:
            self._is_full = True
            text = f"The stream cache takes no more of {self._origin}, since {reason}. The rest is read each time."
            Notice.logged("stream-cache-full", text).emit()


def _bytes_in(folder: Path) -> int:
    with os.scandir(folder) as entries:
        return sum(entry.stat().st_size for entry in entries)
