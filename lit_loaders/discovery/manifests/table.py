"""Reads a table file: detects its format and its header, and skips titles and comments."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list, suggestion
from lit_loaders.discovery.manifests.delimiters import IMAGE_SUFFIX, detect_delimiter, spaced_rows
from lit_loaders.labels.cells import as_number
from lit_loaders.labels.decoding import decode_table
from lit_loaders.labels.sheets import read_sheets
from lit_loaders.labels.table import Row, Table, row_width, table_from_rows
from lit_loaders.labels.table_formats import table_from_json, table_from_parquet
from lit_loaders.labels.text_rows import delimited_rows, iterate_lines, sample_lines
from lit_loaders.sources.tree import is_sample_name

# The header and the first file are looked for in this many rows.
_TOP_ROWS = 50


class EmptyTableError(DataError):
    """An error for a table file that has no rows, not even a header."""


@dataclass(frozen=True)
class TableReader:
    """A reader of table files.

    Attributes:
        is_header: Whether a cell is a known name of a column.
        exists: Whether a cell names an existing file.
        sheet: The sheet to read in an .xlsx file. By default it is the only one that lists images.
        encoding: The encoding of a text file. By default it is detected.
        is_sample: If True, only a few hundred rows from all over a text file are read. That suffices to classify it.
    """

    is_header: Callable[[str], bool]
    exists: Callable[[str], bool]
    sheet: str | None = None
    encoding: str | None = None
    is_sample: bool = False

    def read(self, path: str, data: bytes) -> Table:
        if data.startswith(b"PAR1"):
            return table_from_parquet(path, data)
        if data.startswith(b"PK\x03\x04") and b"xl/workbook" in data:
            rows = self._choose_sheet(path, read_sheets(path, data))
            return self._read_rows(path, rows)
        text, notices = decode_table(path, data, self.encoding)
        if path.lower().endswith(("json", "jsonl")) or re.match(r'\s*\{\s*"', text):
            table = table_from_json(path, text, is_image_path=is_sample_name, is_sample=self.is_sample)
        else:
            table = self._read_text(path, text)
        table.text_notices = notices
        return table

    def _read_text(self, path: str, text: str) -> Table:
        if self.is_sample:
            text = sample_lines(text)
        delimiter, lines = detect_delimiter(iterate_lines(path, text), self.is_header)
        if delimiter is not None:
            return self._read_rows(path, delimited_rows(path, lines, delimiter, IMAGE_SUFFIX))
        table = self._read_rows(path, spaced_rows(lines, self.exists))
        table.is_spaced = True
        return table

    def _choose_sheet(self, path: str, sheets: dict[str, list[Row]]) -> list[Row]:
        """The rows of the requested sheet, or else of the only sheet that lists images, or else of the first."""
        if self.sheet is not None:
            if self.sheet not in sheets:
                raise DataError(f"{path} has no sheet {self.sheet!r} with rows in it. {suggestion(self.sheet, sheets)}")
            return sheets[self.sheet]

        names = list(sheets)
        if not names:
            return []
        if len(names) > 1:
            with_images = [name for name in names if self._first_row_with_file(sheets[name][:_TOP_ROWS]) is not None]
            if len(with_images) > 1:
                message = f"{path} lists images in the sheets {format_list(with_images)}. Choose one with sheet=NAME."
                raise OptionError(message, [{"sheet": name} for name in with_images])
            names = with_images or names
        return sheets[names[0]]

    def _read_rows(self, path: str, rows: Iterable[Row]) -> Table:
        filled_rows = ((number, cells) for number, cells in rows if any(cells))
        top = list(itertools.islice(filled_rows, _TOP_ROWS))
        if not top:
            raise EmptyTableError(f"{path} is empty.")

        header, body = self._split_off_header(top, filled_rows)
        table = table_from_rows(path, header, self._data_rows(body, header))
        if header and not any(map(self.is_header, header)):
            text = f"{path}: {header} is taken as the header. If it is a sample, its file is missing."
            table.notices = [Notice.warning("header-guessed", text)]
        return table

    def _split_off_header(self, top: list[Row], rest: Iterable[Row]) -> tuple[list[str] | None, Iterable[Row]]:
        """The header, if the `top` rows have one, and all rows of data. Rows above both are a title, and dropped."""
        top_cells = [cells for _, cells in top]
        first_file = self._first_row_with_file(top)
        header_row = self._known_header_row(top_cells[:first_file])
        if header_row is not None:
            return top_cells[header_row], itertools.chain(top[header_row + 1 :], rest)
        if first_file is None:
            return top_cells[0], itertools.chain(top[1:], rest)

        # Full rows above the first file are either samples whose file is missing, or a header with unusual names.
        start = _start_of_full_rows(top_cells, first_file)
        candidate = top_cells[start]
        if start < first_file and all(as_number(cell) is None for cell in candidate):
            # Unlike a label, a column's name occurs in no other row.
            names = set(candidate) - {""}
            rest = list(rest)
            below = top[start + 1 :] + rest
            if all(names.isdisjoint(cells) for _, cells in below):
                return candidate, below
        return None, itertools.chain(top[start:], rest)

    def _known_header_row(self, rows: list[list[str]]) -> int | None:
        """The position of the fullest row that has a known column name, if there is one."""

        def rank(position: int) -> tuple[int, int]:
            cells = rows[position]
            num_filled = sum(map(bool, cells))
            # In a tie the last row wins. Among comments the first does, because later ones explain the header.
            tie_break = -position if cells[0].startswith("#") else position
            return num_filled, tie_break

        known = [position for position, cells in enumerate(rows) if any(map(self.is_header, cells))]
        return max(known, key=rank, default=None)

    def _data_rows(self, rows: Iterable[Row], header: list[str] | None) -> Iterator[Row]:
        """Yields the rows that are neither comments nor repeats of the header."""
        for number, cells in rows:
            if cells == header:
                continue
            if cells[0].startswith("#") and not self._is_file(cells[0]):
                continue
            yield number, cells

    def _first_row_with_file(self, rows: list[Row]) -> int | None:
        for position, (_, cells) in enumerate(rows):
            if any(self._is_file(cell) for cell in cells if cell):
                return position
        return None

    def _is_file(self, cell: str) -> bool:
        return is_sample_name(cell) or self.exists(cell)


def _start_of_full_rows(rows: list[list[str]], last: int) -> int:
    """The start of the run of rows that ends at `last`, in which none is narrower than that row."""
    width = row_width(rows[last])
    if width == 1:  # in a single column, a title is as wide as a sample
        return last
    start = last
    while start > 0 and row_width(rows[start - 1]) >= width:
        start -= 1
    return start
