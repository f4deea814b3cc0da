"""The sources that have been opened, kept so that unchanged data is never scanned twice."""

import contextlib
import dataclasses
import os
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import xxhash

from lit_loaders._base.errors import DataError
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import listing
from lit_loaders.discovery import resolve
from lit_loaders.discovery.layouts.decide import Layout, decide
from lit_loaders.discovery.layouts.readings import Place
from lit_loaders.sources.base import Indexable, traits_of
from lit_loaders.sources.calls import Part, SourceCall
from lit_loaders.sources.datasets import is_hugging_face
from lit_loaders.sources.samples import SourceSubset
from lit_loaders.storage.archives import ArchiveStorage, is_archive_name
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import as_location, is_url
from lit_loaders.storage.stamps import Stamp, settled_stamp

T = TypeVar("T")
# A hook may name other data in every epoch, and each source holds descriptors, so only the latest are kept.
_KEPT_REQUESTS, _KEPT_LAYOUTS = 16, 256


class SplitPath(str):
    """The path of a split within a root, which remembers how it is to be read. To a subclass it is a plain path."""

    part: Part

    @classmethod
    def of(cls, part: Part) -> "SplitPath":
        path = cls(part.call.path)
        path.part = part
        return path


@dataclass(frozen=True, eq=False)
class OpenedData:
    """One path or object that the user gave, and the source (or the source for each split) that it opened as."""

    given: Any
    opened: Indexable | resolve.SourcesBySplit
    stamp: Stamp
    is_cached: bool

    def is_outdated(self) -> bool:
        sources = self.opened.sources.values() if isinstance(self.opened, resolve.SourcesBySplit) else [self.opened]
        return any(traits_of(source).is_outdated() for source in sources)

    def subset(self, split: str, marked_only: bool) -> SourceSubset | None:
        """The split's part of the data. With `marked_only`, just rows or shards that say that they belong to it."""
        if isinstance(self.opened, resolve.SourcesBySplit):
            source, present = self.opened.sources.get(split), list(self.opened.sources)
        else:
            source, present = self.opened, []
        codes = None if source is None else traits_of(source).split_codes
        if source is not None and codes is None:
            return None if marked_only and not present else SourceSubset(source)
        if source is not None and codes is not None:
            if len(rows := np.flatnonzero(codes == SPLITS.index(split))):
                return SourceSubset(source, rows)
            present = [SPLITS[code] for code in np.unique(codes)]
        if marked_only or split == "train":
            return None
        if source is not None and len(present) == 1:
            return SourceSubset(source)
        name = self.given if resolve.is_path(self.given) else "The source"
        raise DataError(f"{name} has the splits {listing(present)}, and no {split}.")


class SourceStore:
    """A cache of opened sources. Each is opened again only when its files or its table have changed.

    Remote data has no folder times to check, so it is listed once.
    """

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        self._storage = Storage(storage_options)
        self._opened: weakref.WeakValueDictionary[Hashable, OpenedData] = weakref.WeakValueDictionary()
        self._recent: deque[list[OpenedData]] = deque(maxlen=_KEPT_REQUESTS)
        self._results: dict[Hashable, tuple[object, Any]] = {}
        self._layouts: dict[Hashable, Layout] = {}

    def in_root(self, root: Any, split: str, classes: Sequence[str] | None = None, has_reader: bool = False) -> Any:
        """What `root` holds for a split: a folder or a label file in it, or for training the root itself."""
        if not resolve.is_path(root):
            return root if split == "train" else None
        part = self._layout(as_location(root), Place("train", True, tuple(classes or ())), has_reader).get(split)
        return part and SplitPath.of(part)

    def remembered(self, name: Hashable, paths: list[str], make: Callable[[], T]) -> T:
        """The result of `make`, which is called again only when `paths` are others or have changed."""
        stamps = [(path, settled_stamp(path)) for path in paths]
        if name not in self._results or self._results[name][0] != stamps:
            self._results[name] = stamps, make()
        result: T = self._results[name][1]
        return result

    def open(self, given: object, place: Place, has_reader: bool) -> list[tuple[OpenedData, Part | None]]:
        """Opens a path or an object, or each member of a list of these. A path comes with how it was read."""
        members = resolve.concatenated(given)
        place = dataclasses.replace(place, is_listed=len(members) > 1)
        parts = [self._part(member, place, has_reader) for member in members]
        opened = [self._open_one(member, part, place) for member, part in zip(members, parts, strict=True)]
        self._recent.append([data for data in opened if data.is_cached])
        return list(zip(opened, parts, strict=True))

    def _part(self, given: Any, place: Place, has_reader: bool) -> Part | None:
        if isinstance(given, SplitPath):
            return given.part
        return self._layout(as_location(given), place, has_reader)[place.split] if resolve.is_path(given) else None

    def _layout(self, path: str, place: Place, has_reader: bool) -> dict[str, Part]:
        key = path, place, has_reader
        if key not in self._layouts or self._layouts[key].is_outdated():
            is_one = not resolve.is_pattern(path) or os.path.exists(path)
            is_archive = is_one and is_archive_name(path) and self._storage.exists(path)
            if not (is_archive or (is_one and ArchiveStorage(self._storage.options).is_folder(path))):
                return {place.split: Part(SourceCall("", path))}
            self._layouts = dict(list(self._layouts.items())[-_KEPT_LAYOUTS:])
            self._layouts[key] = decide(path, place, self._storage.options, has_reader)
        return self._layouts[key].parts

    def _open_one(self, given: Any, part: Part | None, place: Place) -> OpenedData:
        key: Hashable = None
        stamp = None if part is None else settled_stamp(str(part.call.path))
        if part is not None:
            # A local pattern may match other files by now.
            key = (repr(part.call), place.split == "predict") if stamp or is_url(str(part.call.path)) else None
        elif resolve.is_table(given):
            with contextlib.suppress(Exception):  # a table with cells that cannot be pickled is read each time
                key = xxhash.xxh3_128_digest(pickle.dumps(given)), as_location(".")
        elif is_hugging_face(given):
            key = id(given), str(getattr(given, "format", None))  # its rows cannot be changed in place
        known = self._opened.get(key)
        if known is not None and known.stamp == stamp and not known.is_outdated():
            return known
        if part is None:
            opened = resolve.open_object(given, self._storage)
        else:
            opened = resolve.open_call(part.call, self._storage, may_lack_labels=place.split == "predict")
        data = OpenedData(given, opened, stamp, key is not None)
        if key is not None:
            self._opened[key] = data
        return data
