"""Readers for the tables whose columns need no detection: DataFrames, lists, Parquet and JSON."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

from lit_loaders._base.errors import DataError
from lit_loaders.labels.coco import is_coco, read_coco
from lit_loaders.labels.table import Table, name_columns, table_from_records
from lit_loaders.labels.text_rows import sample_lines


def table_from_object(data: Any) -> Table:
    """Reads a DataFrame, or a list of paths, of (path, label) pairs or of dicts. Rows count from 0."""
    if hasattr(data, "columns"):
        return _table_from_data_frame(data)
    return _table_from_list(data)


def _table_from_data_frame(frame: Any) -> Table:
    origin = "the DataFrame"
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    cells = frame.astype(object).where(frame.notna(), None)
    names = [str(name) for name in frame.columns]
    columns = [cells.iloc[:, position].tolist() for position in range(len(names))]
    return Table(origin, name_columns(origin, names, columns), range(len(frame)), is_file=False)


def _table_from_list(rows: Iterable[Any]) -> Table:
    origin = "the list"
    records = []
    for number, row in enumerate(rows):
        if isinstance(row, dict):
            records.append(row)
        elif not isinstance(row, list | tuple):
            records.append({"path": row})
        elif len(row) in (1, 2):
            records.append(dict(zip(("path", "label"), row, strict=False)))
        else:
            raise DataError(f"{origin}, row {number} has {len(row)} members, where (path, label) was expected.")
    table = table_from_records(origin, records, range(len(records)))
    return dataclasses.replace(table, is_file=False)


def table_from_parquet(path: str, data: bytes) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        arrow_table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        columns = [column.to_pylist() for column in arrow_table.columns]
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} is a damaged Parquet file: {error}") from None
    return Table(path, name_columns(path, arrow_table.column_names, columns), _numbers_from_one(arrow_table))


def table_from_json(path: str, text: str, *, is_image_path: Callable[[str], bool], is_sample: bool) -> Table:
    """Reads an array of objects, COCO-style JSON, one object that maps paths to labels, or JSON Lines.

    With `is_sample`, only a sample of the lines of a JSON Lines file is read.
    """
    if text.lstrip().startswith("["):
        records = _parse_json(path, 1, text)
        return _table_from_objects(path, records, _numbers_from_one(records))

    document = _parse_single_object(text)
    if is_coco(document):
        images, labels = read_coco(path, document)
        table = table_from_records(path, images, _numbers_from_one(images))
        return dataclasses.replace(table, labels=labels)
    if document and all(map(is_image_path, document)):
        columns = {"path": list(document), "label": list(document.values())}
        return Table(path, columns, _numbers_from_one(document))

    if is_sample:
        text = sample_lines(text)
    return _table_from_json_lines(path, text)


def _parse_single_object(text: str) -> dict[str, Any]:
    """The JSON object that makes up the whole text, or an empty dict if there is none."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):  # JSON Lines fails at its second line
        return {}
    return document if isinstance(document, dict) else {}


def _table_from_json_lines(path: str, text: str) -> Table:
    records = []
    row_numbers = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line.strip():
            records.append(_parse_json(path, number, line))
            row_numbers.append(number)
    return _table_from_objects(path, records, row_numbers)


def _parse_json(path: str, row_number: int, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise DataError(f"{path}, row {row_number} is not valid JSON: {error}") from None
    except RecursionError:
        raise DataError(f"{path}, row {row_number} is nested too deeply for a manifest.") from None


def _table_from_objects(path: str, records: list[Any], row_numbers: Sequence[int]) -> Table:
    for number, record in zip(row_numbers, records, strict=True):
        if not isinstance(record, dict):
            raise DataError(f'{path}, row {number} must be an object such as {{"path": "1.jpg", "label": "cat"}}.')
    return table_from_records(path, records, row_numbers)


def _numbers_from_one(rows: Sized) -> range:
    return range(1, len(rows) + 1)
