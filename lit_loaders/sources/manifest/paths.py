"""Finds the file that each cell of a manifest stands for."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from lit_loaders.errors import DataError, MissingFileError, listing
from lit_loaders.sources.base import composed
from lit_loaders.sources.saved_index import Index
from lit_loaders.sources.storage import Storage, is_url, join, parent
from lit_loaders.sources.tree import is_clutter, is_image_name

_MOST_NEARBY = 100


class _Listing:
    """The entries of one folder, which can be searched without regard to case, accents and extension."""

    def __init__(self, entries: dict[str, bool]) -> None:
        self.entries = entries

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        loose = defaultdict(list)
        for name, is_folder in self.entries.items():
            loose[composed(name).casefold()].append(name)
            if is_image_name(name) and not is_folder:
                loose[composed(name.rpartition(".")[0]).casefold()].append(name)
        return loose

    def match(self, name: str, folder: bool) -> list[str]:
        """The name itself; else what it could be with other accents, letter case, or an extension."""
        if self.entries.get(name) is folder:
            return [name]
        near = [found for found in self._loose.get(name.casefold(), []) if self.entries[found] is folder]
        return [found for found in near if composed(found).startswith(name)] or near


class PathFinder:
    """A finder of a manifest's files. It lists each folder once, which spares a request for each file."""

    def __init__(self, storage: Storage, index: Index, base_folder: str, manifest_name: str) -> None:
        self._base_folder = base_folder
        # Kaggle's layout: train.csv goes with train/ or train_images/.
        self._name_prefix = re.split(r"[-_.]", manifest_name.lower())[0]
        self._storage = storage
        self._index = index
        self._folders: dict[str, tuple[str, _Listing]] = {}

    def first(self, cell: str) -> str | None:
        """A file that the cell may stand for."""
        return next((self._find(base, cell)[0] for base in self._bases(cell)), None)

    def resolve(self, cells: list[str], place: Callable[[int], str]) -> list[str]:
        """The file of each cell. All are in one folder, or each is in just one of a download's parts."""
        if "" in cells:
            raise DataError(f"{place(cells.index(''))} has an empty path. Fill it in, or remove the row.")
        bases = self._bases(cells[0]) or [self._base_folder]
        settled = bases == [self._base_folder] or self._matches_name(bases[0])
        if not settled and not all(self._find(bases[0], cell) for cell in cells):
            bases = self._nearby
        paths = []
        for row, cell in enumerate(cells):
            found = [path for base in bases for path in self._find(base, cell)]
            if not found:
                folder = bases[0] if len(bases) == 1 else self._base_folder
                raise MissingFileError(
                    f"{place(row)} names {cell!r}, which is not in {folder}. "
                    "If the images lie elsewhere, pass ManifestSource(..., images=FOLDER)."
                )
            if len(found) > 1:
                raise DataError(
                    f"{place(row)} names {cell!r}, which could be any of {listing(found)}. "
                    "Give the full name, or choose with ManifestSource(..., images=FOLDER)."
                )
            paths.append(found[0])
        return paths

    def _find(self, base: str, cell: str) -> list[str]:
        if cell.startswith(("http://", "https://")) or ("::" in cell and is_url(cell)):
            return [cell]  # web servers do not list their folders, and a chained URL has none to search
        if "\0" in cell:
            return []
        cell = cell.replace("\\", "/")
        path = cell if is_url(cell) or os.path.isabs(cell) else join(base, cell)
        scheme, mark, rest = path.rpartition("://")
        path = scheme + mark + posixpath.normpath(rest) if mark else os.path.normpath(path).replace(os.sep, "/")
        if scheme in ("http", "https"):
            return [path] if is_image_name(path) else []
        folder, found = self._listed(parent(path))
        return [join(folder, name) for name in found.match(path.rpartition("/")[2], folder=False)]

    def _bases(self, cell: str) -> list[str]:
        """The folders in which `cell` is a file: the manifest's own, else those below it, else the one above."""
        if not cell or "\0" in cell:
            return []
        if self._find(self._base_folder, cell):
            return [self._base_folder]
        holding = [folder for folder in self._nearby if self._find(folder, cell)]
        if not holding and "/" in cell.replace("\\", "/") and self._find(parent(self._base_folder), cell):
            return [parent(self._base_folder)]
        return list(filter(self._matches_name, holding)) or holding

    def _matches_name(self, folder: str) -> bool:
        return bool(self._name_prefix) and folder[len(self._base_folder) :].lower().lstrip("/").startswith(
            self._name_prefix
        )

    @cached_property
    def _nearby(self) -> list[str]:
        """The subfolders, and any one that is all there is in its parent, as in images_001/images."""
        folders = self._subfolders(self._base_folder)[:_MOST_NEARBY]
        lone = [folder for folder in folders if len(self._listed(folder)[1].entries) <= 2]
        return folders + [inner for folder in lone for inner in self._subfolders(folder)]

    def _subfolders(self, folder: str) -> list[str]:
        entries = sorted(self._listed(folder)[1].entries.items())
        return [join(folder, name) for name, is_folder in entries if is_folder and not is_clutter(name)]

    def _listed(self, folder: str) -> tuple[str, _Listing]:
        """The folder as it is really spelled, and what is in it."""
        if folder not in self._folders:
            if not is_url(folder):
                self._index.watch(folder)
            try:
                entries = {} if folder.startswith(("http://", "https://")) else self._storage.entries(folder)
                self._folders[folder] = folder, _Listing(entries)
            except (OSError, ValueError):
                self._folders[folder] = folder, _Listing({})
                if not is_url(folder) and parent(folder) != folder:
                    above, siblings = self._listed(parent(folder))
                    if len(names := siblings.match(os.path.basename(folder), folder=True)) == 1:
                        self._folders[folder] = self._listed(join(above, names[0]))
        return self._folders[folder]
