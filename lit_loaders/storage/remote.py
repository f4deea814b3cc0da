"""Access to URLs through fsspec, with retries."""

import functools
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeVar

from lit_loaders._base.notices import log
from lit_loaders.storage.paths import split_chain

T = TypeVar("T")

_PERMANENT_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ImportError, TypeError)
_SECONDS_BEFORE_RETRIES = (0.05, 0.2, 1.0, 3.0)
_MAX_OPEN_SYSTEMS = 64
# fsspec may answer these methods from its cache of listings, which would hide a change.
_CACHED_METHODS = ("find", "ls", "glob", "info")
# The fields of fsspec's `info` that change with a file's contents. Each backend has some of them.
_VERSION_FIELDS = ("size", "ETag", "etag", "md5Hash", "generation", "LastModified", "last_modified", "mtime", "created")
_HTTP_VERSION_FIELDS = ("Last-Modified", "Content-MD5", "Digest")


class FileSystems:
    """The fsspec file systems that share one set of `storage_options`. Each is opened when a URL first needs it."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._open_systems: dict[tuple[object, ...], Any] = {}

    def read(self, url: str, start: int, size: int | None, version: object) -> tuple[bytes, bool]:
        """The bytes of a file, or `size` of them, and whether the file still has `version`, unless that is None."""
        return self._with_retries(url, functools.partial(self._read_once, url, start, size, version))

    def open(self, url: str) -> IO[bytes]:
        file: IO[bytes] = self._call(url, "open")
        return file

    def is_folder(self, url: str) -> bool:
        return bool(self._call(url, "isdir"))

    def exists(self, url: str) -> bool:
        return bool(self._call(url, "exists"))

    def version(self, url: str) -> str:
        """A string that changes when the file's contents do."""
        return _version_from(self._call(url, "info"))

    def entries(self, folder: str) -> dict[str, bool]:
        """Each name in a folder, and whether it is a folder too."""
        entries = {}
        for info in self._call(folder, "ls", detail=True):
            if self._relative_name(folder, info["name"]):  # some backends also list the folder itself
                name = info["name"].rstrip("/").rpartition("/")[2]
                entries[name] = info["type"] == "directory"
        return entries

    def files_under(self, folder: str) -> dict[str, str]:
        """The relative name and the version of every file below a folder."""
        versions = {}
        for name, info in self._call(folder, "find", detail=True).items():
            if not name.endswith("/"):
                versions[self._relative_name(folder, name)] = _version_from(info)
        return versions

    def glob(self, pattern: str) -> list[str]:
        """The whole URLs that match a glob pattern."""
        names = self._call(pattern, "glob")
        caches, link, containers = split_chain(pattern)
        if not caches and not containers:
            system = self._system(pattern)
            return [system.unstrip_protocol(name) for name in names]
        scheme = link.rpartition("://")[0]
        prefix = f"{scheme}://" if scheme else ""
        return [caches + prefix + name + containers for name in names]

    def _read_once(self, url: str, start: int, size: int | None, version: object) -> tuple[bytes, bool]:
        if size is None:
            data = self._call_once(url, "cat_file")
        elif size == 0:
            data = b""
        else:
            data = self._call_once(url, "cat_file", start=start, end=start + size)
        if version is None:
            return data, True
        try:
            info = self._call_once(url, "info")
        except FileNotFoundError as error:  # over HTTP, fsspec reports any failure of `info` like this
            raise ConnectionError(f"The version of {url} cannot be read: {error.__cause__ or error}") from None
        return data, version == _version_from(info)

    def _call(self, url: str, method: str, **arguments: Any) -> Any:
        """Calls a method of a URL's file system on the URL's path, with retries."""
        return self._with_retries(url, functools.partial(self._call_once, url, method, **arguments))

    def _call_once(self, url: str, method: str, **arguments: Any) -> Any:
        system = self._system(url)
        if method in _CACHED_METHODS:
            system.invalidate_cache()
        return getattr(system, method)(self._path_in_system(url), **arguments)

    def _with_retries(self, url: str, action: Callable[[], T]) -> T:
        self._system(url)  # a mistake in the URL or the options is raised here, and is not retried
        for seconds in _SECONDS_BEFORE_RETRIES:
            try:
                return action()
            except _PERMANENT_ERRORS:
                raise
            except Exception as error:  # each backend has its own types for a transient fault
                log.info("Reading %s failed (%r); trying again in %g s.", url, error, seconds)
                time.sleep(seconds)
        return action()

    def _system(self, url: str) -> Any:
        """The file system that serves a URL in this process."""
        caches, link, containers = split_chain(url)
        scheme, _, location = link.rpartition("://")
        # Within an archive, the scheme is followed by a member's name and not by a host.
        host = "" if containers else location.partition("/")[0]
        # fsspec's asynchronous systems cannot cross a fork, so each process opens its own.
        key = (os.getpid(), caches, scheme, host, containers)
        system = self._open_systems.get(key)
        if system is None:
            if len(self._open_systems) >= _MAX_OPEN_SYSTEMS:
                self._open_systems = {}
            system = self._open_system(url, is_in_archive=bool(containers))
            self._open_systems[key] = system
        return system

    def _open_system(self, url: str, *, is_in_archive: bool) -> Any:
        from fsspec.core import url_to_fs

        # fsspec would keep an archive's system for good, with its descriptor, and share that across a fork.
        extra_options = {"skip_instance_cache": True} if is_in_archive else {}
        system, _ = url_to_fs(url, **self._options, **extra_options)
        return system

    def _path_in_system(self, url: str) -> str:
        _, link, _ = split_chain(url)
        return str(self._system(url)._strip_protocol(link))

    def _relative_name(self, folder: str, name: str) -> str:
        """A name from a listing of the URL `folder`, without that folder's path."""
        folder_path = self._path_in_system(folder).strip("/")
        return name.strip("/").removeprefix(folder_path).strip("/")


def _version_from(info: Mapping[str, Any]) -> str:
    values = [info.get(field) for field in _VERSION_FIELDS]
    if not info.get("ETag"):
        values += [info[field] for field in _HTTP_VERSION_FIELDS if field in info]
    return str(values)


def _forget_event_loop() -> None:
    """Resets fsspec in a forked child. Its older releases keep the parent's event loop, which no thread runs there."""
    fsspec_async = sys.modules.get("fsspec.asyn")
    if fsspec_async is not None:
        fsspec_async.reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_event_loop)
