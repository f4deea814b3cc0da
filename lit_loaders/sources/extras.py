"""The extras of a batch: each sample's index and name, and the other columns of its table."""

import contextlib
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import format_list
from lit_loaders.labels.cells import as_number, as_text
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage.strings import StringArray

# A column of numbers or of strings, with a row for each sample of a source.
Column = np.ndarray | StringArray

# The extras that every source has.
_BUILT_IN_EXTRAS = ("index", "name")
# The ways in which tools write a missing number.
_MISSING_NUMBERS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none")
_LARGEST_EXACT_FLOAT32_INTEGER = 1 << 24
_LARGEST_EXACT_FLOAT64_INTEGER = 1 << 53
_LARGEST_ID = float(1 << 64)
# Splits and Trainer calls share a source, and reading its table again takes seconds for a million rows.
_COLUMNS_BY_SOURCE: weakref.WeakKeyDictionary[object, dict[str, Column]] = weakref.WeakKeyDictionary()


class Extras:
    """A function from the indices of a batch to its extras.

    It runs in the main process, so workers and packs need not know of extras.

    Args:
        samples: The samples of the split.
        names: "index", "name" and the names of columns.
    """

    def __init__(self, samples: ConcatSource, names: Sequence[str]) -> None:
        self._samples = samples
        self._names = names
        column_names = [name for name in names if name not in _BUILT_IN_EXTRAS]
        self._columns_by_part = {part: _read_columns(part, column_names) for part in samples.parts}
        for name in column_names:
            self._check_parts_agree(name)
        self._dtypes = {name: self._shared_dtype(name) for name in column_names}

    def __call__(self, indices: list[int]) -> dict[str, Any]:
        """Each extra by its name: a tensor for numbers, and a list for strings."""
        table_rows = []
        for index in indices:
            part, row = self._samples.locate(index)
            table_rows.append((self._columns_by_part[part], part.source_index(row)))

        extras: dict[str, Any] = {}
        for name in self._names:
            if name == "index":
                extras[name] = torch.from_numpy(np.array(indices, np.int64))
            elif name == "name":
                extras[name] = [self._samples.name(index) for index in indices]
            else:
                cells = [columns[name][row] for columns, row in table_rows]
                extras[name] = _collate_cells(cells, self._dtypes[name])
        return extras

    def _shared_dtype(self, name: str) -> Any:
        """The type that holds a column's numbers in every part. None for strings."""
        columns = [columns[name] for columns in self._columns_by_part.values()]
        arrays = [column for column in columns if isinstance(column, np.ndarray)]
        if not arrays:
            return None
        integer_arrays = [array for array in arrays if array.dtype.kind in "iu"]
        if integer_arrays and all((array % 1 == 0).all() for array in arrays):
            return max(integer_arrays, key=np.max).dtype
        return np.result_type(*arrays)

    def _check_parts_agree(self, name: str) -> None:
        """Raises unless the cells of this column can share a batch, whichever parts they come from."""
        cell_shapes = {_cell_shape(columns[name]) for columns in self._columns_by_part.values()}
        if len(cell_shapes) > 1:
            origins = format_list(part.origin for part in self._samples.parts)
            raise DataError(f"extras has {name!r}, but that column holds different kinds of value in {origins}.")


def _cell_shape(column: Column) -> tuple[int, ...] | None:
    """The shape of one cell of a column of numbers. None for strings."""
    if isinstance(column, StringArray):
        return None
    return column.shape[1:]


def _collate_cells(cells: list[Any], dtype: Any) -> list[str] | torch.Tensor:
    if isinstance(cells[0], str):
        return cells
    return torch.from_numpy(np.array(cells, dtype))


def _read_columns(part: SourceSubset, names: list[str]) -> dict[str, Column]:
    """The columns of a part's source, with at least these among them. Each is read only once."""
    if not names:
        return {}
    columns = _COLUMNS_BY_SOURCE.setdefault(part.traits, {})
    unread = [name for name in names if name not in columns]
    if not unread:
        return columns
    try:
        cells = part.traits.read_columns(unread)
    except DataError as error:
        raise type(error)(f"extras cannot be read: {error}") from None
    if cells is None:
        raise DataError(
            f"extras has {format_list(unread)}, but {part.origin} has no columns. Those come from a manifest or a "
            "Hugging Face dataset; other data has 'index' and 'name'."
        )
    columns.update({name: _to_column(cells[name], f"The column {name!r} of {part.origin}") for name in unread})
    return columns


def _to_column(cells: list[Any], title: str) -> Column:
    """The cells as numbers if each is a number, a list of numbers or empty, and otherwise as strings.

    `title` names the column in messages.
    """
    for cell in cells:
        if isinstance(cell, list | tuple | np.ndarray | dict | bytes):
            return _stack_lists(cells, example=cell, title=title)
    texts = [as_text(cell) for cell in cells]
    number_by_text = _parse_numbers(set(texts))
    if number_by_text is None:
        return StringArray.of(texts)
    numbers = np.array([number_by_text[text] for text in texts], np.float64)
    if _fit_float32(numbers):
        return numbers.astype(np.float32)
    return _exact_column(texts, numbers)


def _stack_lists(cells: list[Any], example: Any, title: str) -> np.ndarray:
    """Cells that are lists of numbers, as one array. An empty cell becomes NaNs in the shape of `example`."""
    try:
        blank = np.full(np.shape(example), np.nan)
        rows = [blank if cell is None else cell for cell in cells]
        numbers = np.array(rows, np.float64)
        return numbers.astype(np.float32) if _fit_float32(numbers) else np.array(rows)
    except (TypeError, ValueError):
        raise DataError(
            f"{title} cannot be in extras, which takes numbers, text, or lists of numbers of one length."
        ) from None


def _parse_numbers(texts: Iterable[str]) -> dict[str, float] | None:
    """The number that each text stands for, with NaN for a missing one. None if any text is not a number."""
    numbers: dict[str, float] = {}
    for text in texts:
        if text.lower() in ("yes", "no"):  # these are words here, though a column of labels may take them for numbers
            return None
        number = as_number(text)
        if number is not None:
            numbers[text] = number
        elif text.lower() in _MISSING_NUMBERS:
            numbers[text] = np.nan
        else:
            return None
    return numbers


def _fit_float32(numbers: np.ndarray) -> bool:
    """Whether float32 would round none of the whole numbers, which may be ids. Larger ones are quantities."""
    sizes = np.abs(numbers)
    may_be_id = (sizes > _LARGEST_EXACT_FLOAT32_INTEGER) & (sizes <= _LARGEST_ID)
    ids = numbers[may_be_id]
    ids = ids[ids % 1 == 0]
    return bool((ids.astype(np.float32) == ids).all() and (np.abs(ids) < _LARGEST_EXACT_FLOAT64_INTEGER).all())


def _exact_column(texts: list[str], numbers: np.ndarray) -> Column:
    """A column with large whole numbers, in the first form that holds it: int64, uint64, float64 or strings."""
    for dtype in (np.int64, np.uint64):
        with contextlib.suppress(ValueError, OverflowError):
            integers = [int(text) for text in texts]
            if dtype is np.int64 or min(integers) >= 0:
                return np.array(integers, dtype)
    are_exact = all(int(text) == number for text, number in zip(texts, numbers.tolist(), strict=True) if text.isdigit())
    if are_exact:
        return numbers
    return StringArray.of(texts)
