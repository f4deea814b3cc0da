"""The labels of all samples of a data set, with their kind."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_loaders.labels.multi_hot import MultiHot, array_digest

UNLABELLED = -1

TargetArray = np.ndarray | MultiHot


class TargetKind(enum.Enum):
    """The kinds of label that a sample can have."""

    NONE = enum.auto()  # no label is known without loading the sample
    CLASSES = enum.auto()  # a class index, or UNLABELLED
    NAMES = enum.auto()  # a class name, as a user's Dataset may have it
    FLOATS = enum.auto()  # a float, as in regression
    MULTI_LABEL = enum.auto()  # a value for each class
    HEADS = enum.auto()  # a label for each of several named heads, in a structured array
    OTHER = enum.auto()  # anything else in a user's Dataset, such as a boolean or a mask


@dataclass(frozen=True, eq=False)
class Targets:
    """The label of every sample. `values` has a row for each sample, or is None if the labels are not known."""

    values: TargetArray | None = None

    @property
    def kind(self) -> TargetKind:
        values = self.values
        if values is None:
            return TargetKind.NONE
        if values.dtype.names:
            return TargetKind.HEADS
        if values.ndim == 2:
            return TargetKind.MULTI_LABEL
        if values.ndim == 1:
            return _KIND_OF_DTYPE.get(values.dtype.kind, TargetKind.OTHER)
        return TargetKind.OTHER

    @property
    def is_known(self) -> bool:
        return self.values is not None

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, MultiHot)

    @property
    def rows(self) -> TargetArray:
        """The values of known targets, dense or sparse."""
        assert self.values is not None
        return self.values

    @property
    def array(self) -> np.ndarray:
        """The values of known targets as a dense array."""
        return np.asanyarray(self.rows)

    @property
    def width(self) -> int:
        """The number of classes of multi-label targets."""
        return int(self.rows.shape[1])

    @property
    def head_names(self) -> tuple[str, ...]:
        return self.rows.dtype.names or ()

    def head(self, name: str) -> "Targets":
        return Targets(self.rows[name])

    def subset(self, rows: Any) -> "Targets":
        """The targets of some samples, which are given as indices or as a mask."""
        if self.values is None:
            return self
        return Targets(self.values[rows])

    def count_unlabelled(self) -> int:
        """The number of samples whose class index is UNLABELLED."""
        if self.kind is not TargetKind.CLASSES:
            return 0
        return int(np.count_nonzero(self.array == UNLABELLED))

    def are_all_unlabelled(self) -> bool:
        return self.kind is TargetKind.CLASSES and self.count_unlabelled() == len(self.rows)

    def used_classes(self) -> list[int] | None:
        """The class indices that occur, in ascending order. None for targets that have no class indices."""
        if self.kind is TargetKind.MULTI_LABEL:
            return list(np.flatnonzero(self.rows.any(axis=0)).tolist())
        if self.kind is not TargetKind.CLASSES:
            return None
        indices = self.array[self.array >= 0]
        if indices.max(initial=0) > len(indices):
            return list(np.unique(indices).tolist())
        # For small indices, counting is much faster than sorting.
        return list(np.flatnonzero(np.bincount(indices.astype(np.intp))).tolist())

    def class_counts(self, num_classes: int = 0) -> np.ndarray | None:
        """The number of samples in each class, which soft labels make fractional. None if there are no classes."""
        if self.kind is TargetKind.MULTI_LABEL:
            totals: np.ndarray = self.rows.sum(axis=0, dtype=np.float64)
            if (totals % 1 == 0).all():
                return totals.astype(np.int64)
            return totals
        is_boolean = self.is_known and self.rows.ndim == 1 and self.rows.dtype == bool
        if self.kind is TargetKind.CLASSES or is_boolean:
            return np.bincount(self.array[self.array >= 0], minlength=num_classes)
        return None

    def strata(self) -> np.ndarray | None:
        """Each sample's class, for a stratified split. Of several labels it is the rarest; of heads, the first."""
        values = self.values
        if isinstance(values, MultiHot):
            rarity = 1 / np.maximum(values.sum(axis=0), 1)
            return values.largest(rarity)[1]
        if self.kind is TargetKind.HEADS:
            return self.head(self.head_names[0]).strata()
        if values is None or values.ndim > 2 or self.kind is TargetKind.FLOATS:
            return None
        if self.kind is TargetKind.MULTI_LABEL:
            class_totals = np.maximum(np.abs(values).sum(axis=0), 1e-9)
            rarest: np.ndarray = (values / class_totals).argmax(axis=1)
            return rarest
        return values

    def digest(self) -> str:
        """The digest that fingerprints in checkpoints are made from."""
        return array_digest(self.values)

    @classmethod
    def concatenate(cls, pieces: Sequence["Targets"]) -> "Targets":
        """The targets of several data sets, end to end. They are unknown unless all pieces have the same form."""
        if not all(piece.is_known for piece in pieces):
            return cls()
        forms = {(piece.rows.shape[1:], piece.head_names) for piece in pieces}
        if len(forms) != 1:
            return cls()
        if len(pieces) == 1:
            return pieces[0]
        sparse = [piece.values for piece in pieces if isinstance(piece.values, MultiHot)]
        if len(sparse) == len(pieces):
            return cls(MultiHot.concatenate(sparse))
        return cls(np.concatenate([piece.array for piece in pieces]))


_KIND_OF_DTYPE = {
    "i": TargetKind.CLASSES,
    "u": TargetKind.CLASSES,
    "f": TargetKind.FLOATS,
    "U": TargetKind.NAMES,
}
