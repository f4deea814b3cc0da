"""Sources with a file for each sample, and the errors for paths that do not exist."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import xxhash

from lit_loaders._base.checks import texts
from lit_loaders._base.errors import UsageError
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.sources.base import BuiltInSource
from lit_loaders.sources.listing import Listing
from lit_loaders.sources.tree import (
    ARRAY_SUFFIXES,
    FROM_CLASS_FOLDERS,
    FileTree,
    FolderListing,
    is_clutter,
    is_image_name,
)
from lit_loaders.storage.archives import ArchiveStorage
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import as_location, is_url, join
from lit_loaders.storage.remote import remembering_listings
from lit_loaders.storage.saved_index import Index, saved_index
from lit_loaders.storage.strings import StringArray

# A path, a URL, a brace or glob pattern, or a list of these.
Paths = Sequence[str | os.PathLike[str]] | str | os.PathLike[str]

_MAX_ENTRIES_SHOWN = 8


class NamedSource(BuiltInSource):
    """The base class of sources that take their samples' names and labels from a Listing.

    Attributes:
        root: The path or URL that the names are relative to. It is empty if they are complete.
        names: Each sample's name.
    """

    root: str
    names: StringArray

    def use_listing(self, listing: Listing) -> None:
        """Makes the listing's samples, labels and messages those of this source."""
        self.names = listing.names
        self.store_targets(listing.targets)
        self.classes = listing.classes or None
        self.heads = listing.heads
        self.groups = listing.groups
        self.split_codes = listing.split_codes
        self.folds = listing.folds
        self.notices = listing.notices
        self.guesses = listing.guesses
        self.labels_from = listing.labels_from
        self.left_out = listing.left_out
        self.watched = listing.watched

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return join(self.root, self.names[index])

    def fingerprint(self) -> str:
        return digest(self.names.digest(), array_digest(self.target_values), self.classes, self.heads)


class FileSource(NamedSource):
    """The base class of sources in which each sample's name is the path of a file, which `storage` reads."""

    storage: Storage

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        return self.storage.read(self.name(index)), self.label(index)

    def content_stamp(self) -> str:
        hasher = xxhash.xxh3_128()
        for version in self._remote_versions() if self.remote else self._local_versions():
            hasher.update(version.encode())
        return hasher.hexdigest()

    def _local_versions(self) -> Iterator[str]:
        return (self.storage.version(self.name(index)) for index in range(len(self)))

    def _remote_versions(self) -> Iterator[str]:
        # One listing of a bucket gives the versions that would otherwise take a request for each file.
        listed = {}
        if is_url(self.root) and not self.root.startswith("http"):
            listed = self.storage.files_under(self.root)
        unlisted = [self.name(index) for index in range(len(self)) if not listed.get(self.names[index])]
        asked = iter(self.storage.sample_versions(unlisted))
        return (listed.get(self.names[index]) or next(asked) for index in range(len(self)))


class FolderSource(FileSource):
    """A source of images in a folder for each class. Images outside the class folders have no label.

    Args:
        path: The folder, or its fsspec URL. It may lead into a zip or tar file, as in "pets.zip/train".
        suffixes: The extensions of the images, such as [".fits"], with "" for none. By default they are the usual
            ones, or .npy and .dcm where there are no others.
        ignore: The names of folders within the class folders to leave out, such as ["masks"].
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

    storage: ArchiveStorage
    has_class_folders = True
    labels_are_folders = True
    labels_from = FROM_CLASS_FOLDERS

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        suffixes: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = as_location(path)
        self.origin = self.root
        self.remote = is_url(self.root)
        self.storage = ArchiveStorage(storage_options)
        if not self.storage.is_folder(self.root):
            raise missing_path_error(self.root, self.storage)

        if suffixes is not None:
            suffixes = [_normalize_suffix(suffix) for suffix in texts("suffixes", suffixes)]
            self.variant = suffixes
        ignore = sorted(texts("ignore", ignore)) if ignore else []
        if ignore:
            self.variant = [suffixes, ignore]

        listing = self._list_files(suffixes, ignore)
        has_only_other_files = len(listing.names) == 0 and listing.ignored.count > 0
        if suffixes is None and has_only_other_files:
            # This is no guess, but the documented default of `suffixes`: .npy and .dcm where there are no others.
            array_listing = self._list_files(ARRAY_SUFFIXES, ignore)
            if len(array_listing.names) > 0:
                listing = array_listing
        if len(listing.names) == 0:
            raise listing.ignored.no_images_error(self.root)
        self.use_listing(listing)

    def _list_files(self, suffixes: Sequence[str] | None, ignore: Sequence[str]) -> FolderListing:
        """The listing of the files with these extensions, from the cache if the folders have not changed."""
        if self.remote:  # an object store has no folder times to check a saved listing against
            return self._scan(suffixes, ignore)
        key = ["folder", suffixes, ignore]
        return saved_index(self.root, key, lambda _: self._scan(suffixes, ignore))

    def _scan(self, suffixes: Sequence[str] | None, ignore: Sequence[str]) -> FolderListing:
        watcher = Index()
        if self.remote or self.storage.within(self.root):
            watcher.watch(self.root)
            tree = FileTree.of(self.storage.files_under(self.root), suffixes, ignore)
        else:
            tree = _walk(self.root, watcher, FileTree(suffixes, ignore))
        return dataclasses.replace(tree.finish(), watched=watcher.watched)


def _normalize_suffix(suffix: str) -> str:
    """An extension in lower case with one dot before it. The empty one stays empty."""
    if not suffix:
        return suffix
    return "." + suffix.lower().lstrip(".")


def _walk(root: str, watcher: Index, tree: FileTree) -> FileTree:
    """Adds every folder below a local `root` to `tree`, and makes `watcher` watch it. Links are followed."""
    storage = Storage()
    # A link to a folder above the root is a loop too.
    above_root = frozenset(_folder_id(str(parent)) for parent in Path(root).resolve().parents)
    pending = [("", above_root)]
    while pending:
        folder, ancestors = pending.pop()
        path = join(root, folder) if folder else root
        folder_id = _folder_id(path)
        if folder_id in ancestors:
            continue
        watcher.watch(path)
        entries = storage.entries(path)

        for name in entries.links:
            # A broken link with an image's name stays a sample, which fails when it is read.
            if is_clutter(name) or is_image_name(name):
                continue
            link = join(path, name)
            if not os.path.exists(link):
                watcher.watch(link)  # its folder's times will not change when the target returns
                tree.dangling_links.append(f"{join(folder, name)} -> {os.readlink(link)}")
                del entries[name]

        subfolders = [name for name, is_folder in entries.items() if is_folder and not is_clutter(name)]
        for name in subfolders:
            pending.append((join(folder, name), ancestors | {folder_id}))
        files = [name for name, is_folder in entries.items() if not is_folder]
        tree.add(folder, files)
    return tree


def _folder_id(path: str) -> object:
    """A value that is equal for all paths that lead to the same folder."""
    status = os.stat(path)
    if status.st_ino == 0:  # some network and cloud drives give every file this inode number
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def is_dangling(path: Path) -> bool:
    """Whether a path is a symbolic link whose target is missing."""
    return path.is_symlink() and not os.path.exists(path)


def existing_files(paths: Paths, storage: Storage) -> list[tuple[str, str]]:
    """The absolute path or URL of each file that `paths` names, with its version. Raises if one is missing."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not patterns:
        raise UsageError("The list of files is empty.")
    with remembering_listings():
        files = []
        for pattern in patterns:
            files += storage.expand(as_location(pattern))
        storage.look_up(files)
        for path in files:
            if not storage.exists(path):
                raise missing_path_error(path, storage)
        return [(path, storage.version(path)) for path in files]


def missing_path_error(path: str, storage: Storage) -> OSError:
    """The error for a path of data that does not exist, or that is a file where a folder is needed."""
    if storage.exists(path):
        return NotADirectoryError(f"{path} is a file, where a folder of images was expected.")
    hint = ""
    if not is_url(path):
        if is_dangling(Path(path)):
            return FileNotFoundError(f"{path} is a link to {os.readlink(path)}, which does not exist.")
        hint = _describe_nearest_folder(Path(path))
    return FileNotFoundError(
        f"{path} does not exist.{hint} Expected a folder with a folder per class (or with train, valid and test "
        "folders that hold those), a manifest, an archive, an LMDB or a pack."
    )


def _describe_nearest_folder(path: Path) -> str:
    """A sentence that lists the closest existing folder above a path, so that the user can spot a misspelling."""
    for folder in path.parents:
        if folder.is_dir():
            names = sorted(os.listdir(folder))[:_MAX_ENTRIES_SHOWN]
            contents = ", ".join(names) or "nothing"
            return f" {folder} holds: {contents}."
    return ""
