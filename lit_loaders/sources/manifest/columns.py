"""Which column of a table is which, and the targets and splits that they hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lit_loaders.errors import DataError, listing, suggestion
from lit_loaders.sources.limits import MOST_GROUP_CHARACTERS
from lit_loaders.sources.manifest.labels import as_number, as_text, read_labels, read_numbers
from lit_loaders.sources.manifest.table import Table
from lit_loaders.sources.saved_index import Index
from lit_loaders.splits import SPLITS, split_named

_PATHS = re.compile(r"(image|img|photo|picture)?(file)?(path|name|id|index|url)?|fname|relpath|key")
_LABELS = re.compile(r"(finding|class|image)?(labels?|class(es)?|targets?|categor(y|ies)|tags)(name|id|idx|index)?|y")
_SPLITS = re.compile(r"(data)?(split|set|subset|partition|phase|usage)|is(valid|val|train)")
_GROUPS = re.compile(r"(group|patient|subject|video|study|case|lesion|session|clip)(id)?")
_ROW_COUNTERS = re.compile(r"unnamed\d+|index|indexlevel\d+|row|id")
_FOLDS = re.compile(r"k?fold(id)?")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Columns:
    """The user's choice of a table's columns. None finds a column by its usual names, and False does without one."""

    path: str | None = None
    label: str | Sequence[str] | bool | None = None
    split: str | bool | None = None
    group: str | bool | None = None
    separator: str | bool | None = None
    as_names: bool = False

    def is_header(self, cell: str) -> bool:
        key = _key(cell)
        return bool(key) and (key == _key(self.path or "") or bool(_PATHS.fullmatch(key) or _LABELS.fullmatch(key)))

    def path_column(self, table: Table, find: Callable[[str], str | None]) -> str:
        """The name of the column of paths. `find` gives the file that a cell stands for, if there is one."""
        if self.path:
            return named_column(table, self.path)
        files = {name: [find(as_text(cell)) for cell in cells[:20]] for name, cells in table.columns.items()}
        usual = _matching(table, _PATHS)
        hits = {name: sum(map(bool, found)) for name, found in files.items()}
        holding = [name for name in table.columns if hits[name] and name in usual]
        holding = holding or [name for name in table.columns if hits[name] and not _LABELS.fullmatch(_key(name))]
        # Row numbers may well match files named 1.jpg, 2.jpg.
        holding = [name for name in holding if not _ROW_COUNTERS.fullmatch(_key(name))] or holding
        holding = [name for name in holding if "." in as_text(table.columns[name][0])] or holding
        if holding and all(files[name] == files[holding[0]] for name in holding):
            return holding[0]
        if not holding and (usual or len(table.columns) <= 2):
            return max(usual or table.columns, key=lambda name: "." in as_text(table.columns[name][0]))
        raise _ambiguous(table, "path", holding)

    def fill(self, table: Table, path: str, index: Index) -> None:
        """Puts the targets, splits and groups of the table into `index`."""
        labels = [self.label] if isinstance(self.label, str) else self.label
        chosen = [named_column(table, name) for name in labels] if isinstance(labels, Sequence) else []
        split = _optional(table, "split", self.split, _SPLITS, [path, *chosen])
        group = _optional(table, "group", self.group, _GROUPS, [path, *chosen])
        if split is None and self.split is None:
            split = next((name for name in table.columns if name not in chosen and _holds_splits(table, name)), None)
        if self.label is None:
            chosen = _find_labels(table, [name for name in table.columns if name not in (path, split, group)])
        index.facts.update(classes=None, heads=None, notes=[])
        if chosen:
            self._fill_targets(table, chosen, index)
        index.facts["notes"] += table.notes
        if split:
            index.arrays["splits"] = _split_codes(table, split)
        if group:
            groups = [as_text(cell) for cell in table.columns[group]]
            if "" in groups:
                raise DataError(
                    f"{table.place(groups.index(''))} has an empty {group!r}. Fill it in, or pass group=False."
                )
            if len(longest := max(groups, key=len)) > MOST_GROUP_CHARACTERS:
                raise DataError(
                    f"{table.place(groups.index(longest))} has a {group!r} of {len(longest):,} characters; "
                    f"the limit is {MOST_GROUP_CHARACTERS:,}. If that column holds no groups, pass group=False."
                )
            index.arrays["groups"] = np.array(groups)

    def _fill_targets(self, table: Table, names: list[str], index: Index) -> None:
        if len(names) > 1 and not self.as_names:
            matrix = read_numbers({name: table.columns[name] for name in names}, table.place)
            # Whole numbers above 1 are class indices, so each such column is a head of its own.
            if matrix is not None and not ((matrix.max(axis=0) > 1) & (matrix % 1 == 0).all(axis=0)).any():
                index.arrays["targets"], index.facts["classes"] = matrix, names
                return
        separator = self.separator if len(names) == 1 else False
        read = {name: read_labels(table.columns[name], table.place, name, separator, self.as_names) for name in names}
        if len(names) == 1:
            (labels,) = read.values()
            index.put_targets(labels.targets)
            index.facts.update(classes=labels.classes, notes=labels.notes)
            return
        if any(labels.targets.ndim > 1 for labels in read.values()):
            raise DataError(f"{table.origin}: each of several target columns must hold one value per row.")
        fields = [(name, "<f4" if labels.targets.dtype.kind == "f" else "<i8") for name, labels in read.items()]
        index.arrays["targets"] = targets = np.empty(len(table.numbers), fields)
        for name, labels in read.items():
            targets[name] = labels.targets
        index.facts["heads"] = {name: labels.classes for name, labels in read.items()}


def _matching(table: Table, pattern: re.Pattern[str]) -> list[str]:
    return [name for name in table.columns if _key(name) and pattern.fullmatch(_key(name))]


def named_column(table: Table, wanted: str) -> str:
    found = [wanted] if wanted in table.columns else [name for name in table.columns if _key(name) == _key(wanted)]
    if len(found) != 1:
        raise DataError(f"{table.origin} has no column {wanted!r}. {suggestion(wanted, table.columns)}")
    return found[0]


def _ambiguous(table: Table, role: str, candidates: Sequence[str]) -> DataError:
    return DataError(
        f"{table.origin}: cannot tell which column is the {role}. "
        f"Choose from {listing(candidates or table.columns, 30)} with ManifestSource(..., {role}=NAME)."
    )


def _optional(
    table: Table, role: str, given: str | bool | None, usual: re.Pattern[str], taken: list[str]
) -> str | None:
    if given is not None:
        return named_column(table, given) if isinstance(given, str) else None
    found = [name for name in _matching(table, usual) if name not in taken]
    # A patient's studies and videos belong together, so the person is the safest group.
    found = [name for name in found if _key(name).startswith(("patient", "subject"))] or found
    if len(found) > 1:
        raise _ambiguous(table, role, found)
    return found[0] if found else None


def _holds_splits(table: Table, name: str) -> bool:
    found = {split_named(as_text(cell)) for cell in table.columns[name][:1]}
    if None not in found:
        found = {split_named(text) for text in {as_text(cell) for cell in table.columns[name]}}
    return None not in found and len(found) > 1


def _is_bookkeeping(table: Table, name: str) -> bool:
    key, cells = _key(name), table.columns[name]
    if key == "id":  # one that repeats names an individual, which may be the label
        return len(set(map(as_text, cells))) == len(cells)
    return bool(key) and any(pattern.fullmatch(key) for pattern in (_ROW_COUNTERS, _FOLDS, _PATHS))


def _find_labels(table: Table, remaining: list[str]) -> list[str]:
    usual = [name for name in _matching(table, _LABELS) if name in remaining]
    if len(usual) > 1:
        raise _ambiguous(table, "label", usual)
    if usual:
        return usual
    remaining = [name for name in remaining if not _is_bookkeeping(table, name)]
    if len(remaining) > 1:
        values = {as_number(text) for name in remaining for text in set(map(as_text, table.columns[name])) if text}
        if not all(value is not None and 0 <= value <= 1 for value in values):
            raise _ambiguous(table, "label", remaining)
    return remaining


def _split_codes(table: Table, name: str) -> np.ndarray:
    flags = {"isvalid": ("train", "valid"), "isval": ("train", "valid"), "istrain": ("valid", "train")}.get(_key(name))
    texts = [as_text(cell) for cell in table.columns[name]]
    codes = {}
    for text in dict.fromkeys(texts):
        split = flags[as_number(text) == 1] if flags and as_number(text) in (0, 1) else split_named(text)
        if split is None:
            raise DataError(
                f"{table.place(texts.index(text))} has the split {text!r} in the column {name!r}. "
                "Use train, valid, test or predict, or pass ManifestSource(..., split=False)."
            )
        codes[text] = SPLITS.index(split)
    return np.array([codes[text] for text in texts], np.int8)
