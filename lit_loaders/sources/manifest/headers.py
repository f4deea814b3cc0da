"""The usual names of a manifest's columns, and how a column is looked up."""

import re
from collections.abc import Sequence

from lit_loaders.errors import DataError, listing, suggestion
from lit_loaders.sources.choices import OptionError
from lit_loaders.sources.manifest.table import Table

PATHS = re.compile(r"(image|img|photo|picture)?(file)?(path|name|id|index|url)?|fname|relpath|key")
LABELS = re.compile(r"(finding|class|image)?(labels?|class(es)?|targets?|categor(y|ies)|tags)(name|id|idx|index)?|y")
SPLITS = re.compile(r"(data)?(split|set|subset|partition|phase|usage)|is(valid|val|train|test|training(image)?)")
GROUPS = re.compile(r"(group|patient|subject|video|study|case|lesion|session|clip)(id)?")
ROW_COUNTERS = re.compile(r"unnamed\d+|index|indexlevel\d+|row|id")
MEASURES = re.compile(
    r"(roi|bbox|box)?([xy](min|max|c|center|\d)?|[wh]|width|height|left|top|right|bottom)|(file)?size|bytes"
)
FOLDS = re.compile(r"(k|cv)?fold(id)?")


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
