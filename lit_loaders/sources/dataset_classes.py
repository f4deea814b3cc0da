"""Finds the name of each of a Dataset's class numbers, also through Subset and ConcatDataset."""

import collections
import itertools
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list
from lit_loaders.labels.limits import MAX_CLASSES
from lit_loaders.sources.datasets import leaves, wrapped_datasets

# The names that a Dataset gives to its class numbers. Several classes may have been merged under one number.
_Names = dict[int, list[str]]


def classes_of(dataset: Any) -> list[str] | None:
    """A Dataset's class names, in the order of its labels. A number without a name stands for itself."""
    names = _names_by_number(dataset)
    if not names or max(names) >= MAX_CLASSES:
        return None
    return ["/".join(names.get(number, [str(number)])) for number in range(max(names) + 1)]


def disagreement_notice(dataset: Any) -> Notice | None:
    """A warning if the Datasets within a ConcatDataset number their classes differently."""
    members = list(leaves(dataset))
    if len(members) < 2:
        return None
    distinct: dict[object, Any] = {}
    for member in filter(_own_names, members):
        distinct.setdefault((str(_own_names(member)), id(_target_transform(member))), member)
    for first, second in itertools.combinations(distinct.values(), 2):
        # Another target_transform may well renumber the classes.
        is_comparable = _target_transform(first) is _target_transform(second)
        if is_comparable and _merged([_own_names(first), _own_names(second)]) is None:
            return Notice.fault(
                "dataset-numbers-differ",
                f"Parts of the {type(dataset).__name__} number their classes differently, so one label stands for "
                f"several classes, or one class has several labels: {_describe(first)}, and {_describe(second)}. "
                "A Dataset's labels are not renumbered; pass the folders as a list instead.",
            )
    return None


def _target_transform(dataset: Any) -> object:
    return getattr(dataset, "target_transform", None)


def _describe(dataset: Any) -> str:
    return f"{getattr(dataset, 'root', None) or type(dataset).__name__} has {format_list(classes_of(dataset) or ())}"


def _names_by_number(dataset: Any) -> _Names | None:
    own_names = _own_names(dataset)
    if own_names:
        return own_names
    return _merged([_names_by_number(member) for member in wrapped_datasets(dataset)])


def _merged(members: list[_Names | None]) -> _Names | None:
    """The names of several Datasets together. None unless all have names, and they agree."""
    if all(names == members[0] for names in members):
        return next(iter(members), None)
    merged: _Names = {}
    for names in members:
        if not names or any(merged.setdefault(number, name) != name for number, name in names.items()):
            return None
    has_one_number_each = len(set(map(tuple, merged.values()))) == len(merged)
    return merged if has_one_number_each else None


def _own_names(dataset: Any) -> _Names:
    """The names in `classes`, unless `class_to_idx` numbers them otherwise, since that is what labels are made of."""
    classes = getattr(dataset, "classes", None)
    if classes is None or callable(classes):
        classes = ()
    if _numbered(classes):  # it is a mapping
        return _grouped(_numbered(classes))

    numbered = _numbered(getattr(dataset, "class_to_idx", None))
    listed = {number: _synonyms(entry) for number, entry in enumerate(classes)}
    listed_names = set(itertools.chain.from_iterable(listed.values()))
    # The keys of class_to_idx may also be ids that `classes` does not have, which contradict nothing.
    is_contradicted = any(name in listed_names and name not in listed.get(number, ()) for name, number in numbered)
    if is_contradicted or not listed:
        return _grouped(numbered)
    return {number: names[:1] for number, names in listed.items()}


def _grouped(numbered: list[tuple[str, int]]) -> _Names:
    names_by_number = collections.defaultdict(list)
    for name, number in numbered:
        names_by_number[number].append(name)
    return dict(names_by_number)


def _synonyms(entry: object) -> list[str]:
    """The names of one class. torchvision's ImageNet has a tuple for each."""
    return list(map(str, entry)) if isinstance(entry, tuple) else [str(entry)]


def _numbered(mapping: object) -> list[tuple[str, int]]:
    """The (name, number) pairs of a mapping in either direction. It is empty for anything else."""
    if not isinstance(mapping, Mapping):
        return []
    for names, numbers in ((mapping.keys(), mapping.values()), (mapping.values(), mapping.keys())):
        if all(isinstance(number, Integral) for number in numbers):
            return [(str(name), int(number)) for name, number in zip(names, numbers, strict=True) if number >= 0]
    return []
