"""Which of a table's columns hold the labels, and the targets that they give."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.text import listing
from lit_loaders.discovery.manifests.folders import class_folders
from lit_loaders.discovery.manifests.headers import ambiguous, key_of, matching, named_column
from lit_loaders.discovery.manifests.joins import check_not_ids
from lit_loaders.discovery.manifests.listing import ManifestListing
from lit_loaders.discovery.manifests.separators import guess_separator
from lit_loaders.discovery.manifests.table import Table
from lit_loaders.discovery.vocabulary import FOLD_COLUMN, LABEL_COLUMN, PATH_COLUMN, ROW_NUMBER_COLUMN, split_in
from lit_loaders.labels.cells import are_flags, as_number, as_text, read_labels, read_numbers, replaced
from lit_loaders.labels.targets import TargetKind, Targets

Label = str | Sequence[str | int] | bool | int | None


class LabelColumns:
    """The label columns of a table: those that the user `named`, or else those that are found."""

    def __init__(
        self,
        table: Table,
        path: str,
        label: Label,
        separator: str | bool | None,
        as_names: bool,
        replace: dict[Any, Any] | None,
    ) -> None:
        self._separator, self._as_names, self._replace, self._finds = separator, as_names, replace, label is None
        wanted = [] if label is None or isinstance(label, bool) else [label] if isinstance(label, str | int) else label
        is_whole = not wanted or separator or (table.has_header and all(name in table.columns for name in wanted))
        self.table = table if is_whole else table.spread_out() or table
        self._path = path if path in self.table.columns else next(iter(self.table.columns))
        self.named = [named_column(self.table, name) for name in wanted]
        if self._path in self.named and not all(isinstance(name, str) for name in wanted):
            raise DataError(f"{table.origin}: label={label!r} is the column of paths. Numbers count columns from 1.")

    def fill(self, index: ManifestListing, taken: Sequence[str | None]) -> None:
        """Puts the targets into `index`. The columns that are `taken` have another part."""
        table, names = self.table, self.named
        if self._finds:
            names = self._find([name for name in table.columns if name not in (self._path, *taken)], index)
            table = self.table
        index.label_columns = names
        if names:
            index.labels_from = f"the column{'s' * (len(names) > 1)} {listing(names)} of {table.origin}"
            columns = {name: table.columns[name] for name in names}
            if self._replace:
                columns = {name: replaced(cells, self._replace) for name, cells in columns.items()}
            self._read(columns, index)
            is_unnamed = self._finds and table.has_header and not matching(table, LABEL_COLUMN)
            index.labels_are_guessed = is_unnamed and not index.classes  # numbers could be any fact
        elif self._finds and table.is_file:
            self._read_folders(index)

    def _find(self, remaining: list[str], index: ManifestListing) -> list[str]:
        table = self.table
        if not matching(table, LABEL_COLUMN) and self._separator is None and (spread := self._spread_table()):
            self.table = table = spread
            index.notices = list(spread.notices)
            self._path, *remaining = table.columns
        if usual := [name for name in matching(table, LABEL_COLUMN) if name in remaining]:
            if len(usual) > 1:
                raise ambiguous(table, "label", usual)
            return usual
        remaining = [name for name in remaining if not _is_bookkeeping(table, name)]
        values = {name: set(map(as_text, table.columns[name])) - {""} for name in remaining}
        numbers = {name: set(map(as_number, texts)) for name, texts in values.items()}
        flags = [
            name for name in remaining if all(one is not None and (0 <= one <= 1 or one == -1) for one in numbers[name])
        ]
        words = [name for name in remaining if None in numbers[name]]
        if len(remaining) > 1 and flags != remaining:
            named = split_in(os.path.basename(table.origin).rpartition(".")[0])
            if not table.has_header and len(words) == 1:
                remaining = words
            elif named and named.split in ("test", "predict") and not named.affix:
                index.guesses.append(f"none of the columns {listing(remaining)} is a label. Else pass label=NAME")
                return []
            else:
                raise self._ambiguous(values, flags, words)
        if len(remaining) == 1 and not table.has_header:
            check_not_ids(table, remaining[0])
        if remaining and (table.has_header or len(table.columns) > 2):
            index.guesses.append(f"no column is named as a label, so {listing(remaining)} is taken for it")
        return remaining

    def _spread_table(self) -> Table | None:
        """The table with the words of its lines as columns, if they cannot be several labels of each sample."""
        spread = self.table.spread_out()
        if spread is None:
            return None
        rows = list(zip(*list(spread.columns.values())[1:], strict=True))
        if spread.has_header or are_flags(map(list, rows)):
            return spread if spread.has_header else None
        has_numbers = any(all(as_number(word) is not None for word in cells) for cells in zip(*rows, strict=True))
        mixed = any(as_number(word) is None for word in rows[0]) and len(rows[0]) > 2
        return spread if has_numbers and (mixed or any(len(set(row)) < len(row) for row in rows)) else None

    def _ambiguous(self, values: dict[str, set[str]], flags: list[str], words: list[str]) -> OptionError:
        """The error that offers all columns of flags together, and then each column, those most like classes first."""
        error, count = ambiguous(self.table, "label", list(values)), len(self.table.numbers)
        order = sorted(values, key=lambda name: (not 1 < len(values[name]) < count, name not in words))
        order = order if self.table.has_header else list(values)
        error.options = ([{"label": flags}] if len(flags) > 1 else []) + [{"label": name} for name in order]
        return error

    def _read(self, columns: dict[str, list[Any]], index: ManifestListing) -> None:
        table, (first, *others) = self.table, columns
        if table.labels and list(columns) == ["label"] and not self._replace:
            return index.set_labels(table.labels, index.labels_from)
        if not others:
            separator = guess_separator if self._separator is None else self._separator
            labels = read_labels(columns[first], table.place, first, separator, self._as_names)
            if labels.targets.kind is TargetKind.MULTI_LABEL and labels.notices and table.spread_out():
                notice = labels.notices[0]
                advice = "To take one of the numbers in each row, pass label=2, 3 and so on."
                labels.notices[0] = notice._replace(text=f"{notice.text} {advice}")
            return index.set_labels(labels, index.labels_from)
        numbers = None if self._as_names else read_numbers(dict(columns), table.place, self._replace is not None)
        # Whole numbers above 1 are class indices, so each such column is a head of its own.
        if numbers and not (((matrix := numbers.targets.array).max(axis=0) > 1) & (matrix % 1 == 0).all(axis=0)).any():
            return index.set_labels(numbers, index.labels_from)
        read = {name: read_labels(cells, table.place, name, False, self._as_names) for name, cells in columns.items()}
        if any(labels.targets.kind is TargetKind.MULTI_LABEL for labels in read.values()):
            raise DataError(f"{table.origin}: each of several target columns must hold one value per row.")
        fields = [(name, "<f4" if labels.targets.kind is TargetKind.FLOATS else "<i8") for name, labels in read.items()]
        targets = np.empty(len(table.numbers), fields)
        index.targets = Targets(targets)
        for name, labels in read.items():
            targets[name] = labels.targets.array
            index.guesses += [f"in {name!r}, {guess}" for guess in labels.guesses]
        index.heads = {name: labels.classes for name, labels in read.items()}
        return None

    def _read_folders(self, index: ManifestListing) -> None:
        table = self.table
        if classes := class_folders([as_text(cell) for cell in table.columns[self._path]]):
            labels = read_labels(classes, table.place, "folder", False, True)
            labels.guesses.append("there is no label column, so each path's folder is its class. Else pass label=False")
            index.set_labels(labels, f"the folders in the paths of {table.origin}")
            index.labels_are_guessed = True


def _is_bookkeeping(table: Table, name: str) -> bool:
    key, cells = key_of(name), table.columns[name]
    if key == "id":  # one that repeats names an individual, which may be the label
        return len(set(map(as_text, cells))) == len(cells)
    return bool(key) and any(pattern.fullmatch(key) for pattern in (ROW_NUMBER_COLUMN, FOLD_COLUMN, PATH_COLUMN))
