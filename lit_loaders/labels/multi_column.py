"""Reads several label columns: as a matrix with a column for each class, or as heads with their own classes."""

from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders.labels.column import Labels, read_labels
from lit_loaders.labels.matrix import read_numbers
from lit_loaders.labels.table import Table
from lit_loaders.labels.targets import TargetKind, Targets


class Heads(NamedTuple):
    """The labels of several columns.

    Attributes:
        targets: A structured array with a field for each column.
        classes: The class names of each column, or None for a column of numbers.
        guesses: The decisions that were made about the cells, for `describe`.
        notices: Warnings about how the cells were read.
    """

    targets: Targets
    classes: dict[str, list[str] | None]
    guesses: list[str]
    notices: list[Notice]


def read_matrix(table: Table, columns: dict[str, list[Any]], *, are_mapped: bool) -> Labels | None:
    """Reads each of `columns` as one class. Returns None if any holds names or class indices, and so is a head.

    `are_mapped` says that the user has replaced values, so that a remaining -1 is meant as it stands.
    """
    labels = read_numbers(dict(columns), table.place, are_mapped=are_mapped)
    if labels is None:
        return None
    values = labels.targets.array
    are_whole = (values % 1 == 0).all(axis=0)
    exceed_one = values.max(axis=0) > 1
    if (are_whole & exceed_one).any():
        return None
    return labels


def read_heads(table: Table, columns: dict[str, list[Any]], *, as_names: bool) -> Heads:
    """Reads each of `columns` as one head. They hold a cell for each row of `table`."""
    heads = {name: read_labels(cells, table.place, name, as_names=as_names) for name, cells in columns.items()}

    fields = []
    for name, labels in heads.items():
        if labels.targets.kind is TargetKind.MULTI_LABEL:
            raise DataError(f"{table.origin}: each of several target columns must hold one value per row.")
        dtype = "<f4" if labels.targets.kind is TargetKind.FLOATS else "<i8"
        fields.append((name, dtype))

    values = np.empty(table.num_rows, fields)
    classes = {}
    guesses = []
    notices = []
    for name, labels in heads.items():
        values[name] = labels.targets.array
        classes[name] = labels.classes
        guesses += [f"in {name!r}, {guess}" for guess in labels.guesses]
        # A head of floats, or of ids, is nothing unusual.
        notices += [notice for notice in labels.notices if labels.classes]
    return Heads(Targets(values), classes, guesses, notices)
