"""Indexes that are saved in the cache folder.

An index is built once, under a lock, and every process maps the saved arrays. It is rebuilt when one of the paths
that it was built from changes.
"""

import contextlib
import dataclasses
import functools
import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from lit_loaders._base.notices import Notice
from lit_loaders.storage import cache_folder, index_file
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.mapped_files import MappedFile
from lit_loaders.storage.stamps import Stamp, has_changed, settled_stamp
from lit_loaders.version import __version__

IndexT = TypeVar("IndexT", bound="Index")

_HEADER_SUFFIX = ".json"
_DRAFT_SUFFIX = ".json.partial"


@dataclass(kw_only=True)
class Index:
    """The base class of results that are saved in the cache. A subclass adds fields that `index_file` can write.

    Attributes:
        watched: The stamp of each local path that the result was built from.
    """

    watched: dict[str, Stamp] = field(default_factory=dict)

    def watch(self, path: str) -> None:
        """Makes the index depend on `path`, unless it is a URL. Call this before reading the path."""
        if "://" not in path:
            self.watched[path] = settled_stamp(path)

    def is_outdated(self) -> bool:
        return has_changed(self.watched)


@dataclass(kw_only=True)
class _Bundle(Index):
    """Many small indexes that are saved as one, by the names of their own entries."""

    members: dict[str, Index]


_open_bundle: ContextVar[_Bundle | None] = ContextVar("open_bundle", default=None)


def saved_index(
    origin: str, key: object, build: Callable[[Path | None], IndexT], version: object = None, has_own_file: bool = False
) -> IndexT:
    """The saved index for `origin` and `key`, which is built first if it is missing or outdated.

    Args:
        origin: The name of the data.
        key: The values that distinguish it from other indexes of that data.
        build: Makes the index. It gets a path, without a suffix, for a file of its own, or None if it can have none.
        version: The version of remote data, which no stamp can watch. An index of another version is replaced.
        has_own_file: Whether `build` needs that path, so that the index cannot be part of a bundle.
    """
    stem = _stem(origin, key)
    bundle = _open_bundle.get()
    if bundle is not None and version is None and not has_own_file:
        member = bundle.members.get(stem.name)
        if member is None or member.is_outdated():
            member = bundle.members[stem.name] = build(None)
        return cast(IndexT, member)

    saved: IndexT | None = _load(stem, version)
    if saved is not None:
        return saved
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(cache_folder.locked(stem))
        except cache_folder.CacheError as error:
            _log_unsaved(origin, error)
            return build(None)
        saved_meanwhile: IndexT | None = _load(stem, version)  # by a process that had the lock before this one
        if saved_meanwhile is not None:
            return saved_meanwhile
        return _build_and_save(origin, stem, build, version)


def is_saved(origin: str, key: object, version: object) -> bool:
    return _load(_stem(origin, key), version) is not None


@contextlib.contextmanager
def bundled_indexes(origin: str, key: object) -> Iterator[None]:
    """Saves the indexes that are built within the context as one. Thousands would each be locked and synced."""
    stem = _stem(origin, ["bundle", key])
    bundle = _load(stem, None) or _Bundle(members={})
    loaded = dict(bundle.members)
    token = _open_bundle.set(bundle)
    try:
        yield
    finally:
        _open_bundle.reset(token)
    if any(member is not loaded.get(name) for name, member in bundle.members.items()):
        with contextlib.suppress(cache_folder.CacheError), cache_folder.locked(stem):
            _build_and_save(origin, stem, lambda _: bundle, None)


def _stem(origin: str, key: object) -> Path:
    return cache_folder.entry("indexes", code_digest(), origin, key)


@functools.cache
def code_digest() -> str:
    """A digest of this package's source. It is part of every key, since other code may index the files differently.

    The version number alone would miss a change between two releases. Like Python's bytecode cache, this goes by each
    file's size and modification time, since reading the files would slow every start.
    """
    package = os.path.dirname(os.path.dirname(__file__))
    return digest(__version__, sorted(_source_stamps(package)))


def _source_stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    """The name, size and modification time of each Python file below a folder."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.name, status.st_size, status.st_mtime_ns
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _source_stamps(entry.path)


def _build_and_save(origin: str, stem: Path, build: Callable[[Path | None], IndexT], version: object) -> IndexT:
    _remove_earlier_builds(stem)
    build_stem = stem.with_name(f"{stem.name}-{secrets.token_hex(8)}")
    built = build(build_stem)
    try:
        _save(built, origin, stem, build_stem.with_suffix(".arrays"), version)
    except OSError as error:
        _log_unsaved(origin, error)
    # Processes share the memory of the mapped arrays, and would each copy the built ones.
    mapped: IndexT | None = _load(stem, version)
    return mapped or built


def _remove_earlier_builds(stem: Path) -> None:
    """Deletes the data files of an entry's earlier builds.

    Finding them lists the whole cache, which is needless for a new entry. So every build starts by leaving an empty
    draft of its header, and an entry with neither a header nor a draft is known to have no files.
    """
    draft = stem.with_suffix(_DRAFT_SUFFIX)
    if draft.exists() or stem.with_suffix(_HEADER_SUFFIX).exists():
        for outdated in cache_folder.data_files(stem):
            with contextlib.suppress(OSError):
                outdated.unlink()
    with contextlib.suppress(OSError):
        draft.touch()


def _log_unsaved(origin: str, error: Exception) -> None:
    text = f"The index of {origin} is not saved ({error}). Set LIT_LOADERS_CACHE to a writable folder."
    Notice.logged("index-not-saved", text).emit()


def _save(index: Index, origin: str, stem: Path, arrays_path: Path, version: object) -> None:
    """Writes the arrays and then the header, so that an index with a header is complete."""
    # The stamps are stored apart from the contents, so that an outdated index is never decoded.
    without_stamps = dataclasses.replace(index, watched={})
    with arrays_path.open("wb") as file:
        contents = index_file.encode(without_stamps, file)
        size = file.tell()
        file.flush()
        os.fsync(file.fileno())
    header = {
        "origin": origin,
        "data": arrays_path.name,
        "size": size,
        "version": digest(version),
        "watched": index.watched,
        "contents": contents,
    }
    draft = stem.with_suffix(_DRAFT_SUFFIX)
    draft.write_text(json.dumps(header))
    draft.replace(stem.with_suffix(_HEADER_SUFFIX))


def _load(stem: Path, version: object) -> Any:
    """The saved index, or None if it is missing, damaged or outdated."""
    try:
        header = json.loads(stem.with_suffix(_HEADER_SUFFIX).read_text())
        arrays_path = stem.with_name(header["data"])
        if header["version"] != digest(version):
            return None
        if arrays_path.stat().st_size != header["size"] or has_changed(header["watched"]):
            return None
        arrays = MappedFile(str(arrays_path))
        index = index_file.decode(header["contents"], arrays)
        return dataclasses.replace(index, watched=header["watched"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
