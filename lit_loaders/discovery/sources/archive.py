"""WebDataset shards, and zip or tar files of class folders, read in place."""

import dataclasses
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import composed, listing
from lit_loaders.discovery.vocabulary import LABEL_FIELDS, LABEL_SUFFIXES, split_folders, split_named
from lit_loaders.labels.cells import read_labels
from lit_loaders.labels.targets import UNLABELLED, Targets
from lit_loaders.sources.files import NamedSource, missing
from lit_loaders.sources.listing import Listing
from lit_loaders.sources.tree import FROM_CLASS_FOLDERS, FileTree, has_clutter, is_image_name, is_sample_name
from lit_loaders.storage.archives import Archive
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.members import Member, members, unpack
from lit_loaders.storage.paths import as_location, is_url, join, parent
from lit_loaders.storage.saved_index import saved_index
from lit_loaders.storage.strings import StringArray

Paths = Sequence[str | os.PathLike[str]] | str | os.PathLike[str]

_File = tuple[str, Member]
# An archive's number, a name in it, and where its bytes lie.
_Found = tuple[int, str, Member]


def existing_files(paths: Paths, storage: Storage) -> list[str]:
    patterns = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [path for pattern in patterns for path in storage.expand(as_location(pattern))]
    for path in files:
        if not storage.exists(path):
            raise missing(path, storage)
    if not files:
        raise UsageError("The list of files is empty.")
    return files


@dataclass(kw_only=True)
class ArchiveListing(Listing):
    """The listing of some archives. For each sample, it has the archive's number and the fields of its Member."""

    archives: np.ndarray = field(default_factory=lambda: np.empty(0))
    members: np.ndarray = field(default_factory=lambda: np.empty(0))
    labels_are_folders: bool = False


class ArchiveSource(NamedSource):
    """A source of images in tar or zip files, which are read in place. They hold WebDataset samples or class folders.

    Args:
        paths: A path, a URL, a brace or glob pattern, or a list of these.
        image: The extension of the image, where a WebDataset sample has several.
        label: The extension of the label, such as "cls" or "txt", or a JSON field such as "json:species".
        as_names: Whether labels that are numbers are class names, instead of class indices.
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

    has_class_folders = True

    def __init__(
        self,
        paths: Paths,
        *,
        image: str | None = None,
        label: str | None = None,
        as_names: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._storage = Storage(storage_options)
        self._paths = existing_files(paths, self._storage)
        self._image, self._label, self._as_names = image, label, as_names
        self.origin = self._paths[0] + (f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else "")
        self.root = parent(self._paths[0])
        self.remote = is_url(self.root)
        self._versions = [self._storage.version(path) for path in self._paths]
        self._in_use = list(map(self._storage.version_in_use, self._paths, self._versions))
        key = ["archive", self._paths, image, label, as_names, self._versions if self.remote else None]
        index = saved_index(self.origin, key, self._scan)
        self.use_listing(index)
        self.labels_are_folders = index.labels_are_folders
        self.variant = [self._paths, image, label, as_names] if image or label or as_names or self._paths[1:] else None
        self._archives, self._members = index.archives, index.members

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        member = Member(*self._members[index].tolist())
        archive = self._archives.item(index)
        span = self._storage.read(self._paths[archive], member.offset, member.span, self._in_use[archive])
        return unpack(span, member), self.label(index)

    def name(self, index: int) -> str:
        return f"{self._paths[self._archives.item(index)]}/{self.names[index]}"

    def content_stamp(self) -> str:
        return digest(self._versions)

    def _scan(self, _: Path | None) -> ArchiveListing:
        index = ArchiveListing()
        images: list[_Found] = []
        labels: list[Any] = []
        others: list[str] = []
        for number, path in enumerate(self._paths):
            index.watch(path)
            with self._storage.open(path) as file:
                # A lone archive has been listed already, to decide what it holds.
                every = members(path, file) if self._paths[1:] else Archive(path, self._storage).listed()
                listed = [(name, at) for name, at in every if not has_clutter(name)]
                samples = self._samples(path, listed, file)
            if not samples:
                found = dict(listed)  # a later member replaces an earlier one of its name, as it would when unpacked
                others += [name for name in found if not is_image_name(name)]
                samples = [(name, at, None) for name, at in found.items() if is_image_name(name)]
            images += [(number, name, at) for name, at, _ in samples]
            labels += [label for _, _, label in samples]
        ignored = dataclasses.replace(FileTree.of(others).finish().ignored, empty_folders=[])
        if not images:
            raise ignored.no_images_error(self.origin)
        if any(label is not None for label in labels):
            read = read_labels(
                labels, lambda row: join(self._paths[images[row][0]], images[row][1]), "label", False, self._as_names
            )
            index.set_labels(read, "the file beside each image")
        else:
            index.labels_from = FROM_CLASS_FOLDERS
            index.labels_are_folders = True
            images = _label_by_folder(self.origin, images, index)
        index.left_out = ignored.describe()
        index.names = StringArray.of(name for _, name, _ in images)
        index.archives = np.array([number for number, _, _ in images], np.int32)
        index.members = np.array([member for _, _, member in images], np.int64)
        return index

    def _samples(self, path: str, listed: list[_File], file: IO[bytes]) -> list[tuple[str, Member, Any]]:
        """Each image of a WebDataset shard, with its label. Empty where the archive has no label files."""
        suffix, _, json_field = (self._label or "").partition(":")
        suffixes = [suffix.lower()] if suffix else [*LABEL_SUFFIXES, "json"]

        def label_of(files: dict[str, _File]) -> Any:
            name, at = next((files[suffix] for suffix in suffixes if suffix in files), ("", None))
            if at is None:
                return None
            file.seek(at.offset)
            data = unpack(file.read(at.span), at)
            return _json_label(f"{path}/{name}", data, json_field) if name.lower().endswith("json") else data

        endings = tuple(f".{suffix}" for suffix in suffixes)
        label_keys = {name.rpartition(".")[0] for name, _ in listed if name.lower().endswith(endings)}
        if not (label_keys or self._label or self._image):
            return []
        grouped = _grouped(listed, label_keys)
        groups = [(key, files) for key, files in grouped if _images_in(files) or files.keys() & LABEL_SUFFIXES]
        labels = [label_of(files) for _, files in groups]
        if not (self._label or self._image) and all(label is None for label in labels):
            return []
        samples = []
        for (key, files), label in zip(groups, labels, strict=True):
            kinds = [kind for kind in _images_in(files) if kind == (self._image or kind).lower()]
            if len(kinds) != 1:
                raise DataError(
                    f"{path}/{key} has the files {listing(files)}, where one image was expected. "
                    "If there are several, choose with ArchiveSource(..., image=EXTENSION)."
                )
            samples.append((*files[kinds[0]], "" if label is None and self._label else label))
        return samples


def _images_in(files: dict[str, _File]) -> list[str]:
    images = [suffix for suffix in files if is_image_name("." + suffix)]
    return images or [suffix for suffix in files if is_sample_name("." + suffix)]


def _grouped(listed: list[_File], label_keys: set[str]) -> list[tuple[str, dict[str, _File]]]:
    """The key of each sample, and its files by suffix. As in WebDataset, a key that comes again is another sample.

    Archives that other tools made may hold a sample's files apart, or a corrected label at the end. So a run of files
    joins the latest sample of its key, unless both have an image and a file beside it.

    A key ends at the first dot, unless it takes more to pair an image with a label, as for x.rf.1.jpg and x.rf.1.cls.
    """
    paired = label_keys & {name.rpartition(".")[0] for name, _ in listed if is_sample_name(name)}
    runs: list[tuple[str, dict[str, _File]]] = []
    for name, at in listed:
        folder, _, base = name.rpartition("/")
        stem, _, suffix = base.partition(".")
        key, suffix = f"{folder}/{stem}".lstrip("/"), suffix.lower()
        if key not in label_keys and name.rpartition(".")[0] in paired:
            key, suffix = name.rpartition(".")[0], suffix.rpartition(".")[2]
        if not runs or runs[-1][0] != key or suffix in runs[-1][1]:
            runs.append((key, {}))
        runs[-1][1][suffix] = name, at
    samples = []
    latest: dict[str, dict[str, _File]] = {}
    for key, files in runs:
        if key in latest and not all(0 < len(_images_in(one)) < len(one) for one in (files, latest[key])):
            latest[key].update(files)
        else:
            latest[key] = files
            samples.append((key, files))
    return samples


def _json_label(place: str, data: bytes, json_field: str) -> Any:
    try:
        record = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{place} is not valid JSON: {error}") from None
    if not isinstance(record, dict):
        return record if isinstance(record, str | int) else None
    return next((record[name] for name in ([json_field] if json_field else LABEL_FIELDS) if name in record), None)


def _folders_at(paths: list[list[str]], depth: int) -> set[str]:
    return {path[depth] for path in paths if len(path) > depth + 1}


def _label_by_folder(origin: str, images: list[_Found], index: Listing) -> list[_Found]:
    """Sorts the images as a folder's would be, and reads splits and classes off their paths."""
    paths = [composed(name).split("/") for _, name, _ in images]
    depth = 0
    # Archives are often made from the folder above the classes, which may also hold a cover picture.
    while len(_folders_at(paths, depth)) == 1 and _folders_at(paths, depth + 1):
        if any(map(split_named, _folders_at(paths, depth))):
            break
        depth += 1
    tops = _folders_at(paths, depth)
    splits = {folder: SPLITS.index(split) for split, folder in split_folders(origin, tops).items()}
    # A folder named train is a class only if it holds the images itself, as CIFAR-100's does.
    has_splits = len(splits) > 1 or any(path[depth] in splits for path in paths if len(path) > depth + 2)
    inside = [len(path) > depth + 1 and path[depth] in splits for path in paths]
    if has_splits and not all(inside):
        strays = [name for (_, name, _), kept in zip(images, inside, strict=True) if not kept]
        text = f"{origin}: some images lie beside the split folders, and are not in those: {listing(strays)}."
        index.notices.append(Notice.warning("images-beside-splits", text))
        images, paths = list(itertools.compress(images, inside)), list(itertools.compress(paths, inside))
    level = depth + has_splits
    names = [path[level] if len(path) > level + 1 else "" for path in paths]
    order = sorted(range(len(paths)), key=lambda row: (names[row], "/".join(paths[row][:-1]), paths[row][-1]))
    classes = sorted(set(names) - {""})
    numbers = {name: number for number, name in enumerate(classes)} | {"": UNLABELLED}
    index.targets = Targets(np.array([numbers[names[row]] for row in order], np.int32))
    index.classes = classes or None
    if has_splits:
        index.split_codes = np.array([splits[paths[row][depth]] for row in order], np.int8)
    return [images[row] for row in order]
