"""Reads several numeric columns as one matrix of targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders.labels.cells import BLANK, RowLocator, as_number, as_text, empty_cell_message, unclear_numbers
from lit_loaders.labels.column import Labels
from lit_loaders.labels.targets import Targets


def read_numbers(columns: dict[str, Sequence[Any]], place: RowLocator, are_mapped: bool) -> Labels | None:
    """Reads K columns as an N x K float matrix, with a class for each column. Returns None if a cell holds a word.

    Args:
        columns: The cells of each column, by name.
        place: Gives the location of a row, for messages.
        are_mapped: Whether the user's `replace` mapping was applied. Without one, -1 and empty cells among zeros and
            ones have no clear meaning, and raise an error that offers some mappings.
    """
    texts = {name: list(map(as_text, cells)) for name, cells in columns.items()}
    distinct_texts = set().union(*texts.values())
    numbers = {text: as_number(text) for text in distinct_texts if text}
    values = set(numbers.values())
    if None in values:
        return None

    unclear_cell = _find_cell(texts, unclear_numbers(distinct_texts))
    if unclear_cell is not None:
        text = texts[unclear_cell.column][unclear_cell.row]
        raise DataError(
            f"{place(unclear_cell.row)} has {text!r} in {unclear_cell.column!r}, which may be a fraction or over a "
            "thousand. Write all numbers with a decimal point, and with nothing after the thousands."
        )

    empty_cell = _find_cell(texts, {""} & distinct_texts)
    are_unmapped_flags = not are_mapped and values <= {-1, 0, 1}
    are_signs = are_unmapped_flags and values == {-1, 1} and empty_cell is None
    if are_unmapped_flags and not are_signs:
        minus_one_cell = _find_cell(texts, {text for text, number in numbers.items() if number == -1})
        if minus_one_cell is not None or empty_cell is not None:
            raise _unclear_flags_error(minus_one_cell, empty_cell, place)
    if empty_cell is not None:
        raise DataError(empty_cell_message(place(empty_cell.row), empty_cell.column))

    matrix = np.array([list(map(numbers.__getitem__, cells)) for cells in texts.values()], np.float32)
    guesses = []
    if are_signs:
        matrix = matrix.clip(0)
        guesses.append("the values 1 and -1 mean yes and no, and are delivered as 1 and 0")
    return Labels(Targets(np.ascontiguousarray(matrix.T)), list(columns), guesses=guesses)


@dataclass(frozen=True)
class _CellPosition:
    """The column and the row of a cell."""

    column: str
    row: int


def _find_cell(columns: dict[str, list[str]], wanted: set[str]) -> _CellPosition | None:
    """The first cell that holds one of the `wanted` strings, searching column by column."""
    if not wanted:
        return None
    for column, cells in columns.items():
        for row, cell in enumerate(cells):
            if cell in wanted:
                return _CellPosition(column, row)
    return None


def _unclear_flags_error(
    minus_one_cell: _CellPosition | None, empty_cell: _CellPosition | None, place: RowLocator
) -> OptionError:
    """The error for -1 or empty cells among zeros and ones. Its options are the `replace` mappings that settle it."""
    sentences = []
    mappings: list[dict[object, int]] = [{}]
    if minus_one_cell is not None:
        location = place(minus_one_cell.row)
        sentences.append(f"{location} has -1 in {minus_one_cell.column!r}, which may mean no, or uncertain.")
        mappings = [{-1: 0}, {-1: 1}]
    if empty_cell is not None:
        sentences.append(empty_cell_message(place(empty_cell.row), empty_cell.column))
        for mapping in mappings:
            mapping[BLANK] = 0
    sentences.append("To map such values to targets, pass replace={...}.")
    return OptionError(" ".join(sentences), [{"replace": mapping} for mapping in mappings])
