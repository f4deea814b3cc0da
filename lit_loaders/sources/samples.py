"""A split's samples: chosen rows of one or more sources, end to end, with their labels renumbered."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from lit_loaders.cache_folder import digest
from lit_loaders.sources import datasets
from lit_loaders.sources.base import UNLABELLED, BuiltInSource, Source, array_digest


@dataclass(frozen=True)
class Renumbering:
    """From a source's class numbers (or names) to the shared ones. A `width` makes targets multi-hot."""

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
        renumbered = self.all(np.asarray(label)[None])[0]
        return renumbered if renumbered.ndim else int(renumbered)

    def all(self, targets: np.ndarray) -> np.ndarray:
        if targets.dtype.kind == "U":
            return np.array([self.names[name] for name in targets.tolist()])
        if targets.ndim == 1:
            numbers = np.where(targets < 0, UNLABELLED, self.table[np.maximum(targets, 0)])
            return numbers if self.width is None else (numbers[:, None] == np.arange(self.width)).astype(np.float32)
        spread = np.zeros((len(targets), self.width or len(self.names)), np.float32)
        known = self.table >= 0
        spread[:, self.table[known]] = targets[:, known]
        return spread


@dataclass(frozen=True, eq=False)
class Part:
    """`source` is a Source, a torch Dataset, or anything else with a length and items."""

    source: Any
    rows: np.ndarray | None = None
    renumbering: Renumbering | dict[str, Renumbering] | None = None
    unlabelled: bool = False
    as_floats: bool = False
    # A pack that stands in for the source, and whether it holds just these rows, transformed already.
    pack: Any = None
    finished: bool = False

    def __len__(self) -> int:
        return len(self.source if self.rows is None else self.rows)

    @cached_property
    def opaque(self) -> bool:
        is_dataset = isinstance(self.source, Dataset) or type(self.source).__module__.startswith("datasets.")
        return is_dataset and not isinstance(self.source, Source)

    @cached_property
    def reader(self) -> Any:
        return self.source if self.pack is None else self.pack

    @property
    def read_many(self) -> Any:
        many = getattr(self.reader, "read_many", None)
        return many or (self.reader.__getitems__ if datasets.reads_in_batches(self.reader) else None)

    @property
    def origin(self) -> str:
        return str(getattr(self.source, "origin", None) or type(self.source).__name__)

    @property
    def runs_user_code(self) -> bool:
        return not type(self.reader).__module__.startswith("lit_loaders.") or self.reader.runs_user_code

    @cached_property
    def own_targets(self) -> np.ndarray | None:
        """The labels of these rows, in the source's own numbers."""
        return None if self.unlabelled else self.of_rows(datasets.targets_of(self.source))

    @cached_property
    def own_classes(self) -> list[str] | None:
        """The names of the source's own numbers."""
        classes = datasets.classes_of(self.source)
        if classes is None and (targets := datasets.targets_of(self.source)) is not None and targets.dtype.kind == "U":
            return sorted(set(targets.tolist()))
        return classes

    @property
    def targets(self) -> np.ndarray | None:
        if isinstance(self.renumbering, Renumbering) and self.own_targets is not None:
            return self.renumbering.all(self.own_targets)
        return (
            self.own_targets.astype(np.float32) if self.as_floats and self.own_targets is not None else self.own_targets
        )

    def of_rows(self, values: Any) -> np.ndarray | None:
        if values is None:
            return None
        array: np.ndarray = np.asanyarray(values)
        return array if self.rows is None else array[self.rows]

    def select(self, mask: np.ndarray) -> "Part":
        return dataclasses.replace(self, rows=np.flatnonzero(mask) if self.rows is None else self.rows[mask])

    def source_index(self, row: int) -> int:
        return row if self.rows is None else int(self.rows.item(row))

    def reader_index(self, row: int) -> int:
        return row if self.finished else self.source_index(row)

    def relabel(self, item: Any) -> Any:
        if self.as_floats:
            return item[0], np.float32(item[1])
        if self.renumbering is None and not self.unlabelled:
            return item
        image, label = item
        if isinstance(self.renumbering, dict):
            return image, label | {head: change.one(label[head]) for head, change in self.renumbering.items()}
        return image, UNLABELLED if self.renumbering is None else self.renumbering.one(label)

    def own_fingerprint(self) -> str | None:
        own = getattr(self.source, "fingerprint", None)
        own = own() if callable(own) else own
        return None if own is None else str(own)

    def fingerprint(self) -> str:
        own = self.own_fingerprint() or digest(len(self.source), array_digest(datasets.targets_of(self.source)))
        return digest(own, array_digest(self.rows))


class Samples:
    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = list(parts)
        self._ends = list(itertools.accumulate(map(len, self.parts)))

    def __len__(self) -> int:
        return self._ends[-1]

    def locate(self, index: int) -> tuple[Part, int]:
        """The part that holds a sample, and the sample's row there."""
        index = range(self._ends[-1])[index]
        number = bisect.bisect_right(self._ends, index)
        return self.parts[number], index - (self._ends[number - 1] if number else 0)

    def __getitem__(self, index: int) -> Any:
        part, row = self.locate(index)
        return part.relabel(part.reader[part.reader_index(row)])

    def by_part(self, indices: Sequence[int]) -> Iterator[tuple[Part, list[int], list[int]]]:
        """Each part among `indices`, the places that it fills, and its reader's indices for them."""
        groups: dict[Part, tuple[list[int], list[int]]] = {}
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
            if isinstance(part.reader, BuiltInSource):
                part.reader.will_need(inner)

    def name(self, index: int) -> str:
        part, row = self.locate(index)
        return datasets.name_in(part.source, part.source_index(row))

    @cached_property
    def targets(self) -> np.ndarray | None:
        return _joined([part.targets for part in self.parts])

    @cached_property
    def fingerprint(self) -> str:
        return digest([part.fingerprint() for part in self.parts])

    def select(self, mask: np.ndarray) -> "Samples":
        masks = np.split(mask, self._ends[:-1])
        return Samples([part.select(piece) for part, piece in zip(self.parts, masks, strict=True)])


def _joined(pieces: list[np.ndarray | None]) -> np.ndarray | None:
    arrays = [piece for piece in pieces if piece is not None]
    if len(arrays) < len(pieces) or len({(array.shape[1:], array.dtype.names) for array in arrays}) > 1:
        return None
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
