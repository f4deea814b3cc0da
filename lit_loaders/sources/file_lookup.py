"""Looks up a manifest's cells in given folders, allowing for other letter case, accents or a missing extension."""

import os
import posixpath
import re
from typing import NamedTuple

from lit_loaders._base.errors import StorageError
from lit_loaders._base.text import composed
from lit_loaders.sources.tree import is_image_name, is_sample_name
from lit_loaders.storage.files import Entries, Storage
from lit_loaders.storage.paths import is_url, join, parent, with_slashes
from lit_loaders.storage.saved_index import Index

_PLAIN_NAME = re.compile(r"[^/\\:\0]+")
_WEB_PREFIXES = ("http://", "https://")


class _Folder(NamedTuple):
    """A folder's path as it is really spelled, and its entries."""

    path: str
    entries: Entries

    def match(self, name: str, *, is_folder: bool) -> list[str]:
        """The entry of this name, or else those that differ from it in accents, letter case or an extension."""
        entries = self.entries
        if entries.get(name) is is_folder:
            return [name]
        if not entries.by_normalized_name:
            _fill_loose_names(entries)
        matches = [
            entry for entry in entries.by_normalized_name.get(name.casefold(), []) if entries[entry] is is_folder
        ]
        if len(matches) > 1:
            matches = [entry for entry in matches if is_image_name(entry)] or matches
        with_same_case = [entry for entry in matches if composed(entry).startswith(name)]
        return with_same_case or matches


def _fill_loose_names(entries: Entries) -> None:
    """Indexes the entries by their names in lower case, and each sample also by that name without its extension."""
    by_normalized_name = entries.by_normalized_name
    for name, is_folder in entries.items():
        key = composed(name).casefold()
        by_normalized_name.setdefault(key, []).append(name)
        if not is_folder and is_sample_name(name):
            stem = key.rpartition(".")[0]
            by_normalized_name.setdefault(stem, []).append(name)


class FileLookup:
    """Finds files in folder listings. It lists each folder once, which spares a request for each file.

    `index` watches each folder that is listed. With `keep_listings`, the next lookup can reuse the listings.
    """

    def __init__(self, storage: Storage, index: Index, *, keep_listings: bool) -> None:
        self._storage = storage
        self._index = index
        self._keep_listings = keep_listings
        self._folders: dict[str, _Folder] = {}

    def entries(self, folder: str) -> Entries:
        """A folder's entries. There are none if it cannot be listed."""
        return self._list_folder(folder).entries

    def find(self, base: str, cell: str) -> list[str]:
        """The files that a cell may name. A relative path starts from the folder `base`."""
        if base in self._folders and _PLAIN_NAME.fullmatch(cell):  # the usual case needs no work on paths
            folder = self._folders[base]
            names = folder.match(cell, is_folder=False)
            if names:
                return [join(folder.path, name) for name in names]
        if cell.startswith(_WEB_PREFIXES) or ("::" in cell and is_url(cell)):
            return [cell]  # web servers do not list their folders, and a chained URL has none to search
        if "\0" in cell:
            return []

        cell = cell.replace("\\", "/")
        if is_url(cell):
            return self._find_path(cell)
        if os.path.isabs(cell):
            files = self._find_path(cell)
            if files:
                return files
        return self._find_path(join(base, cell.lstrip("/")))

    def find_in_any(self, bases: list[str], cell: str) -> list[str]:
        """The distinct files that a cell may name, starting from any of the folders."""
        if len(bases) == 1:
            return self.find(bases[0], cell)
        files = []
        for base in bases:
            files += self.find(base, cell)
        return list(dict.fromkeys(files))

    def folders_with(self, bases: list[str], cell: str) -> list[str]:
        """Those of the folders in which a cell names a file."""
        return [base for base in bases if self.find(base, cell)]

    def count_unlisted(self, paths: list[str]) -> int:
        """The number of other images in the folders of these files."""
        parents = {path.rpartition("/")[0] for path in paths}
        entries_by_path = {folder.path: folder.entries for folder in self._folders.values()}
        num_images = 0
        for folder in parents.intersection(entries_by_path):
            num_images += sum(map(is_image_name, entries_by_path[folder]))
        return max(0, num_images - len(set(paths)))

    def _find_path(self, path: str) -> list[str]:
        scheme, separator, rest = path.rpartition("://")
        normalize = posixpath.normpath if separator else os.path.normpath
        path = scheme + separator + with_slashes(normalize(rest))
        if scheme in ("http", "https"):
            return [path] if is_sample_name(path) else []
        folder = self._list_folder(parent(path))
        names = folder.match(path.rpartition("/")[2], is_folder=False)
        return [join(folder.path, name) for name in names]

    def _list_folder(self, path: str) -> _Folder:
        if path in self._folders:
            return self._folders[path]
        self._index.watch(path)
        self._folders[path] = _Folder(path, Entries())
        if not path.startswith(_WEB_PREFIXES):
            try:
                self._folders[path] = _Folder(path, self._storage.entries(path, self._keep_listings))
            except (OSError, ValueError) as error:
                if is_url(path) and isinstance(error, StorageError | ConnectionError):  # the folder may well be there
                    raise
                self._try_other_spelling(path)
        return self._folders[path]

    def _try_other_spelling(self, path: str) -> None:
        """Lets a missing local folder stand for the one that differs from it only in letter case or accents."""
        if is_url(path) or parent(path) == path:
            return
        above = self._list_folder(parent(path))
        names = above.match(os.path.basename(path), is_folder=True)
        if len(names) == 1:
            self._folders[path] = self._list_folder(join(above.path, names[0]))
