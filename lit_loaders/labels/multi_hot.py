"""A sparse matrix for multi-label targets, and the digest of an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

# The first release refused larger matrices, so no checkpoint holds the digest of one's dense form.
_MOST_CELLS_TO_DIGEST = 1 << 33
_CELLS_IN_BLOCK = 1 << 18


@dataclass(frozen=True, eq=False)
class MultiHot:
    """A float32 matrix of zeros and ones, a row for each sample, that stores only where the ones are.

    Row r has ones in `columns[starts[r]:starts[r + 1]]`, which ascend. It answers as an array would, as far as the
    package asks; one row of it is dense.
    """

    columns: np.ndarray
    starts: np.ndarray
    width: int

    ndim = 2
    dtype = np.dtype(np.float32)

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "MultiHot":
        """The matrix with ones at these places, which may repeat and come in any order."""
        places = np.sort(rows.astype(np.int64) * shape[1] + columns)
        places = places[np.diff(places, prepend=-1) > 0]  # np.unique's hash table takes far more memory
        starts = np.searchsorted(places, np.arange(shape[0] + 1) * shape[1])
        return cls((places % shape[1]).astype(np.int32), starts, shape[1])

    @classmethod
    def concatenate(cls, pieces: Sequence["MultiHot"]) -> "MultiHot":
        counts = [np.diff(piece.starts) for piece in pieces]
        starts = np.concatenate([[0], *counts]).cumsum()
        return cls(np.concatenate([piece.columns for piece in pieces]), starts, pieces[0].width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            index, row = range(len(self))[index], np.zeros(self.width, np.float32)
            row[self.columns[self.starts[index] : self.starts[index + 1]]] = 1
            return row
        begins = self.starts[:-1][index]
        counts = self.starts[1:][index] - begins
        starts = np.concatenate([[0], np.cumsum(counts)])
        return MultiHot(
            self.columns[np.repeat(begins - starts[:-1], counts) + np.arange(starts[-1])], starts, self.width
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dense = np.zeros(self.shape, dtype or np.float32)
        dense[self.nonzero()] = 1
        return dense

    def nonzero(self) -> tuple[np.ndarray, np.ndarray]:
        return np.repeat(np.arange(len(self)), np.diff(self.starts)), self.columns

    def sum(self, axis: int, dtype: Any = np.float32) -> np.ndarray:
        return (np.diff(self.starts) if axis else np.bincount(self.columns, minlength=self.width)).astype(dtype)

    def any(self, axis: int) -> np.ndarray:
        return self.sum(axis) > 0

    def min(self) -> float:
        return float(len(self.columns) == len(self) * self.width)

    def largest(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The max and the argmax of each row, once each column is multiplied by its weight, which is positive."""
        rows, columns = self.nonzero()
        order, filled = np.lexsort((-weights[columns], rows)), np.diff(self.starts) > 0
        best = np.zeros(len(self), np.int64)
        best[filled] = columns[order[self.starts[:-1][filled]]]
        return np.where(filled, weights[best], 0), best

    @cached_property
    def digest(self) -> str:
        return f"{self.width}:{array_digest(self.columns)}:{array_digest(self.starts)}"

    @cached_property
    def dense_digest(self) -> str:
        """The digest of the dense array, which is what checkpoints hold. It takes a second for 2 billion cells."""
        if len(self) * self.width > _MOST_CELLS_TO_DIGEST:
            return self.digest
        hasher, step = xxhash.xxh3_128(), max(1, _CELLS_IN_BLOCK // self.width)
        for start in range(0, len(self), step):
            hasher.update(np.asarray(self[start : start + step]).data)
        return hasher.hexdigest()


def array_digest(values: "np.ndarray | MultiHot | None") -> str:
    if values is None:
        return ""
    if isinstance(values, MultiHot):
        return values.dense_digest
    if values.dtype.kind in "iub" and values.dtype != np.uint8:
        values = values.astype("<i8")
    return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
