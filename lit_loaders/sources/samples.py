"""The samples of a split: chosen rows of one or more sources, end to end, with their labels renumbered."""

import bisect
import dataclasses
import itertools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lit_loaders._base.serialization import is_users_class
from lit_loaders.labels.multi_hot import MultiHot, array_digest
from lit_loaders.labels.targets import UNLABELLED, TargetKind, Targets
from lit_loaders.sources import datasets
from lit_loaders.sources.base import BuiltInSource, SourceTraits, traits_of
from lit_loaders.sources.calls import Part
from lit_loaders.sources.dataset_files import DatasetFiles
from lit_loaders.storage.cache_folder import digest


@dataclass(frozen=True)
class LabelMap:
    """A map from a source's class numbers or names to the numbers that all splits share. A `width` makes multi-hot."""

    table: np.ndarray
    names: dict[str, int]
    width: int | None = None

    def one(self, label: Any) -> Any:
        if isinstance(label, str):
            return self.names[label]
        if label is None:
            return UNLABELLED
        if type(label) is int and self.width is None:
            return UNLABELLED if label < 0 else self.table.item(label)
        renumbered = self.all(Targets(np.asarray(label)[None])).rows[0]
        return renumbered if renumbered.ndim else int(renumbered)

    def all(self, targets: Targets) -> Targets:
        values = targets.values
        if values is None:
            return targets
        if isinstance(values, MultiHot):
            return self._multi_hot(len(values), values.nonzero()[0], self.table[values.columns])
        if targets.kind is TargetKind.NAMES:
            return Targets(np.array([self.names[name] for name in values.tolist()]))
        if targets.kind is TargetKind.MULTI_LABEL:
            multi_hot = np.zeros((len(values), self.width or len(self.names)), np.float32)
            known = self.table >= 0
            multi_hot[:, self.table[known]] = values[:, known]
            return Targets(multi_hot)
        numbers = np.where(values < 0, UNLABELLED, self.table[np.maximum(values, 0)])
        if self.width is None:
            return Targets(numbers)
        return self._multi_hot(len(numbers), np.arange(len(numbers)), numbers)

    def _multi_hot(self, count: int, rows: np.ndarray, numbers: np.ndarray) -> Targets:
        return Targets(MultiHot.of(rows[numbers >= 0], numbers[numbers >= 0], (count, self.width or len(self.names))))


@dataclass(frozen=True, eq=False)
class SourceSubset:
    """Some `rows` of a source (all of them if None), and how to relabel them. The source may be any Indexable."""

    source: Any
    rows: np.ndarray | None = None
    label_map: LabelMap | dict[str, LabelMap] | None = None
    unlabelled: bool = False
    as_floats: bool = False
    # A pack that stands in for the source, and whether it holds just these rows, transformed already.
    pack: BuiltInSource | None = None
    finished: bool = False
    # The files of a Dataset that is unwrapped, and whether its transform is still to run, on each whole image.
    files: DatasetFiles | None = None
    runs_own_transform: bool = False
    # How a path was read: what was guessed, and what was passed over. A source that the user made has neither.
    layout: Part | None = None

    def __len__(self) -> int:
        return len(self.source if self.rows is None else self.rows)

    @cached_property
    def traits(self) -> SourceTraits:
        return traits_of(self.source)

    @cached_property
    def reader(self) -> Any:
        """What samples are read from: the pack if there is one, else a Dataset's files, and else the source."""
        return next(reader for reader in (self.pack, self.files, self.source) if reader is not None)

    @cached_property
    def reader_traits(self) -> SourceTraits:
        return traits_of(self.reader)

    @property
    def read_many(self) -> Any:
        many = getattr(self.reader, "read_many", None)
        return many or (self.reader.__getitems__ if datasets.reads_in_batches(self.reader) else None)

    @property
    def origin(self) -> str:
        return self.traits.origin or type(self.source).__name__

    @property
    def runs_user_code(self) -> bool:
        return is_users_class(type(self.reader)) or self.reader_traits.runs_user_code

    @property
    def unwrapped(self) -> Any:
        """What the labels, classes and names come from."""
        return self.source if self.files is None else self.files

    @property
    def own_transforms(self) -> list[Any]:
        """The transforms that a Dataset is seen to apply to its images."""
        if self.files is None:
            leaves = datasets.leaves(self.source) if self.traits.is_opaque else []
            return [leaf.transform for leaf in leaves if callable(getattr(leaf, "transform", None))]
        return [transform for transform, _ in self.files.transforms if self.runs_own_transform]

    @property
    def own_steps(self) -> list[Any]:
        """The callables of an unwrapped Dataset that workers run."""
        if self.files is None:
            return []
        steps = [*self.own_transforms, *(target_transform for _, target_transform in self.files.transforms)]
        return [step for step in steps if step is not None]

    @cached_property
    def source_targets(self) -> Targets:
        """The labels of these rows, in the source's own numbers."""
        if self.unlabelled:
            return Targets()
        targets = datasets.targets_of(self.unwrapped)
        return targets if self.rows is None else targets.subset(self.rows)

    @property
    def has_no_labels(self) -> bool:
        """Whether we read the labels, and found none."""
        if not self.source_targets.is_known:
            return self.traits.reads_labels and not self.traits.runs_user_code
        return self.traits.reads_labels and self.source_targets.are_all_unlabelled()

    @cached_property
    def source_classes(self) -> list[str] | None:
        """The names of the source's own numbers."""
        classes = datasets.classes_of(self.unwrapped)
        if classes is not None:
            return classes
        targets = datasets.targets_of(self.unwrapped)
        if targets.kind is TargetKind.NAMES:
            return sorted(set(targets.array.tolist()))
        return None

    @property
    def targets(self) -> Targets:
        if isinstance(self.label_map, LabelMap):
            return self.label_map.all(self.source_targets)
        if self.as_floats and self.source_targets.is_known:
            return Targets(self.source_targets.array.astype(np.float32))
        return self.source_targets

    def of_rows(self, values: Any) -> np.ndarray | None:
        if values is None:
            return None
        array: np.ndarray = np.asanyarray(values)
        return array if self.rows is None else array[self.rows]

    def select(self, mask: np.ndarray) -> "SourceSubset":
        return dataclasses.replace(self, rows=np.flatnonzero(mask) if self.rows is None else self.rows[mask])

    def source_index(self, row: int) -> int:
        return row if self.rows is None else int(self.rows.item(row))

    def reader_index(self, row: int) -> int:
        return row if self.finished else self.source_index(row)

    def relabel(self, item: Any) -> Any:
        if self.as_floats:
            return item[0], np.float32(item[1])
        if self.label_map is None and not self.unlabelled:
            return item
        image, label = item
        if isinstance(self.label_map, dict):
            return image, label | {head: change.one(label[head]) for head, change in self.label_map.items()}
        return image, UNLABELLED if self.label_map is None else self.label_map.one(label)

    def identity(self) -> list[object]:
        """Values that are equal for two subsets of a source on disk only if both give the same samples and labels."""
        targets = self.source_targets.values
        content = targets.digest if isinstance(targets, MultiHot) else array_digest(targets)
        labels = content, pickle.dumps(self.label_map), self.unlabelled, self.as_floats
        return [self.source, self.reader_traits.watched, array_digest(self.rows), labels]

    def source_fingerprint(self) -> str | None:
        own = getattr(self.source, "fingerprint", None)
        own = own() if callable(own) else own
        return None if own is None else str(own)

    def fingerprint(self) -> str:
        own = self.source_fingerprint() or digest(len(self.source), datasets.targets_of(self.source).digest())
        return digest(own, array_digest(self.rows))


class ConcatSource:
    """The samples of one split: several SourceSubsets, end to end. It is what `loader.dataset` gives."""

    def __init__(self, parts: Sequence[SourceSubset]) -> None:
        self.parts = list(parts)
        self._ends = list(itertools.accumulate(map(len, self.parts)))
        self._has_maps = any(part.reader_traits.is_mapped for part in self.parts)
        self._source_lengths = [len(part.source) for part in self.parts]

    @property
    def is_resized(self) -> bool:
        """Whether one of the sources has grown or shrunk since this was made."""
        return self._source_lengths != [len(part.source) for part in self.parts]

    @property
    def is_changed(self) -> bool:
        """Whether that is so, or an unwrapped Dataset has been given other transforms, indices or files."""
        return self.is_resized or any(part.files is not None and part.files.is_outdated() for part in self.parts)

    def __len__(self) -> int:
        return self._ends[-1]

    def locate(self, index: int) -> tuple[SourceSubset, int]:
        """The part that holds a sample, and the sample's row there."""
        if 0 <= index < self._ends[0]:
            return self.parts[0], index
        index = range(self._ends[-1])[index]
        number = bisect.bisect_right(self._ends, index)
        return self.parts[number], index - (self._ends[number - 1] if number else 0)

    def __getitem__(self, index: int) -> Any:
        part, row = self.locate(index)
        return part.relabel(part.reader[part.reader_index(row)])

    def by_part(self, indices: Sequence[int]) -> Iterator[tuple[SourceSubset, list[int], list[int]]]:
        """Each part among `indices`, the places that it fills, and its reader's indices for them."""
        if len(self.parts) == 1:
            return iter([(self.parts[0], list(range(len(indices))), list(map(self.parts[0].reader_index, indices)))])
        groups: dict[SourceSubset, tuple[list[int], list[int]]] = {}
        for place, index in enumerate(indices):
            part, row = self.locate(index)
            places, inner = groups.setdefault(part, ([], []))
            places.append(place)
            inner.append(part.reader_index(row))
        return ((part, *lists) for part, lists in groups.items())

    def read_many(self, indices: Sequence[int]) -> dict[int, Any]:
        """By their places in `indices`, the items of those parts that can read many at once."""
        items: dict[int, Any] = {}
        for part, places, inner in self.by_part(indices):
            if part.read_many:
                items.update(zip(places, map(part.relabel, part.read_many(inner)), strict=True))
        return items

    def will_need(self, indices: Sequence[int]) -> None:
        for part, _, inner in self.by_part(indices):
            part.reader_traits.will_need(inner)

    def check_unchanged(self, indices: Sequence[int]) -> None:
        if self._has_maps:
            for part in self.parts if len(self.parts) == 1 else {self.locate(index)[0] for index in indices}:
                part.reader_traits.check_unchanged()

    def name(self, index: int) -> str:
        part, row = self.locate(index)
        return datasets.name_in(part.unwrapped, part.source_index(row))

    @cached_property
    def stored_targets(self) -> Targets:
        """Every sample's label, in the numbers that all splits share."""
        return Targets.concatenate([part.targets for part in self.parts])

    @cached_property
    def targets(self) -> np.ndarray | None:
        """The same as an array, for users."""
        return self.stored_targets.array if self.stored_targets.is_known else None

    @cached_property
    def fingerprint(self) -> str:
        return digest([part.fingerprint() for part in self.parts])

    @property
    def as_given(self) -> "ConcatSource":
        """The same samples, with every Dataset read through its own `__getitem__`."""
        if all(part.files is None for part in self.parts):
            return self
        return ConcatSource(
            [one if one.files is None else SourceSubset(one.source, one.rows, one.label_map) for one in self.parts]
        )

    def at(self, indices: Sequence[int]) -> "ConcatSource":
        """A few of the samples, in this order."""
        places = map(self.locate, indices)
        return ConcatSource(
            [dataclasses.replace(part, rows=np.array([part.source_index(row)])) for part, row in places]
        )

    def select(self, mask: np.ndarray) -> "ConcatSource":
        masks = np.split(mask, self._ends[:-1])
        return ConcatSource([part.select(piece) for part, piece in zip(self.parts, masks, strict=True)])
