"""One part of a split: chosen rows of a source. sources/samples.py explains its indices."""

import dataclasses
import pickle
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
from lit_loaders.sources.dataset_classes import classes_of
from lit_loaders.sources.dataset_files import DatasetFiles
from lit_loaders.sources.label_map import LabelMap
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.stream_cache import StreamCache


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
        pack_is_transformed: The pack holds just these rows, and they are transformed already.
        files: The files of a torchvision Dataset, which are read in place of its `__getitem__`. This is called
            unwrapping the Dataset.
        runs_own_transform: The unwrapped Dataset's transform has to run as it is, on each whole image.
        layout: Discovery's result for a path, with its guesses. None for a source that the user made.
        stream: The cache that keeps a remote source's samples once they have been read.
    """

    source: Any
    rows: np.ndarray | None = None
    label_map: LabelMap | dict[str, LabelMap] | None = None
    unlabelled: bool = False
    as_floats: bool = False
    pack: BuiltInSource | None = None
    pack_is_transformed: bool = False
    files: DatasetFiles | None = None
    runs_own_transform: bool = False
    layout: Part | None = None
    stream: StreamCache | None = None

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
        if self.pack_is_transformed:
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

    @cached_property
    def has_remote_ranges(self) -> bool:
        """Whether neighbouring samples can be fetched in one request."""
        traits = self.reader_traits
        return traits.remote and traits.byte_ranges() is not None and not self.runs_user_code

    def item(self, row: int, stored: bytes | None = None) -> Any:
        """A row's item with its final label. `stored` is its range of bytes, if that has been fetched already."""
        index = self.reader_index(row)
        if self.stream is not None and stored is None:
            image = self.stream.get(index)
            if image is not None:
                return self.relabel((image, self.reader.label(index)))
        item = self.reader[index] if stored is None else self.reader_traits.item_from(index, stored)
        if self.stream is not None:
            self.stream.put(index, item[0])
        return self.relabel(item)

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
    def dataset_transforms(self) -> list[Any]:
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
    def dataset_callables(self) -> list[Any]:
        """The transforms and target transforms of an unwrapped Dataset that workers have to call."""
        if self.files is None:
            return []
        target_transforms = [target_transform for _, target_transform in self.files.transforms]
        return [step for step in self.dataset_transforms + target_transforms if step is not None]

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
        classes = classes_of(self.unwrapped)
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
        stream = None if self.stream is None else (self.stream.path, self.stream.max_bytes)
        return [self.source, self.reader_traits.watched, array_digest(self.rows), labelling, stream]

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
