"""Samples that are files of their own, and folders of these."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash

from lit_loaders.cache_folder import digest
from lit_loaders.sources.base import BuiltInSource, StringArray
from lit_loaders.sources.saved_index import Index, saved_index
from lit_loaders.sources.storage import Storage, as_location, is_url, join
from lit_loaders.sources.targets import array_digest
from lit_loaders.sources.tree import FileTree, is_clutter, is_image_name, left_out, no_images


class NamedSource(BuiltInSource):
    """A source whose samples have `names` that are relative to a `root`."""

    root: str
    names: StringArray

    def use_index(self, index: Index) -> None:
        """Takes the names from an index, and whichever labels, groups, splits and notes it has."""
        self.names, self.watched = index.strings("names"), index.watched
        self.store_targets(index.targets())
        self.groups, self.split_codes = index.arrays.get("groups"), index.arrays.get("splits")
        self.classes, self.heads = index.facts.get("classes") or None, index.facts.get("heads")
        self.notes, self.left_out = index.facts.get("notes", ()), index.facts.get("left_out", "")

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return join(self.root, self.names[index])

    def fingerprint(self) -> str:
        return digest(self.names.digest(), array_digest(self.stored_targets), self.classes, self.heads)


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
        path: The folder, or its fsspec URL.
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

    has_class_folders = True

    def __init__(self, path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> None:
        self.origin = self.root = as_location(path)
        self.remote = is_url(self.root)
        self.storage = Storage(storage_options)
        if not self.storage.is_folder(self.root):
            raise missing(self.root, self.storage)
        # An object store has no folder times to check a saved listing against.
        index = self._scan(None) if self.remote else saved_index(self.root, "folder", self._scan)
        self.use_index(index)
        if not len(self.names):
            raise no_images(self.root, index.facts)
        self.left_out = left_out(index.facts)

    def _scan(self, _: Path | None) -> Index:
        index = Index()
        tree = FileTree.of(self.storage.files_under(self.root)) if self.remote else _walk(self.root, index)
        names, index.arrays["targets"], index.facts = tree.finish()
        index.put_strings("names", names)
        return index


def _walk(root: str, index: Index) -> FileTree:
    tree = FileTree()
    # A link to a folder above the root is a loop too.
    above = frozenset(_identity(str(folder)) for folder in Path(root).resolve().parents)
    pending = [("", above)]
    while pending:
        folder, ancestors = pending.pop()
        path = join(root, folder) if folder else root
        identity = _identity(path)
        if identity in ancestors:
            continue
        index.watch(path)
        files = []
        with os.scandir(path) as entries:
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                if _is_folder(entry):
                    pending.append((join(folder, entry.name), ancestors | {identity}))
                elif not is_image_name(entry.name) and is_dangling(entry):
                    index.watch(entry.path)  # its folder's times will not change when the target returns
                    tree.dangling.append(f"{join(folder, entry.name)} -> {os.readlink(entry.path)}")
                else:
                    files.append(entry.name)
        tree.add(folder, files)
    return tree


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def is_dangling(path: os.DirEntry[str] | Path) -> bool:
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
