"""A table as named columns, and the functions that build one from rows or records."""

import array
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders.labels.cells import as_text
from lit_loaders.labels.column import Labels

# A row's number in its file, and its cells. It is a plain tuple for speed, since a file may have millions.
Row = tuple[int, list[str]]


@dataclass
class Table:
    """The columns of a manifest.

    Attributes:
        origin: The table's name in messages. For a file, it is the path.
        columns: The cells of each column, by the column's name.
        row_numbers: The number of each row in its file, for messages.
        notices: Warnings about how the table was read.
        has_header: False if the columns have default names, such as "column 1".
        is_file: False for a DataFrame or a list.
        is_spaced: True for a text file without a delimiter, whose last column holds the rest of each line.
        labels: The labels of the column "label", if the format itself lists and orders the classes.
        text_notices: Warnings about its encoding, which may also explain why a file is not found.
    """

    origin: str
    columns: dict[str, list[Any]]
    row_numbers: Sequence[int]
    notices: Sequence[Notice] = ()
    has_header: bool = True
    is_file: bool = True
    is_spaced: bool = False
    labels: Labels | None = None
    text_notices: Sequence[Notice] = ()

    @property
    def num_rows(self) -> int:
        return len(self.row_numbers)

    def texts(self, column: str) -> list[str]:
        """The cells of a column as text."""
        return [as_text(cell) for cell in self.columns[column]]

    def place(self, row: int) -> str:
        """The location of a row for messages, such as "train.csv, row 7". `row` is an index into the columns."""
        return f"{self.origin}, row {self.row_numbers[row]}"


def table_from_records(origin: str, records: list[dict[str, Any]], row_numbers: Sequence[int]) -> Table:
    """A table with a column for each key of any record. A record that lacks a key has None there."""
    names = dict.fromkeys(itertools.chain.from_iterable(records))
    columns = {}
    for name in names:
        columns[name] = [record.get(name) for record in records]
    return Table(origin, columns, row_numbers)


def table_from_rows(origin: str, header: list[str] | None, rows: Iterable[Row]) -> Table:
    """A table that is as wide as the header, or else as the first row. Shorter rows are padded with empty cells.

    The rows are taken one at a time, because a list of them would need several times the memory of the columns.
    """
    row_numbers = array.array("q")
    columns: list[list[str]] = []
    if header is not None:
        columns = [[] for _ in header]

    for number, cells in rows:
        if not columns:
            columns = [[] for _ in range(row_width(cells))]
        if any(cells[len(columns) :]):
            raise DataError(
                f"{origin}, row {number} has {row_width(cells)} cells, where {len(columns)} were expected. "
                "A cell that holds the delimiter needs quotes."
            )
        row_numbers.append(number)
        padded = itertools.chain(cells, itertools.repeat(""))
        for column, cell in zip(columns, padded, strict=False):
            column.append(cell)

    names = header or default_column_names(len(columns))
    return Table(origin, name_columns(origin, names, columns), row_numbers, has_header=header is not None)


def row_width(cells: list[str]) -> int:
    """The number of cells up to the last one that is not empty."""
    return max(position for position, cell in enumerate(cells) if cell) + 1


def default_column_names(count: int) -> list[str]:
    return [f"column {number}" for number in range(1, count + 1)]


def name_columns(origin: str, names: list[str], columns: list[list[Any]]) -> dict[str, list[Any]]:
    """Pairs the columns with their names, and drops those that have neither a real name nor any content."""
    named: dict[str, list[Any]] = {}
    for position, (name, cells) in enumerate(zip(names, columns, strict=True)):
        name = name.strip() or f"Unnamed: {position}"  # as in pandas
        has_default_name = name.startswith(("Unnamed: ", "column "))
        if has_default_name and not any(map(as_text, cells)):
            continue
        if name in named:
            raise DataError(f"{origin} has two columns named {name!r}. Rename one.")
        named[name] = cells
    return named
