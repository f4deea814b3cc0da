"""The sheets of an .xlsx file, as rows of the text that their cells display."""

import datetime
import io
import re
import warnings
from typing import Any

from lit_loaders._base.errors import DataError, import_extra
from lit_loaders.labels.cells import as_text

# A row's number in its sheet, counted from 1, and the text of its cells.
_NumberedRow = tuple[int, list[str]]

_ERROR_TYPE = "e"  # openpyxl's `data_type` of a cell such as #N/A
_ZERO_PADDED_FORMAT = re.compile("0+")  # "0000" displays 7 as 0007


def read_sheets(path: str, data: bytes) -> dict[str, list[_NumberedRow]]:
    """The rows of each sheet, by its title. Empty rows and sheets are left out. A formula gives its saved result."""
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {path}")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and the like, which are not read
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = {sheet.title: _read_rows(sheet) for sheet in workbook.worksheets}
    except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise
        raise DataError(f"{path} is damaged, or is not an .xlsx file: {error}") from None
    return {title: rows for title, rows in sheets.items() if rows}


def _read_rows(sheet: Any) -> list[_NumberedRow]:
    sheet.reset_dimensions()  # some programs declare fewer rows than they write
    rows = []
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = list(map(_displayed_text, cells))
        if any(texts):
            rows.append((number, texts))
    return rows


def _displayed_text(cell: Any) -> str:
    if cell.data_type == _ERROR_TYPE:  # the result of a failed look-up must not become a class
        return ""
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    is_whole_number = type(value) in (int, float) and value % 1 == 0  # isinstance would take a bool too
    if not is_whole_number:
        return as_text(value)
    digits = str(int(value))
    number_format = cell.number_format or ""
    if _ZERO_PADDED_FORMAT.fullmatch(number_format):
        return digits.zfill(len(number_format))
    return digits
