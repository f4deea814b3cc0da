"""Reads a column of labels: class indices, class names, floats, or several labels in each cell."""

import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list
from lit_loaders.labels.cells import RowLocator, as_text, empty_cell_message
from lit_loaders.labels.limits import MAX_CLASSES
from lit_loaders.labels.literals import DECIMAL, FORMATTED_NUMBER, INDEX, parse_class_index, parse_list, parse_object
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.names import name_notices
from lit_loaders.labels.targets import UNLABELLED, Targets

# The code of the notice that few of the class indices occur. It does not apply if the user lists the classes.
SPARSE_INDICES = "sparse-class-indices"

# A function that finds the separator of a column, if it has one. Its arguments are the column's distinct cells, the
# column's name, the location of the first row, and a list to which it may add notices.
SeparatorFinder = Callable[[set[str], str, str, list[Notice]], str | None]

# A cleaned cell: one string, or the members of a list.
_Cell = str | list[Any]

_FLAG_TEXTS = frozenset({"0", "1", "-1"})
_REPLACEMENT_CHARACTER = "\ufffd"  # stands for bytes that are not UTF-8
_NO_BREAK_SPACE = "\xa0"
_NO_SEPARATOR = "\0"
# Unused classes are no reason for a warning while all indices are below this.
_MIN_SPARSE_INDEX = 10


@dataclass
class Labels:
    """The result of reading label cells.

    Attributes:
        targets: The label of every row.
        classes: The name of each class. It is None if the cells held class indices, or no classes at all.
        notices: Warnings about how the cells were read.
        guesses: The assumptions that were made, which `describe` shows.
    """

    targets: Targets
    classes: list[str] | None = None
    notices: list[Notice] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)


def read_labels(
    cells: Sequence[Any],
    place: RowLocator,
    column: str = "label",
    separator: str | bool | SeparatorFinder = False,
    as_names: bool = False,
) -> Labels:
    """Reads one column as class indices, class names, floats, or several labels for each row.

    Args:
        cells: The cell of each row.
        place: Gives the location of a row, for messages.
        column: The column's name, for messages.
        separator: The string between the labels in a cell, or a function that finds it. With False, a string is
            always one label, even if it looks like a list.
        as_names: Whether numbers are class names, and not indices or floats.
    """
    values = [_clean(cell, place, row) for row, cell in enumerate(cells)]
    if "" in values:
        raise DataError(empty_cell_message(place(values.index("")), column))
    texts = {value for value in values if isinstance(value, str)}
    if separator is not False and all(text.startswith("[") and text.endswith("]") for text in texts):
        return _read_lists(_parse_lists(values, texts), place, as_names=as_names)

    notices: list[Notice] = []
    if callable(separator):
        separator = separator(texts, column, place(0), notices) or False
    if separator in (" ", ",") and are_flags(map(_split_flags, texts)):
        flags = np.array([_split_flags(str(value)) for value in values])
        return _flags_as_labels(flags)

    if separator or any(isinstance(value, list) for value in values):
        labels = _read_multi_label(_split_cells(values, separator), as_names=as_names)
    else:
        labels = _read_single_label([str(value) for value in values], texts, as_names=as_names)
    origin = _origin_of(place(0))
    labels.notices = [notice.about(origin) for notice in notices + labels.notices]
    return labels


def are_flags(rows: Iterable[list[Any]]) -> bool:
    """Whether the rows hold a yes or no for each class. Rows that are all `0 1` do not count: they may be indices."""
    lengths = set()
    are_all_zero_one = True
    for row in rows:
        texts = list(map(as_text, row))
        if not _FLAG_TEXTS.issuperset(texts):
            return False
        lengths.add(len(texts))
        if texts != ["0", "1"]:
            are_all_zero_one = False
    return len(lengths) == 1 and min(lengths) > 1 and not are_all_zero_one


def _origin_of(location: str) -> str:
    """The file in a location such as "labels.csv, row 3". A location without a comma is a file already."""
    origin, _, _ = location.rpartition(", ")
    return origin or location


def _clean(cell: Any, place: RowLocator, row: int) -> _Cell:
    """A cell of any type as a string or a list of Python values."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, dict) or (isinstance(cell, str) and cell.startswith(("{", "[{"))):
        cell = _labels_in_object(cell, place(row))
    if isinstance(cell, list | tuple):
        members = []
        for member in cell:
            if isinstance(member, dict):
                raise _object_error(cell, place(row))
            if hasattr(member, "tolist"):
                member = member.tolist()
            members.append(member)
        return members
    text = as_text(cell)
    if isinstance(cell, bytes) and (_REPLACEMENT_CHARACTER in text or not text.isprintable()):
        raise DataError(
            f"{place(row)} has the binary label {cell[:16]!r}. Labels must be text, or come from a function."
        )
    # Spreadsheets and fixed-width exports leave no-break spaces and NULs, which would split one class in two.
    return text.replace(_NO_BREAK_SPACE, " ").strip("\0")


def _labels_in_object(cell: Any, location: str) -> Any:
    """The labels in a cell such as {"choices": ["Cat", "Dog"]}. A string that only starts like that is a name."""
    if isinstance(cell, str):
        cell = parse_object(cell)
    if isinstance(cell, set):
        return list(cell)
    if not isinstance(cell, dict):
        return cell
    if len(cell) == 1:
        (value,) = cell.values()
        if isinstance(value, str):
            return value
        if isinstance(value, list | np.ndarray):
            return list(value)
    raise _object_error(cell, location)


def _object_error(cell: object, location: str) -> DataError:
    return DataError(
        f"{location} has the JSON object {str(cell)[:100]} as its label. Choose another column with label=NAME, or "
        "take the labels out of the objects in a DataFrame, and pass that."
    )


def _parse_lists(values: list[_Cell], texts: set[str]) -> list[list[Any]]:
    """Every cell as a list. Each of the distinct `texts` is parsed once."""
    parsed = {text: parse_list(text) for text in texts}
    rows = []
    for value in values:
        if isinstance(value, str):
            rows.append(parsed[value])
        else:
            rows.append(value)
    return rows


def _split_cells(values: list[_Cell], separator: str | bool) -> Iterable[list[Any]]:
    """Yields the labels of each row, so that the lists of all rows are never held at once."""
    if not isinstance(separator, str):
        separator = _NO_SEPARATOR
    for value in values:
        if isinstance(value, str):
            yield value.split(separator)
        else:
            yield value


def _split_flags(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _flags_as_labels(flags: np.ndarray) -> Labels:
    """Multi-label targets from a matrix of strings, in which "1" is yes, and "0" and "-1" are no."""
    is_yes = flags == "1"
    return Labels(Targets(is_yes.astype(np.float32)))


def _read_single_label(values: list[str], distinct: set[str], *, as_names: bool) -> Labels:
    """Reads cells with one label each: as class indices if all of them can be, or else as floats, or else as names."""
    if as_names:
        return _read_names(values, distinct)
    indices = {text: parse_class_index(text) for text in distinct}
    non_indices = sorted(text for text, index in indices.items() if index is None)
    are_signs = set(indices.values()) == {-1, 1}  # two classes, of which -1 does not mean unlabelled
    if not non_indices and not are_signs:
        return _read_indices(values, indices)

    are_numbers = all(map(DECIMAL.fullmatch, distinct))
    if are_numbers and not all(float(text).is_integer() for text in distinct):
        return _read_floats(values)

    labels = _read_names(values, distinct)
    non_numbers = [text for text in non_indices if not DECIMAL.fullmatch(text)]
    words = [text for text in non_numbers if not FORMATTED_NUMBER.fullmatch(text)]
    if non_indices and len(words) * 2 <= len(distinct):
        cause = format_list(non_numbers or non_indices)
        text = f"because of {cause}, numbers are read as names too. Pass as_names=True to confirm that."
        labels.notices.append(Notice.warning("numbers-as-names", text))
    elif are_signs or all(map(str.isdigit, distinct)):
        labels.guesses.append(f"the labels {format_list(sorted(distinct))} are read as names, and numbered from 0")
    return labels


def _read_indices(values: list[str], indices: Mapping[str, int | None]) -> Labels:
    targets = np.array([indices[value] for value in values], np.int64)
    used = {index for index in indices.values() if index is not None}
    labels = Labels(Targets(targets), notices=_sparse_index_notices(used - {UNLABELLED}))
    if UNLABELLED in used:
        labels.guesses.append("the label -1 means that a sample has no label")
    if min(used) == 1:
        labels.guesses.append("the labels are class indices as they stand, so class 0 has no sample")
    return labels


def _read_floats(values: list[str]) -> Labels:
    targets = np.array(values).astype(np.float32)
    text = "the labels are fractions, so they are delivered as floats. If they name classes, pass as_names=True."
    return Labels(Targets(targets), notices=[Notice.warning("float-labels", text)])


def _read_names(values: list[str], distinct: set[str]) -> Labels:
    classes = sorted(distinct)
    class_indices = {name: index for index, name in enumerate(classes)}
    targets = np.array([class_indices[value] for value in values], np.int32)
    return Labels(Targets(targets), classes, name_notices(classes))


def _read_lists(rows: list[list[Any]], place: RowLocator, *, as_names: bool) -> Labels:
    """Reads cells that are lists. These hold either a value for each class, or the labels that apply."""
    if _has_floats_or_booleans(rows):
        width = len(rows[0])
        for number, row in enumerate(rows):
            if len(row) != width:
                raise DataError(f"{place(number)} has {len(row)} target values, where the first row has {width}.")
        return Labels(Targets(np.array(rows, np.float32)))
    if not as_names and are_flags(rows):
        return _flags_as_labels(np.array(rows).astype(str))
    return _read_multi_label(rows, as_names=as_names)


def _has_floats_or_booleans(rows: list[list[Any]]) -> bool:
    value_types = (float, np.floating, bool, np.bool_)
    for row in rows:
        for member in row:
            if isinstance(member, value_types):
                return True
    return False


def _read_multi_label(rows: Iterable[list[Any]], *, as_names: bool) -> Labels:
    """Reads rows of tags, which are class names or class indices, into a sparse matrix."""
    # Each tag gets an id when it first occurs, so that no string is kept for a row.
    tag_ids: dict[str, int] = {}
    ids_of_all_rows = array.array("i")
    tags_per_row = array.array("i")
    for row in rows:
        ids = [tag_ids.setdefault(tag, len(tag_ids)) for tag in map(as_text, row) if tag]
        ids_of_all_rows.extend(ids)
        tags_per_row.append(len(ids))

    if not as_names and all(tag.isdigit() and INDEX.fullmatch(tag) for tag in tag_ids):
        classes = None
        class_indices = {tag: int(tag) for tag in tag_ids}
        notices = _sparse_index_notices(set(class_indices.values()))
    else:
        classes = sorted(tag_ids)
        class_indices = {name: index for index, name in enumerate(classes)}
        notices = name_notices(classes)
    num_classes = max(class_indices.values(), default=0) + 1
    if num_classes > MAX_CLASSES:
        advice = "If they are ids, pass as_names=True."
        raise DataError(f"The labels give {num_classes:,} classes, and the limit is {MAX_CLASSES:,}. {advice}")

    num_rows = len(tags_per_row)
    class_of_id = np.array([class_indices[tag] for tag in tag_ids], np.int32)
    column_indices = class_of_id[np.asarray(ids_of_all_rows)]
    row_indices = np.repeat(np.arange(num_rows), tags_per_row)
    targets = MultiHot.of(row_indices, column_indices, (num_rows, num_classes))
    return Labels(Targets(targets), classes, notices)


def _sparse_index_notices(indices: set[int]) -> list[Notice]:
    """A warning if at most half of the class indices occur, since the labels may then be ids."""
    largest = max(indices, default=0)
    if largest < _MIN_SPARSE_INDEX or len(indices) * 2 > largest:
        return []
    text = (
        f"the labels are used as class indices, but only {len(indices)} of 0 to {largest} occur. "
        "If they are ids of classes, pass as_names=True to the source, as in ManifestSource(path, as_names=True) or "
        "data=manifest data.train.as_names=true. If they are indices, list all the classes in classes=[...]."
    )
    return [Notice.warning(SPARSE_INDICES, text)]
