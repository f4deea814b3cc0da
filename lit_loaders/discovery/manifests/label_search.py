"""Guesses which columns hold the labels, where the user has named none."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lit_loaders._base.errors import OptionError
from lit_loaders._base.text import format_list
from lit_loaders.discovery.manifests.delimiters import split_last_column
from lit_loaders.discovery.manifests.joins import check_not_ids
from lit_loaders.discovery.vocabulary import (
    FOLD_COLUMN,
    LABEL_COLUMN,
    PATH_COLUMN,
    ROW_NUMBER_COLUMN,
    SPLIT_COLUMN,
    mentioned_split,
    words_of,
)
from lit_loaders.labels.cells import as_number, as_text
from lit_loaders.labels.column import are_flags
from lit_loaders.labels.headers import ambiguous_column_error, key_of, matching_columns
from lit_loaders.labels.table import Table

# A smaller table of zeros and ones is too little evidence that each column is a class.
_MIN_CLASS_ROWS = 3
_MIN_CLASS_COLUMNS = 3
_MIN_COLUMNS_IN_CLASS_FILE = 2


class FoundColumns(NamedTuple):
    """The names of the label columns, which may be none, and the guesses that led to them, for `describe`."""

    names: list[str]
    guesses: list[str]


class _Contents(NamedTuple):
    """A summary of a column's cells, leaving out the empty ones.

    Attributes:
        num_distinct: The number of different cells.
        has_words: Whether any cell is not a number.
        has_only_flags: Whether each cell is -1, or a number from 0 to 1.
    """

    num_distinct: int
    has_words: bool
    has_only_flags: bool


def find_class_columns(table: Table, path_column: str) -> list[str] | None:
    """All columns but the paths, if each holds only 0 and 1. Such a class may well be named y, video or fold."""
    names = [name for name in table.columns if name != path_column]
    is_class_file = "classes" in words_of(os.path.basename(table.origin))
    fewest_columns = _MIN_COLUMNS_IN_CLASS_FILE if is_class_file else _MIN_CLASS_COLUMNS
    if not table.has_header or len(names) < fewest_columns or table.num_rows < _MIN_CLASS_ROWS:
        return None
    for name in names:
        if not all(as_text(cell) in ("0", "1") for cell in table.columns[name]):
            return None

    if is_class_file:
        return names
    if any(key_of(name) != "y" for name in matching_columns(table, LABEL_COLUMN)):
        return None
    if matching_columns(table, SPLIT_COLUMN) or matching_columns(table, FOLD_COLUMN):
        # Such a column counts as a class only if each row has exactly one class.
        is_set = np.array([table.texts(name) for name in names]) == "1"
        if (is_set.sum(axis=0) != 1).any():
            return None
    return names


def split_if_fields(table: Table) -> Table | None:
    """The table with a column for each word after the path, unless the words may be several labels of a sample."""
    split_table = split_last_column(table)
    if split_table is None or split_table.has_header:
        return split_table

    _paths, *word_columns = split_table.columns.values()
    rows = list(zip(*word_columns, strict=True))
    if are_flags(map(list, rows)) or not any(map(_are_numbers, word_columns)):
        return None
    # A sample's labels would neither mix words with numbers, nor repeat.
    is_mixed = len(rows[0]) > 2 and not _are_numbers(rows[0])
    if is_mixed or any(len(set(row)) < len(row) for row in rows):
        return split_table
    # A number and a word that vary independently are two facts, as in `1.jpg 0.5 mono`. `Boeing 737` is one name.
    may_be_name = not _are_numbers(word_columns[0]) and all(map(str.isdigit, word_columns[-1]))
    is_independent = all(len(set(column)) < len(set(rows)) for column in word_columns)
    if is_independent and not may_be_name and not _are_numbers(rows[0]):
        _, *names = split_table.columns
        raise ambiguous_column_error(split_table, "label", names)
    return None


def _are_numbers(cells: Iterable[str]) -> bool:
    return all(as_number(cell) is not None for cell in cells)


def find_label_columns(table: Table, candidates: list[str]) -> FoundColumns:
    """Chooses the label columns among `candidates`: by a usual name, or else by their contents."""
    with_usual_name = [name for name in matching_columns(table, LABEL_COLUMN) if name in candidates]
    if len(with_usual_name) > 1:
        raise ambiguous_column_error(table, "label", with_usual_name)
    if with_usual_name:
        return FoundColumns(with_usual_name, [])

    names = [name for name in candidates if not _is_bookkeeping(table, name)]
    contents = {name: _summarise(table, name) for name in names}
    if len(names) > 1 and not all(column.has_only_flags for column in contents.values()):
        word_columns = [name for name in names if contents[name].has_words]
        if not table.has_header and len(word_columns) == 1:
            names = word_columns
        elif _is_test_table(table):
            return FoundColumns([], [f"none of the columns {format_list(names)} is a label. Else pass label=NAME"])
        else:
            raise _ambiguous_label_error(table, contents)

    if len(names) == 1 and not table.has_header:
        check_not_ids(table, names[0])
    guesses = []
    if names and (table.has_header or len(table.columns) > 2):
        guesses.append(f"no column is named as a label, so {format_list(names)} is taken for it")
    return FoundColumns(names, guesses)


def _is_bookkeeping(table: Table, name: str) -> bool:
    """Whether a column holds row numbers, ids, folds or paths."""
    key = key_of(name)
    if key == "id":  # an id that repeats names an individual, which may be the label
        cells = table.columns[name]
        return len(set(map(as_text, cells))) == len(cells)
    return bool(key) and any(pattern.fullmatch(key) for pattern in (ROW_NUMBER_COLUMN, FOLD_COLUMN, PATH_COLUMN))


def _summarise(table: Table, name: str) -> _Contents:
    texts = set(map(as_text, table.columns[name])) - {""}
    numbers = set(map(as_number, texts))
    has_only_flags = all(number is not None and (0 <= number <= 1 or number == -1) for number in numbers)
    return _Contents(num_distinct=len(texts), has_words=None in numbers, has_only_flags=has_only_flags)


def _is_test_table(table: Table) -> bool:
    """Whether the file is named just like test.csv or predict.csv, which often have no labels."""
    stem = os.path.basename(table.origin).rpartition(".")[0]
    split_name = mentioned_split(stem)
    return split_name is not None and split_name.split in ("test", "predict") and not split_name.affix


def _ambiguous_label_error(table: Table, contents: dict[str, _Contents]) -> OptionError:
    """The error that offers all columns of flags together, and then each column, those most like classes first."""

    def rank(name: str) -> tuple[bool, bool]:
        has_repeated_values = 1 < contents[name].num_distinct < table.num_rows
        return has_repeated_values, contents[name].has_words

    names = list(contents)
    error = ambiguous_column_error(table, "label", names)
    if table.has_header:
        error.options = [{"label": name} for name in sorted(names, key=rank, reverse=True)]
    flag_columns = [name for name in names if contents[name].has_only_flags]
    if len(flag_columns) > 1:
        error.options.insert(0, {"label": flag_columns})
    return error
