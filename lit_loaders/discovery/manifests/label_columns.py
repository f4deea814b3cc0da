"""Reads a table's label columns into a listing."""

from collections.abc import Sequence
from typing import Any

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import format_list
from lit_loaders.discovery.manifests.delimiters import split_last_column
from lit_loaders.discovery.manifests.folders import class_folders
from lit_loaders.discovery.manifests.label_search import find_label_columns, split_if_fields
from lit_loaders.discovery.manifests.separators import guess_separator
from lit_loaders.discovery.vocabulary import LABEL_COLUMN
from lit_loaders.labels.cells import replaced
from lit_loaders.labels.column import Labels, read_labels
from lit_loaders.labels.headers import matching_columns, named_column
from lit_loaders.labels.multi_column import read_heads, read_matrix
from lit_loaders.labels.table import Table
from lit_loaders.labels.targets import TargetKind
from lit_loaders.sources.manifest_listing import ManifestListing

# The `label` argument of ManifestSource.
Label = str | Sequence[str | int] | bool | int | None


class LabelColumns:
    """The reader of a table's labels. The arguments from `label` on are those of ManifestSource.

    Attributes:
        table: The table. If it has no delimiter, its last column may have been split into one for each word.
        chosen_columns: The names of the columns that `label` asks for.
    """

    def __init__(
        self,
        table: Table,
        path_column: str,
        label: Label,
        *,
        separator: str | bool | None,
        as_names: bool,
        replace: dict[Any, Any] | None,
    ) -> None:
        self.table = table
        self._path_column = path_column
        self._should_search = label is None
        self._separator = separator
        self._as_names = as_names
        self._replace = replace

        requested = _requested_columns(label)
        are_in_header = table.has_header and all(name in table.columns for name in requested)
        if requested and not separator and not are_in_header:
            # In a line such as `1.jpg 5 2 4`, label=2 means the 5.
            self.table = split_last_column(table) or table
        if path_column not in self.table.columns:  # splitting has renamed it
            self._path_column, *_ = self.table.columns

        self.chosen_columns = [named_column(self.table, name) for name in requested]
        has_numbers = not all(isinstance(name, str) for name in requested)
        if has_numbers and self._path_column in self.chosen_columns:
            raise DataError(f"{table.origin}: label={label!r} is the column of paths. Numbers count columns from 1.")

    def fill(self, result: ManifestListing, taken: Sequence[str | None]) -> None:
        """Reads the labels into `result`. The `taken` columns have other roles, so a search leaves them out."""
        if not self._should_search:
            if self.chosen_columns:
                self._read_columns(self.chosen_columns, result)
            return

        names = self._search(taken, result)
        if names:
            self._read_columns(names, result)
            has_unusual_name = self.table.has_header and not matching_columns(self.table, LABEL_COLUMN)
            result.labels_are_guessed = has_unusual_name and not result.classes  # numbers could measure anything
        elif self.table.is_file:
            self._read_folders(result)

    def _search(self, taken: Sequence[str | None], result: ManifestListing) -> list[str]:
        """Finds the label columns, and notes in `result` how they were found."""
        candidates = [name for name in self.table.columns if name != self._path_column and name not in taken]
        if self._separator is None and not matching_columns(self.table, LABEL_COLUMN):
            split_table = split_if_fields(self.table)
            if split_table is not None:
                self.table = split_table
                self._path_column, *candidates = split_table.columns
                result.notices = list(split_table.notices)

        columns = find_label_columns(self.table, candidates)
        result.guesses += columns.guesses
        return columns.names

    def _read_columns(self, names: list[str], result: ManifestListing) -> None:
        noun = "columns" if len(names) > 1 else "column"
        labels_from = f"the {noun} {format_list(names)} of {self.table.origin}"
        result.label_columns = names

        columns = {name: self.table.columns[name] for name in names}
        if self._replace:
            columns = {name: replaced(cells, self._replace) for name, cells in columns.items()}

        if len(columns) == 1:
            result.set_labels(self._read_single(names[0], columns[names[0]]), labels_from)
            return
        if not self._as_names:
            matrix = read_matrix(self.table, columns, are_mapped=self._replace is not None)
            if matrix is not None:
                result.set_labels(matrix, labels_from)
                return
        heads = read_heads(self.table, columns, as_names=self._as_names)
        result.targets = heads.targets
        result.heads = heads.classes
        result.guesses += heads.guesses
        result.notices += heads.notices
        result.labels_from = labels_from

    def _read_single(self, name: str, cells: list[Any]) -> Labels:
        table = self.table
        if table.labels is not None and name == "label" and not self._replace:
            return table.labels

        separator = guess_separator if self._separator is None else self._separator
        labels = read_labels(cells, table.place, name, separator=separator, as_names=self._as_names)
        if labels.targets.kind is TargetKind.MULTI_LABEL and labels.notices and split_last_column(table):
            notice = labels.notices[0]
            advice = "To take one of the numbers in each row, pass label=2, 3 and so on."
            labels.notices[0] = notice._replace(text=f"{notice.text} {advice}")
        return labels

    def _read_folders(self, result: ManifestListing) -> None:
        classes = class_folders(self.table.texts(self._path_column))
        if not classes:
            return
        labels = read_labels(classes, self.table.place, "folder", as_names=True)
        labels.guesses.append("there is no label column, so each path's folder is its class. Else pass label=False")
        result.set_labels(labels, f"the folders in the paths of {self.table.origin}")
        result.labels_are_guessed = True


def _requested_columns(label: Label) -> Sequence[str | int]:
    if label is None or isinstance(label, bool):
        return []
    if isinstance(label, str | int):
        return [label]
    return label
