"""Guesses which folders a manifest's paths start from, by searching outwards from the manifest."""

import copy
import os
import re
from collections.abc import Iterator, Sequence

from lit_loaders.discovery.vocabulary import is_annotation_name, is_mask_name, is_storage_name, mentioned_split
from lit_loaders.sources.file_lookup import FileLookup
from lit_loaders.sources.tree import is_clutter, is_image_name, is_sample_name
from lit_loaders.storage.archives import is_archive_name
from lit_loaders.storage.paths import inside, is_url, join, parent

# Limits on the search, since each folder costs a listing.
_MAX_FOLDERS_PER_TIER = 100
_MAX_FOLDERS_TO_ENTER = 8
_MAX_ARCHIVES = 8
# A folder with no more entries than this may be a mere wrapper around its subfolder.
_MAX_WRAPPER_ENTRIES = 2

_SLASH = re.compile(r"[/\\]")
_END_OF_FOLDER = re.compile(r"(?<=[^/\\])[/\\]+")
_ABSOLUTE_START = re.compile(r"[/\\]|[A-Za-z]:")


class FolderSearch:
    """The search for a manifest's base folders, which are the folders that its paths start from.

    Attributes:
        roots: The folders where the search starts: `images`, or else the manifest's folder, or else the current one.
    """

    def __init__(self, lookup: FileLookup, manifest: str | None, images: Sequence[str]) -> None:
        if images:
            self.roots = list(images)
        elif manifest:
            self.roots = [parent(manifest)]
        else:
            self.roots = [os.getcwd()]
        self._lookup = lookup
        self._may_look_beside = not images and manifest is not None
        self._manifest_stem = os.path.basename(manifest or "").rpartition(".")[0]
        self._subfolder_cache: dict[str, list[str]] = {}

    def for_manifest_named(self, stem: str) -> "FolderSearch":
        search = copy.copy(self)
        search._manifest_stem = stem
        return search

    def are_roots(self, folders: list[str]) -> bool:
        return set(folders) <= set(self.roots)

    def bases(self, cell: str) -> list[str]:
        """The nearest folders in which `cell` names a file, with those that are named like masks last."""
        if not cell or "\0" in cell:
            return []
        nearest = self._nearest_bases(cell)
        bases = self._bases_beside(cell, nearest) + nearest

        if not bases:
            # The path may start with the name of the root itself.
            above = parent(self.roots[0])
            if _SLASH.search(cell) and self._lookup.find(above, cell):
                return [above]
        if not self.are_roots(bases):
            bases = [base for base in bases if self._matches_manifest_name(base)] or bases
        return sorted(dict.fromkeys(bases), key=is_mask_folder)

    def peers(self, bases: list[str]) -> list[str]:
        """The folders that may hold the files that `bases[0]` lacks, as the parts of a download do."""
        peers = bases
        for tier in self._tiers():
            if bases[0] in tier:
                peers = tier
                break
        if self._matches_manifest_name(bases[0]):
            # A row of train.csv that train/ lacks must not be taken from test/.
            return [folder for folder in peers if self._matches_manifest_name(folder)]
        return peers

    def stale_prefix(self, cell: str) -> str:
        """The start of a path that is from another machine or another download, if the file is here without it."""
        if not is_sample_name(cell) or is_url(cell) or not _SLASH.search(cell) or self.bases(cell):
            return ""
        for match in _END_OF_FOLDER.finditer(cell):
            prefix = cell[: match.end()]
            if self._is_found_without(prefix, cell):
                return prefix
        return ""

    def _is_found_without(self, prefix: str, cell: str) -> bool:
        rest = cell.removeprefix(prefix)
        last_folder = _SLASH.split(prefix.rstrip("/\\"))[-1]
        root_names = [os.path.basename(root) for root in self.roots]
        if last_folder in root_names and self._lookup.find_in_any(self.roots, rest):
            return True
        # The rest must still distinguish the file from one of the same name in another split or class.
        if mentioned_split(last_folder):
            return False
        if _SLASH.search(rest):
            return bool(self._lookup.find_in_any(self.roots, rest))
        return bool(_ABSOLUTE_START.match(cell) and self.bases(rest))

    def _nearest_bases(self, cell: str) -> list[str]:
        """The folders of the first tier that has the file.

        A name without an extension means a photo if there is one, even where a DICOM file or an array is nearer.
        """
        nearest: list[str] = []
        for tier in self._tiers():
            bases = self._lookup.folders_with(tier, cell)
            if bases and is_sample_name(cell):
                return bases
            with_photo = [base for base in bases if self._has_photo(base, cell)]
            if with_photo:
                return with_photo
            nearest = nearest or bases
        return nearest

    def _has_photo(self, base: str, cell: str) -> bool:
        return any(map(is_image_name, self._lookup.find(base, cell)))

    def _bases_beside(self, cell: str, nearest: list[str]) -> list[str]:
        """The folders beside the manifest's that have the file, if the `nearest` ones may hold masks.

        A list among the annotations may well have masks of the same names nearer to it than the photos.
        """
        if not self._may_look_beside or is_url(cell) or os.path.isabs(cell):
            return []
        if any(map(is_mask_folder, nearest)):
            return self._lookup.folders_with(self._folders_beside(), cell)
        if _is_annotation_folder(self.roots[0]):
            image_folders = [folder for folder in self._folders_beside() if is_storage_name(os.path.basename(folder))]
            return self._lookup.folders_with(image_folders, cell)
        return []

    def _tiers(self) -> Iterator[list[str]]:
        """Yields the folders to search in groups, the nearest first. A group is listed only when it is reached."""
        yield self.roots

        nearby = []
        for root in self.roots:
            nearby += self._folders_below(root)
        yield nearby

        deeper = []
        for folder in nearby[:_MAX_FOLDERS_TO_ENTER]:
            deeper += self._subfolders(folder)
        if len(deeper) <= _MAX_FOLDERS_PER_TIER:
            yield deeper

        if self._may_look_beside and _is_annotation_folder(self.roots[0]):
            yield self._folders_beside()

    def _folders_beside(self) -> list[str]:
        """The folders beside the manifest's, or beside the outer one where it lies in annotations/annotations."""
        folder = self.roots[0]
        while _is_annotation_folder(folder) and os.path.basename(parent(folder)) == os.path.basename(folder):
            folder = parent(folder)
        return self._folders_below(parent(folder))

    def _folders_below(self, root: str) -> list[str]:
        """The subfolders of `root`, and the folders that these merely wrap, as in images_001/images."""
        folders = self._subfolders(root)[:_MAX_FOLDERS_PER_TIER]
        wrapped = []
        for folder in folders:
            if len(self._lookup.entries(folder)) <= _MAX_WRAPPER_ENTRIES:
                wrapped += self._subfolders(folder)
        return folders + wrapped

    def _subfolders(self, folder: str) -> list[str]:
        if folder not in self._subfolder_cache:
            entries = self._lookup.entries(folder)
            names = [name for name, is_folder in entries.items() if is_folder and not is_clutter(name)]
            if not names and folder in self.roots:
                # Archives stand in for the folders of a download that has not been unpacked.
                names = [name for name in entries if is_archive_name(name)][:_MAX_ARCHIVES]
            self._subfolder_cache[folder] = [join(folder, name) for name in sorted(names)]
        return self._subfolder_cache[folder]

    def _matches_manifest_name(self, folder: str) -> bool:
        """Whether a folder is named after the manifest, as train/ and train_images/ are after train.csv."""
        root = self.roots[0]
        folder_name = inside(root, folder) or inside(parent(root), folder) or ""
        manifest_split = mentioned_split(self._manifest_stem)
        folder_split = mentioned_split(folder_name)
        if manifest_split and folder_split:
            return manifest_split.split == folder_split.split
        first_word = re.split(r"[-_.]", self._manifest_stem.lower())[0]
        if not first_word or is_annotation_name(first_word):
            return False
        return folder_name.lower().startswith(first_word)


def is_mask_folder(folder: str) -> bool:
    return is_mask_name(os.path.basename(folder))


def _is_annotation_folder(folder: str) -> bool:
    return is_annotation_name(os.path.basename(folder))
