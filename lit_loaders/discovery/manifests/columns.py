"""Which column of a table is which, and the targets and splits that they hold."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_loaders import _compat
from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders.discovery.manifests.headers import ambiguous, key_of, matching, named_column
from lit_loaders.discovery.manifests.label_columns import Label, LabelColumns
from lit_loaders.discovery.manifests.listing import ManifestListing
from lit_loaders.discovery.manifests.table import Table
from lit_loaders.discovery.vocabulary import (
    FOLD_COLUMN,
    GROUP_COLUMN,
    LABEL_COLUMN,
    PATH_COLUMN,
    ROW_NUMBER_COLUMN,
    SPLIT_COLUMN,
    split_named,
    words_of,
)
from lit_loaders.labels.cells import as_number, as_text
from lit_loaders.labels.limits import MOST_GROUP_CHARACTERS

# What 0 and 1 mean in a column whose name starts so.
_SPLIT_FLAGS = {"isval": ("train", "valid"), "istrain": ("valid", "train"), "istest": ("train", "test")}


@dataclass(frozen=True)
class Columns:
    """The user's choice of a table's columns. None finds a column by its usual names, and False does without one."""

    path: str | None = None
    label: Label = None
    split: str | list[str] | bool | None = None
    group: str | bool | None = None
    separator: str | bool | None = None
    as_names: bool = False
    fold: str | bool | None = None
    replace: dict[Any, Any] | None = None
    sheet: str | None = None

    def __repr__(self) -> str:
        options = _compat.manifest_options_in_cache_key(vars(self))
        shown = [f"{name}={value!r}" for name, value in options.items()]
        return f"Columns({', '.join(shown)})"

    def is_header(self, cell: str) -> bool:
        key = key_of(cell)
        return bool(key) and (
            key == key_of(self.path or "") or bool(PATH_COLUMN.fullmatch(key) or LABEL_COLUMN.fullmatch(key))
        )

    def path_column(self, table: Table, find: Callable[[str], str | None]) -> str:
        """The name of the column of paths. `find` gives the file that a cell stands for, if there is one."""
        if self.path:
            return named_column(table, self.path)
        files = {name: [find(as_text(cell)) for cell in cells[:20]] for name, cells in table.columns.items()}
        usual = matching(table, PATH_COLUMN)
        hits = {name: sum(map(bool, found)) for name, found in files.items()}
        holding = [name for name in table.columns if hits[name] and name in usual]
        holding = holding or [name for name in table.columns if hits[name] and not LABEL_COLUMN.fullmatch(key_of(name))]
        # Row numbers may well match files named 1.jpg, 2.jpg.
        holding = [name for name in holding if not ROW_NUMBER_COLUMN.fullmatch(key_of(name))] or holding
        holding = [name for name in holding if "." in as_text(table.columns[name][0])] or holding
        if holding and all(files[name] == files[holding[0]] for name in holding):
            return holding[0]
        if not holding and (usual or len(table.columns) <= 2):
            return max(usual or table.columns, key=lambda name: "." in as_text(table.columns[name][0]))
        raise ambiguous(table, "path", holding)

    def fill(self, table: Table, path: str, index: ManifestListing) -> None:
        """Puts the targets, splits, groups and folds of the table into `index`."""
        flags = _class_columns(table, path) if (self.label, self.split, self.group, self.fold) == (None,) * 4 else None
        labels = LabelColumns(table, path, flags or self.label, self.separator, self.as_names, self.replace)
        table, taken = labels.table, [path, *labels.named]
        split = None if isinstance(self.split, list) else _optional(table, "split", self.split, SPLIT_COLUMN, taken)
        group = _optional(table, "group", self.group, GROUP_COLUMN, taken)
        fold = _optional(table, "fold", self.fold, FOLD_COLUMN, taken)
        if split is None and self.split in (None, True):
            split = next((name for name in table.columns if name not in taken and _holds_splits(table, name)), None)
        index.notices = list(table.notices)
        index.columns = list(table.columns)
        labels.fill(index, [split, group, fold])
        index.guesses += ["every column holds only 0 and 1, so each is a class"] if flags else []
        if split:
            index.split_codes = split_codes(table, split, index.guesses)
        if group:
            index.groups = group_values(table.columns[group], group, table.place)
        if fold and (folds := _fold_numbers(table, fold)) is not None:
            index.folds = folds
        elif fold and not (self.fold is None and fold == split):
            text = f"{table.origin}: the column {fold!r} has no fold numbers, so it is not used."
            index.notices.append(Notice.warning("fold-column-unused", text))
        found = [
            ("splits", split, self.split, index.split_codes),
            ("groups", group, self.group, index.groups),
            ("folds", fold, self.fold, index.folds),
        ]
        index.guesses += [
            f"the column {name!r} gives the {role}" + (", if fold=NUMBER is passed" if role == "folds" else "")
            for role, name, given, values in found
            if name and given is None and values is not None
        ]


def _class_columns(table: Table, path: str) -> list[str] | None:
    """All other columns, if each holds only 0 and 1. Such a class may well be named y, video or fold."""
    names = [name for name in table.columns if name != path]
    is_class_file = "classes" in words_of(os.path.basename(table.origin))
    if len(names) < (2 if is_class_file else 3) or not table.has_header or len(table.numbers) < 3:
        return None
    if not all(as_text(cell) in ("0", "1") for name in names for cell in table.columns[name]):
        return None
    is_one_hot = (np.array([list(map(as_text, table.columns[name])) for name in names]) == "1").sum(axis=0) == 1
    if any(key_of(name) != "y" for name in matching(table, LABEL_COLUMN)) and not is_class_file:
        return None
    has_roles = matching(table, SPLIT_COLUMN) or matching(table, FOLD_COLUMN)
    return names if is_class_file or is_one_hot.all() or not has_roles else None


def group_values(cells: Sequence[Any], name: str, place: Callable[[int], str]) -> np.ndarray:
    groups = [as_text(cell) for cell in cells]
    if "" in groups:
        raise DataError(f"{place(groups.index(''))} has an empty {name!r}. Fill it in, or pass group=False.")
    if len(longest := max(groups, key=len)) > MOST_GROUP_CHARACTERS:
        raise DataError(
            f"{place(groups.index(longest))} has a {name!r} of {len(longest):,} characters; "
            f"the limit is {MOST_GROUP_CHARACTERS:,}. If that column holds no groups, pass group=False."
        )
    return np.array(groups)


def _fold_numbers(table: Table, name: str) -> np.ndarray | None:
    """The number in each cell, such as 2 or fold_2. An empty cell gives -1, which is never held out."""
    texts = [as_text(cell) or "-1" for cell in table.columns[name]]
    found = {text: as_number(re.sub(r"^[A-Za-z_ ]+(?=\d)", "", text)) for text in set(texts)}
    numbers = {text: int(one) for text, one in found.items() if one is not None and -1 <= one < 1e6 and one % 1 == 0}
    return np.array([numbers[text] for text in texts], np.int32) if len(numbers) == len(found) else None


def _optional(
    table: Table, role: str, given: str | bool | None, usual: re.Pattern[str], taken: list[str]
) -> str | None:
    if isinstance(given, str) or given is False:
        return named_column(table, given) if given else None
    found = [name for name in matching(table, usual) if name not in taken]
    # A patient's studies and videos belong together, so the person is the safest group.
    found = [name for name in found if key_of(name).startswith(("patient", "subject"))] or found
    if len(found) > 1 and role != "fold":  # folds are seldom asked for
        raise ambiguous(table, role, found)
    return found[0] if len(found) == 1 else None


def _holds_splits(table: Table, name: str) -> bool:
    found = {split_named(as_text(cell)) for cell in table.columns[name][:1]}
    if None not in found:
        found = {split_named(text) for text in {as_text(cell) for cell in table.columns[name]}}
    return None not in found and len(found) > 1


def split_codes(table: Table, name: str, guesses: list[str]) -> np.ndarray:
    flags = next((splits for start, splits in _SPLIT_FLAGS.items() if key_of(name).startswith(start)), None)
    texts = [as_text(cell) for cell in table.columns[name]]
    if set(texts) == {"0", "1", "2"}:
        guesses.append(f"in the column {name!r}, 0 is train, 1 is valid and 2 is test")
        return np.array(texts).astype(np.int8)
    codes = {}
    for text in dict.fromkeys(texts):
        split = flags[as_number(text) == 1] if flags and as_number(text) in (0, 1) else split_named(text)
        if split is None:
            raise OptionError(
                f"{table.place(texts.index(text))} has the split {text!r} in the column {name!r}. "
                "Use train, valid, test or predict, or pass split=False.",
                [{"split": False}],
            )
        codes[text] = SPLITS.index(split)
    return np.array([codes[text] for text in texts], np.int8)
