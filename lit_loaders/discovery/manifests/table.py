"""CSV, TSV, JSON, Parquet, spreadsheets, DataFrames and lists, as columns with row numbers."""

import array
import codecs
import contextlib
import csv
import dataclasses
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import listing, suggestion
from lit_loaders.labels.cells import Labels, as_number, as_text
from lit_loaders.labels.coco import is_coco, read_coco
from lit_loaders.labels.limits import MOST_CELL_CHARACTERS
from lit_loaders.labels.sheets import read_sheets
from lit_loaders.sources.tree import ARRAY_SUFFIXES, IMAGE_SUFFIXES, is_sample_name

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".jsonl", ".ndjson", ".json")
SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".pq", ".xlsx", ".xlsm")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_IMAGE_SUFFIX = re.compile("|".join(map(re.escape, [*IMAGE_SUFFIXES, *ARRAY_SUFFIXES])), re.IGNORECASE)
_CAFFE_LINE = re.compile(rf"(.*?(?:{_IMAGE_SUFFIX.pattern}))(?:\s+(.*))?", re.IGNORECASE)
_NUMBER_FIRST = re.compile(r"(-?\d+)\s+(.+)")
_SPREAD_LINES = 400
_SAMPLE_LINES = 200
_TITLE_ROWS = 50
_DATA_FRAME, _LIST = "the DataFrame", "the list"
# Python 3.10's csv refuses NUL, so it gets a character that no decoded text holds.
_NUL = "\udc00"

Row = tuple[int, list[str]]


@dataclass
class Table:
    """The columns of a manifest. `numbers` has the number of each row in its file, for messages.

    In a table that `is_spaced`, the last column is the rest of each line. `labels` are those of the column "label",
    where the format itself lists and orders the classes.
    """

    origin: str
    columns: dict[str, list[Any]]
    numbers: Sequence[int]
    notices: Sequence[Notice] = ()
    has_header: bool = True
    is_spaced: bool = False
    labels: Labels | None = None

    @property
    def is_file(self) -> bool:
        return self.origin not in (_DATA_FRAME, _LIST)

    def place(self, row: int) -> str:
        return f"{self.origin}, row {self.numbers[row]}"

    def spread_out(self) -> "Table | None":
        """The table with a column for each word of its last one, if every row has the same number of them."""
        if not self.is_spaced or len(self.columns) != 2:
            return None
        (first, paths), (last, rests) = self.columns.items()
        rows = [rest.split() for rest in rests]
        if len(counts := set(map(len, rows))) > 1 or (count := counts.pop()) < 2:
            return None
        header = [first, *last.split()] if self.has_header else []
        notices = self.notices
        if len(header) == count:  # it names only the attributes, as CelebA's does, so it cannot be a sample
            header, notices = ["path", *header], ()
        header = header[: count + 1] if first.startswith("#") else header  # a comment may go on
        names = header if len(header) == count + 1 else [f"column {number + 1}" for number in range(count + 1)]
        columns = _named(self.origin, names, [paths, *map(list, zip(*rows, strict=True))])
        return Table(self.origin, columns, self.numbers, notices, names is header)


@dataclass(frozen=True)
class TableReader:
    """A reader of table files, which tells the header from the samples by what their cells are.

    With `is_sample`, only some hundred rows from all over a text file are read, which is enough to see what it is.
    """

    is_header: Callable[[str], bool]
    exists: Callable[[str], bool]
    sheet: str | None = None
    is_sample: bool = False

    def is_file(self, cell: str) -> bool:
        return is_sample_name(cell) or self.exists(cell)

    def read(self, path: str, data: bytes) -> Table:
        if data[:4] == b"PAR1":
            return _of_parquet(path, data)
        if data[:4] == b"PK\x03\x04" and b"xl/workbook" in data:
            return self._of_sheet(path, read_sheets(path, data))
        text = _decode(path, data)
        if path.lower().endswith(("json", "jsonl")) or re.match(r'\s*\{\s*"', text):
            return _of_json(path, text, self.is_sample)
        delimiter, lines = _delimited(path, _spread(text) if self.is_sample else text, self.is_header)
        rows = _split_rows(path, lines, delimiter) if delimiter else _spaced_rows(lines, self.exists)
        return dataclasses.replace(_of_rows(path, rows, self.is_header, self.is_file), is_spaced=not delimiter)

    def _of_sheet(self, path: str, sheets: dict[str, list[Row]]) -> Table:
        if self.sheet is not None and self.sheet not in sheets:
            raise DataError(f"{path} has no sheet {self.sheet!r} with rows in it. {suggestion(self.sheet, sheets)}")
        names = list(sheets) if self.sheet is None else [self.sheet]
        if len(names) > 1:
            tops = {name: (cell for _, cells in sheets[name][:_TITLE_ROWS] for cell in cells if cell) for name in names}
            names = [name for name, cells in tops.items() if any(map(self.is_file, cells))] or names[:1]
        if len(names) > 1:
            message = f"{path} lists images in the sheets {listing(names)}. Choose one with sheet=NAME."
            raise OptionError(message, [{"sheet": name} for name in names])
        return _of_rows(path, iter(sheets[names[0]] if names else []), self.is_header, self.is_file)


def table_of_object(data: Any) -> Table:
    """A DataFrame, or a list of paths, of (path, label) pairs or of dicts. Rows count from 0."""
    if hasattr(data, "columns"):
        frame = data.reset_index() if data.index.name is not None and data.index.name not in data.columns else data
        cells = frame.astype(object).where(frame.notna(), None)
        columns = [cells.iloc[:, position].tolist() for position in range(len(frame.columns))]
        return Table(_DATA_FRAME, _named(_DATA_FRAME, list(map(str, frame.columns)), columns), range(len(frame)))
    records = []
    for number, row in enumerate(data):
        pair = row if isinstance(row, list | tuple) else [row]
        if len(pair) not in (1, 2):
            raise DataError(f"the list, row {number} has {len(pair)} members, where (path, label) was expected.")
        records.append(row if isinstance(row, dict) else dict(zip(("path", "label"), pair, strict=False)))
    return _of_records(_LIST, records, range(len(records)))


def _of_parquet(path: str, data: bytes) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        columns = [column.to_pylist() for column in table.columns]
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} is a damaged Parquet file: {error}") from None
    return Table(path, _named(path, table.column_names, columns), range(1, len(table) + 1))


def _spread(text: str) -> str:
    """The first lines, the last, and some at even distances. The others are left blank, so rows keep their numbers."""
    lines = re.sub(r"\r\n?", "\n", text).rstrip("\n").split("\n")
    if len(lines) <= _SAMPLE_LINES + _SPREAD_LINES:
        return text
    kept = lines[:_SAMPLE_LINES] + [""] * (len(lines) - _SAMPLE_LINES)
    for number in [*range(0, len(lines), len(lines) // _SPREAD_LINES), -1]:
        kept[number] = lines[number]
    return text if any(line.count('"') % 2 for line in kept if line) else "\n".join(kept)  # a cell of several lines


def _decode(path: str, data: bytes) -> str:
    if data[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or data[:2] == b"\x1f\x8b":
        raise DataError(f"{path} is compressed, or is a spreadsheet but no .xlsx file. Save it as plain CSV.")
    encodings = [encoding for mark, encoding in _MARKS if data.startswith(mark)][:1]
    if not encodings and data[:400].count(0) > len(data[:400]) // 4:
        encodings = ["utf-16-le" if data[1:400:2].count(0) > data[:400:2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if encoding == "cp1252" and re.search("[ÃÂ][\x80-\xbf]", text):
            break  # partly UTF-8: one label would become two
        return text.replace("\ufeff", "").rstrip("\x1a\0")
    raise DataError(f"{path} is not wholly in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _of_json(path: str, text: str, is_sample: bool) -> Table:
    whole, document = text.lstrip().startswith("["), None
    with contextlib.suppress(ValueError, RecursionError):  # JSON Lines fails at its second line
        document = None if whole else json.loads(text)
    if isinstance(document, dict) and is_coco(document):
        images, labels = read_coco(path, document)
        return dataclasses.replace(_of_records(path, images, range(1, len(images) + 1)), labels=labels)
    if isinstance(document, dict) and document and all(map(is_sample_name, document)):
        return Table(path, {"path": list(document), "label": list(document.values())}, range(1, len(document) + 1))
    text = _spread(text) if is_sample and not whole else text
    lines = [(1, text)] if whole else [pair for pair in enumerate(re.split(r"\r\n?|\n", text), 1) if pair[1].strip()]
    records = []
    for number, line in lines:
        try:
            records.append(json.loads(line))
        except ValueError as error:
            raise DataError(f"{path}, row {number} is not valid JSON: {error}") from None
        except RecursionError:
            raise DataError(f"{path}, row {number} is nested too deeply for a manifest.") from None
    records = records[0] if whole else records
    numbers = range(1, len(records) + 1) if whole else [number for number, _ in lines]
    for number, record in zip(numbers, records, strict=True):
        if not isinstance(record, dict):
            raise DataError(f'{path}, row {number} must be an object such as {{"path": "1.jpg", "label": "cat"}}.')
    return _of_records(path, records, numbers)


def _of_records(origin: str, records: list[dict[str, Any]], numbers: Sequence[int]) -> Table:
    names = dict.fromkeys(name for record in records for name in record)
    return Table(origin, {name: [record.get(name) for record in records] for name in names}, numbers)


def _lines(path: str, text: str) -> Iterator[str]:
    for number, found in enumerate(re.finditer(r"[^\n]*\n|[^\n]+", re.sub(r"\r\n?", "\n", text)), 1):
        line = found[0]
        longest = max(map(len, re.split("[\t,;|]", line))) if len(line) > MOST_CELL_CHARACTERS else 0
        if longest > MOST_CELL_CHARACTERS:
            raise DataError(
                f"{path}, row {number} has a cell of {longest:,} characters; the limit is {MOST_CELL_CHARACTERS:,}."
            )
        yield line


def _delimited(path: str, text: str, is_header: Callable[[str], bool]) -> tuple[str, Iterator[str]]:
    """The delimiter, which is empty for spaces, and the lines."""
    rest = _lines(path, text)
    top = list(itertools.islice(rest, _SAMPLE_LINES))
    if top and (hint := re.fullmatch(r'"?sep=(.)"?\n', top[0])):
        top[0], delimiter = "", hint[1]
    else:
        sample = [line for line in top if line.strip()]
        scores = {mark: _fit(sample, mark, is_header) for mark in "\t,;|"}
        delimiter = max(scores, key=scores.__getitem__) if max(scores.values())[1] > 0.5 else ""
        # In `a.jpg 3,7` the comma belongs to the label.
        if delimiter and not scores[delimiter][0] and all(_is_caffe(line, delimiter) for line in sample):
            delimiter = ""
    return delimiter, itertools.chain(top, rest)


def _spaced_rows(lines: Iterator[str], exists: Callable[[str], bool]) -> Iterator[Row]:
    """Rows of `path rest`, or of `number path` where that, and not the whole line, names a file."""
    top = list(itertools.islice(lines, _SAMPLE_LINES))
    last = _NUMBER_FIRST.match(next((line.strip() for line in reversed(top) if line.strip()), ""))
    is_number_first = last and is_sample_name(last[2]) and exists(last[2]) and not exists(last[0])
    for number, line in enumerate(itertools.chain(top, lines), 1):
        if line != "\n":
            found = _NUMBER_FIRST.match(line) if is_number_first else None
            yield number, list(map(as_text, found.groups())) if found else _split_on_space(line.strip())


def _split_rows(path: str, lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    """The rows, one at a time: a list of them all would take several times the memory of the columns."""
    reader, start = _csv_reader(lines, delimiter), 1
    try:
        for cells in reader:
            if reader.line_num > start and _IMAGE_SUFFIX.search("".join(cells).partition("\n")[2]):
                raise csv.Error("a quote that opens here swallows the rows below")
            yield start, [as_text(cell.replace(_NUL, "\0")) for cell in cells]
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, row {start}: {error}") from None


def _csv_reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader((line.replace("\0", _NUL) for line in lines), delimiter=delimiter, skipinitialspace=True)


def _is_caffe(line: str, delimiter: str) -> bool:
    found = _CAFFE_LINE.fullmatch(line.split(delimiter)[0].strip())
    return bool(found and found[2])


def _fit(lines: list[str], delimiter: str, is_header: Callable[[str], bool]) -> tuple[bool, float, int]:
    """How well a delimiter explains the lines: it finds a header, it splits most lines, and evenly."""
    try:
        rows = list(_csv_reader(lines, delimiter))
    except csv.Error:
        return False, 0, 0
    split = [row for row in rows if len(row) > 1]
    if not split:
        return False, 0, 0
    has_header = any(is_header(cell) for row in split[:20] for cell in row)
    clean_names = sum(any(_is_bare_image_name(cell) for cell in row) for row in split)
    evenness = Counter(map(len, split)).most_common(1)[0][1]
    return has_header, 1 if has_header else len(split) / len(rows), clean_names + evenness


def _is_bare_image_name(cell: str) -> bool:
    found = _CAFFE_LINE.fullmatch(cell.strip())
    return bool(found and not found[2] and not re.search("[\t;|]", cell))


def _split_on_space(line: str) -> list[str]:
    if quoted := re.fullmatch(r'"([^"]*)"(?:\s+(.*))?', line):
        cells: Sequence[str | None] = quoted.groups()
    else:
        cells = found.groups() if (found := _CAFFE_LINE.fullmatch(line)) else line.split(maxsplit=1)
    return [as_text(cell).strip('"') for cell in cells if cell]


def _of_rows(path: str, rows: Iterator[Row], is_header: Callable[[str], bool], is_file: Callable[[str], bool]) -> Table:
    rows = (row for row in rows if any(row[1]))
    top = list(itertools.islice(rows, _TITLE_ROWS))
    if not top:
        raise DataError(f"{path} is empty.")
    header, data = _find_header(top, rows, is_header, is_file)
    numbers = array.array("q")
    columns: list[list[str]] = [[] for _ in header or ()]
    for number, cells in data:
        if cells == header or _is_comment(cells, is_file):
            continue
        columns = columns or [[] for _ in range(_filled(cells))]
        if any(cells[len(columns) :]):
            raise DataError(
                f"{path}, row {number} has {_filled(cells)} cells, where {len(columns)} were expected. "
                "A cell that holds the delimiter needs quotes."
            )
        numbers.append(number)
        for column, cell in zip(columns, itertools.chain(cells, itertools.repeat("")), strict=False):
            column.append(cell)
    names = header or [f"column {position + 1}" for position in range(len(columns))]
    guessed = header and not any(map(is_header, header))
    notices = (
        [
            Notice.warning(
                "header-guessed", f"{path}: {header} is taken as the header. If it is a sample, its file is missing."
            )
        ]
        if guessed
        else []
    )
    return Table(path, _named(path, names, columns), numbers, notices, header is not None)


def _is_comment(cells: list[str], is_file: Callable[[str], bool]) -> bool:
    return cells[0].startswith("#") and not is_file(cells[0])


def _filled(cells: list[str]) -> int:
    return max(position for position, cell in enumerate(cells) if cell) + 1


def _find_header(
    rows: list[Row], rest: Iterable[Row], is_header: Callable[[str], bool], is_file: Callable[[str], bool]
) -> tuple[list[str] | None, Iterable[Row]]:
    """The header, if the first `rows` have one, and all data rows. What stands above both is a title."""
    top = [cells for _, cells in rows]
    first = next((row for row, cells in enumerate(top) if any(map(is_file, filter(None, cells)))), None)
    known = [row for row, cells in enumerate(top[:first]) if any(map(is_header, cells))]
    if known or first is None:
        # Below a header that is a comment, further comments explain it.
        row = max(known, key=lambda row: (sum(map(bool, top[row])), -row if top[row][0][:1] == "#" else row), default=0)
        return top[row], itertools.chain(rows[row + 1 :], rest)
    # Full rows above the first file are data with a missing file, or a header with unusual names.
    start = first
    while start and _filled(top[start - 1]) >= _filled(top[first]) > 1:
        start -= 1
    if start < first and all(as_number(cell) is None for cell in top[start]):
        rest, names = list(rest), set(filter(None, top[start]))
        below = rows[start + 1 :] + rest
        if all(names.isdisjoint(cells) for _, cells in below):
            return top[start], below
    return None, itertools.chain(rows[start:], rest)


def _named(origin: str, names: list[str], columns: list[list[Any]]) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    for position, (name, cells) in enumerate(zip(names, columns, strict=True)):
        name = name.strip() or f"Unnamed: {position}"
        if name.startswith(("Unnamed: ", "column ")) and not any(map(as_text, cells)):
            continue
        if name in named:
            raise DataError(f"{origin} has two columns named {name!r}. Rename one.")
        named[name] = cells
    return named
