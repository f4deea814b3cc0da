"""From a manifest's cell to the file that it means."""

import os
import posixpath
from collections import defaultdict
from functools import cached_property

from lit_loaders.errors import DataError, listing
from lit_loaders.sources.base import composed
from lit_loaders.sources.saved_index import Index
from lit_loaders.sources.storage import Storage, is_url, join, parent
from lit_loaders.sources.tree import is_clutter, is_image_name


class _Listing:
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


class Finder:
    """Lists each folder once, where asking for each file would take a request per row."""

    def __init__(self, storage: Storage, index: Index) -> None:
        self._storage = storage
        self._index = index
        self._folders: dict[str, tuple[str, _Listing]] = {}

    def find(self, base: str, cell: str) -> list[str]:
        if cell.startswith(("http://", "https://")):
            return [cell]  # web servers do not list their folders
        cell = cell.replace("\\", "/")
        path = cell if is_url(cell) or os.path.isabs(cell) else join(base, cell)
        scheme, mark, rest = path.rpartition("://")
        path = scheme + mark + posixpath.normpath(rest) if mark else os.path.normpath(path).replace(os.sep, "/")
        if scheme in ("http", "https"):
            return [path] if is_image_name(path) else []
        folder, found = self._listed(parent(path))
        return [join(folder, name) for name in found.match(path.rpartition("/")[2], folder=False)]

    def bases(self, home: str, cell: str, manifest_name: str) -> list[str]:
        """The folders in which `cell` is a file: the manifest's own, else those in it and above it."""
        if self.find(home, cell):
            return [home]
        entries = self._listed(home)[1].entries
        nearby = [name for name, is_folder in sorted(entries.items()) if is_folder and not is_clutter(name)]
        holding = [name for name in nearby[:100] if self.find(join(home, name), cell)]
        if not holding:
            return [parent(home)] if "/" in cell.replace("\\", "/") and self.find(parent(home), cell) else []
        # Kaggle's layout: train.csv goes with train/ or train_images/.
        word = manifest_name.lower().replace("-", "_").replace(".", "_").partition("_")[0]
        namesakes = [name for name in holding if word and name.lower().startswith(word)]
        return [join(home, name) for name in namesakes or holding]

    def require(self, base: str, cell: str, place: str) -> str:
        if not cell:
            raise DataError(f"{place} has an empty path. Fill it in, or remove the row.")
        found = self.find(base, cell)
        if not found:
            raise FileNotFoundError(
                f"{place} names {cell!r}, which is not in {base}. "
                "If the images lie elsewhere, pass ManifestSource(..., images=FOLDER)."
            )
        if len(found) > 1:
            raise DataError(f"{place} names {cell!r}, which could be any of {listing(found)}. Give the full name.")
        return found[0]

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
