"""The samples of a split: chosen rows of one or more sources, end to end, with their labels renumbered.

A sample has up to three indices:

    ConcatSource    index           its position in the split
    SourceSubset    row             its position in one part of the split
    source          source index    its position in the whole source, which other splits may share
"""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lit_loaders.labels.targets import Targets
from lit_loaders.sources import datasets
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage.cache_folder import digest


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
        classes: The class names, for users. None if they are not known.
    """

    def __init__(self, parts: Sequence[SourceSubset], classes: list[str] | None = None) -> None:
        self.parts = list(parts)
        self.classes = classes
        self._ends = list(itertools.accumulate(len(part) for part in self.parts))
        self._has_maps = any(part.reader_traits.is_mapped for part in self.parts)
        self._source_lengths = [len(part.source) for part in self.parts]

    # Reading

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, index: int) -> Any:
        part, row = self.locate(index)
        return part.item(row)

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

    def read_in_bulk(self, indices: Sequence[int]) -> dict[int, Any]:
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
    def has_new_length(self) -> bool:
        """Whether one of the sources has grown or shrunk since this object was made."""
        return self._source_lengths != [len(part.source) for part in self.parts]

    @property
    def is_changed(self) -> bool:
        """Whether a source was resized, or an unwrapped Dataset was given other transforms, indices or files."""
        if self.has_new_length:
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

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes or ())}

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
