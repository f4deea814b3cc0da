"""Indexes in the cache folder: built once under a lock, mapped by everyone, rebuilt when what they watch changes."""

import contextlib
import dataclasses
import functools
import json
import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from lit_loaders._base.notices import Notice
from lit_loaders.storage import cache_folder, index_file
from lit_loaders.storage.mapped_files import MappedFile
from lit_loaders.storage.stamps import Stamp, has_changed, settled_stamp
from lit_loaders.version import __version__

IndexT = TypeVar("IndexT", bound="Index")


@dataclass(kw_only=True)
class Index:
    """The base class of results that are saved in the cache. `watched` has the stamps of the paths that were read.

    A subclass adds fields of the types that `index_file` can write.
    """

    watched: dict[str, Stamp] = field(default_factory=dict)

    def watch(self, path: str) -> None:
        """Makes the index depend on `path`. Call this before reading the path."""
        if "://" not in path:
            self.watched[path] = settled_stamp(path)

    def is_outdated(self) -> bool:
        return has_changed(self.watched)


def saved_index(origin: str, key: object, build: Callable[[Path | None], IndexT]) -> IndexT:
    """The saved index for `origin` and `key`, which is built first if it is missing or outdated.

    `build` gets a path, without a suffix, for a file of its own. It gets None if the cache cannot be written.
    """
    stem = cache_folder.entry("indexes", code_digest(), origin, key)
    index: IndexT | None = _load(stem)
    if index is not None:
        return index
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(cache_folder.locked(stem))
        except cache_folder.CacheError as error:
            _log_unsaved(origin, error)
            return build(None)
        index = _load(stem)  # another process may have built it meanwhile
        if index is not None:
            return index
        _remove_outdated(stem)
        version = stem.with_name(f"{stem.name}-{secrets.token_hex(8)}")
        index = build(version)
        try:
            _save(index, origin, stem, version.with_suffix(".arrays"))
        except OSError as error:
            _log_unsaved(origin, error)
        # The mapped form is shared between processes, and the built one is not.
        mapped: IndexT | None = _load(stem)
        return mapped or index


def _remove_outdated(stem: Path) -> None:
    """Deletes the files of earlier builds. Finding them lists the whole cache, so the draft marks that one began."""
    draft = stem.with_suffix(".json.partial")
    if draft.exists() or stem.with_suffix(".json").exists():
        for outdated in cache_folder.versions(stem):
            with contextlib.suppress(OSError):
                outdated.unlink()
    with contextlib.suppress(OSError):
        draft.touch()


@functools.cache
def code_digest() -> str:
    """A digest of this package's source. It is part of every key, since other code may index the same files otherwise.

    The version number alone would miss a change between two releases.
    """
    package = Path(__file__).parents[1]
    hasher = xxhash.xxh3_128(__version__.encode())
    for path in sorted(package.rglob("*.py")):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()


def _log_unsaved(origin: str, error: Exception) -> None:
    text = f"The index of {origin} is not saved ({error}). Set LIT_LOADERS_CACHE to a writable folder."
    Notice.logged("index-not-saved", text).emit()


def _save(index: Index, origin: str, stem: Path, arrays_path: Path) -> None:
    with arrays_path.open("wb") as file:
        # The stamps are stored apart, so that an outdated index is never decoded.
        contents = index_file.encode(dataclasses.replace(index, watched={}), file)
        size = file.tell()
        file.flush()
        os.fsync(file.fileno())
    header = {"origin": origin, "data": arrays_path.name, "size": size, "watched": index.watched, "contents": contents}
    draft = stem.with_suffix(".json.partial")
    draft.write_text(json.dumps(header))
    draft.replace(stem.with_suffix(".json"))


def _load(stem: Path) -> Any:
    """The saved index, or None if it is missing, damaged or outdated."""
    try:
        header = json.loads(stem.with_suffix(".json").read_text())
        arrays_path = stem.with_name(header["data"])
        if arrays_path.stat().st_size != header["size"] or has_changed(header["watched"]):
            return None
        index = index_file.decode(header["contents"], MappedFile(str(arrays_path)))
        return dataclasses.replace(index, watched=header["watched"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
