"""Lists and removes the saved indexes and packs in the cache folder. This module has to stay quick to import."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from lit_loaders.storage import cache_folder


@dataclass(frozen=True)
class CacheEntry:
    """One saved index or pack.

    Attributes:
        stem: The path, without a suffix, that its files share.
        files: Its files, other than the lock. There are none where only a lock was left behind.
        size_bytes: The total size of those files.
        origin: The data that it was made from, or "unknown".
    """

    stem: Path
    files: list[Path]
    size_bytes: int
    origin: str

    @property
    def kind(self) -> str:
        """The name of its folder: "indexes", "packs" or "streams"."""
        return self.stem.parent.name

    @property
    def is_unfinished(self) -> bool:
        return any(path.suffix == ".partial" for path in self.files)


def list_entries() -> Iterator[CacheEntry]:
    for stem, paths in itertools.groupby(cache_folder.our_files(), cache_folder.stem_of):
        files = [path for path in paths if path.suffix != ".lock"]
        size_bytes = sum(path.stat().st_size for path in files)
        yield CacheEntry(stem, files, size_bytes, _read_origin(files))


def remove_entry(entry: CacheEntry) -> bool:
    """Deletes an entry's files. Returns False, and deletes nothing, if another process is building it."""
    lock = entry.stem.with_suffix(".lock")
    try:
        with FileLock(lock, timeout=0):
            for path in entry.files:
                path.unlink(missing_ok=True)
    except Timeout:
        return False
    lock.unlink(missing_ok=True)
    return True


def _read_origin(files: list[Path]) -> str:
    for path in files:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # a damaged file is listed all the same
            if path.suffix == ".json":
                return str(json.loads(path.read_text())["origin"])
            if ".arrow" in path.suffixes:
                from lit_loaders.packs.layout import read_header  # pyarrow is slow to import

                header = read_header(path)
                if header is not None:
                    return header["origin"]
    return "unknown"
