"""Finds the file that each cell of a manifest stands for."""

import copy
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher

from lit_loaders._base.errors import DataError, MissingFileError, OptionError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import composed, listing
from lit_loaders.discovery.vocabulary import is_annotation_name, is_mask_name, is_storage_name, split_in
from lit_loaders.sources.tree import is_clutter, is_image_name, is_sample_name
from lit_loaders.storage.archives import is_archive_name
from lit_loaders.storage.files import Entries, Storage
from lit_loaders.storage.paths import inside, is_url, join, parent
from lit_loaders.storage.saved_index import Index

_FEW, _MOST_NEARBY = 8, 100
_PLAIN_NAME = re.compile(r"[^/\\:\0]+")


class _Listing:
    """The entries of one folder, which can be searched without regard to case, accents and extension."""

    def __init__(self, entries: Entries) -> None:
        self.entries = entries

    @property
    def _loose(self) -> dict[str, list[str]]:
        loose = self.entries.by_loose_name
        for name, is_folder in () if loose else self.entries.items():
            loose.setdefault(key := composed(name).casefold(), []).append(name)
            if not is_folder and is_sample_name(name):
                loose.setdefault(key.rpartition(".")[0], []).append(name)
        return loose

    def match(self, name: str, folder: bool) -> list[str]:
        """The name itself; else what it could be with other accents, letter case, or an extension."""
        if self.entries.get(name) is folder:
            return [name]
        near = [found for found in self._loose.get(name.casefold(), []) if self.entries[found] is folder]
        near = list(filter(is_image_name, near)) or near if near[1:] else near
        return [found for found in near if composed(found).startswith(name)] or near


class PathFinder:
    """A finder of a manifest's files. It lists each folder once, which spares a request for each file.

    It looks in the `images` folders, or else in the manifest's own. With `keep`, the next finder can use its listings.
    """

    def __init__(
        self, storage: Storage, index: Index, manifest: str | None, images: Sequence[str], keep: bool = False
    ) -> None:
        self._roots = list(images) or [parent(manifest) if manifest else os.getcwd()]
        self._may_look_beside = not images and manifest is not None
        self._manifest_name = os.path.basename(manifest or "").rpartition(".")[0]
        self._storage, self._index, self._keep = storage, index, keep
        self._folders: dict[str, tuple[str, _Listing]] = {}
        self._subfolders_of: dict[str, list[str]] = {}
        self.guesses: list[str] = []
        self.notices: list[Notice] = []

    def named(self, name: str) -> "PathFinder":
        """The finder for a manifest of this name, which prefers folders that are named alike."""
        other = copy.copy(self)
        other._manifest_name = name
        return other

    def first(self, cell: str) -> str | None:
        """A file that the cell may stand for."""
        cell = cell[len(self._stale_prefix(cell)) :]
        return next((self._find(base, cell)[0] for base in self._bases(cell)), None)

    def resolve(self, cells: list[str], place: Callable[[int], str]) -> list[str]:
        """The file of each cell. All are in one folder, or each is in just one of a download's parts."""
        if "" in cells:
            raise DataError(f"{place(cells.index(''))} has an empty path. Fill it in, or remove the row.")
        if (prefix := self._stale_prefix(cells[0])) and all(cell.startswith(prefix) for cell in cells):
            self.guesses.append(f"there is no folder {prefix!r}, so that start of each path is left out")
            cells = [cell[len(prefix) :] for cell in cells]
        bases = self._bases(cells[0]) or self._roots
        if len(bases) == 1 and bases != self._roots and is_mask_name(os.path.basename(bases[0])):
            text = f"its files were found in {bases[0]}, which may hold masks. Say where with images=FOLDER."
            self.notices.append(Notice.warning("images-may-be-masks", text))
        are_roots = set(bases) <= set(self._roots)
        bases = self._roots if are_roots else bases
        nearest = itertools.takewhile(lambda found: len(found) == 1, (self._find_in(bases, cell) for cell in cells))
        if len(paths := [found[0] for found in nearest]) == len(cells):
            return paths
        if not are_roots and not all(self._find(bases[0], cell) for cell in cells):
            # A row of train.csv that train/ lacks must not be taken from test/.
            tier = next((tier for tier in self._tiers() if bases[0] in tier), bases)
            bases = list(filter(self._matches_name, tier)) if self._matches_name(bases[0]) else tier
        paths = []
        for row, cell in enumerate(cells):
            found = self._find_in(bases, cell)
            if not found:
                searched = " or ".join(bases if len(bases) < 3 else self._roots)
                ids = " If these are ids into another list, join the two lists in a DataFrame, and pass that."
                raise MissingFileError(
                    f"{place(row)} names {cell!r}, which is not in {searched}. "
                    "If the images lie elsewhere, pass ManifestSource(..., images=FOLDER)."
                    + (ids if cell.isdigit() and not row else "")
                )
            if len(found) > 1:
                holding = [base for base in bases if self._find(base, cell)]
                raise OptionError(
                    f"{place(row)} names {cell!r}, which could be any of {listing(found)}. "
                    "Give the full name, or choose with images=FOLDER.",
                    [{"images": self._with_parts(base, bases, cells)} for base in holding] if holding[1:] else [],
                )
            paths.append(found[0])
        return paths

    def unlisted(self, paths: list[str]) -> int:
        """The number of other images in the folders of these files."""
        listings = dict(self._folders.values())
        folders = {path.rpartition("/")[0] for path in paths}.intersection(listings)
        return max(0, sum(sum(map(is_image_name, listings[folder].entries)) for folder in folders) - len(set(paths)))

    def _with_parts(self, base: str, bases: list[str], cells: list[str]) -> str | list[str]:
        """A folder, and those with the most similar names that hold the files that it lacks."""
        parts = [base]
        others = sorted(bases, key=lambda other: -SequenceMatcher(None, base, other).ratio())
        for cell in cells:
            if not self._find_in(parts, cell):
                parts += [other for other in others if self._find(other, cell)][:1]
        return parts if parts[1:] else base

    def _find_in(self, bases: list[str], cell: str) -> list[str]:
        if len(bases) == 1:
            return self._find(bases[0], cell)
        return list(dict.fromkeys(path for base in bases for path in self._find(base, cell)))

    def _find(self, base: str, cell: str) -> list[str]:
        if base in self._folders and _PLAIN_NAME.fullmatch(cell):  # the usual case needs no work on paths
            folder, found = self._folders[base]
            if names := found.match(cell, folder=False):
                return [join(folder, name) for name in names]
        if cell.startswith(("http://", "https://")) or ("::" in cell and is_url(cell)):
            return [cell]  # web servers do not list their folders, and a chained URL has none to search
        if "\0" in cell:
            return []
        cell = cell.replace("\\", "/")
        if is_url(cell):
            return self._at(cell)
        return (os.path.isabs(cell) and self._at(cell)) or self._at(join(base, cell.lstrip("/")))

    def _at(self, path: str) -> list[str]:
        scheme, mark, rest = path.rpartition("://")
        path = scheme + mark + posixpath.normpath(rest) if mark else os.path.normpath(path).replace(os.sep, "/")
        if scheme in ("http", "https"):
            return [path] if is_sample_name(path) else []
        folder, found = self._listed(parent(path))
        return [join(folder, name) for name in found.match(path.rpartition("/")[2], folder=False)]

    def _bases(self, cell: str) -> list[str]:
        """The nearest folders in which `cell` is a file, with those that are named like masks last."""
        if not cell or "\0" in cell:
            return []
        root = self._roots[0]
        # A name without an extension means a photo if there is one, even where a DICOM file or an array is nearer.
        tiers = (holding for tier in self._tiers() if (holding := [one for one in tier if self._find(one, cell)]))
        holding = next(tiers, [])
        if holding and not is_sample_name(cell):
            photos = ([one for one in tier if self._has_photo(one, cell)] for tier in itertools.chain([holding], tiers))
            holding = next(filter(None, photos), holding)
        # A list among the annotations may well have masks of the same names nearer to it than the photos.
        are_masks = any(is_mask_name(os.path.basename(folder)) for folder in holding)
        is_relative = not (is_url(cell) or os.path.isabs(cell))
        if self._may_look_beside and is_relative and (are_masks or is_annotation_name(os.path.basename(root))):
            beside = [one for one in self._beside() if are_masks or is_storage_name(os.path.basename(one))]
            holding = [folder for folder in beside if self._find(folder, cell)] + holding
        if not holding and "/" in cell.replace("\\", "/") and self._find(parent(root), cell):
            return [parent(root)]
        holding = holding if set(holding) <= set(self._roots) else list(filter(self._matches_name, holding)) or holding
        return sorted(dict.fromkeys(holding), key=lambda folder: is_mask_name(os.path.basename(folder)))

    def _tiers(self) -> Iterator[list[str]]:
        """The folders to search, the nearest first."""
        yield self._roots
        yield (nearby := [folder for root in self._roots for folder in self._below(root)])
        if len(deeper := [inner for folder in nearby[:_FEW] for inner in self._subfolders(folder)]) <= _MOST_NEARBY:
            yield deeper
        if self._may_look_beside and is_annotation_name(os.path.basename(self._roots[0])):
            yield self._beside()

    def _beside(self) -> list[str]:
        """The folders beside the manifest's, or beside the outer one where it lies in annotations/annotations."""
        top = self._roots[0]
        while is_annotation_name(os.path.basename(top)) and os.path.basename(parent(top)) == os.path.basename(top):
            top = parent(top)
        return self._below(parent(top))

    def _has_photo(self, folder: str, cell: str) -> bool:
        return any(map(is_image_name, self._find(folder, cell)))

    def _stale_prefix(self, cell: str) -> str:
        """The start of a path that is from another machine or another download, if the file is here without it."""
        if not is_sample_name(cell) or is_url(cell) or not re.search(r"[/\\]", cell) or self._bases(cell):
            return ""
        is_absolute = re.match(r"[/\\]|[A-Za-z]:", cell)
        for mark in re.finditer(r"(?<=[^/\\])[/\\]+", cell):
            prefix, rest = cell[: mark.end()], cell[mark.end() :]
            last = re.split(r"[/\\]+", prefix)[-2]
            if last in map(os.path.basename, self._roots) and self._find_in(self._roots, rest):
                return prefix
            # What is left must still tell the file from one of the same name in another class or split.
            has_folder = re.search(r"[/\\]", rest)
            if not split_in(last) and (
                self._find_in(self._roots, rest) if has_folder else is_absolute and self._bases(rest)
            ):
                return prefix
        return ""

    def _matches_name(self, folder: str) -> bool:
        """Whether a folder goes with the manifest by name, as train/ and train_images/ do with train.csv."""
        name = inside(self._roots[0], folder) or inside(parent(self._roots[0]), folder) or ""
        own, theirs = split_in(self._manifest_name), split_in(name)
        if own and theirs:
            return own.split == theirs.split
        prefix = re.split(r"[-_.]", self._manifest_name.lower())[0]
        return bool(prefix) and not is_annotation_name(prefix) and name.lower().startswith(prefix)

    def _below(self, root: str) -> list[str]:
        """The subfolders, and any one that is all there is in its parent, as in images_001/images."""
        folders = self._subfolders(root)[:_MOST_NEARBY]
        lone = [folder for folder in folders if len(self._listed(folder)[1].entries) <= 2]
        return folders + [inner for folder in lone for inner in self._subfolders(folder)]

    def _subfolders(self, folder: str) -> list[str]:
        if folder not in self._subfolders_of:
            entries = self._listed(folder)[1].entries
            names = [name for name, is_folder in entries.items() if is_folder and not is_clutter(name)]
            # Archives stand in for the folders of a download that has not been unpacked.
            names = names or ([] if folder not in self._roots else list(filter(is_archive_name, entries))[:_FEW])
            self._subfolders_of[folder] = [join(folder, name) for name in sorted(names)]
        return self._subfolders_of[folder]

    def _listed(self, folder: str) -> tuple[str, _Listing]:
        """The folder as it is really spelled, and what is in it."""
        if folder not in self._folders:
            self._index.watch(folder)
            try:
                is_web = folder.startswith(("http://", "https://"))
                entries = Entries() if is_web else self._storage.entries(folder, self._keep)
                self._folders[folder] = folder, _Listing(entries)
            except (OSError, ValueError):
                self._folders[folder] = folder, _Listing(Entries())
                if not is_url(folder) and parent(folder) != folder:
                    above, siblings = self._listed(parent(folder))
                    if len(names := siblings.match(os.path.basename(folder), folder=True)) == 1:
                        self._folders[folder] = self._listed(join(above, names[0]))
        return self._folders[folder]
