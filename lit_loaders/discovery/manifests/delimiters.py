"""Detects the delimiter of a text table, and splits the lines of one that has only spaces."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lit_loaders.labels.cells import as_text
from lit_loaders.labels.table import Row, Table, default_column_names, name_columns
from lit_loaders.labels.text_rows import DELIMITERS, TOP_LINES, csv_reader
from lit_loaders.sources.tree import ARRAY_SUFFIXES, IMAGE_SUFFIXES, is_sample_name

IMAGE_SUFFIX = re.compile("|".join(map(re.escape, [*IMAGE_SUFFIXES, *ARRAY_SUFFIXES])), re.IGNORECASE)
# A line of a Caffe list: a path, which may hold spaces, and perhaps labels.
_CAFFE_LINE = re.compile(rf"(?P<path>.*?(?:{IMAGE_SUFFIX.pattern}))(?:\s+(?P<rest>.*))?", re.IGNORECASE)
_QUOTED_PATH_LINE = re.compile(r'"(?P<path>[^"]*)"(?:\s+(?P<rest>.*))?')
_NUMBER_FIRST_LINE = re.compile(r"(?P<number>-?\d+)\s+(?P<path>.+)")
_EXCEL_HINT = re.compile(r'"?sep=(?P<delimiter>.)"?\n')
_HEADER_ROWS = 20


class _Score(NamedTuple):
    """How well a delimiter fits some lines. Scores compare field by field.

    Attributes:
        finds_header: Whether splitting gives a known column name.
        split_share: The share of the lines that it splits, or 1 if it finds a header.
        regularity: The number of rows with a bare image name, plus the number of rows of the commonest length.
    """

    finds_header: bool = False
    split_share: float = 0
    regularity: int = 0


def detect_delimiter(lines: Iterator[str], is_header: Callable[[str], bool]) -> tuple[str | None, Iterator[str]]:
    """The delimiter, or None for spaces, and a new iterator over all the lines."""
    top = list(itertools.islice(lines, TOP_LINES))
    hint = _EXCEL_HINT.fullmatch(top[0]) if top else None
    if hint:
        top[0] = ""  # blanked, not removed, to keep the row numbers
        return hint["delimiter"], itertools.chain(top, lines)
    delimiter = _best_delimiter([line for line in top if line.strip()], is_header)
    return delimiter, itertools.chain(top, lines)


def _best_delimiter(lines: list[str], is_header: Callable[[str], bool]) -> str | None:
    scores = {delimiter: _score(lines, delimiter, is_header) for delimiter in DELIMITERS}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    if scores[best].split_share <= 0.5:
        return None
    # In `a.jpg 3,7` the comma belongs to the label.
    if not scores[best].finds_header and all(_has_label_before(best, line) for line in lines):
        return None
    return best


def _score(lines: list[str], delimiter: str, is_header: Callable[[str], bool]) -> _Score:
    try:
        rows = list(csv_reader(lines, delimiter))
    except csv.Error:
        return _Score()
    split_rows = [row for row in rows if len(row) > 1]
    if not split_rows:
        return _Score()

    top_cells = itertools.chain.from_iterable(split_rows[:_HEADER_ROWS])
    finds_header = any(map(is_header, top_cells))
    split_share = 1 if finds_header else len(split_rows) / len(rows)
    num_with_image = sum(any(map(_is_bare_image_name, row)) for row in split_rows)
    num_of_same_length = max(Counter(map(len, split_rows)).values())
    return _Score(finds_header, split_share, num_with_image + num_of_same_length)


def _has_label_before(delimiter: str, line: str) -> bool:
    """Whether a line's first cell is a path, a space and a label."""
    first_cell = line.partition(delimiter)[0]
    match = _CAFFE_LINE.fullmatch(first_cell.strip())
    return match is not None and bool(match["rest"])


def _is_bare_image_name(cell: str) -> bool:
    match = _CAFFE_LINE.fullmatch(cell.strip())
    return match is not None and not match["rest"] and not re.search("[\t;|]", cell)


def spaced_rows(lines: Iterator[str], exists: Callable[[str], bool]) -> Iterator[Row]:
    """Yields the rows of a table without a delimiter, whose lines are `path rest` or `number path`."""
    top = list(itertools.islice(lines, TOP_LINES))
    is_number_first = _is_number_first(top, exists)
    for number, line in enumerate(itertools.chain(top, lines), 1):
        if line == "\n":
            continue
        match = _NUMBER_FIRST_LINE.match(line) if is_number_first else None
        if match:
            yield number, [as_text(match["number"]), as_text(match["path"])]
        else:
            yield number, _split_after_path(line.strip())


def _is_number_first(lines: list[str], exists: Callable[[str], bool]) -> bool:
    """Whether the last line is `number path`, and not the name of a file such as "1 cat.jpg"."""
    filled_lines = [line.strip() for line in lines if line.strip()]
    if not filled_lines:
        return False
    match = _NUMBER_FIRST_LINE.match(filled_lines[-1])
    if match is None:
        return False
    return is_sample_name(match["path"]) and exists(match["path"]) and not exists(match.group())


def _split_after_path(line: str) -> list[str]:
    match = _QUOTED_PATH_LINE.fullmatch(line) or _CAFFE_LINE.fullmatch(line)
    cells: Sequence[str | None] = match.groups() if match else line.split(maxsplit=1)
    return [as_text(cell).strip('"') for cell in cells if cell]


def split_last_column(table: Table) -> Table | None:
    """A table without a delimiter, with a column for each word after the path.

    Returns None for any other table, and unless all rows have the same number of words, and at least two.
    """
    if not table.is_spaced or len(table.columns) != 2:
        return None
    first_name, last_name = table.columns
    rows = [cell.split() for cell in table.columns[last_name]]
    num_words = len(rows[0])
    if num_words < 2 or any(len(row) != num_words for row in rows):
        return None

    num_columns = num_words + 1
    notices = table.notices
    header = [first_name, *last_name.split()] if table.has_header else []
    if len(header) == num_words:
        # It names only the attributes, as CelebA's header does. So it cannot be a sample, and needs no warning.
        header = ["path", *header]
        notices = ()
    if first_name.startswith("#"):  # a comment may go on after the names
        header = header[:num_columns]

    has_header = len(header) == num_columns
    names = header if has_header else default_column_names(num_columns)
    word_columns = [list(words) for words in zip(*rows, strict=True)]
    columns = name_columns(table.origin, names, [table.columns[first_name], *word_columns])
    return Table(table.origin, columns, table.row_numbers, notices, has_header)
