"""Local paths and fsspec URLs behind one small interface."""

import functools
import glob
import io
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import IO, Any

from braceexpand import braceexpand

from lit_loaders import _compat
from lit_loaders._base.errors import DataChangedError, DataError
from lit_loaders.storage.backends import FileInfo
from lit_loaders.storage.paths import is_url, with_slashes
from lit_loaders.storage.remote import FileSystems, remembering_listings
from lit_loaders.storage.remote_file import RemoteFile
from lit_loaders.storage.stamps import FileVersion, Stamp, settled_stamp, stamp

_PATTERN_CHARACTER = re.compile(r"[*?\[{]")

# The state of a file when it came into use: a FileVersion for a local file, and a string for a URL.
Version = FileVersion | str


class Entries(dict[str, bool]):
    """The listing of a folder. It maps each name to whether that is a folder too.

    Attributes:
        links: The names that are symbolic links.
    """

    links: Collection[str] = ()

    @functools.cached_property
    def by_normalized_name(self) -> dict[str, list[str]]:
        """A table for inexact look-ups, which the first such search fills. A kept listing keeps this work too."""
        return {}


# The listings of local folders that were made to recognise a layout, each with the folder's stamp at that time.
# The next call that lists the folder takes its listing from here, so that no folder is listed twice.
kept_listings: dict[str, tuple[Stamp, Entries]] = {}


class Storage:
    """A reader of local paths and fsspec URLs. It shares no connection, so it survives both fork and pickling.

    Attributes:
        options: The `storage_options` for fsspec, such as credentials.
    """

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.options = dict(options or {})
        self._systems = FileSystems(self.options)

    def __getstate__(self) -> dict[str, Any]:
        if self.options:
            # Checkpoints refuse any pickle that has this key in it, since the options may hold credentials.
            return {"storage_options": self.options}
        return {"_systems": {}}  # pickle may skip __setstate__ for an empty state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.options = state.get("storage_options") or _compat.storage_options_in(state)
        self._systems = FileSystems(self.options)

    def read(self, path: str, start: int = 0, size: int | None = None, version: Version | None = None) -> bytes:
        """The bytes of a file, or `size` of them from `start`.

        With a `version`, it raises a DataChangedError unless the file still has that version after the read.
        """
        try:
            if is_url(path):
                assert not isinstance(version, FileVersion)
                data = self._systems.read(path, start, size, version)
            else:
                data = _read_local(path, start, size, version)
        except FileNotFoundError:
            if version is None:
                raise
            raise DataChangedError.of(path, "was deleted") from None
        _check_size(path, start, size, len(data))
        return data

    def download(self, url: str, start: int, size: int, version: Version, out: IO[bytes]) -> None:
        """Like `read`, but writes a large range to the empty file `out`."""
        if isinstance(version, FileVersion):  # a local shard among remote ones
            out.write(self.read(url, start, size, version))
            return
        self._systems.download(url, start, size, version, out)
        _check_size(url, start, size, out.tell())

    def open(self, path: str) -> IO[bytes]:
        if not is_url(path):
            return open(path, "rb")
        info = self._existing_info(path)
        if not info.size:  # a web server need not tell it
            return io.BytesIO(self._systems.read(path, 0, None, None))
        read_range = functools.partial(Storage.read, self, path, version=info.version)
        download = functools.partial(self._systems.download, path, 0, None, info.version)
        return io.BufferedReader(RemoteFile(read_range, download, info.size))

    def is_folder(self, path: str) -> bool:
        if is_url(path):
            info = self._systems.info(path)
            return info is not None and info.is_folder
        return os.path.isdir(path)

    def exists(self, path: str) -> bool:
        if is_url(path):
            return self._systems.info(path) is not None
        return os.path.exists(path)

    def size(self, path: str) -> int:
        """The number of a file's bytes. It is 0 if a web server does not tell it."""
        if is_url(path):
            return self._existing_info(path).size or 0
        return os.path.getsize(path)

    def look_up(self, paths: Sequence[str]) -> None:
        """Asks for the details of many URLs at once. Within `remembering_listings`, none is asked for again."""
        self._systems.infos(list(filter(is_url, paths)))

    def sample_versions(self, urls: Sequence[str]) -> list[str]:
        """The version of each of many samples' files. It is empty for one that is missing, or is a dead link."""
        return self._systems.sample_versions(urls)

    def entries(self, folder: str, keep: bool = False) -> Entries:
        """Lists a folder. With `keep`, the listing of a local folder is kept for the next call."""
        if is_url(folder):
            return Entries({name: info.is_folder for name, info in self._systems.entries(folder).items()})
        listed_stamp, entries = kept_listings.pop(folder, (None, None))
        if entries is None or listed_stamp != stamp(folder):
            listed_stamp = settled_stamp(folder) if keep else None
            entries = _list_local(folder)
        if keep:
            kept_listings[folder] = (listed_stamp, entries)
        return entries

    def files_under(self, url: str) -> dict[str, str]:
        """The relative name and the version of every file below a URL. A page of links gives empty versions."""
        return {name: info.version for name, info in self._systems.files_under(url).items()}

    def version(self, path: str) -> str:
        """A string that changes when the file's contents do."""
        if is_url(path):
            return self._existing_info(path).version
        return str(stamp(path))

    def version_in_use(self, path: str, version: str) -> Version:
        """The `version` argument for later calls of `read`, from the string that `version(path)` has just returned."""
        if is_url(path):
            return version
        return FileVersion(path)

    def expand(self, pattern: str) -> list[str]:
        """The files that match a brace or glob pattern. A local file with exactly that name is taken as it is."""
        if not _PATTERN_CHARACTER.search(pattern):
            return [pattern]
        if not is_url(pattern) and os.path.exists(pattern):
            return [pattern]
        alternatives = list(braceexpand(pattern, escape=False))
        paths = []
        with remembering_listings():
            self.look_up([alternative for alternative in alternatives if not _has_wildcard(alternative)])
            for alternative in alternatives:
                matches = self._glob(alternative)
                if not matches:
                    origin = "" if alternative == pattern else f", from {pattern}"
                    raise FileNotFoundError(f"No file matches {alternative}{origin}.")
                paths += sorted(matches)
        return paths

    def _existing_info(self, url: str) -> FileInfo:
        info = self._systems.info(url)
        if info is None:
            raise FileNotFoundError(f"{url} does not exist.")
        return info

    def _glob(self, pattern: str) -> list[str]:
        if not _has_wildcard(pattern):
            if self.exists(pattern):
                return [pattern]
            return []
        if is_url(pattern):
            return self._systems.glob(pattern)
        return list(map(with_slashes, glob.glob(pattern, recursive=True)))


def _has_wildcard(pattern: str) -> bool:
    if pattern.startswith("http"):  # in a web address, "?" starts the query
        return "*" in pattern
    return glob.has_magic(pattern)


def _check_size(path: str, start: int, size: int | None, received: int) -> None:
    if size is not None and received != size:
        raise DataError(f"{path} gave {received} bytes at {start}, not {size}. Has it changed, or been cut off?")


def _list_local(folder: str) -> Entries:
    entries = Entries()
    links = set()
    with os.scandir(folder) as scan:
        for entry in scan:
            if entry.is_symlink():
                links.add(entry.name)
                entries[entry.name] = os.path.isdir(entry)  # unlike is_dir(), this never raises for a bad link
            else:
                entries[entry.name] = entry.is_dir()
    entries.links = links
    return entries


def _read_local(path: str, start: int, size: int | None, version: Version | None) -> bytes:
    with io.FileIO(path) as file:
        if start:
            file.seek(start)
        data = file.read(size)
        if isinstance(version, FileVersion) and not version.has(stamp(file.fileno())):
            raise DataChangedError.of(path)
        return data
