"""One cell of a table, as text or as a number."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lit_loaders._base.text import composed
from lit_loaders.labels.literals import DECIMAL

# The key for an empty cell in a `replace` mapping, since Hydra cannot write an empty key.
BLANK = "blank"

# A function from a row's index to its location for messages, such as "labels.csv, row 3".
RowLocator = Callable[[int], str]

_INVISIBLE_CHARACTERS = "\u200b\ufeff"  # the zero-width space and the byte order mark
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}")
_TRUTH_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def as_text(cell: Any) -> str:
    """A cell as a stripped string with composed accents. None and NaN give the empty string."""
    if cell is None:
        return ""
    if isinstance(cell, float | np.floating) and math.isnan(cell):
        return ""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return composed(text.strip().strip(_INVISIBLE_CHARACTERS))


def as_number(cell: Any) -> float | None:
    """A cell as a number, or None. It may have a decimal comma, or be one of true, false, yes and no."""
    text = as_text(cell).lower()
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if DECIMAL.fullmatch(text):
        return float(text)
    return _TRUTH_VALUES.get(text)


def unclear_numbers(texts: set[str]) -> set[str]:
    """Those of some numbers whose comma or point may stand after the thousands, judging by the others."""
    with_comma = {text for text in texts if "," in text}
    if not with_comma:
        return set()
    with_point = {text for text in texts if "." in text}
    unclear = {text for text in with_comma | with_point if _THOUSANDS.fullmatch(text)}
    if with_comma <= unclear:  # no comma is surely a decimal one
        return with_comma
    if with_point:
        return unclear
    return set()


def replaced(cells: Sequence[Any], mapping: dict[Any, Any]) -> list[Any]:
    """The cells, with each that is a key of `mapping` changed to its value. Numbers match however they are written."""
    replacements = {_match_key(old): new for old, new in mapping.items()}
    if BLANK in replacements:
        replacements.setdefault("", replacements[BLANK])
    return [replacements.get(_match_key(cell), cell) for cell in cells]


def _match_key(cell: Any) -> float | str:
    text = as_text(cell)
    if DECIMAL.fullmatch(text):
        return float(text)
    return text


def empty_cell_message(location: str, column: str) -> str:
    return f"{location} has an empty {column!r}. Fill it in, or remove the row."
