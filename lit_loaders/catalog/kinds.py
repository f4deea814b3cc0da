"""Recognises what a path, a URL or an object is, and which of its rows belong to a split."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from lit_loaders.errors import DataError, listing, log, printable
from lit_loaders.sources import tables
from lit_loaders.sources.archives import ArchiveSource
from lit_loaders.sources.arrays import ArraySource
from lit_loaders.sources.base import Source
from lit_loaders.sources.files import FolderSource, missing
from lit_loaders.sources.huggingface import HuggingFaceSource, ParquetSource, holds_images
from lit_loaders.sources.lmdb import LmdbSource, is_lmdb
from lit_loaders.sources.manifest import ManifestSource
from lit_loaders.sources.samples import Part
from lit_loaders.sources.storage import Storage, as_location, is_url, join
from lit_loaders.sources.tree import is_clutter, is_image_name, split_folders
from lit_loaders.splits import SPLITS, split_named

_ARCHIVES = (".tar", ".zip", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_PARQUET = (".parquet", ".pq")


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_stack(value: Any) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor) and value.ndim >= 3


class Opener:
    """Opens each path and table once, however many splits draw on it."""

    def __init__(self, storage_options: Mapping[str, Any] | None) -> None:
        self._options = storage_options
        self._storage = Storage(storage_options)
        self._opened: dict[Any, tuple[Any, dict[str | None, Any]]] = {}
        self._roots: dict[str, dict[str, str]] = {}

    def in_root(self, root: Any, split: str) -> Any:
        """What `root` holds for a split: a split folder, or for training the root itself."""
        if not _is_path(root):
            return root if split == "train" else None
        root = as_location(root)
        if root not in self._roots:
            self._roots[root] = self._split_folders(root)
        return self._roots[root].get(split)

    def parts(self, spec: Any, split: str, marked_only: bool = False) -> list[Part]:
        """With `marked_only`, just the rows or shards that say they belong to the split."""
        if _is_concatenation(spec):
            return [part for member in spec for part in self.parts(member, split, marked_only)]
        key = as_location(spec) if _is_path(spec) else id(spec)
        if key not in self._opened:
            self._opened[key] = spec, self._open_path(key) if isinstance(key, str) else {None: self._open_object(spec)}
        sources = self._opened[key][1]
        source = sources.get(split, sources.get(None))
        codes = getattr(source, "split_codes", None)
        if codes is None and source is not None:
            return [] if marked_only and None in sources else [Part(source)]
        rows = np.flatnonzero(codes == SPLITS.index(split)) if codes is not None else np.empty(0, int)
        if len(rows) or marked_only:
            return [Part(source, rows)] if len(rows) else []
        present = [SPLITS[code] for code in np.unique(codes)] if codes is not None else list(map(str, sources))
        if source is not None and len(present) == 1 and split != "train":
            return [Part(source)]
        if split == "train":
            return []
        raise DataError(
            f"{spec if _is_path(spec) else 'The source'} has the splits {listing(present)}, and no {split}."
        )

    def _split_folders(self, root: str) -> dict[str, str]:
        if not self._storage.is_folder(root):
            return {"train": root}
        folders = [
            name for name, is_folder in self._storage.entries(root).items() if is_folder and not is_clutter(name)
        ]
        found = split_folders(root, folders)
        others = sorted(set(folders) - set(found.values()))
        if found and others and "train" not in found:
            raise DataError(
                f"{root} has the split folder(s) {listing(found.values())} beside {listing(others)}, and no train "
                "folder. Move the classes into train/, or pass train=FOLDER if all of these are classes."
            )
        if found and others:
            log.warning(printable(f"{root}: left out the folder(s) beside the splits: {listing(others)}."))
        return {split: join(root, folder) for split, folder in found.items()} or {"train": root}

    def _open_path(self, path: str) -> dict[str | None, Any]:
        """The source under the key None; or one for each split, where file names tell the splits apart."""
        if not is_url(path) and is_lmdb(path):
            return {None: LmdbSource(path.removesuffix(os.sep + "data.mdb"))}
        if not re.search(r"[*?{]", path) and self._storage.is_folder(path):
            return self._open_folder(path)
        return {None: self._open_files(self._storage.expand(path), path)}

    def _open_folder(self, path: str) -> dict[str | None, Any]:
        entries = {name: is_folder for name, is_folder in self._storage.entries(path).items() if not is_clutter(name)}
        if {"state.json", "dataset_info.json"} <= entries.keys():
            return {None: HuggingFaceSource(path)}
        if entries.get("data") and "README.md" in entries and sum(entries.values()) == 1:
            return self._open_folder(join(path, "data"))  # a clone of a Hugging Face repository
        shards = sorted(name for name in entries if name.lower().endswith((*_ARCHIVES, *_PARQUET)))
        if shards and not any(is_folder or is_image_name(name) for name, is_folder in entries.items()):
            by_split: dict[str | None, list[str]] = {}
            for name in shards:
                words = filter(None, map(split_named, re.split(r"[^a-zA-Z]+", name)))
                by_split.setdefault(next(words, None), []).append(join(path, name))
            if len(by_split) == 1:
                return {None: self._open_files([join(path, name) for name in shards], path)}
            if None in by_split:
                raise DataError(
                    f"{path}: cannot tell the split of {listing(by_split[None])}. Pass a pattern for each split."
                )
            return {split: self._open_files(files, path) for split, files in by_split.items()}
        folders = [name for name, is_folder in entries.items() if is_folder]
        splits = {split_named(name) for name in folders}
        if folders and (None not in splits or len(splits) > 2):
            raise DataError(
                f"{path} holds split folders ({listing(sorted(folders))}), not classes. Pass it as root=..."
            )
        return {None: FolderSource(path, storage_options=self._options)}

    def _open_files(self, paths: list[str], given: str) -> Any:
        first = paths[0]
        if not self._storage.exists(first):
            raise missing(first, self._storage)
        if self._storage.is_folder(first) or is_image_name(first):
            if len(paths) == 1 and not is_image_name(first):
                return FolderSource(first, storage_options=self._options)
            if not all(map(is_image_name, paths)):
                raise DataError(f"{given} matches folders. Pass a list of them instead.")
            return ManifestSource(paths, storage_options=self._options)
        with self._storage.open(first) as file:
            start = file.read(262)
        if start.startswith(b"PAR1") and holds_images(first, self._storage):
            return ParquetSource(paths, storage_options=self._options)
        if first.lower().endswith(_ARCHIVES) or start[257:262] == b"ustar":
            return ArchiveSource(paths, storage_options=self._options)
        if len(paths) > 1:
            raise DataError(f"{given} matches several files that are not shards. Pass a list of them instead.")
        if start.startswith(b"ARROW1") or first.endswith((".arrow", ".pack", ".partial")):
            from lit_loaders.packs.reader import PackSource

            return PackSource(first)
        if first.lower().endswith(tables.SUFFIXES) or start.startswith(b"PAR1"):
            return ManifestSource(first, storage_options=self._options)
        raise DataError(
            f"{first} is not a kind of data that can be read. Expected a folder, an LMDB, a pack, .tar or .zip, "
            f"or a manifest ({', '.join(tables.SUFFIXES)})."
        )

    def _open_object(self, value: Any) -> Any:
        if isinstance(value, Source | Dataset):
            return value
        if type(value).__module__.startswith("datasets."):
            # One with a format or a transform has been made into the user's own Dataset.
            formatted = not isinstance(value, dict) and value.format["type"] is not None
            return value if formatted else HuggingFaceSource(value)
        if hasattr(value, "iloc") or _lists_files(value):
            return ManifestSource(value, storage_options=self._options)
        if _is_stack(value):
            return ArraySource(value)
        if _is_array_pair(value):
            return ArraySource(*value)
        if isinstance(value, Mapping) or not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
            raise TypeError(
                f"Data must be a path, a URL, a Source, a Dataset, a DataFrame, arrays or a list, not {value!r}."
            )
        return value


def _is_array_pair(value: Any) -> bool:
    if not isinstance(value, tuple) or len(value) != 2 or not _is_stack(value[0]):
        return False
    return hasattr(value[1], "__len__") and getattr(value[1], "ndim", 1) > 0 and len(value[1]) == len(value[0])


def _lists_files(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    first = value[0]
    if isinstance(first, dict):
        return all(isinstance(cell, str | int | float | list | os.PathLike) for cell in first.values())
    if isinstance(first, list | tuple):
        return len(first) == 2 and _is_path(first[0])
    return _is_path(first) and is_image_name(os.fspath(first)) and not re.search(r"[*?{]", os.fspath(first))


def _is_concatenation(value: Any) -> bool:
    if not isinstance(value, list | tuple) or _lists_files(value):
        return False
    if not value:
        raise ValueError("The list of sources is empty. Pass None for a split that does not exist.")
    if isinstance(value, tuple) and len(value) == 2 and _is_stack(value[0]) and not _is_array_pair(value):
        raise DataError(f"There are {len(value[0])} images in the array, and labels of another length.")
    first = value[0]
    is_item = isinstance(first, tuple | dict | np.ndarray | torch.Tensor) and not _is_array_pair(first)
    return not is_item and (_is_path(first) or (hasattr(first, "__len__") and not isinstance(first, bytes)))
