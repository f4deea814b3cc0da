"""Looks up a table's columns by name, ignoring letter case and punctuation."""

import re
from collections.abc import Sequence

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.text import format_list, suggestion
from lit_loaders.labels.table import Table

_MAX_NAMES_SHOWN = 30


def key_of(name: str) -> str:
    """A column's name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def matching_columns(table: Table, pattern: re.Pattern[str]) -> list[str]:
    """The names of the columns whose keys match one of the vocabulary's patterns."""
    return [name for name in table.columns if key_of(name) and pattern.fullmatch(key_of(name))]


def named_column(table: Table, wanted: str | int) -> str:
    """The column of this name, however it is spelled, or else of this number, counted from 1."""
    text = str(wanted)
    if text in table.columns:
        return text

    names = list(table.columns)
    matches = [name for name in names if key_of(name) == key_of(text)]
    if len(matches) == 1:
        return matches[0]
    if not matches and text.isdigit() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]

    hint = " Numbers count the columns from 1." if text.isdigit() else ""
    raise DataError(f"{table.origin} has no column {wanted!r}.{hint} {suggestion(text, names)}")


def ambiguous_column_error(table: Table, role: str, candidates: Sequence[str]) -> OptionError:
    """The error that asks the user to choose a column. `role` is an argument of ManifestSource, such as "label"."""
    shown = format_list(candidates or table.columns, _MAX_NAMES_SHOWN)
    return OptionError(
        f"{table.origin}: cannot tell which column is the {role}. Choose from {shown} with {role}=NAME.",
        [{role: name} for name in candidates],
    )
