"""The sheets of an .xlsx file, as rows of the text that their cells show."""

import datetime
import io
import re
import warnings
from typing import Any

from lit_loaders._base.errors import DataError, import_extra
from lit_loaders.labels.cells import as_text


def read_sheets(path: str, data: bytes) -> dict[str, list[tuple[int, list[str]]]]:
    """The numbered rows of each sheet that is not empty. A formula gives its saved result."""
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {path}")
    sheets = {}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and the like, which are not read
            for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs declare fewer rows than they write
                rows = [(number, list(map(_shown, cells))) for number, cells in enumerate(sheet.iter_rows(), 1)]
                sheets[sheet.title] = [row for row in rows if any(row[1])]
    except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise
        raise DataError(f"{path} is damaged, or is no .xlsx file: {error}") from None
    return {name: rows for name, rows in sheets.items() if rows}


def _shown(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":  # such as the #N/A of a failed look-up, which must not become a class
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and value % 1 == 0:
        is_padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return as_text(value)
