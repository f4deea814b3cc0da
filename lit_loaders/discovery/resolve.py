"""Decides which kind of source a path, a URL or an object is. A new kind is one row in one of the tables.

Where the images and labels lie within a folder or an archive is for `sources.layouts` to decide.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch.utils.data import Dataset

from lit_loaders._base.errors import DataError, UsageError, UsageTypeError
from lit_loaders._base.text import listing
from lit_loaders.discovery.layouts.survey import ARCHIVE_SUFFIXES, SHARD_SUFFIXES
from lit_loaders.discovery.manifests import table
from lit_loaders.discovery.sources.archive import ArchiveSource
from lit_loaders.discovery.sources.huggingface import HuggingFaceSource, ParquetSource, holds_images
from lit_loaders.discovery.sources.lmdb import LmdbSource
from lit_loaders.discovery.sources.manifest import ManifestSource
from lit_loaders.discovery.vocabulary import split_named
from lit_loaders.sources.arrays import ArraySource
from lit_loaders.sources.base import Indexable, Source
from lit_loaders.sources.calls import SourceCall
from lit_loaders.sources.datasets import is_hugging_face
from lit_loaders.sources.files import FolderSource, missing
from lit_loaders.sources.tree import is_clutter, is_sample_name
from lit_loaders.storage.files import Storage
from lit_loaders.storage.lmdb import is_lmdb
from lit_loaders.storage.paths import is_url, join

T = TypeVar("T")


@dataclass(frozen=True)
class SourcesBySplit:
    """A source for each split, where the names of shards tell the splits apart."""

    sources: dict[str, Indexable]


@dataclass(frozen=True)
class Folder:
    """A folder to recognise. `entries` maps each name in it to whether that is a folder."""

    path: str
    entries: dict[str, bool]
    storage: Storage


@dataclass(frozen=True)
class Files:
    """One file, or all that match a pattern, to recognise. `start` is the first 262 bytes of the first."""

    paths: list[str]
    start: bytes
    storage: Storage

    def has_suffix(self, *suffixes: str) -> bool:
        return self.paths[0].lower().endswith(suffixes)


@dataclass(frozen=True)
class Object:
    """An object that is no path, to recognise."""

    value: Any
    storage: Storage


@dataclass(frozen=True)
class Detector(Generic[T]):
    """One kind of data: its name in messages, how to recognise it, and how to open it."""

    name: str
    matches: Callable[[T], bool]
    open: Callable[[T], Indexable | SourcesBySplit]


# In each table, the first row that matches wins.
FOLDERS: list[Detector[Folder]] = [
    Detector(
        "an LMDB",
        lambda folder: not is_url(folder.path) and is_lmdb(folder.path),
        lambda folder: LmdbSource(folder.path),
    ),
    Detector(
        "a saved Hugging Face dataset",
        lambda folder: {"state.json", "dataset_info.json"} <= folder.entries.keys(),
        lambda folder: HuggingFaceSource(folder.path),
    ),
    Detector("a folder of shards", lambda folder: bool(_shards(folder)), lambda folder: _open_shards(folder)),
    Detector(
        "class folders",
        lambda _: True,
        lambda folder: FolderSource(folder.path, storage_options=folder.storage.options),
    ),
]
FILES: list[Detector[Files]] = [
    Detector(
        "an LMDB",
        lambda files: len(files.paths) == 1 and is_lmdb(files.paths[0]),
        lambda files: LmdbSource(files.paths[0].removesuffix(os.sep + "data.mdb")),
    ),
    Detector(
        "Parquet files of images",
        lambda files: files.start.startswith(b"PAR1") and holds_images(files.paths[0], files.storage),
        lambda files: ParquetSource(files.paths, storage_options=files.storage.options),
    ),
    Detector(
        ".tar or .zip files",
        lambda files: files.has_suffix(*ARCHIVE_SUFFIXES) or files.start[257:262] == b"ustar",
        lambda files: ArchiveSource(files.paths, storage_options=files.storage.options),
    ),
    Detector(
        "a pack",
        lambda files: files.start.startswith(b"ARROW1") or files.has_suffix(".arrow", ".pack", ".partial"),
        lambda files: _open_pack(only_file(files)),
    ),
    Detector(
        f"a manifest ({', '.join(table.SUFFIXES)})",
        lambda files: files.has_suffix(*table.SUFFIXES) or files.start.startswith(b"PAR1"),
        lambda files: ManifestSource(only_file(files), storage_options=files.storage.options),
    ),
]
OBJECTS: list[Detector[Object]] = [
    Detector("a Source or Dataset", lambda given: isinstance(given.value, Source | Dataset), lambda given: given.value),
    Detector(
        "a Hugging Face dataset",
        # One with a format or a transform has been made into the user's own Dataset.
        lambda given: is_hugging_face(given.value) and not getattr(given.value, "format", {}).get("type"),
        lambda given: HuggingFaceSource(given.value),
    ),
    Detector(
        "a DataFrame or list of files",
        lambda given: is_table(given.value),
        lambda given: ManifestSource(given.value, storage_options=given.storage.options),
    ),
    Detector("an array", lambda given: _is_stack(given.value), lambda given: ArraySource(given.value)),
    Detector("a pair of arrays", lambda given: _is_array_pair(given.value), lambda given: ArraySource(*given.value)),
    Detector(
        "a sequence of samples",
        lambda given: isinstance(given.value, Indexable) and not isinstance(given.value, Mapping),
        lambda given: given.value,
    ),
]


def open_path(path: str, storage: Storage) -> Indexable | SourcesBySplit:
    """Opens a folder, a file, or a brace or glob pattern of files."""
    paths = [path] if not is_pattern(path) and storage.is_folder(path) else storage.expand(path)
    first = paths[0]
    if not storage.exists(first):
        raise missing(first, storage)
    if len(paths) == 1 and storage.is_folder(first):
        entries = {name: is_folder for name, is_folder in storage.entries(first).items() if not is_clutter(name)}
        folder = Folder(first, entries, storage)
        return next(row for row in FOLDERS if row.matches(folder)).open(folder)
    if is_sample_name(first) or storage.is_folder(first):
        if not all(map(is_sample_name, paths)):
            raise DataError(f"{path} matches folders. Pass a list of them instead.")
        return ManifestSource(paths, storage_options=storage.options)
    return _open_files(paths, storage)


def open_object(value: object, storage: Storage) -> Indexable | SourcesBySplit:
    given = Object(value, storage)
    for row in OBJECTS:
        if row.matches(given):
            return row.open(given)
    raise UsageTypeError(f"Data must be a path, a URL, {', '.join(row.name for row in OBJECTS)}, not {value!r}.")


def open_call(call: SourceCall, storage: Storage, may_lack_labels: bool) -> Indexable | SourcesBySplit:
    """Opens a path as a layout says. With `may_lack_labels`, a table whose labels cannot be read goes without them."""
    path = str(call.path)
    options: Any = call.options | {"storage_options": storage.options}
    try:
        if call.kind:
            return (FolderSource if call.kind == "FolderSource" else ManifestSource)(path, **options)
        return open_path(path, storage)
    except DataError:
        if may_lack_labels and path.lower().endswith(table.SUFFIXES):
            return ManifestSource(path, **options | {"label": False, "split": False, "group": False})
        raise


def only_file(files: Files) -> str:
    """The file of a kind that does not come in shards."""
    if len(files.paths) > 1:
        raise DataError(f"{listing(files.paths, 2)} are several files that are not shards. Pass them as a list.")
    return files.paths[0]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_pattern(path: str) -> bool:
    return re.search(r"[*?{]", path) is not None


def is_table(value: Any) -> bool:
    """Whether an object is a DataFrame, or a list of files, of (file, label) pairs or of rows."""
    if not isinstance(value, list | tuple) or not value:
        return hasattr(value, "iloc")
    first = value[0]
    if isinstance(first, dict):
        return all(isinstance(cell, str | int | float | list | os.PathLike) for cell in first.values())
    if isinstance(first, list | tuple):
        return len(first) == 2 and is_path(first[0])
    return is_path(first) and is_sample_name(os.fspath(first)) and not is_pattern(os.fspath(first))


def concatenated(value: Any) -> list[Any]:
    """The members of a list of data, at any depth. Any other value is its own only member."""
    if not isinstance(value, list | tuple) or is_table(value):
        return [value]
    if not value:
        raise UsageError("The list of sources is empty. Pass None for a split that does not exist.")
    if isinstance(value, tuple) and len(value) == 2 and _is_stack(value[0]) and not _is_array_pair(value):
        raise DataError(f"There are {len(value[0])} images in the array, and labels of another length.")
    first = value[0]
    is_item = isinstance(first, tuple | dict | np.ndarray | torch.Tensor) and not _is_array_pair(first)
    if is_item or not (is_path(first) or (hasattr(first, "__len__") and not isinstance(first, bytes))):
        return [value]
    return [inner for member in value for inner in concatenated(member)]


def _is_stack(value: object) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor) and value.ndim >= 3


def _is_array_pair(value: object) -> bool:
    if not isinstance(value, tuple) or len(value) != 2 or not _is_stack(value[0]):
        return False
    return hasattr(value[1], "__len__") and getattr(value[1], "ndim", 1) > 0 and len(value[1]) == len(value[0])


def _shards(folder: Folder) -> list[str]:
    return sorted(name for name in folder.entries if name.lower().endswith(SHARD_SUFFIXES))


def _open_files(paths: list[str], storage: Storage) -> Indexable | SourcesBySplit:
    with storage.open(paths[0]) as file:
        files = Files(paths, file.read(262), storage)
    for row in FILES:
        if row.matches(files):
            return row.open(files)
    kinds = ", ".join(row.name for row in FILES)
    raise DataError(f"{paths[0]} is not a kind of data that can be read. Expected a folder, or one of: {kinds}.")


def _open_shards(folder: Folder) -> Indexable | SourcesBySplit:
    by_split: dict[str, list[str]] = {}
    for name in _shards(folder):
        splits = filter(None, map(split_named, re.split(r"[^a-zA-Z]+", name)))
        by_split.setdefault(next(splits, ""), []).append(join(folder.path, name))
    if "" in by_split and len(by_split) > 1:
        raise DataError(f"{folder.path}: cannot tell the split of {listing(by_split[''])}. Pass a pattern for each.")
    sources: dict[str, Any] = {split: _open_files(paths, folder.storage) for split, paths in by_split.items()}
    return SourcesBySplit(sources) if len(sources) > 1 else sources.popitem()[1]


def _open_pack(path: str) -> Source:
    from lit_loaders.packs.reader import PackSource  # pyarrow is slow to import

    return PackSource(path)
