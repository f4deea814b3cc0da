"""Splits the text of a table into lines, and the lines into cells at a known delimiter."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lit_loaders._base.errors import DataError
from lit_loaders.labels.cells import as_text
from lit_loaders.labels.limits import MAX_CELL_CHARACTERS
from lit_loaders.labels.table import Row

DELIMITERS = "\t,;|"
# A sample of a text has this many lines from its top, and about this many from the rest.
TOP_LINES = 200
_SPREAD_LINES = 400
# Python 3.10's csv module refuses NUL, so NUL is swapped for a character that no decoded text holds.
_NUL_STAND_IN = "\udc00"


def sample_lines(text: str) -> str:
    """Keeps the first lines, the last, and some at even distances. The others are blanked, to keep the row numbers."""
    lines = _with_unix_newlines(text).rstrip("\n").split("\n")
    if len(lines) <= TOP_LINES + _SPREAD_LINES:
        return text

    kept = [""] * len(lines)
    kept[:TOP_LINES] = lines[:TOP_LINES]
    step = len(lines) // _SPREAD_LINES
    kept[::step] = lines[::step]
    kept[-1] = lines[-1]

    # An odd number of quotes means a cell of several lines, which blanking would cut.
    if any(line.count('"') % 2 for line in kept if line):
        return text
    return "\n".join(kept)


def iterate_lines(path: str, text: str) -> Iterator[str]:
    """Yields each line with its newline. Raises a DataError at a cell that is too long."""
    for number, match in enumerate(re.finditer(r"[^\n]*\n|[^\n]+", _with_unix_newlines(text)), 1):
        line = match[0]
        if len(line) > MAX_CELL_CHARACTERS:
            _check_cell_lengths(path, number, line)
        yield line


def _with_unix_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def _check_cell_lengths(path: str, row_number: int, line: str) -> None:
    cells = re.split(f"[{DELIMITERS}]", line)
    longest = max(map(len, cells))
    if longest > MAX_CELL_CHARACTERS:
        raise DataError(
            f"{path}, row {row_number} has a cell of {longest:,} characters; the limit is {MAX_CELL_CHARACTERS:,}."
        )


def csv_reader(lines: Iterable[str], delimiter: str) -> Any:
    """A `csv.reader` that accepts NULs. Its cells hold a stand-in for each."""
    without_nuls = (line.replace("\0", _NUL_STAND_IN) for line in lines)
    return csv.reader(without_nuls, delimiter=delimiter, skipinitialspace=True)


def delimited_rows(path: str, lines: Iterable[str], delimiter: str, image_suffix: re.Pattern[str]) -> Iterator[Row]:
    """Yields the rows one at a time, each with the number of its first line.

    A quoted cell may span several lines. If `image_suffix` occurs in the later ones, they are taken for rows that an
    unclosed quote has swallowed, and a DataError is raised.
    """
    reader = csv_reader(lines, delimiter)
    first_line = 1
    try:
        for cells in reader:
            if reader.line_num > first_line:
                later_lines = "".join(cells).partition("\n")[2]
                if image_suffix.search(later_lines):
                    raise csv.Error("a quote that opens here swallows the rows below")
            yield first_line, [as_text(cell.replace(_NUL_STAND_IN, "\0")) for cell in cells]
            first_line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, row {first_line}: {error}") from None
