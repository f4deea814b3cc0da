"""Results that are valid, but that more often come from a misread than from the data."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.errors import listing
from lit_loaders.sources.base import UNLABELLED
from lit_loaders.sources.files import FolderSource
from lit_loaders.sources.names import is_class_name, is_split_name, is_storage_name, split_in
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.sources.targets import classes_in

_FEWEST_TO_JUDGE = 8
_NAMES_TO_TRY = 100
_LONGEST_LIST = 30
_CONFIRM = "If these are the classes that you mean, pass them as classes=[...], or as 'data.classes=[...]'."


class Suspicion(NamedTuple):
    """A warning. One that `is_fault` is about a result that is surely wrong, and `check` fails on it."""

    text: str
    is_fault: bool = False


def of_classes(parts: Sequence[SourceSubset], class_map: ClassMap, split: str) -> Iterator[Suspicion]:
    """What is odd about the classes that these parts gave."""
    names, first = class_map.names, parts[0]
    if not names or not all(part.traits.reads_labels for part in parts) or class_map.multi_hot:
        return
    by_folders = first.traits.labels_from == FolderSource.labels_from
    count, used = sum(map(len, parts)), [name for name in names if name in class_map.numbers_in_use] or names
    if len(used) == 1 and split == "train":
        text = f"{first.origin} gives a single class, {used[0]!r}, so a classifier has nothing to learn. {_CONFIRM}"
        yield Suspicion(text, is_fault=True)
    elif by_folders and (suspicion := _of_folder_names(names, first.origin)):
        yield suspicion
    elif count >= _FEWEST_TO_JUDGE and len(used) >= 0.8 * count:
        yield Suspicion(
            f"{first.origin} has {len(used):,} classes for {count:,} samples, so the labels {listing(used, 3)} may "
            f"name single samples. {_CONFIRM}",
            is_fault=len(used) == count and not by_folders and not first.traits.has_fixed_classes,
        )
    if by_folders and first.layout and (example := _nested_example(first)):
        yield Suspicion(
            f"The classes of {first.origin} are its top folders, {listing(names)}, though its images lie deeper, as in "
            f"{example}. If the deeper folders are the classes, pass the top folders as a list. {_CONFIRM}"
        )
    if by_folders and all(name.isdecimal() for name in names) and names != sorted(names, key=int):
        yield _of_numbered_folders(names, first.origin)


def _of_folder_names(names: list[str], origin: str) -> Suspicion | None:
    """Class folders that are named like splits or storage. That is a fault if all of them are."""
    is_fault = all(not is_class_name(name) or split_in(name) for name in names) and (
        len({found.split for name in names if (found := split_in(name))}) > 1
        or any(is_storage_name(name) or is_split_name(name) for name in names)
    )
    odd = names if is_fault else [name for name in names if name != "train" and _is_surely_no_class(name, len(names))]
    text = (
        f"The classes {listing(odd)} of {origin} look like splits or storage folders. Pass the folder that holds the "
        f"class folders, or the label file. {_CONFIRM}"
    )
    return Suspicion(text, is_fault) if odd else None


def _of_numbered_folders(names: list[str], origin: str) -> Suspicion:
    ordered = sorted(names, key=int)
    wrong = next(number for number, name in enumerate(names) if name != ordered[number])
    start, stop = int(ordered[0]), int(ordered[-1]) + 1
    has_no_gaps = stop - start == len(names) and ordered == list(map(str, range(start, stop)))
    short = f"list(range({start}, {stop}))" if has_no_gaps else "sorted(data.classes, key=int)"
    return Suspicion(
        f"The class folders of {origin} are sorted as text, as in torchvision, so the folder {names[wrong]!r} is "
        f"label {wrong}. To go by their numbers, pass classes={ordered if len(names) <= _LONGEST_LIST else short}."
    )


def _is_surely_no_class(name: str, classes: int) -> bool:
    """Among many classes, any word may be one."""
    return classes <= _LONGEST_LIST and (
        is_split_name(name) or name.lower() in ("images", "imgs", "annotations", "masks")
    )


def _nested_example(part: SourceSubset) -> str | None:
    """The path of an image, if nearly all lie in folders of their own names below the class folders."""
    classes, examples = set(part.source_classes or ()), []
    is_divided = bool(part.layout and part.layout.call.options.get("ignore"))
    rows = range(0, len(part), max(1, len(part) // _NAMES_TO_TRY))
    for row in rows:
        folders = part.source.names[part.source_index(row)].split("/")[:-1]
        below = folders[next((depth for depth, name in enumerate(folders) if name in classes), len(folders)) :]
        if not all(is_storage_name(name) for name in below[1:]) and not is_divided:
            examples.append("/".join(below))
    return examples[0] if len(examples) > 0.8 * len(rows) else None


def of_targets(parts: Sequence[SourceSubset], class_map: ClassMap, split: str) -> Iterator[Suspicion]:
    """Samples without labels in training, and targets that their kind does not allow."""
    for part in parts:
        targets, origin, traits = part.source_targets, part.origin, part.traits
        is_numbered = isinstance(targets, np.ndarray) and targets.ndim == 1 and targets.dtype.kind == "i"
        missing = int(np.sum(targets == UNLABELLED)) if is_numbered else 0
        if part.has_no_labels and split == "train" and not traits.may_lack_labels:
            yield Suspicion(f"{origin} has no labels, so every label in training is -1.")
        elif 0 < missing < len(part) and traits.reads_labels and not traits.has_class_folders:
            yield Suspicion(
                f"{missing:,} of the {split} samples in {origin} have no label, and are delivered with -1. "
                "Give the loss ignore_index=-1, or remove them."
            )
        if not isinstance(targets, np.ndarray) or not targets.size or targets.dtype.kind not in "iuf":
            continue
        low, high = targets.min(), targets.max()
        if not np.isfinite([low, high]).all():
            yield Suspicion(f"{origin} has targets that are NaN or infinite.", True)
        elif (
            is_numbered
            and class_map.names
            and (low < UNLABELLED or (traits.is_opaque and high >= len(class_map.names)))
        ):
            yield Suspicion(
                f"{origin} has labels from {low} to {high}, outside the range of {len(class_map.names):,} classes.",
                True,
            )
        elif targets.ndim == 2 and (low < 0 or high > 1) and traits.reads_labels:
            are_whole = bool((targets % 1 == 0).all())
            if are_whole or np.mean((targets >= 0) & (targets <= 1)) >= 0.5:
                yield Suspicion(
                    f"{origin} has a target for each class, but they go from {low:g} to {high:g}, outside the range "
                    "of 0 to 1. Unless they are for regression, map them with ManifestSource(..., replace={...}).",
                    are_whole,
                )


def of_hold_out(train: ConcatSource, valid: ConcatSource, class_map: ClassMap) -> Iterator[Suspicion]:
    """Classes that one side of the hold-out lacks."""
    trained, held = _present(train), _present(valid)
    if not class_map.names or trained is None or held is None:
        return
    for numbers, effect in (
        (
            trained - held,
            "in the hold-out, so validation says nothing about them. Raise valid_fraction, or pass valid=...",
        ),
        (held - trained, "left in training beside the hold-out. Choose other folds or groups."),
    ):
        if names := [class_map.names[number] for number in sorted(numbers) if 0 <= number < len(class_map.names)]:
            yield Suspicion(f"The class(es) {listing(names)} have no sample {effect}")


def _present(samples: ConcatSource) -> set[int] | None:
    targets = samples.stored_targets
    if targets is None or targets.ndim > 2 or (targets.ndim == 1 and targets.dtype.kind not in "iu"):
        return None
    return set(classes_in(targets))
