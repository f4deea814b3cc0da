"""A cache of opened sources and detected layouts, so that unchanged data is never scanned twice."""

import contextlib
import dataclasses
import os
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from lit_loaders._base.errors import DataError
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import format_list
from lit_loaders.discovery import resolve
from lit_loaders.discovery.layouts.detect import SavedLayout, detect_layout
from lit_loaders.discovery.layouts.layout import Layout, PathRole
from lit_loaders.sources.base import Indexable, traits_of
from lit_loaders.sources.calls import Part, SourceCall
from lit_loaders.sources.datasets import is_hugging_face
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage.archives import ArchiveStorage, is_archive_name
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import as_location, is_url
from lit_loaders.storage.remote import remembering_listings
from lit_loaders.storage.saved_index import bundled_indexes
from lit_loaders.storage.stamps import Stamp, settled_stamp

T = TypeVar("T")
# A hook may name other data in every epoch, and each source holds descriptors, so only the latest are kept.
_KEPT_REQUESTS = 16
_KEPT_LAYOUTS = 256
_PATHS_WORTH_A_BUNDLE = 32


class SplitPath(str):
    """The path of a split within a root, with the `part` of the layout that opens it. Users see a plain string."""

    part: Part

    @classmethod
    def of(cls, part: Part) -> "SplitPath":
        path = cls(part.call.path)
        path.part = part
        return path


@dataclass(frozen=True, eq=False)
class OpenedData:
    """One path or object of the user's, opened.

    Attributes:
        spec: The path or the object.
        opened: Its source, or a source for each split if the names of its shards give the splits.
        stamp: The stamp of the path before it was opened.
        is_cached: Whether the store can recognise the same data again.
    """

    spec: Any
    opened: Indexable | resolve.SourcesBySplit
    stamp: Stamp
    is_cached: bool

    def is_outdated(self) -> bool:
        if isinstance(self.opened, resolve.SourcesBySplit):
            return any(traits_of(source).is_outdated() for source in self.opened.sources.values())
        return traits_of(self.opened).is_outdated()

    def subset(self, split: str, marked_only: bool) -> SourceSubset | None:
        """The samples of a split, which the names of shards or a split column may mark.

        Data without such marks belongs wholly to the split that it was passed as. `marked_only` is True if it was not
        passed as `split`. Then, and for training, a missing split gives None. Otherwise it is an error.
        """
        may_be_missing = marked_only or split == "train"
        if isinstance(self.opened, resolve.SourcesBySplit):
            sources = self.opened.sources
            if split in sources:
                return self._rows_of_split(sources[split], split, may_be_missing)
            if may_be_missing:
                return None
            raise self._missing_split_error(split, list(sources))

        has_split_column = traits_of(self.opened).split_codes is not None
        if marked_only and not has_split_column:
            return None
        return self._rows_of_split(self.opened, split, may_be_missing)

    def _rows_of_split(self, source: Indexable, split: str, may_be_missing: bool) -> SourceSubset | None:
        """The rows that a source's split column marks for a split, or all rows if it has no such column."""
        split_codes = traits_of(source).split_codes
        if split_codes is None:
            return SourceSubset(source)
        rows = np.flatnonzero(split_codes == SPLITS.index(split))
        if len(rows) > 0:
            return SourceSubset(source, rows)
        if may_be_missing:
            return None
        present = [SPLITS[code] for code in np.unique(split_codes)]
        if len(present) == 1:  # such as a table of test rows that is passed as valid=...
            return SourceSubset(source)
        raise self._missing_split_error(split, present)

    def _missing_split_error(self, split: str, present: list[str]) -> DataError:
        name = self.spec if resolve.is_path(self.spec) else "The source"
        return DataError(f"{name} has the splits {format_list(present)}, and no {split}.")


class OpenedMember(NamedTuple):
    """One member of a list of data, opened. If it is a path, `layout` says how it was read."""

    data: OpenedData
    layout: Part | None


class _Remembered(NamedTuple):
    """A result of `SourceStore.cached`, and the stamps that its paths had."""

    stamps: list[tuple[str, Stamp]]
    value: Any


class SourceStore:
    """A cache of opened sources. Each is opened again only when its files or its table have changed.

    Remote data has no folder times to check, so it is listed once.
    """

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        self.storage = Storage(storage_options)
        # An entry of `_opened` lasts while `_recent` or a Catalog refers to it.
        self._opened: weakref.WeakValueDictionary[Hashable, OpenedData] = weakref.WeakValueDictionary()
        self._recent: deque[list[OpenedData]] = deque(maxlen=_KEPT_REQUESTS)
        self._results: dict[Hashable, _Remembered] = {}
        self._layouts: dict[Hashable, SavedLayout] = {}

    @remembering_listings()
    def in_root(self, root: Any, split: str, classes: Sequence[str] | None = None, has_reader: bool = False) -> Any:
        """A split's data within `root`: the path of a folder or a label file, or None. An object is training data."""
        if not resolve.is_path(root):
            return root if split == "train" else None
        role = PathRole("train", is_root=True, classes=tuple(classes or ()))
        layout = self._layout(as_location(root), role, has_reader)
        if split not in layout:
            return None
        return SplitPath.of(layout[split])

    def cached(self, name: Hashable, paths: list[str], make: Callable[[], T]) -> T:
        """The result of `make()`, cached under `name`. It is made again if `paths` differ, or their files changed."""
        stamps = [(path, settled_stamp(path)) for path in paths]
        if name not in self._results or self._results[name].stamps != stamps:
            self._results[name] = _Remembered(stamps, make())
        value: T = self._results[name].value
        return value

    @remembering_listings()
    def open(self, spec: object, role: PathRole, has_reader: bool) -> list[OpenedMember]:
        """Opens a path or an object, or each member of a list of these."""
        members = resolve.flatten_data_sets(spec)
        role = dataclasses.replace(role, is_in_list=len(members) > 1)
        with self._opening_together(members, role):
            parts = [self._part_for(member, role, has_reader) for member in members]
            opened = []
            for member, part in zip(members, parts, strict=True):
                data = self._open_object(member) if part is None else self._open_path(member, part, role)
                opened.append(OpenedMember(data, part))
        self._recent.append([member.data for member in opened if member.data.is_cached])
        return opened

    def _opening_together(self, members: list[Any], role: PathRole) -> contextlib.AbstractContextManager[None]:
        """Indexes a list's remote archives side by side. The context saves a long list's local indexes as one."""
        paths = [as_location(member) for member in members if resolve.is_path(member)]
        archives = [path for path in paths if is_archive_name(path) and not resolve.is_pattern(path)]
        if len(archives) > 1:
            ArchiveStorage(self.storage.options).open_side_by_side(archives)
        if len(paths) < _PATHS_WORTH_A_BUNDLE:
            return contextlib.nullcontext()
        return bundled_indexes(f"{paths[0]} and {len(paths) - 1} more", [paths, role.split])

    def _part_for(self, spec: Any, role: PathRole, has_reader: bool) -> Part | None:
        """The Part that opens a path. None for an object."""
        if isinstance(spec, SplitPath):
            return spec.part
        if not resolve.is_path(spec):
            return None
        return self._layout(as_location(spec), role, has_reader)[role.split]

    def _layout(self, path: str, role: PathRole, has_reader: bool) -> Layout:
        key = (path, role, has_reader)
        if key in self._layouts and not self._layouts[key].is_outdated():
            return self._layouts[key].layout
        if not self._is_folder_or_archive(path):
            return {role.split: Part(SourceCall("", path))}
        latest = list(self._layouts.items())[-_KEPT_LAYOUTS:]
        self._layouts = dict(latest)
        self._layouts[key] = detect_layout(path, role, self.storage.options, has_reader)
        return self._layouts[key].layout

    def _is_folder_or_archive(self, path: str) -> bool:
        if resolve.is_pattern(path) and not os.path.exists(path):
            return False
        if is_archive_name(path) and self.storage.exists(path):
            return True
        return ArchiveStorage(self.storage.options).is_folder(path)

    def _open_path(self, spec: Any, part: Part, role: PathRole) -> OpenedData:
        path = str(part.call.path)
        stamp = settled_stamp(path)
        may_lack_labels = role.split == "predict"
        # A local pattern has no stamp, and is not cached, since it may match other files next time.
        key = (repr(part.call), may_lack_labels) if stamp or is_url(path) else None
        return self._cached(
            spec, key, stamp, lambda: resolve.open_call(part.call, self.storage, may_lack_labels=may_lack_labels)
        )

    def _open_object(self, spec: Any) -> OpenedData:
        return self._cached(spec, _object_key(spec), None, lambda: resolve.open_object(spec, self.storage))

    def _cached(
        self, spec: Any, key: Hashable, stamp: Stamp, open_spec: Callable[[], Indexable | resolve.SourcesBySplit]
    ) -> OpenedData:
        """The data that is cached under `key` if it is up to date, and else opened anew. A key of None never caches."""
        cached = self._opened.get(key)
        if cached is not None and cached.stamp == stamp and not cached.is_outdated():
            return cached
        data = OpenedData(spec, open_spec(), stamp, is_cached=key is not None)
        if data.is_cached:
            self._opened[key] = data
        return data


def _object_key(spec: Any) -> Hashable:
    """The cache key of a table or a Hugging Face dataset. None for other objects, which are opened each time."""
    if resolve.is_table(spec):
        try:
            # The table's relative paths depend on the working directory.
            return xxhash.xxh3_128_digest(pickle.dumps(spec)), as_location(".")
        except Exception:  # some of its cells cannot be pickled
            return None
    if is_hugging_face(spec):
        return id(spec), str(getattr(spec, "format", None))  # its rows cannot be changed in place
    return None
