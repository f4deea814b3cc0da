"""The base classes of sources whose samples lie in a few large files."""

from collections.abc import Mapping
from typing import IO, Any

from lit_loaders.sources.files import NamedSource, Paths, existing_files
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import is_url, parent


class MultiFileSource(NamedSource):
    """A source whose samples are listed from files or URLs. It keeps the version that each had at that time."""

    def __init__(self, paths: Paths, storage_options: Mapping[str, Any] | None) -> None:
        self._storage = Storage(storage_options)
        versions = existing_files(paths, self._storage)
        self._paths = [path for path, _ in versions]
        self._versions = [version for _, version in versions]
        self.origin = self._paths[0]
        self.root = ""

    @property
    def remote_versions(self) -> list[str] | None:
        """The `version` of a saved index, which can watch only local files by itself."""
        return self._versions if any(map(is_url, self._paths)) else None

    def content_stamp(self) -> str:
        return digest(self._versions)


class ShardedSource(MultiFileSource):
    """A source that reads each sample in place, as a range of bytes. A subclass has `byte_ranges` and `item_from`."""

    def __init__(self, paths: Paths, storage_options: Mapping[str, Any] | None) -> None:
        super().__init__(paths, storage_options)
        if len(self._paths) > 1:
            self.origin += f" and {len(self._paths) - 1} more"
        self.root = parent(self._paths[0])
        self.remote = any(map(is_url, self._paths))
        # Each read checks its file against this, since offsets into a changed file would give wrong bytes.
        self._in_use = list(map(self._storage.version_in_use, self._paths, self._versions))

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        places = self.byte_ranges()
        assert places is not None
        file = places.files.item(index)
        start = places.starts.item(index)
        stored = self._storage.read(self._paths[file], start, places.sizes.item(index), self._in_use[file])
        return self.item_from(index, stored)

    def download(self, file: int, start: int, size: int, out: IO[bytes]) -> None:
        self._storage.download(self._paths[file], start, size, self._in_use[file], out)

    def name(self, index: int) -> str:
        places = self.byte_ranges()
        assert places is not None
        return f"{self._paths[places.files.item(index)]}/{self.names[index]}"
