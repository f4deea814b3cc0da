"""Access to URLs through fsspec. A failed request is made again or raises, and is never taken for a missing file."""

import collections
import contextlib
import functools
import io
import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from http import HTTPStatus
from typing import IO, Any, TypeVar

from lit_loaders._base.checks import check_range
from lit_loaders._base.errors import DataChangedError, StorageError
from lit_loaders.storage import outages
from lit_loaders.storage.backends import Backend, FileInfo, HttpBackend, Validator, open_backend
from lit_loaders.storage.paths import join, parent, split_chain
from lit_loaders.storage.scratch import discard_written
from lit_loaders.storage.threads import map_on_threads

T = TypeVar("T")

_MAX_OPEN_BACKENDS = 64
# From this many files in one folder, listing the folder is taken to be quicker than asking for each.
_FILES_WORTH_A_LISTING = 4
# A folder that its parent has just listed is asked for again after each of these pauses, if it is not found.
_SECONDS_BEFORE_RELISTING = (0.1, 0.4)

_answers: ContextVar[dict[tuple[str, str], Any] | None] = ContextVar("answers", default=None)


@contextlib.contextmanager
def remembering_listings() -> Iterator[None]:
    """Has each URL's details and listing asked for only once within the context, in which data is being opened."""
    if _answers.get() is not None:
        yield
        return
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)


def _remembered(kind: str, url: str, ask: Callable[[], T]) -> T:
    answers = _answers.get()
    if answers is None:
        return ask()
    if (kind, url) not in answers:
        answers[kind, url] = ask()
    answer: T = answers[kind, url]
    return answer


class FileSystems:
    """The fsspec file systems that share one set of `storage_options`. Each is opened when a URL first needs it."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        outage_seconds = self._options.pop("outage_timeout", outages.DEFAULT_OUTAGE_SECONDS)
        self._outage_seconds = math.inf if outage_seconds is None else outage_seconds
        check_range("storage_options' outage_timeout", self._outage_seconds, 0, math.inf)
        self._backends: dict[tuple[object, ...], Backend] = {}
        # The validators that responses have had while a file was known to have a version.
        self._confirmed: set[tuple[str, str, Validator]] = set()
        # For each known web server, the last sample that it has sent.
        self._good_links: dict[str, str] = {}

    # Reading

    def read(self, url: str, start: int, size: int | None, version: str | None) -> bytes:
        """The bytes of a file, or `size` of them. With a `version`, it raises unless the file still has that."""
        if size == 0:
            return b""
        stream = io.BytesIO()
        self.download(url, start, size, version, stream)
        return stream.getvalue()

    def download(self, url: str, start: int, size: int | None, version: str | None, out: IO[bytes]) -> None:
        """Like `read`, but writes the bytes to the start of a file."""

        def attempt(backend: Backend, path: str) -> Validator | None:
            discard_written(out)
            try:
                return backend.read(path, start, size, out)
            except Exception as error:
                refusal = outages.refusal_in(error)
                if version and refusal and refusal.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise DataChangedError.of(url) from None
                raise

        if version is None:
            self._request_for_sample(url, attempt)
            return
        try:
            validator = self._request(url, attempt)
        except PermissionError as error:
            raise outages.RefusedError(str(error)) from None  # the file was readable, and holds many samples
        if not self._has_version(url, version, validator):
            raise DataChangedError.of(url)

    def _has_version(self, url: str, version: str, validator: Validator | None) -> bool:
        """Whether the file had this version when it was read. Where the response shows that, it takes no request."""
        if validator is not None and validator.etag and re.search(f"['\"]{re.escape(validator.etag)}['\"]", version):
            return True
        if validator is not None and (url, version, validator) in self._confirmed:
            return True
        info = self._request(url, lambda backend, path: backend.info(path))
        if info.version != version:
            return False
        if validator is not None and any(validator):
            self._confirmed.add((url, version, validator))
        return True

    # Details and listings

    def info(self, url: str) -> FileInfo | None:
        """The details of a file or a folder, or None if the server says that there is none."""
        return _remembered("info", url, functools.partial(self._ask_for_info, url))

    def infos(self, urls: Sequence[str]) -> list[FileInfo | None]:
        """The `info` of many files: from their folder's listing where that has it, and else side by side."""
        with remembering_listings():
            self._list_folders_of(urls)
            return map_on_threads(self.info, urls)

    def sample_versions(self, urls: Sequence[str]) -> list[str]:
        """Like `infos`, but gives each file's version, which is empty for one that would be a bad sample."""

        def ask(url: str) -> FileInfo | None:
            try:
                return self._request_for_sample(url, lambda backend, path: backend.info(path))
            except StorageError:
                raise
            except OSError:
                return None

        def version_of(url: str) -> str:
            info = _remembered("info", url, functools.partial(ask, url))
            return "" if info is None else info.version

        with remembering_listings():
            self._list_folders_of(urls)
            return map_on_threads(version_of, urls)

    def entries(self, folder: str) -> dict[str, FileInfo]:
        """The files and folders directly in a folder, by name."""
        return _remembered("entries", folder, functools.partial(self._list, folder))

    def files_under(self, folder: str) -> dict[str, FileInfo]:
        """The files at any depth below a folder, by their relative names."""
        return _remembered("files", folder, functools.partial(self._find, folder))

    def glob(self, pattern: str) -> list[str]:
        """The whole URLs that match a glob pattern."""
        from fsspec.utils import glob_translate

        caches, link, containers = split_chain(pattern)
        first_wildcard = re.search(r"[*?\[]", link)
        assert first_wildcard is not None
        folder = parent(caches + link[: first_wildcard.end()] + containers)
        relative_pattern = link[link.rfind("/", 0, first_wildcard.start()) + 1 :]
        if self.info(folder) is None:
            return []
        names = self.entries(folder)
        if "/" in relative_pattern or "**" in relative_pattern:
            names = names | self.files_under(folder)
        matches = re.compile(glob_translate(relative_pattern)).match
        return [join(folder, name) for name in names if matches(name)]

    def _list_folders_of(self, urls: Sequence[str]) -> None:
        for folder, count in collections.Counter(map(parent, urls)).items():
            if count >= _FILES_WORTH_A_LISTING and self._backend(folder).lists_versions:
                with contextlib.suppress(FileNotFoundError, PermissionError):  # reading may be allowed all the same
                    self.entries(folder)

    def _ask_for_info(self, url: str) -> FileInfo | None:
        try:
            return self._request(url, lambda backend, path: backend.info(path))
        except FileNotFoundError:
            return None

    def _list(self, folder: str) -> dict[str, FileInfo]:
        entries = {}
        for path, info in self._listing_of(folder).items():
            if self._relative_name(folder, path):  # some backends also list the folder itself
                name = path.rstrip("/").rpartition("/")[2]
                entries[name] = info
                if info.is_folder or self._backend(folder).lists_versions:
                    _remembered("info", join(folder, name), functools.partial(FileInfo._make, info))
        return entries

    def _listing_of(self, folder: str) -> dict[str, FileInfo]:
        if isinstance(self._backend(folder), HttpBackend):
            for seconds in _SECONDS_BEFORE_RELISTING:
                with contextlib.suppress(FileNotFoundError):
                    return self._request(folder, lambda backend, path: backend.ls(path))
                time.sleep(seconds)
        return self._request(folder, lambda backend, path: backend.ls(path))

    def _find(self, folder: str) -> dict[str, FileInfo]:
        found = self._request(folder, lambda backend, path: backend.find(path))
        if found is not None:
            return {self._relative_name(folder, path): info for path, info in found.items() if not path.endswith("/")}

        files: dict[str, FileInfo] = {}
        prefixes = [""]
        while prefixes:
            urls = [join(folder, prefix.rstrip("/")) if prefix else folder for prefix in prefixes]
            deeper_prefixes = []
            for prefix, entries in zip(prefixes, map_on_threads(self.entries, urls), strict=True):
                deeper_prefixes += [f"{prefix}{name}/" for name, info in entries.items() if info.is_folder]
                files |= {prefix + name: info for name, info in entries.items() if not info.is_folder}
            prefixes = deeper_prefixes
        return files

    # File systems

    def _request(self, url: str, attempt: Callable[[Backend, str], T], is_link: bool = False) -> T:
        """Calls a function of the URL's Backend and its path there, with retries."""
        backend = self._backend(url)  # a mistake in the URL or the options is raised here, and is not retried
        action = functools.partial(attempt, backend, self._path_in_system(url))
        return outages.with_retries(action, url, host_of(url), self._outage_seconds, is_link)

    def _request_for_sample(self, url: str, attempt: Callable[[Backend, str], T]) -> T:
        """Like `_request`, for one sample's file. On the web, a lasting fault may concern that link alone."""
        if not url.startswith("http"):
            return self._request(url, attempt)
        host = host_of(url)
        try:
            result = self._request(url, attempt, is_link=True)
        except StorageError as error:
            if host not in outages.known_hosts or self._answers_for_other_links(host):
                raise OSError(str(error)) from None
            raise
        if host in outages.known_hosts:
            self._good_links[host] = url
        return result

    def _answers_for_other_links(self, host: str) -> bool:
        with contextlib.suppress(Exception):  # no link has worked yet, or that one fails now too
            link = self._good_links[host]
            self._backend(link).info(link)
            return True
        return False

    def _backend(self, url: str) -> Backend:
        caches, _, containers = split_chain(url)
        # fsspec's asynchronous systems cannot cross a fork, so each process opens its own.
        key = (os.getpid(), caches, host_of(url), containers)
        backend = self._backends.get(key)
        if backend is not None:
            return backend
        with _opening_lock:
            if len(self._backends) >= _MAX_OPEN_BACKENDS:
                self._backends = {}
            if key not in self._backends:
                self._backends[key] = open_backend(url, self._options)
            return self._backends[key]

    def _path_in_system(self, url: str) -> str:
        _, link, _ = split_chain(url)
        return str(self._backend(url).system._strip_protocol(link))

    def _relative_name(self, folder: str, name: str) -> str:
        """A name from a listing of the URL `folder`, without that folder's path."""
        folder_path = self._path_in_system(folder).strip("/")
        return name.strip("/").removeprefix(folder_path).strip("/")


def host_of(url: str) -> str:
    """A URL's scheme with its host or bucket. Within an archive, the scheme is followed by a member's name instead."""
    _, link, containers = split_chain(url)
    scheme, _, location = link.rpartition("://")
    host = "" if containers else location.partition("/")[0].rpartition("@")[2]
    return f"{scheme}://{host}"


_opening_lock = threading.RLock()


def _reset_after_fork() -> None:
    """Resets locks in a forked child. Older releases of fsspec keep the parent's event loop, which is dead there."""
    global _opening_lock
    _opening_lock = threading.RLock()
    fsspec_async = sys.modules.get("fsspec.asyn")
    if fsspec_async is not None:
        fsspec_async.reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
