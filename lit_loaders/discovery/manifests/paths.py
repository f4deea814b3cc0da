"""Finds the file that each cell of a manifest's path column names."""

import copy
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher

from lit_loaders._base.errors import DataError, MissingFileError, OptionError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list
from lit_loaders.discovery.manifests.folder_search import FolderSearch, is_mask_folder
from lit_loaders.sources.file_lookup import FileLookup
from lit_loaders.storage.files import Storage
from lit_loaders.storage.saved_index import Index

_MAX_FOLDERS_SHOWN = 2


class PathFinder:
    """A finder of a manifest's files. A FolderSearch chooses the base folders, and a FileLookup looks in them.

    Attributes:
        guesses: The decisions that `resolve` made, for `describe`.
        notices: The warnings that `resolve` has for the user.
    """

    def __init__(
        self, storage: Storage, index: Index, manifest: str | None, images: Sequence[str], *, keep_listings: bool
    ) -> None:
        self._lookup = FileLookup(storage, index, keep_listings=keep_listings)
        self._search = FolderSearch(self._lookup, manifest, images)
        self.guesses: list[str] = []
        self.notices: list[Notice] = []

    def for_manifest_named(self, stem: str) -> "PathFinder":
        """A finder that prefers folders named like `stem`. It shares this one's listings, guesses and notices."""
        finder = copy.copy(self)
        finder._search = self._search.for_manifest_named(stem)
        return finder

    def first(self, cell: str) -> str | None:
        """The likeliest file that a cell names, if there is any."""
        cell = cell.removeprefix(self._search.stale_prefix(cell))
        bases = self._search.bases(cell)
        if not bases:
            return None
        return self._lookup.find(bases[0], cell)[0]

    def resolve(self, cells: list[str], place: Callable[[int], str]) -> list[str]:
        """The file of each cell. All are in one folder, or each is in just one of a download's parts.

        `place(row)` locates a row for messages.
        """
        if "" in cells:
            raise DataError(f"{place(cells.index(''))} has an empty path. Fill it in, or remove the row.")
        cells = self._drop_stale_prefix(cells)
        bases = self._bases_of_first_row(cells[0])
        paths = self._find_until_failure(bases, cells)

        if len(paths) < len(cells) and not self._search.are_roots(bases):
            is_all_in_first = all(self._lookup.find(bases[0], cell) for cell in cells)
            if not is_all_in_first:
                bases = self._search.peers(bases)
                paths = self._find_until_failure(bases, cells)

        if len(paths) < len(cells):
            failed_row = len(paths)
            raise self._error(bases, cells, failed_row, place(failed_row))
        return paths

    def count_unlisted(self, paths: list[str]) -> int:
        """The number of other images in the folders of these files."""
        return self._lookup.count_unlisted(paths)

    def _drop_stale_prefix(self, cells: list[str]) -> list[str]:
        prefix = self._search.stale_prefix(cells[0])
        if not prefix or not all(cell.startswith(prefix) for cell in cells):
            return cells
        self.guesses.append(f"there is no folder {prefix!r}, so that start of each path is left out")
        return [cell.removeprefix(prefix) for cell in cells]

    def _bases_of_first_row(self, cell: str) -> list[str]:
        roots = self._search.roots
        bases = self._search.bases(cell) or roots
        if len(bases) == 1 and bases != roots and is_mask_folder(bases[0]):
            text = f"its files were found in {bases[0]}, which may hold masks. Say where with images=FOLDER."
            self.notices.append(Notice.warning("images-may-be-masks", text))
        # Later rows may be in any of the roots, not only in the one that has the first row.
        return roots if self._search.are_roots(bases) else bases

    def _find_until_failure(self, bases: list[str], cells: list[str]) -> list[str]:
        """The files of the cells, up to the first cell that names no file or several."""
        paths = []
        for cell in cells:
            files = self._lookup.find_in_any(bases, cell)
            if len(files) != 1:
                break
            paths.append(files[0])
        return paths

    def _error(self, bases: list[str], cells: list[str], row: int, where: str) -> DataError:
        """The error for a row that names no file or several."""
        cell = cells[row]
        files = self._lookup.find_in_any(bases, cell)
        if files:
            message = (
                f"{where} names {cell!r}, which could be any of {format_list(files)}. "
                "Give the full name, or choose with images=FOLDER."
            )
            rivals = self._lookup.folders_with(bases, cell)
            if len(rivals) == 1:
                return OptionError(message)
            return OptionError(message, [{"images": self._with_other_parts(base, bases, cells)} for base in rivals])

        searched = bases if len(bases) <= _MAX_FOLDERS_SHOWN else self._search.roots
        message = (
            f"{where} names {cell!r}, which is not in {' or '.join(searched)}. "
            "If the images lie elsewhere, pass ManifestSource(..., images=FOLDER)."
        )
        if row == 0 and cell.isdigit():
            message += " If these are ids into another list, join the two lists in a DataFrame, and pass that."
        return MissingFileError(message)

    def _with_other_parts(self, base: str, bases: list[str], cells: list[str]) -> str | list[str]:
        """A value for `images`: `base`, and the most similarly named folders that hold the files it lacks."""
        by_similarity = sorted(bases, key=lambda folder: SequenceMatcher(None, base, folder).ratio(), reverse=True)
        parts = [base]
        for cell in cells:
            if self._lookup.find_in_any(parts, cell):
                continue
            folders = self._lookup.folders_with(by_similarity, cell)
            if folders:
                parts.append(folders[0])
        return parts if len(parts) > 1 else base
