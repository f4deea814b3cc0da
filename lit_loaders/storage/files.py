"""Local paths and fsspec URLs behind one small interface."""

import functools
import glob
import io
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import IO, Any, TypeVar

from braceexpand import braceexpand

from lit_loaders import _compat
from lit_loaders._base.errors import DataChangedError, DataError
from lit_loaders._base.notices import log
from lit_loaders.storage.paths import is_url, split_chain
from lit_loaders.storage.stamps import FileVersion, Stamp, settled_stamp, stamp

T = TypeVar("T")
_PERMANENT = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ImportError, TypeError)
_MOST_SYSTEMS = 64
_PAUSES = (0.05, 0.2, 1.0, 3.0)
_VERSION_FIELDS = ("size", "ETag", "etag", "md5Hash", "generation", "LastModified", "last_modified", "mtime", "created")
_HTTP_VERSION_FIELDS = ("Last-Modified", "Content-MD5", "Digest")

# What tells whether a local file, or the file at a URL, has changed since it came into use.
Version = FileVersion | str


class Entries(dict[str, bool]):
    """Each name in a folder, and whether it is a folder. `links` has the names that are symbolic links.

    `by_loose_name` is filled by the first search that needs it, so that a listing which is kept keeps that work too.
    """

    links: Collection[str] = ()

    @cached_property
    def by_loose_name(self) -> dict[str, list[str]]:
        return {}


# Listings that were made to decide what a folder is. Whoever opens it next takes them, so none is made twice.
kept_listings: dict[str, tuple[Stamp, Entries]] = {}


class Storage:
    """A reader of local paths and fsspec URLs. It shares no connection, so it survives both fork and pickling."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.options = dict(options or {})
        self._systems: dict[tuple[object, ...], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Checkpoints refuse any pickle that has this name in it.
        return {"storage_options": self.options} if self.options else {"_systems": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.options = state.get("storage_options") or _compat.storage_options_in(state)
        self._systems = {}

    def read(self, path: str, start: int = 0, size: int | None = None, version: Version | None = None) -> bytes:
        """The bytes of a file, or `size` of them. With a `version`, the file must still have it afterwards."""
        try:
            data, is_unchanged = (self._read_remote if is_url(path) else _read)(path, start, size, version)
        except FileNotFoundError:
            if version is None:
                raise
            raise DataChangedError.of(path, "was deleted") from None
        if not is_unchanged:
            raise DataChangedError.of(path)
        if size is not None and len(data) != size:
            raise DataError(f"{path} gave {len(data)} bytes at {start}, not {size}. Has it changed, or been cut off?")
        return data

    def open(self, path: str) -> IO[bytes]:
        return self._call(path, "open") if is_url(path) else open(path, "rb")

    def is_folder(self, path: str) -> bool:
        return bool(self._call(path, "isdir")) if is_url(path) else os.path.isdir(path)

    def exists(self, path: str) -> bool:
        return bool(self._call(path, "exists")) if is_url(path) else os.path.exists(path)

    def entries(self, folder: str, keep: bool = False) -> Entries:
        """What a folder holds. With `keep`, the listing of a local folder serves the next call too."""
        if is_url(folder):
            listed = [item for item in self._call(folder, "ls", detail=True) if self._relative(folder, item["name"])]
            return Entries({one["name"].rstrip("/").rpartition("/")[2]: one["type"] == "directory" for one in listed})
        before, found = kept_listings.pop(folder, (None, None))
        if found is None or before != stamp(folder):
            before, found = settled_stamp(folder) if keep else None, _list(folder)
        if keep:
            kept_listings[folder] = before, found
        return found

    def files_under(self, url: str) -> dict[str, str]:
        """The relative name and version of every file below a URL."""
        found = self._call(url, "find", detail=True)
        return {self._relative(url, name): _version(facts) for name, facts in found.items() if not name.endswith("/")}

    def version(self, path: str) -> str:
        return _version(self._call(path, "info")) if is_url(path) else str(stamp(path))

    def version_in_use(self, path: str, version: str) -> Version:
        """What `read` takes, for a file whose `version` was just asked for."""
        return version if is_url(path) else FileVersion(path)

    def expand(self, pattern: str) -> list[str]:
        """The files that a brace or glob pattern stands for. A file of that very name wins."""
        if not re.search(r"[*?\[{]", pattern) or (not is_url(pattern) and os.path.exists(pattern)):
            return [pattern]
        paths = []
        for part in braceexpand(pattern, escape=False):
            if not glob.has_magic(part) or (part.startswith("http") and "*" not in part):
                matches = [part] if self.exists(part) else []
            elif is_url(part):
                before, inner, after = split_chain(part)
                scheme = inner.rpartition("://")[0]
                names = self._call(part, "glob")
                whole = [f"{scheme}://{name}" if scheme else name for name in names]
                matches = (
                    [before + url + after for url in whole]
                    if before or after
                    else list(map(self._system(part).unstrip_protocol, names))
                )
            else:
                matches = glob.glob(part, recursive=True)
            if not matches:
                raise FileNotFoundError(f"No file matches {part}" + (f", from {pattern}." if part != pattern else "."))
            paths += sorted(matches)
        return paths

    def _read_remote(self, url: str, start: int, size: int | None, version: Version | None) -> tuple[bytes, bool]:
        span = {} if size is None else {"start": start, "end": start + size}
        self._system(url)

        def read() -> tuple[bytes, bool]:
            data = self._call_once(url, "cat_file", **span) if size != 0 else b""
            try:
                return data, version is None or version == _version(self._call_once(url, "info"))
            except FileNotFoundError as error:  # over HTTP, fsspec reports any failure of `info` like this
                raise ConnectionError(f"The version of {url} cannot be read: {error.__cause__ or error}") from None

        return _retried(url, read)

    def _system(self, url: str) -> Any:
        before, inner, after = split_chain(url)
        scheme, _, rest = inner.rpartition("://")
        # Within an archive, what follows the scheme is no host. fsspec's asynchronous systems cannot cross a fork.
        key = os.getpid(), before, scheme, "" if after else rest.partition("/")[0], after
        if (system := self._systems.get(key)) is None:
            from fsspec.core import url_to_fs

            if len(self._systems) >= _MOST_SYSTEMS:
                self._systems = {}
            # fsspec would keep an archive's system for good, with its descriptor, and share that across a fork.
            system = self._systems[key] = url_to_fs(
                url, **self.options, **({"skip_instance_cache": True} if after else {})
            )[0]
        return system

    def _path_in_system(self, url: str) -> str:
        return str(self._system(url)._strip_protocol(split_chain(url)[1]))

    def _relative(self, folder: str, name: str) -> str:
        return str(name.strip("/").removeprefix(self._path_in_system(folder).strip("/")).strip("/"))

    def _call(self, url: str, method: str, **arguments: Any) -> Any:
        self._system(url)  # a mistake in the URL or the options is no reason to try again
        return _retried(url, functools.partial(self._call_once, url, method, **arguments))

    def _call_once(self, url: str, method: str, **arguments: Any) -> Any:
        system = self._system(url)
        if method in ("find", "ls", "glob", "info"):
            system.invalidate_cache()
        return getattr(system, method)(self._path_in_system(url), **arguments)


def _list(folder: str) -> Entries:
    found, links = Entries(), set()
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                links.add(entry.name)
                found[entry.name] = os.path.isdir(entry)
            else:
                found[entry.name] = entry.is_dir()
    found.links = links
    return found


def _read(path: str, start: int, size: int | None, version: Version | None) -> tuple[bytes, bool]:
    with io.FileIO(path) as file:
        if start:
            file.seek(start)
        data = file.read(-1 if size is None else size)
        return data, not isinstance(version, FileVersion) or version.has(stamp(file.fileno()))


def _forget_event_loop() -> None:
    """Older releases of fsspec keep the parent's loop in a forked child, where no thread runs it."""
    if asynchronous := sys.modules.get("fsspec.asyn"):
        asynchronous.reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_event_loop)


def _version(facts: Mapping[str, Any]) -> str:
    from_web_server = [] if facts.get("ETag") else [facts[name] for name in _HTTP_VERSION_FIELDS if name in facts]
    return str([facts.get(name) for name in _VERSION_FIELDS] + from_web_server)


def _retried(url: str, action: Callable[[], T]) -> T:
    for pause in _PAUSES:
        try:
            return action()
        except _PERMANENT:
            raise
        except Exception as error:  # each backend has its own types for a passing fault
            log.info("Reading %s failed (%r); trying again in %g s.", url, error, pause)
            time.sleep(pause)
    return action()
