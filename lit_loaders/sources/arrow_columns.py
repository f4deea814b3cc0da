"""Reads the image and label cells of Arrow tables, as Hugging Face datasets and Parquet files store them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError, SampleError
from lit_loaders._base.text import suggestion
from lit_loaders.labels.column import Labels, read_labels
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import UNLABELLED, Targets
from lit_loaders.storage.files import Storage

# The label with which the Hugging Face Hub hides a test set's classes.
_HIDDEN_LABEL = -1


class TableSchema(NamedTuple):
    """The columns of a table.

    Attributes:
        origin: The table's name in messages.
        arrow: Its `pyarrow.Schema`.
        features: Hugging Face's description of each column, as plain dicts and lists. It may be empty.
    """

    origin: str
    arrow: Any
    features: dict[str, Any]


class SampleColumns(NamedTuple):
    """The names of the columns that hold the images and the labels. A table may have no labels."""

    image: str
    label: str | None


# A function that says which columns of a table to read.
ColumnChooser = Callable[[TableSchema], SampleColumns]


def check_columns(origin: str, present: list[str], wanted: Sequence[str]) -> None:
    """Raises if a table lacks one of the `wanted` columns."""
    for name in wanted:
        if name not in present:
            raise DataError(f"{origin} has no column {name!r}. {suggestion(name, present)}")


def image_bytes(cell: Any, storage: Storage) -> bytes:
    """The encoded image of a cell that holds bytes, a path, or Hugging Face's dict of "bytes" and "path"."""
    if cell is None:
        raise SampleError("the row has no image")
    if isinstance(cell, dict):
        cell = cell["bytes"] or cell["path"]
    if isinstance(cell, str):
        return storage.read(cell)
    return bytes(cell)


def image_name(cell: Any) -> str | None:
    """The file name that Hugging Face stores beside an image's bytes, if the cell has one."""
    if isinstance(cell, dict):
        return cell.get("path")
    return None


def class_names(feature: Any) -> list[str] | None:
    """The class names of a ClassLabel feature, or of a list of ClassLabels. None for any other feature."""
    if isinstance(feature, list):
        return class_names(feature[0])
    if feature.keys().isdisjoint(("names", "feature")):
        return None
    names: list[str] | None = feature.get("names")
    return names or class_names(feature["feature"])


def read_label_column(origin: str, cells: Sequence[Any], feature: Any) -> Labels:
    """The labels in a column. The cells of a ClassLabel are class indices, and others are read as in a manifest."""
    classes = class_names(feature)
    if classes and cells and isinstance(cells[0], list):
        return Labels(_multi_hot_targets(origin, cells, len(classes)), classes)
    if classes or all(cell == _HIDDEN_LABEL for cell in cells):
        class_indices = np.array([UNLABELLED if cell is None else cell for cell in cells], np.int64)
        return Labels(Targets(class_indices), classes)
    return read_labels(cells, lambda row: f"{origin}, row {row}", separator=False)


def _multi_hot_targets(origin: str, cells: Sequence[list[int] | None], num_classes: int) -> Targets:
    """The targets of cells that are lists of class indices. Empty cells and negative indices give no label."""
    pairs = []
    for row, cell in enumerate(cells):
        if cell:
            pairs += [(row, class_index) for class_index in cell]
    rows, class_indices = np.array(pairs, np.int64).reshape(-1, 2).T

    is_unknown = class_indices >= num_classes
    if is_unknown.any():
        raise DataError(f"{origin}, row {rows[is_unknown][0]} has a label beyond its {num_classes} classes.")
    is_label = class_indices >= 0
    return Targets(MultiHot.of(rows[is_label], class_indices[is_label], (len(cells), num_classes)))
