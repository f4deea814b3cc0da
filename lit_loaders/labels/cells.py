"""Label cells as targets: class indices, names, several labels in a cell, or numbers."""

import array
import ast
import contextlib
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import composed, listing
from lit_loaders.labels.limits import MOST_CLASSES
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import UNLABELLED, Targets

_INDEX = re.compile(r"(0|[1-9][0-9]{0,17})(\.0+)?")
_DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|0|[1-9]\d*)([eE][-+]?\d+)?")
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)

# The code of the notice that few of the class indices occur. A given list of classes settles that doubt.
SPARSE_INDICES = "sparse-class-indices"
_IF_NO_INDICES = (
    "If they are ids of classes, pass as_names=True to the source, as in ManifestSource(path, as_names=True) or "
    "data=manifest data.train.as_names=true. If they are indices, list all the classes in classes=[...]."
)
BLANK = "blank"  # the key of `replace` for an empty cell, since Hydra cannot write an empty key
Place = Callable[[int], str]
# From a column's distinct cells, its name and its place to the separator, if any. It may add notices to the list.
SeparatorFinder = Callable[[set[str], str, str, list[Notice]], str | None]


@dataclass
class Labels:
    """The targets that a column of labels gives. Without `classes`, whole-number targets are class indices already.

    `notices` are shown as warnings, and `guesses` are shown by `describe`.
    """

    targets: Targets
    classes: list[str] | None = None
    notices: list[Notice] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)


def as_text(cell: Any) -> str:
    if cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell)):
        return ""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return composed(text.strip().strip("\u200b\ufeff"))


def as_number(cell: Any) -> float | None:
    text = as_text(cell).lower()
    text = text.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", text) else text
    return _TRUTH.get(text, float(text) if _DECIMAL.fullmatch(text) else None)


def read_labels(
    cells: Sequence[Any],
    place: Place,
    column: str = "label",
    separator: str | bool | SeparatorFinder = False,
    as_names: bool = False,
) -> Labels:
    """Reads one column of labels. `place(row)` says where a cell is, for messages."""
    values = [_plain(cell, place, row) for row, cell in enumerate(cells)]
    if "" in values:
        raise DataError(f"{place(values.index(''))} has an empty {column!r}. Fill it in, or remove the row.")
    texts = {value for value in values if isinstance(value, str)}
    if separator is not False and all(text[0] + text[-1] == "[]" for text in texts):
        lists = {text: _parse_list(text) for text in texts}
        return _from_lists([lists[value] if isinstance(value, str) else value for value in values], place, as_names)
    notices: list[Notice] = []
    if callable(separator):
        separator = separator(texts, column, place(0), notices) or False
    if separator in (" ", ",") and are_flags(text.replace(",", " ").split() for text in texts):
        return Labels(
            Targets((np.array([str(value).replace(",", " ").split() for value in values]) == "1").astype(np.float32))
        )
    if separator or not all(isinstance(value, str) for value in values):
        mark = separator if isinstance(separator, str) else "\0"
        rows = (value.split(mark) if isinstance(value, str) else value for value in values)
        labels = _multi_hot(rows, as_names)
    else:
        labels = _single([str(value) for value in values], texts, as_names)
    origin = place(0).rpartition(", ")[0] or place(0)
    labels.notices = [notice.about(origin) for notice in notices + labels.notices]
    return labels


def _plain(cell: Any, place: Place, row: int) -> str | list[Any]:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, dict) or (isinstance(cell, str) and cell.startswith(("{", "[{"))):
        cell = _in_object(cell, place(row))
    if isinstance(cell, list | tuple):
        if any(isinstance(member, dict) for member in cell):
            raise _object_error(cell, place(row))
        return [member.tolist() if hasattr(member, "tolist") else member for member in cell]
    text = as_text(cell)
    if isinstance(cell, bytes) and ("\ufffd" in text or not text.isprintable()):
        raise DataError(
            f"{place(row)} has the binary label {cell[:16]!r}. Labels must be text, or come from a function."
        )
    # Spreadsheets and fixed-width exports leave no-break spaces and NULs, which would make one class two.
    return text.replace("\xa0", " ").strip("\0")


def _in_object(cell: Any, where: str) -> Any:
    """The labels in a cell such as {"choices": ["Cat", "Dog"]}. A text that only starts like that is a name."""
    for parse in (json.loads, ast.literal_eval) if isinstance(cell, str) else ():
        with contextlib.suppress(*_PARSE_ERRORS):
            cell = parse(cell)
            break
    if not isinstance(cell, dict):
        return list(cell) if isinstance(cell, set) else cell
    if len(cell) != 1 or not isinstance(inner := next(iter(cell.values())), str | list | np.ndarray):
        raise _object_error(cell, where)
    return inner if isinstance(inner, str) else list(inner)


def _object_error(cell: object, where: str) -> DataError:
    return DataError(
        f"{where} has the JSON object {str(cell)[:100]} as its label. Choose another column with label=NAME, or take "
        "the labels out of the objects in a DataFrame, and pass that."
    )


def _as_index(text: str) -> int | None:
    """A class index, or -1 for no label, in any of the ways in which programs write whole numbers."""
    if _INDEX.fullmatch(text):
        return int(text.partition(".")[0])
    is_whole = _DECIMAL.fullmatch(text) and float(text).is_integer() and UNLABELLED <= float(text) < 1e15
    return int(float(text)) if is_whole else None


def _single(values: list[str], distinct: set[str], as_names: bool) -> Labels:
    indices = {text: _as_index(text) for text in distinct}
    used = {index for index in indices.values() if index is not None}
    are_signs = set(indices.values()) == {-1, 1}
    if not as_names and None not in indices.values() and not are_signs:
        targets = np.array([indices[value] for value in values], np.int64)
        guesses = ["the label -1 means that a sample has no label"] if UNLABELLED in used else []
        guesses += ["the labels are class indices as they stand, so class 0 has no sample"] if min(used) == 1 else []
        return Labels(Targets(targets), None, _unused(used - {UNLABELLED}), guesses)
    are_numbers = all(map(_DECIMAL.fullmatch, distinct))
    if not as_names and are_numbers and not all(float(text).is_integer() for text in distinct):
        note = "the labels are fractions, so they are delivered as floats. If they name classes, pass as_names=True."
        return Labels(Targets(np.array(values).astype(np.float32)), None, [Notice.warning("float-labels", note)])
    classes = sorted(distinct)
    numbers = {name: number for number, name in enumerate(classes)}
    labels = Labels(
        Targets(np.array([numbers[value] for value in values], np.int32)), classes, _case_duplicates(classes)
    )
    strays = [name for name in classes if indices[name] is None]
    if not as_names and strays and (len(strays) * 2 <= len(classes) or are_numbers):
        text = f"because of {listing(strays)}, numbers are read as names too. Pass as_names=True to confirm that."
        labels.notices.append(Notice.warning("numbers-as-names", text))
    elif not as_names and (are_signs or all(map(str.isdigit, classes))):
        labels.guesses.append(f"the labels {listing(classes)} are read as names, and numbered from 0")
    return labels


def _unused(indices: set[int]) -> list[Notice]:
    if not indices or len(indices) * 2 > max(indices) or max(indices) < 10:
        return []
    text = (
        f"the labels are used as class indices, but only {len(indices)} of 0 to {max(indices)} occur. {_IF_NO_INDICES}"
    )
    return [Notice.warning(SPARSE_INDICES, text)]


def _case_duplicates(classes: list[str]) -> list[Notice]:
    first: dict[str, str] = {}
    pairs = [(first[key], name) for name in classes if first.setdefault(key := name.casefold(), name) != name]
    return (
        [
            Notice.warning(
                "classes-differ-in-case",
                f"some classes differ in letter case alone, and are kept apart: {listing(pairs)}.",
            )
        ]
        if pairs
        else []
    )


def _parse_list(text: str) -> list[Any]:
    try:
        return list(ast.literal_eval(text))
    except _PARSE_ERRORS:
        members = [member.strip(" '\"") for member in re.findall(r"'[^']*'|[^,\s]+", text[1:-1])]
        return [float(member) if "." in member and _DECIMAL.fullmatch(member) else member for member in members]


def _from_lists(rows: list[list[Any]], place: Place, as_names: bool) -> Labels:
    """Reads cells that are lists. These hold either a value for each class, or the labels that apply."""
    members = [member for row in rows for member in row]
    same_length = len({len(row) for row in rows}) == 1
    if any(isinstance(member, float | np.floating | bool | np.bool_) for member in members):
        if not same_length:
            odd = next(number for number, row in enumerate(rows) if len(row) != len(rows[0]))
            raise DataError(f"{place(odd)} has {len(rows[odd])} target values, where the first row has {len(rows[0])}.")
        return Labels(Targets(np.array(rows, np.float32)))
    if are_flags(rows) and not as_names:
        return Labels(Targets((np.array(rows).astype(str) == "1").astype(np.float32)))
    return _multi_hot(rows, as_names)


def are_flags(rows: Iterable[list[Any]]) -> bool:
    """Whether rows hold a yes or no for each class. `0 1` alone could also be two labels, so it is not enough."""
    lengths, only_pairs = set(), True
    for row in rows:
        texts = list(map(as_text, row))
        if not {"0", "1", "-1"}.issuperset(texts):
            return False
        lengths.add(len(texts))
        only_pairs = only_pairs and texts == ["0", "1"]
    return len(lengths) == 1 and min(lengths) > 1 and not only_pairs


def _multi_hot(rows: Iterable[list[Any]], as_names: bool) -> Labels:
    # Each tag is numbered as it is first seen, so that no text is kept for a row.
    seen: dict[str, int] = {}
    tags, counts = array.array("i"), array.array("i")
    for row in rows:
        found = [seen.setdefault(text, len(seen)) for text in map(as_text, row) if text]
        tags.extend(found)
        counts.append(len(found))
    if not as_names and all(tag.isdigit() and _INDEX.fullmatch(tag) for tag in seen):
        numbers, classes = {tag: int(tag) for tag in seen}, None
    else:
        classes = sorted(seen)
        numbers = {name: number for number, name in enumerate(classes)}
    width = max(numbers.values(), default=0) + 1
    if width > MOST_CLASSES:
        advice = "If they are ids, pass as_names=True."
        raise DataError(f"The labels give {width:,} classes, and the limit is {MOST_CLASSES:,}. {advice}")
    columns = np.array([numbers[tag] for tag in seen], np.int32)[np.asarray(tags)]
    targets = MultiHot.of(np.repeat(np.arange(len(counts)), counts), columns, (len(counts), width))
    return Labels(Targets(targets), classes, _case_duplicates(classes) if classes else _unused(set(numbers.values())))


def read_numbers(columns: dict[str, Sequence[Any]], place: Place, are_mapped: bool) -> Labels | None:
    """Columns as an N x K float matrix; None if one of them holds text. Unless they `are_mapped`, -1 is in doubt."""
    texts = {name: [as_text(cell) for cell in cells] for name, cells in columns.items()}
    numbers = {text: as_number(text) for text in set().union(*texts.values()) - {""}}
    if None in numbers.values():
        return None
    values, blank = set(numbers.values()), next((name for name in texts if "" in texts[name]), None)
    empty = f"{place(texts[blank].index(''))} has an empty {blank!r}. Fill it in, or remove the row." if blank else ""
    are_signs = values == {-1, 1} and not blank and not are_mapped
    if values <= {-1, 0, 1} and not are_signs and not are_mapped and (blank or -1 in values):
        name = next((name for name in texts if -1 in map(numbers.get, texts[name])), None)
        row = list(map(numbers.get, texts[name])).index(-1) if name else 0
        doubt = f"{place(row)} has -1 in {name!r}, which may mean no, or uncertain." if name else ""
        mappings = [{-1: value} for value in (0, 1)] if name else [{}]
        raise OptionError(
            f"{doubt} {empty} To map such values to targets, pass replace={{...}}.".lstrip().replace("  ", " "),
            [{"replace": mapping | ({BLANK: 0} if blank else {})} for mapping in mappings],
        )
    if empty:
        raise DataError(empty)
    matrix = np.array([[numbers[text] for text in cells] for cells in texts.values()], np.float32)
    guesses = ["the values 1 and -1 mean yes and no, and are delivered as 1 and 0"] if are_signs else []
    return Labels(
        Targets(np.ascontiguousarray((matrix.clip(0) if are_signs else matrix).T)), list(columns), guesses=guesses
    )


def replaced(cells: Sequence[Any], mapping: dict[Any, Any]) -> list[Any]:
    """The cells, with each that is a key of `mapping` changed to its value. Numbers match however they are written."""

    def key(cell: Any) -> object:
        text = as_text(cell)
        return float(text) if _DECIMAL.fullmatch(text) else text

    changes = {key(old): new for old, new in mapping.items()}
    changes = {"": changes[BLANK]} | changes if BLANK in changes else changes
    return [changes.get(key(cell), cell) for cell in cells]
