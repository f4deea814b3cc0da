"""Results that are valid, but that more often come from a misread than from the data."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from lit_loaders._base.notices import Level, Notice
from lit_loaders._base.text import listing
from lit_loaders.discovery.vocabulary import is_class_name, is_split_name, is_storage_name, split_in
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.sources.samples import ConcatSource, SourceSubset

_FEWEST_TO_JUDGE = 8
_NAMES_TO_TRY = 100
_LONGEST_LIST = 30
_CONFIRM = "If these are the classes that you mean, pass them as classes=[...], or as 'data.classes=[...]'."


def of_classes(
    parts: Sequence[SourceSubset], names: list[str], numbers_in_use: Collection[str], split: str
) -> Iterator[Notice]:
    """What is odd about the classes that these parts gave."""
    first = parts[0]
    if not all(part.traits.reads_labels for part in parts):
        return
    by_folders = first.traits.labels_are_folders
    count, used = sum(map(len, parts)), [name for name in names if name in numbers_in_use] or names
    if len(used) == 1 and split == "train":
        text = f"{first.origin} gives a single class, {used[0]!r}, so a classifier has nothing to learn. {_CONFIRM}"
        yield Notice.fault("single-class", text)
    elif by_folders and (suspicion := _of_folder_names(names, first.origin)):
        yield suspicion
    elif count >= _FEWEST_TO_JUDGE and len(used) >= 0.8 * count:
        is_fault = len(used) == count and not by_folders and not first.traits.has_fixed_classes
        yield Notice(
            "class-per-sample",
            Level.FAULT if is_fault else Level.WARNING,
            f"{first.origin} has {len(used):,} classes for {count:,} samples, so the labels {listing(used, 3)} may "
            f"name single samples. {_CONFIRM}",
        )
    if by_folders and first.layout and (example := _nested_example(first)):
        yield Notice.warning(
            "nested-class-folders",
            f"The classes of {first.origin} are its top folders, {listing(names)}, though its images lie deeper, as in "
            f"{example}. If the deeper folders are the classes, pass the top folders as a list. {_CONFIRM}",
        )
    if by_folders and all(name.isdecimal() for name in names) and names != sorted(names, key=int):
        yield _of_numbered_folders(names, first.origin)


def _of_folder_names(names: list[str], origin: str) -> Notice | None:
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
    return Notice("folders-are-no-classes", Level.FAULT if is_fault else Level.WARNING, text) if odd else None


def _of_numbered_folders(names: list[str], origin: str) -> Notice:
    ordered = sorted(names, key=int)
    wrong = next(number for number, name in enumerate(names) if name != ordered[number])
    start, stop = int(ordered[0]), int(ordered[-1]) + 1
    has_no_gaps = stop - start == len(names) and ordered == list(map(str, range(start, stop)))
    short = f"list(range({start}, {stop}))" if has_no_gaps else "sorted(data.classes, key=int)"
    return Notice.warning(
        "numbered-folders",
        f"The class folders of {origin} are sorted as text, as in torchvision, so the folder {names[wrong]!r} is "
        f"label {wrong}. To go by their numbers, pass classes={ordered if len(names) <= _LONGEST_LIST else short}.",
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


def of_targets(part: SourceSubset, classes: list[str] | None, split: str) -> Iterator[Notice]:
    """Notices about samples without labels, and about targets that are out of range."""
    missing = part.source_targets.count_unlabelled()
    if part.has_no_labels and split == "train" and not part.traits.may_lack_labels:
        yield Notice.warning("no-labels", f"{part.origin} has no labels, so every label in training is -1.")
    elif 0 < missing < len(part) and part.traits.reads_labels and not part.traits.has_class_folders:
        yield Notice.warning(
            "some-unlabelled",
            f"{missing:,} of the {split} samples in {part.origin} have no label, and are delivered with -1. "
            "Give the loss ignore_index=-1, or remove them.",
        )
    notice = _of_value_range(part, classes)
    if notice is not None:
        yield notice


def _of_value_range(part: SourceSubset, classes: list[str] | None) -> Notice | None:
    targets = part.source_targets
    if not targets.is_known or targets.is_sparse:
        return None
    values = targets.array
    if not values.size or values.dtype.kind not in "iuf":
        return None
    low = values.min()
    high = values.max()
    if not np.isfinite([low, high]).all():
        return Notice.fault("targets-not-finite", f"{part.origin} has targets that are NaN or infinite.")
    if targets.kind is TargetKind.CLASSES and classes:
        if low < UNLABELLED or (part.traits.is_opaque and high >= len(classes)):
            text = f"{part.origin} has labels from {low} to {high}, outside the range of {len(classes):,} classes."
            return Notice.fault("labels-out-of-range", text)
    elif targets.kind is TargetKind.MULTI_LABEL and (low < 0 or high > 1) and part.traits.reads_labels:
        text = (
            f"{part.origin} has a target for each class, but they go from {low:g} to {high:g}, outside the range "
            "of 0 to 1. Unless they are for regression, map them with ManifestSource(..., replace={...})."
        )
        if (values % 1 == 0).all():
            return Notice.fault("targets-out-of-range", text)
        if np.mean((values >= 0) & (values <= 1)) >= 0.5:
            return Notice.warning("targets-out-of-range", text)
    return None


def of_hold_out(train: ConcatSource, valid: ConcatSource, classes: list[str] | None) -> Iterator[Notice]:
    """Classes that one side of the hold-out lacks."""
    used_in_train = train.stored_targets.used_classes()
    used_in_valid = valid.stored_targets.used_classes()
    if not classes or used_in_train is None or used_in_valid is None:
        return
    trained = set(used_in_train)
    held = set(used_in_valid)
    for numbers, effect in (
        (
            trained - held,
            "in the hold-out, so validation says nothing about them. Raise valid_fraction, or pass valid=...",
        ),
        (held - trained, "left in training beside the hold-out. Choose other folds or groups."),
    ):
        if names := [classes[number] for number in sorted(numbers) if 0 <= number < len(classes)]:
            yield Notice.warning(
                "class-missing-from-hold-out", f"The class(es) {listing(names)} have no sample {effect}"
            )
