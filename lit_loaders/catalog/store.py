"""The sources that have been opened, kept so that unchanged data is never scanned twice."""

import contextlib
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import xxhash

from lit_loaders.catalog import resolve
from lit_loaders.errors import DataError, listing
from lit_loaders.sources.base import Indexable, traits_of
from lit_loaders.sources.datasets import is_hugging_face
from lit_loaders.sources.samples import SourceSubset
from lit_loaders.sources.storage import Storage, as_location, is_url
from lit_loaders.splits import SPLITS
from lit_loaders.stamps import Stamp, settled_stamp

T = TypeVar("T")
# A hook may name other data in every epoch, and each source holds descriptors, so only the latest are kept.
_KEPT_REQUESTS = 16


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
        self._announced: weakref.WeakSet[object] = weakref.WeakSet()

    def in_root(self, root: Any, split: str) -> Any:
        """What `root` holds for a split: a split folder, or for training the root itself."""
        if not resolve.is_path(root):
            return root if split == "train" else None
        path = as_location(root)
        return self.remembered("splits", [path], lambda: resolve.split_paths(path, self._storage)).get(split)

    def remembered(self, name: Hashable, paths: list[str], make: Callable[[], T]) -> T:
        """The result of `make`, which is called again only when `paths` are others or have changed."""
        stamps = [(path, settled_stamp(path)) for path in paths]
        if name not in self._results or self._results[name][0] != stamps:
            self._results[name] = stamps, make()
        result: T = self._results[name][1]
        return result

    def open(self, given: object) -> list[OpenedData]:
        """Opens a path or an object, or each member of a list of these."""
        opened = [self._open_one(member) for member in resolve.concatenated(given)]
        self._recent.append([data for data in opened if data.is_cached])
        return opened

    def is_first_use(self, source: object) -> bool:
        """True once for each source, so that its warnings are shown once."""
        first = source not in self._announced
        self._announced.add(source)
        return first

    def _open_one(self, given: Any) -> OpenedData:
        key: Hashable = None
        path = as_location(given) if resolve.is_path(given) else None
        stamp = None if path is None else settled_stamp(path)
        if path is not None:
            key = path if stamp or is_url(path) else None  # a local pattern may match other files by now
        elif resolve.is_table(given):
            with contextlib.suppress(Exception):  # a table with cells that cannot be pickled is read each time
                key = xxhash.xxh3_128_digest(pickle.dumps(given)), as_location(".")
        elif is_hugging_face(given):
            key = id(given), str(getattr(given, "format", None))  # its rows cannot be changed in place
        known = self._opened.get(key)
        if known is not None and known.stamp == stamp and not known.is_outdated():
            return known
        opened = resolve.open_object(given, self._storage) if path is None else resolve.open_path(path, self._storage)
        data = OpenedData(given, opened, stamp, key is not None)
        if key is not None:
            self._opened[key] = data
        return data
