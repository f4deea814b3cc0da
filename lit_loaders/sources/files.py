"""Samples that are files of their own, and folders of these."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xxhash

from lit_loaders._base.checks import texts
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
from lit_loaders.storage.saved_index import Index, saved_index
from lit_loaders.storage.strings import StringArray


class NamedSource(BuiltInSource):
    """A source whose samples have `names` that are relative to a `root`."""

    root: str
    names: StringArray

    def use_listing(self, listing: Listing) -> None:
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
    """A source whose samples are files of their own."""

    storage: Storage

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        return self.storage.read(self.name(index)), self.label(index)

    def content_stamp(self) -> str:
        listed = self.storage.files_under(self.root) if is_url(self.root) else {}
        hasher = xxhash.xxh3_128()
        for index in range(len(self)):
            hasher.update((listed.get(self.names[index]) or self.storage.version(self.name(index))).encode())
        return hasher.hexdigest()


class FolderSource(FileSource):
    """A source of images in a folder for each class. Images outside the class folders have no label.

    Args:
        path: The folder, or its fsspec URL. It may lead into a zip or tar file, as in "pets.zip/train".
        suffixes: The extensions of the images, such as [".fits"], with "" for none. By default they are the usual
            ones, or .npy and .dcm where there are no others.
        ignore: The names of folders within the class folders to leave out, such as ["masks"].
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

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
        self.origin = self.root = as_location(path)
        self.remote = is_url(self.root)
        self.storage = storage = ArchiveStorage(storage_options)
        if not storage.is_folder(self.root):
            raise missing(self.root, storage)
        if suffixes is not None:
            self.variant = suffixes = [one and "." + one.lower().lstrip(".") for one in texts("suffixes", suffixes)]
        ignore = sorted(texts("ignore", ignore)) if ignore else []
        if ignore:
            self.variant = [suffixes, ignore]
        index = self._index(storage, suffixes, ignore)
        if suffixes is None and not len(index.names) and index.ignored.count:
            arrays = self._index(storage, ARRAY_SUFFIXES, ignore)
            index = arrays if len(arrays.names) else index
        self.use_listing(index)
        if not len(self.names):
            raise index.ignored.no_images_error(self.root)

    def _index(self, storage: ArchiveStorage, suffixes: Sequence[str] | None, ignore: Sequence[str]) -> FolderListing:
        def scan(_: Path | None) -> FolderListing:
            index, tree = Index(), FileTree(suffixes, ignore)
            if self.remote or storage.within(self.root):
                index.watch(self.root)
                tree = FileTree.of(storage.files_under(self.root), suffixes, ignore)
            else:
                tree = _walk(self.root, index, tree)
            return dataclasses.replace(tree.finish(), watched=index.watched)

        # An object store has no folder times to check a saved listing against.
        return scan(None) if self.remote else saved_index(self.root, ["folder", suffixes, ignore], scan)


def _walk(root: str, index: Index, tree: FileTree) -> FileTree:
    # A link to a folder above the root is a loop too.
    above = frozenset(_identity(str(folder)) for folder in Path(root).resolve().parents)
    pending, storage = [("", above)], Storage()
    while pending:
        folder, ancestors = pending.pop()
        path = join(root, folder) if folder else root
        identity = _identity(path)
        if identity in ancestors:
            continue
        index.watch(path)
        entries = storage.entries(path)
        for name in entries.links:
            if not (is_clutter(name) or is_image_name(name) or os.path.exists(link := join(path, name))):
                index.watch(link)  # its folder's times will not change when the target returns
                tree.dangling.append(f"{join(folder, name)} -> {os.readlink(link)}")
                del entries[name]
        inner = [name for name, is_folder in entries.items() if is_folder and not is_clutter(name)]
        pending += [(join(folder, name), ancestors | {identity}) for name in inner]
        tree.add(folder, [name for name, is_folder in entries.items() if not is_folder])
    return tree


def is_dangling(path: Path) -> bool:
    return path.is_symlink() and not os.path.exists(path)


def _identity(path: str) -> object:
    status = os.stat(path)
    # Some network and cloud drives give every file the inode number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def missing(path: str, storage: Storage) -> OSError:
    if storage.exists(path):
        return NotADirectoryError(f"{path} is a file, where a folder of images was expected.")
    if not is_url(path) and is_dangling(Path(path)):
        return FileNotFoundError(f"{path} is a link to {os.readlink(path)}, which does not exist.")
    nearest = "" if is_url(path) else next((str(folder) for folder in Path(path).parents if folder.is_dir()), "")
    found = f" {nearest} holds: {', '.join(sorted(os.listdir(nearest))[:8]) or 'nothing'}." if nearest else ""
    return FileNotFoundError(
        f"{path} does not exist.{found} Expected a folder with a folder per class (or with train, valid and test "
        "folders that hold those), a manifest, an archive, an LMDB or a pack."
    )
