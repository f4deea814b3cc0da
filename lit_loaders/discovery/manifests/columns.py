"""Decides which of a table's columns hold the paths, labels, splits, groups and folds."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_loaders import _compat
from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders.discovery.manifests.label_columns import Label, LabelColumns
from lit_loaders.discovery.manifests.label_search import find_class_columns
from lit_loaders.discovery.manifests.splits import holds_split_names, splits_from_column
from lit_loaders.discovery.vocabulary import (
    FOLD_COLUMN,
    GROUP_COLUMN,
    LABEL_COLUMN,
    PATH_COLUMN,
    ROW_NUMBER_COLUMN,
    SPLIT_COLUMN,
)
from lit_loaders.labels.cells import as_text
from lit_loaders.labels.folds import fold_numbers
from lit_loaders.labels.headers import ambiguous_column_error, key_of, matching_columns, named_column
from lit_loaders.labels.limits import MAX_GROUP_CHARACTERS
from lit_loaders.labels.table import Table
from lit_loaders.sources.manifest_listing import ManifestListing

# The column of paths is recognised by looking up this many cells of each column.
_ROWS_TO_TRY = 20


@dataclass(frozen=True)
class Columns:
    """The user's choice of a table's columns. The fields are the arguments of ManifestSource that have these names.

    None finds a column by its usual names, and False does without one.
    """

    path: str | None = None
    label: Label = None
    split: str | list[str] | bool | None = None
    group: str | bool | None = None
    separator: str | bool | None = None
    as_names: bool = False
    fold: str | bool | None = None
    replace: dict[Any, Any] | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __repr__(self) -> str:
        # The repr is part of cache keys, so it must not change.
        options = _compat.manifest_options_in_cache_key(vars(self))
        shown = [f"{name}={value!r}" for name, value in options.items()]
        return f"Columns({', '.join(shown)})"

    def is_header(self, cell: str) -> bool:
        """Whether a cell is the chosen name of the path column, or a usual name of a path or label column."""
        key = key_of(cell)
        if not key:
            return False
        if key == key_of(self.path or ""):
            return True
        return bool(PATH_COLUMN.fullmatch(key) or LABEL_COLUMN.fullmatch(key))

    def path_column(self, table: Table, find: Callable[[str], str | None]) -> str:
        """The name of the column of paths. `find` returns the file that a cell names, if there is one."""
        if self.path:
            return named_column(table, self.path)
        return _find_path_column(table, find)

    def fill(self, table: Table, path_column: str, listing: ManifestListing) -> None:
        """Reads the table's labels, splits, groups and folds into `listing`."""
        class_columns = None
        if all(choice is None for choice in (self.label, self.split, self.group, self.fold)):
            class_columns = find_class_columns(table, path_column)
        labels = LabelColumns(
            table,
            path_column,
            class_columns or self.label,
            separator=self.separator,
            as_names=self.as_names,
            replace=self.replace,
        )
        table = labels.table  # a label's name or number may have split the last column into several
        listing.notices = list(table.notices)
        listing.columns = list(table.columns)

        taken = [path_column, *labels.chosen_columns]
        split_column = self._split_column(table, taken)
        group_column = _optional_column(table, "group", self.group, GROUP_COLUMN, taken)
        fold_column = _optional_column(table, "fold", self.fold, FOLD_COLUMN, taken)

        labels.fill(listing, taken=[split_column, group_column, fold_column])
        if class_columns:
            listing.guesses.append("every column holds only 0 and 1, so each is a class")
        if split_column:
            self._fill_splits(table, split_column, listing)
        if group_column:
            self._fill_groups(table, group_column, listing)
        if fold_column:
            self._fill_folds(table, fold_column, listing, is_split_column=fold_column == split_column)

    def _split_column(self, table: Table, taken: list[str]) -> str | None:
        if isinstance(self.split, list):
            return None
        column = _optional_column(table, "split", self.split, SPLIT_COLUMN, taken)
        if column is not None or self.split not in (None, True):
            return column
        for name in table.columns:
            if name not in taken and holds_split_names(table, name):
                return name
        return None

    def _fill_splits(self, table: Table, column: str, listing: ManifestListing) -> None:
        splits = splits_from_column(table, column)
        listing.split_codes = splits.codes
        listing.guesses += splits.guesses
        if self.split is None:
            listing.guesses.append(f"the column {column!r} gives the splits")

    def _fill_groups(self, table: Table, column: str, listing: ManifestListing) -> None:
        listing.groups = group_values(table.columns[column], column, table.place)
        if self.group is None:
            listing.guesses.append(f"the column {column!r} gives the groups")

    def _fill_folds(self, table: Table, column: str, listing: ManifestListing, *, is_split_column: bool) -> None:
        listing.folds = fold_numbers(table.texts(column))
        if listing.folds is not None:
            if self.fold is None:
                listing.guesses.append(f"the column {column!r} gives the folds, if fold=NUMBER is passed")
            return
        if self.fold is None and is_split_column:  # a column named "fold" may hold train and valid
            return
        text = f"{table.origin}: the column {column!r} has no fold numbers, so it is not used."
        listing.notices.append(Notice.warning("fold-column-unused", text))


def _find_path_column(table: Table, find: Callable[[str], str | None]) -> str:
    """The column whose first cells name existing files. Several such columns must name the same files."""

    def has_extension(name: str) -> bool:
        return "." in as_text(table.columns[name][0])

    files = {}
    for name, cells in table.columns.items():
        files[name] = [find(as_text(cell)) for cell in cells[:_ROWS_TO_TRY]]
    with_files = [name for name in table.columns if any(files[name])]
    with_usual_name = matching_columns(table, PATH_COLUMN)

    candidates = [name for name in with_files if name in with_usual_name]
    if not candidates:
        candidates = [name for name in with_files if not LABEL_COLUMN.fullmatch(key_of(name))]
    # Row numbers may well match files named 1.jpg, 2.jpg.
    candidates = [name for name in candidates if not ROW_NUMBER_COLUMN.fullmatch(key_of(name))] or candidates
    candidates = [name for name in candidates if has_extension(name)] or candidates

    if candidates and all(files[name] == files[candidates[0]] for name in candidates):
        return candidates[0]
    if not candidates and (with_usual_name or len(table.columns) <= 2):
        # No file was found. Taking the likeliest column lets the error that follows name the missing file.
        return max(with_usual_name or table.columns, key=has_extension)
    raise ambiguous_column_error(table, "path", candidates)


def _optional_column(
    table: Table, role: str, choice: str | bool | None, usual_names: re.Pattern[str], taken: list[str]
) -> str | None:
    """The split, group or fold column: the user's choice, or else the only free column that has a usual name."""
    if choice is False or choice == "":
        return None
    if isinstance(choice, str):
        return named_column(table, choice)

    matches = [name for name in matching_columns(table, usual_names) if name not in taken]
    # A patient's studies and videos belong together, so the person is the safest group.
    matches = [name for name in matches if key_of(name).startswith(("patient", "subject"))] or matches
    if len(matches) > 1 and role != "fold":  # folds are seldom asked for
        raise ambiguous_column_error(table, role, matches)
    return matches[0] if len(matches) == 1 else None


def group_values(cells: Sequence[Any], name: str, place: Callable[[int], str]) -> np.ndarray:
    """The cells of the group column `name`, as an array of strings. `place(row)` locates a row for messages."""
    groups = [as_text(cell) for cell in cells]
    if "" in groups:
        raise DataError(f"{place(groups.index(''))} has an empty {name!r}. Fill it in, or pass group=False.")
    longest = max(groups, key=len)
    if len(longest) > MAX_GROUP_CHARACTERS:
        raise DataError(
            f"{place(groups.index(longest))} has a {name!r} of {len(longest):,} characters; "
            f"the limit is {MAX_GROUP_CHARACTERS:,}. If that column holds no groups, pass group=False."
        )
    return np.array(groups)
