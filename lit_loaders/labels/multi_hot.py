"""A sparse matrix for multi-label targets, and the digest of an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

# The first release refused larger matrices, so no checkpoint holds the dense digest of one.
_MAX_CELLS_TO_DIGEST = 1 << 33
_CELLS_PER_BLOCK = 1 << 18


@dataclass(frozen=True, eq=False)
class MultiHot:
    """A float32 matrix of zeros and ones, with a row for each sample, that stores only the positions of the ones.

    Row r has ones in `columns[starts[r]:starts[r + 1]]`, as in a CSR matrix. The class has as much of an array's
    interface as this package uses.

    Attributes:
        columns: The column of each one, row after row. They ascend within a row.
        starts: The position in `columns` at which each row starts, and finally the length of `columns`.
        width: The number of columns of the matrix.
    """

    columns: np.ndarray
    starts: np.ndarray
    width: int

    ndim = 2
    dtype = np.dtype(np.float32)

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "MultiHot":
        """The matrix with a one at each (row, column). The pairs may repeat, and may come in any order."""
        height, width = shape
        flat_indices = np.sort(rows.astype(np.int64) * width + columns)
        # This drops the repeats. The hash table of np.unique takes far more memory.
        flat_indices = flat_indices[np.diff(flat_indices, prepend=-1) > 0]
        starts = np.searchsorted(flat_indices, np.arange(height + 1) * width)
        sorted_columns = (flat_indices % width).astype(np.int32)
        return cls(sorted_columns, starts, width)

    @classmethod
    def concatenate(cls, pieces: Sequence["MultiHot"]) -> "MultiHot":
        """The rows of several matrices of the same width, end to end."""
        ones_per_row = [np.diff(piece.starts) for piece in pieces]
        starts = np.concatenate([[0], *ones_per_row]).cumsum()
        columns = np.concatenate([piece.columns for piece in pieces])
        return cls(columns, starts, pieces[0].width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        """One row as a dense array, or the rows of a slice, a mask or an array of indices as a MultiHot."""
        if not isinstance(index, int | np.integer):
            return self._select_rows(index)
        index = range(len(self))[index]  # checks the bounds, and counts a negative index from the end
        start = self.starts[index]
        stop = self.starts[index + 1]
        row = np.zeros(self.width, np.float32)
        row[self.columns[start:stop]] = 1
        return row

    def _select_rows(self, rows: Any) -> "MultiHot":
        old_starts = self.starts[:-1][rows]
        ones_per_row = self.starts[1:][rows] - old_starts
        new_starts = np.concatenate([[0], np.cumsum(ones_per_row)])
        # All ones of a row move by the same distance within `columns`.
        distances = old_starts - new_starts[:-1]
        old_positions = np.repeat(distances, ones_per_row) + np.arange(new_starts[-1])
        return MultiHot(self.columns[old_positions], new_starts, self.width)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dense = np.zeros(self.shape, dtype or np.float32)
        dense[self.nonzero()] = 1
        return dense

    def nonzero(self) -> tuple[np.ndarray, np.ndarray]:
        rows = np.repeat(np.arange(len(self)), np.diff(self.starts))
        return rows, self.columns

    def sum(self, axis: int, dtype: Any = np.float32) -> np.ndarray:
        if axis == 0:
            return np.bincount(self.columns, minlength=self.width).astype(dtype)
        return np.diff(self.starts).astype(dtype)

    def any(self, axis: int) -> np.ndarray:
        return self.sum(axis) > 0

    def min(self) -> float:
        is_all_ones = len(self.columns) == len(self) * self.width
        return float(is_all_ones)

    def largest(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The max and the argmax of each row of `self * weights`. There is a positive weight for each column."""
        rows, columns = self.nonzero()
        # Each row keeps its range of positions, and its heaviest column comes first.
        order = np.lexsort((-weights[columns], rows))
        has_ones = np.diff(self.starts) > 0
        first_positions = self.starts[:-1][has_ones]
        argmax = np.zeros(len(self), np.int64)
        argmax[has_ones] = columns[order[first_positions]]
        maxima = np.where(has_ones, weights[argmax], 0)
        return maxima, argmax

    @cached_property
    def digest(self) -> str:
        """The digest of the sparse form, which is quick to compute."""
        return f"{self.width}:{array_digest(self.columns)}:{array_digest(self.starts)}"

    @cached_property
    def dense_digest(self) -> str:
        """The digest of the dense array, which checkpoints hold. It takes a second for 2 billion cells."""
        if len(self) * self.width > _MAX_CELLS_TO_DIGEST:
            return self.digest
        hasher = xxhash.xxh3_128()
        rows_per_block = max(1, _CELLS_PER_BLOCK // self.width)
        for start in range(0, len(self), rows_per_block):
            block = np.asarray(self[start : start + rows_per_block])
            hasher.update(block.data)
        return hasher.hexdigest()


def array_digest(values: "np.ndarray | MultiHot | None") -> str:
    """A hash of an array's values. Booleans and integers other than uint8 are hashed as int64, whatever their type."""
    if values is None:
        return ""
    if isinstance(values, MultiHot):
        return values.dense_digest
    if values.dtype.kind in "iub" and values.dtype != np.uint8:
        values = values.astype("<i8")
    as_bytes = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return xxhash.xxh3_128_hexdigest(as_bytes.data)
