"""The usual names of a manifest's columns, and how a column is looked up."""

import re
from collections.abc import Sequence

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.text import listing, suggestion
from lit_loaders.discovery.manifests.table import Table


def key_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def matching(table: Table, pattern: re.Pattern[str]) -> list[str]:
    return [name for name in table.columns if key_of(name) and pattern.fullmatch(key_of(name))]


def named_column(table: Table, wanted: str | int) -> str:
    """The column of this name, however it is spelled, or else of this number, counted from 1."""
    text, names = str(wanted), list(table.columns)
    found = [text] if text in names else [name for name in names if key_of(name) == key_of(text)]
    if not found and text.isdigit() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    if len(found) != 1:
        counted = " Numbers count the columns from 1." if text.isdigit() else ""
        raise DataError(f"{table.origin} has no column {wanted!r}.{counted} {suggestion(text, names)}")
    return found[0]


def ambiguous(table: Table, role: str, candidates: Sequence[str]) -> OptionError:
    return OptionError(
        f"{table.origin}: cannot tell which column is the {role}. "
        f"Choose from {listing(candidates or table.columns, 30)} with {role}=NAME.",
        [{role: name} for name in candidates],
    )
