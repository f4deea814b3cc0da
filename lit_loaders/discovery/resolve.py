"""Opens a path, a URL or an object as the right kind of source. A new kind is one row in FOLDERS, FILES or OBJECTS.

Where the images and labels lie within a folder or an archive is for `discovery.layouts` to decide.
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
from lit_loaders._base.text import format_list
from lit_loaders.discovery.layouts.folders import ARCHIVE_SUFFIXES, SHARD_SUFFIXES
from lit_loaders.discovery.sources.archive import ArchiveSource
from lit_loaders.discovery.sources.huggingface import HuggingFaceSource, ParquetSource, holds_images
from lit_loaders.discovery.sources.lmdb import LmdbSource
from lit_loaders.discovery.sources.manifest import ManifestSource
from lit_loaders.discovery.vocabulary import TABLE_SUFFIXES, exact_split
from lit_loaders.sources.arrays import ArraySource
from lit_loaders.sources.base import Indexable, Source
from lit_loaders.sources.calls import SourceCall
from lit_loaders.sources.datasets import is_hugging_face
from lit_loaders.sources.files import FolderSource, missing_path_error
from lit_loaders.sources.tree import is_clutter, is_sample_name
from lit_loaders.storage.files import Storage
from lit_loaders.storage.lmdb import is_lmdb
from lit_loaders.storage.paths import is_url, join

T = TypeVar("T")

# A tar has its signature here. Those of the other formats are at the very start of a file.
_TAR_SIGNATURE = slice(257, 262)


@dataclass(frozen=True)
class SourcesBySplit:
    """A source for each split, for a folder of shards whose names include their split."""

    sources: dict[str, Indexable]


OpenedSamples = Indexable | SourcesBySplit


@dataclass(frozen=True)
class Folder:
    """A folder to recognise. `entries` maps each name in it to whether that is a folder."""

    path: str
    entries: dict[str, bool]
    storage: Storage


@dataclass(frozen=True)
class Files:
    """One file, or all that match a pattern, to recognise. `start` holds the first bytes of the first file."""

    paths: list[str]
    start: bytes
    storage: Storage

    @property
    def is_parquet(self) -> bool:
        return self.start.startswith(b"PAR1")

    def has_suffix(self, *suffixes: str) -> bool:
        return self.paths[0].lower().endswith(suffixes)

    def only_path(self) -> str:
        """The path of a kind of file that does not come in shards. Raises if there are several."""
        if len(self.paths) > 1:
            raise DataError(f"{format_list(self.paths, 2)} are several files that are not shards. Pass them as a list.")
        return self.paths[0]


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
    open: Callable[[T], OpenedSamples]


# In each table, the first row that matches wins. A folder that matches no row holds class folders.
FOLDERS: list[Detector[Folder]] = [
    Detector(
        name="an LMDB",
        matches=lambda folder: not is_url(folder.path) and is_lmdb(folder.path),
        open=lambda folder: LmdbSource(folder.path),
    ),
    Detector(
        name="a saved Hugging Face dataset",
        matches=lambda folder: "state.json" in folder.entries and "dataset_info.json" in folder.entries,
        open=lambda folder: HuggingFaceSource(folder.path),
    ),
    Detector(
        name="a folder of shards",
        matches=lambda folder: bool(_shard_names(folder)),
        open=lambda folder: _open_shards(folder),
    ),
]
FILES: list[Detector[Files]] = [
    Detector(
        name="an LMDB",
        matches=lambda files: len(files.paths) == 1 and is_lmdb(files.paths[0]),
        open=lambda files: LmdbSource(files.paths[0].removesuffix("/data.mdb")),
    ),
    Detector(
        name="Parquet files of images",
        matches=lambda files: files.is_parquet and holds_images(files.paths[0], files.storage),
        open=lambda files: ParquetSource(files.paths, storage_options=files.storage.options),
    ),
    Detector(
        name=".tar or .zip files",
        matches=lambda files: files.has_suffix(*ARCHIVE_SUFFIXES) or files.start[_TAR_SIGNATURE] == b"ustar",
        open=lambda files: ArchiveSource(files.paths, storage_options=files.storage.options),
    ),
    Detector(
        name="a pack",
        matches=lambda files: files.start.startswith(b"ARROW1") or files.has_suffix(".arrow", ".pack", ".partial"),
        open=lambda files: _open_packs(files),
    ),
    Detector(
        name=f"a manifest ({', '.join(TABLE_SUFFIXES)})",
        matches=lambda files: files.has_suffix(*TABLE_SUFFIXES) or files.is_parquet,
        open=lambda files: ManifestSource(files.only_path(), storage_options=files.storage.options),
    ),
]
OBJECTS: list[Detector[Object]] = [
    Detector(
        name="a Source or Dataset",
        matches=lambda data: isinstance(data.value, Source | Dataset),
        open=lambda data: data.value,
    ),
    Detector(
        name="a Hugging Face dataset",
        # One with a format or a transform has been made into the user's own Dataset.
        matches=lambda data: is_hugging_face(data.value) and not getattr(data.value, "format", {}).get("type"),
        open=lambda data: HuggingFaceSource(data.value),
    ),
    Detector(
        name="a DataFrame or list of files",
        matches=lambda data: is_table(data.value),
        open=lambda data: ManifestSource(data.value, storage_options=data.storage.options),
    ),
    Detector(
        name="an array",
        matches=lambda data: _is_image_array(data.value),
        open=lambda data: ArraySource(data.value),
    ),
    Detector(
        name="a pair of arrays",
        matches=lambda data: _is_images_and_labels(data.value),
        open=lambda data: ArraySource(*data.value),
    ),
    Detector(
        name="a sequence of samples",
        matches=lambda data: isinstance(data.value, Indexable) and not isinstance(data.value, Mapping),
        open=lambda data: data.value,
    ),
]


def open_call(call: SourceCall, storage: Storage, may_lack_labels: bool) -> OpenedSamples:
    """Makes the call that a layout gave. With `may_lack_labels`, a table whose labels cannot be read goes without."""
    path = str(call.path)
    options: dict[str, Any] = call.options | {"storage_options": storage.options}
    try:
        if not call.kind:
            return open_path(path, storage)
        if call.kind == "FolderSource":
            return FolderSource(path, **options)
        return ManifestSource(path, **options)
    except DataError:
        if not may_lack_labels or not path.lower().endswith(TABLE_SUFFIXES):
            raise
        options.update(label=False, split=False, group=False)
        return ManifestSource(path, **options)


def open_path(path: str, storage: Storage) -> OpenedSamples:
    """Opens a folder, a file, or a brace or glob pattern of files."""
    is_plain_folder = not is_pattern(path) and storage.is_folder(path)
    paths = [path] if is_plain_folder else storage.expand(path)
    first = paths[0]
    if not storage.exists(first):
        raise missing_path_error(first, storage)
    if len(paths) == 1 and storage.is_folder(first):
        return _open_folder(first, storage)
    if is_sample_name(first) or storage.is_folder(first):
        if not all(map(is_sample_name, paths)):
            raise DataError(f"{path} matches folders. Pass a list of them instead.")
        return ManifestSource(paths, storage_options=storage.options)
    return _open_files(paths, storage)


def open_object(value: object, storage: Storage) -> OpenedSamples:
    """Opens data that is no path, such as a Dataset, a DataFrame or an array."""
    data = Object(value, storage)
    for detector in OBJECTS:
        if detector.matches(data):
            return detector.open(data)
    accepted = ", ".join(detector.name for detector in OBJECTS)
    raise UsageTypeError(f"Data must be a path, a URL, {accepted}, not {value!r}.")


def _open_folder(path: str, storage: Storage) -> OpenedSamples:
    entries = {name: is_folder for name, is_folder in storage.entries(path).items() if not is_clutter(name)}
    folder = Folder(path, entries, storage)
    for detector in FOLDERS:
        if detector.matches(folder):
            return detector.open(folder)
    return FolderSource(path, storage_options=storage.options)


def _open_files(paths: list[str], storage: Storage) -> OpenedSamples:
    with storage.open(paths[0]) as file:
        files = Files(paths, file.read(_TAR_SIGNATURE.stop), storage)
    for detector in FILES:
        if detector.matches(files):
            return detector.open(files)
    accepted = ", ".join(detector.name for detector in FILES)
    raise DataError(f"{paths[0]} is not a kind of data that can be read. Expected a folder, or one of: {accepted}.")


def _open_packs(files: Files) -> Source:
    from lit_loaders.packs.reader import PackSource  # pyarrow is slow to import
    from lit_loaders.packs.shards import PackShards

    if len(files.paths) == 1 and not is_url(files.paths[0]):
        return PackSource(files.paths[0])
    return PackShards(files.paths, files.storage.options)


def _open_shards(folder: Folder) -> OpenedSamples:
    """Opens a folder's shards as one source, or as one for each split that their names mention."""
    paths_by_split: dict[str, list[str]] = {}
    for name in _shard_names(folder):
        paths_by_split.setdefault(_split_of_shard(name), []).append(join(folder.path, name))
    if len(paths_by_split) == 1:
        (paths,) = paths_by_split.values()
        return _open_files(paths, folder.storage)
    if "" in paths_by_split:
        unassigned = format_list(paths_by_split[""])
        raise DataError(f"{folder.path}: cannot tell the split of {unassigned}. Pass a pattern for each.")
    sources: dict[str, Any] = {split: _open_files(paths, folder.storage) for split, paths in paths_by_split.items()}
    return SourcesBySplit(sources)


def _shard_names(folder: Folder) -> list[str]:
    return sorted(name for name in folder.entries if name.lower().endswith(SHARD_SUFFIXES))


def _split_of_shard(name: str) -> str:
    """The first split that a name such as pets-train-0001.tar mentions. It is empty if there is none."""
    for word in re.split(r"[^a-zA-Z]+", name):
        split = exact_split(word)
        if split:
            return split
    return ""


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_pattern(path: str) -> bool:
    """Whether a path has the special characters of a glob or brace pattern."""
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
    if not is_path(first):
        return False
    path = os.fspath(first)
    return is_sample_name(path) and not is_pattern(path)


def flatten_data_sets(value: Any) -> list[Any]:
    """Flattens nested lists of data sets. Any other value, a list of samples too, gives a list of just itself."""
    if not isinstance(value, list | tuple) or is_table(value):
        return [value]
    if not value:
        raise UsageError("The list of sources is empty. Pass None for a split that does not exist.")
    if _is_pair_with_images(value) and not _is_images_and_labels(value):
        raise DataError(f"There are {len(value[0])} images in the array, and labels of another length.")
    if not _is_data_set(value[0]):
        return [value]
    data_sets = []
    for member in value:
        data_sets += flatten_data_sets(member)
    return data_sets


def _is_data_set(member: object) -> bool:
    """Whether a member of a list is a whole data set or a list of those, as opposed to one sample."""
    if _is_images_and_labels(member):
        return True
    if isinstance(member, tuple | dict | np.ndarray | torch.Tensor | bytes):
        return False
    return is_path(member) or hasattr(member, "__len__")


def _is_image_array(value: object) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor) and value.ndim >= 3


def _is_pair_with_images(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and _is_image_array(value[0])


def _is_images_and_labels(value: Any) -> bool:
    """Whether a value is a tuple of an array of images and as many labels."""
    if not _is_pair_with_images(value):
        return False
    images, labels = value
    has_length = hasattr(labels, "__len__") and getattr(labels, "ndim", 1) > 0  # len() of a 0-d array raises
    return has_length and len(labels) == len(images)
