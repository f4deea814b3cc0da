"""The samples of a split: chosen rows of one or more sources, end to end, with their labels renumbered.

A sample has up to three indices:

    ConcatSource    index           its position in the split
    SourceSubset    row             its position in one part of the split
    source          source index    its position in the whole source, which other splits may share
"""

import bisect
import dataclasses
import itertools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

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
    """A map from one source's labels to the class indices that all splits share.

    Each source numbers the classes that it holds, so "dog" may be 1 in the training folder and 0 in the test folder.

    Attributes:
        table: The shared index for each of the source's class indices. It is negative for a class that has none.
        names: The shared index for each class name, for sources whose labels are strings.
        width: If it is set, class indices become multi-hot vectors of this length.
    """

    table: np.ndarray
    names: dict[str, int]
    width: int | None = None

    def map_label(self, label: Any) -> Any:
        """Maps the label of one sample. This runs for every sample, so the usual labels avoid `map_targets`."""
        if isinstance(label, str):
            return self.names[label]
        if label is None:
            return UNLABELLED
        if type(label) is int and self.width is None:
            if label < 0:
                return UNLABELLED
            return self.table.item(label)
        batch_of_one = Targets(np.asarray(label)[None])
        mapped = self.map_targets(batch_of_one).rows[0]
        if isinstance(mapped, np.number):
            return int(mapped)
        return mapped

    def map_targets(self, targets: Targets) -> Targets:
        """Maps the labels of many samples."""
        if not targets.is_known:
            return targets
        num_samples = len(targets.rows)
        if targets.is_sparse:
            rows, source_classes = targets.rows.nonzero()
            return self._sparse_multi_hot(num_samples, rows, self.table[source_classes])

        values = targets.array
        if targets.kind is TargetKind.NAMES:
            return Targets(np.array([self.names[name] for name in values.tolist()]))
        if targets.kind is TargetKind.MULTI_LABEL:
            multi_hot = np.zeros((num_samples, self._num_columns), np.float32)
            is_kept = self.table >= 0
            multi_hot[:, self.table[is_kept]] = values[:, is_kept]
            return Targets(multi_hot)

        class_indices = np.where(values < 0, UNLABELLED, self.table[np.maximum(values, 0)])
        if self.width is None:
            return Targets(class_indices)
        return self._sparse_multi_hot(num_samples, np.arange(num_samples), class_indices)

    @property
    def _num_columns(self) -> int:
        return self.width or len(self.names)

    def _sparse_multi_hot(self, num_samples: int, rows: np.ndarray, class_indices: np.ndarray) -> Targets:
        """Targets with a one at each pair of a row and a class index. Negative class indices are dropped."""
        is_kept = class_indices >= 0
        shape = (num_samples, self._num_columns)
        return Targets(MultiHot.of(rows[is_kept], class_indices[is_kept], shape))


@dataclass(frozen=True, eq=False)
class SourceSubset:
    """One part of a split: some rows of a source, and the way to relabel them. It is like torch's Subset.

    The source defines which samples there are. Their bytes may come from a faster stand-in; see `reader`.

    Attributes:
        source: Any Indexable: a Source, a Dataset or a sequence.
        rows: The source indices of the samples, or None for all of them.
        label_map: The map to the shared class indices, a map for each head, or None to keep the labels.
        unlabelled: Every label is replaced by UNLABELLED.
        as_floats: Labels are converted to float32.
        pack: A pack that is read in place of the source.
        finished: The pack holds just these rows, and they are transformed already.
        files: The files of a torchvision Dataset, which are read in place of its `__getitem__`. This is called
            unwrapping the Dataset.
        runs_own_transform: The unwrapped Dataset's transform has to run as it is, on each whole image.
        layout: Discovery's result for a path, with its guesses. None for a source that the user made.
    """

    source: Any
    rows: np.ndarray | None = None
    label_map: LabelMap | dict[str, LabelMap] | None = None
    unlabelled: bool = False
    as_floats: bool = False
    pack: BuiltInSource | None = None
    finished: bool = False
    files: DatasetFiles | None = None
    runs_own_transform: bool = False
    layout: Part | None = None

    # Rows

    def __len__(self) -> int:
        if self.rows is None:
            return len(self.source)
        return len(self.rows)

    def source_index(self, row: int) -> int:
        if self.rows is None:
            return row
        return int(self.rows.item(row))

    def reader_index(self, row: int) -> int:
        """The index at which `reader` has this row."""
        if self.finished:
            return row
        return self.source_index(row)

    def of_rows(self, values: Any) -> np.ndarray | None:
        """This subset's share of `values`, which has an entry for each sample of the source, or is None."""
        if values is None:
            return None
        array: np.ndarray = np.asanyarray(values)
        if self.rows is not None:
            array = array[self.rows]
        return array

    def select(self, mask: np.ndarray) -> "SourceSubset":
        """The subset of the rows at which `mask` is true."""
        if self.rows is None:
            return dataclasses.replace(self, rows=np.flatnonzero(mask))
        return dataclasses.replace(self, rows=self.rows[mask])

    # The source and its stand-ins

    @cached_property
    def traits(self) -> SourceTraits:
        return traits_of(self.source)

    @property
    def origin(self) -> str:
        """The source's name in messages."""
        return self.traits.origin or type(self.source).__name__

    @property
    def unwrapped(self) -> Any:
        """The object that has the labels, classes and sample names: a Dataset's files, or else the source."""
        if self.files is not None:
            return self.files
        return self.source

    @cached_property
    def reader(self) -> Any:
        """The object that samples are read from: the pack, or else a Dataset's files, or else the source."""
        if self.pack is not None:
            return self.pack
        return self.unwrapped

    @cached_property
    def reader_traits(self) -> SourceTraits:
        return traits_of(self.reader)

    @property
    def read_many(self) -> Any:
        """The reader's method for reading a list of indices at once, or None if it has none."""
        method = getattr(self.reader, "read_many", None)
        if method:
            return method
        if datasets.reads_in_batches(self.reader):
            return self.reader.__getitems__
        return None

    @property
    def runs_user_code(self) -> bool:
        """Whether reading a sample runs the user's code, as it does in a subclass of a built-in source."""
        return is_users_class(type(self.reader)) or self.reader_traits.runs_user_code

    @property
    def own_transforms(self) -> list[Any]:
        """The Dataset's own image transforms that run as they are, as far as its attributes show them."""
        if self.files is not None:
            if not self.runs_own_transform:
                return []
            return [transform for transform, _ in self.files.transforms]
        if not self.traits.is_opaque:
            return []
        transforms = [getattr(dataset, "transform", None) for dataset in datasets.leaves(self.source)]
        return [transform for transform in transforms if callable(transform)]

    @property
    def own_steps(self) -> list[Any]:
        """The transforms and target transforms of an unwrapped Dataset that workers have to call."""
        if self.files is None:
            return []
        target_transforms = [target_transform for _, target_transform in self.files.transforms]
        return [step for step in self.own_transforms + target_transforms if step is not None]

    # Labels

    @cached_property
    def source_targets(self) -> Targets:
        """The labels of these rows, before `label_map` is applied."""
        if self.unlabelled:
            return Targets()
        targets = datasets.targets_of(self.unwrapped)
        if self.rows is None:
            return targets
        return targets.subset(self.rows)

    @cached_property
    def source_classes(self) -> list[str] | None:
        """The class names in the source's own order, before `label_map` is applied."""
        classes = datasets.classes_of(self.unwrapped)
        if classes is not None:
            return classes
        targets = datasets.targets_of(self.unwrapped)
        if targets.kind is TargetKind.NAMES:
            return sorted(set(targets.array.tolist()))
        return None

    @property
    def has_no_labels(self) -> bool:
        """Whether this package read the labels and found none. The user's code may give labels that it cannot see."""
        targets = self.source_targets
        if not self.traits.reads_labels:
            return False
        if targets.is_known:
            return targets.are_all_unlabelled()
        return not self.traits.runs_user_code

    @property
    def targets(self) -> Targets:
        """The labels of these rows, after `label_map` or `as_floats` is applied."""
        if isinstance(self.label_map, LabelMap):
            return self.label_map.map_targets(self.source_targets)
        if self.as_floats and self.source_targets.is_known:
            return Targets(self.source_targets.array.astype(np.float32))
        return self.source_targets

    def relabel(self, item: Any) -> Any:
        """An item of the reader with its final label. Without relabelling it is unchanged, and need not be a pair."""
        if self.as_floats:
            return item[0], np.float32(item[1])
        if self.label_map is None and not self.unlabelled:
            return item
        image, label = item
        if self.label_map is None:
            return image, UNLABELLED
        if isinstance(self.label_map, dict):
            mapped_heads = {head: head_map.map_label(label[head]) for head, head_map in self.label_map.items()}
            return image, label | mapped_heads
        return image, self.label_map.map_label(label)

    # Comparing subsets

    def identity(self) -> list[object]:
        """Values that are equal for two subsets of a source on disk only if both give the same samples and labels."""
        values = self.source_targets.values
        # A MultiHot's own digest is much quicker than that of its dense form, and this one is never stored.
        targets_digest = values.digest if isinstance(values, MultiHot) else array_digest(values)
        labelling = (targets_digest, pickle.dumps(self.label_map), self.unlabelled, self.as_floats)
        return [self.source, self.reader_traits.watched, array_digest(self.rows), labelling]

    def source_fingerprint(self) -> str | None:
        """The source's own fingerprint, if it has one. On a user's object it may be a method or a plain value."""
        fingerprint = getattr(self.source, "fingerprint", None)
        if callable(fingerprint):
            fingerprint = fingerprint()
        if fingerprint is None:
            return None
        return str(fingerprint)

    def fingerprint(self) -> str:
        """A digest of the source's samples and labels and of the chosen rows. Checkpoints store it."""
        source_digest = self.source_fingerprint()
        if not source_digest:
            source_digest = digest(len(self.source), datasets.targets_of(self.source).digest())
        return digest(source_digest, array_digest(self.rows))


class _PartIndices(NamedTuple):
    """The samples among a list of indices that one part holds: their positions in the list, and in its reader."""

    part: SourceSubset
    positions: list[int]
    reader_indices: list[int]


class ConcatSource:
    """The samples of one split: several SourceSubsets, end to end, as in torch's ConcatDataset.

    `loader.dataset` is one of these. Its items have their final labels, but the loader has yet to decode the images.

    Attributes:
        parts: The SourceSubsets, in order.
    """

    def __init__(self, parts: Sequence[SourceSubset]) -> None:
        self.parts = list(parts)
        self._ends = list(itertools.accumulate(len(part) for part in self.parts))
        self._has_maps = any(part.reader_traits.is_mapped for part in self.parts)
        self._source_lengths = [len(part.source) for part in self.parts]

    # Reading

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, index: int) -> Any:
        part, row = self.locate(index)
        return part.relabel(part.reader[part.reader_index(row)])

    def locate(self, index: int) -> tuple[SourceSubset, int]:
        """The part that holds a sample, and the sample's row there."""
        if 0 <= index < self._ends[0]:
            return self.parts[0], index
        index = range(self._ends[-1])[index]  # resolves a negative index, and raises for one that is out of range
        part_number = bisect.bisect_right(self._ends, index)
        part_start = self._ends[part_number - 1] if part_number else 0
        return self.parts[part_number], index - part_start

    def name(self, index: int) -> str:
        """The name of a sample in messages and predictions."""
        part, row = self.locate(index)
        return datasets.sample_name(part.unwrapped, part.source_index(row))

    def read_many(self, indices: Sequence[int]) -> dict[int, Any]:
        """The items of those parts that can read many at once, by their positions in `indices`."""
        items: dict[int, Any] = {}
        for part, positions, reader_indices in self._group_by_part(indices):
            read_many = part.read_many
            if read_many is None:
                continue
            relabelled = map(part.relabel, read_many(reader_indices))
            items.update(zip(positions, relabelled, strict=True))
        return items

    def will_need(self, indices: Sequence[int]) -> None:
        """Hints to the readers that these samples will be read soon."""
        for group in self._group_by_part(indices):
            group.part.reader_traits.will_need(group.reader_indices)

    def _group_by_part(self, indices: Sequence[int]) -> list[_PartIndices]:
        if len(self.parts) == 1:
            part = self.parts[0]
            positions = list(range(len(indices)))
            return [_PartIndices(part, positions, list(map(part.reader_index, indices)))]
        groups: dict[SourceSubset, _PartIndices] = {}
        for position, index in enumerate(indices):
            part, row = self.locate(index)
            if part not in groups:
                groups[part] = _PartIndices(part, [], [])
            group = groups[part]
            group.positions.append(position)
            group.reader_indices.append(part.reader_index(row))
        return list(groups.values())

    # Noticing changes

    @property
    def is_resized(self) -> bool:
        """Whether one of the sources has grown or shrunk since this object was made."""
        return self._source_lengths != [len(part.source) for part in self.parts]

    @property
    def is_changed(self) -> bool:
        """Whether a source was resized, or an unwrapped Dataset was given other transforms, indices or files."""
        if self.is_resized:
            return True
        return any(part.files is not None and part.files.is_outdated() for part in self.parts)

    def check_unchanged(self, indices: Sequence[int]) -> None:
        """Raises a DataChangedError if a memory-mapped file that holds one of these samples has been written to."""
        if not self._has_maps:
            return
        if len(self.parts) == 1:
            self.parts[0].reader_traits.check_unchanged()
            return
        parts_in_use = {part for part, _ in map(self.locate, indices)}
        for part in parts_in_use:
            part.reader_traits.check_unchanged()

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes when the samples or labels do. Checkpoints store it."""
        return digest([part.fingerprint() for part in self.parts])

    # Labels

    @cached_property
    def stored_targets(self) -> Targets:
        """Every sample's label, in the class indices that all splits share. Sparse labels stay sparse."""
        return Targets.concatenate([part.targets for part in self.parts])

    @cached_property
    def targets(self) -> np.ndarray | None:
        """Every sample's label as a dense array, for users. None if the labels are not known."""
        if not self.stored_targets.is_known:
            return None
        return self.stored_targets.array

    # Other views of the samples

    @property
    def as_given(self) -> "ConcatSource":
        """The same samples, with every Dataset read through its own `__getitem__`."""
        if all(part.files is None for part in self.parts):
            return self
        parts = []
        for part in self.parts:
            if part.files is None:
                parts.append(part)
            else:
                parts.append(SourceSubset(part.source, part.rows, part.label_map))
        return ConcatSource(parts)

    def at(self, indices: Sequence[int]) -> "ConcatSource":
        """The samples at these indices, in this order. Each becomes a part, so it suits only a few."""
        parts = []
        for index in indices:
            part, row = self.locate(index)
            rows = np.array([part.source_index(row)])
            parts.append(dataclasses.replace(part, rows=rows))
        return ConcatSource(parts)

    def select(self, mask: np.ndarray) -> "ConcatSource":
        """The samples at which `mask` is true."""
        part_masks = np.split(mask, self._ends[:-1])
        parts = [part.select(part_mask) for part, part_mask in zip(self.parts, part_masks, strict=True)]
        return ConcatSource(parts)
