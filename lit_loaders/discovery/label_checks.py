"""Warnings about classes and labels that are valid, but that more often mean that the data was read wrongly."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from lit_loaders._base.notices import Level, Notice
from lit_loaders._base.text import format_list
from lit_loaders.discovery.vocabulary import (
    NON_CLASS_FOLDERS,
    TABLE_SUFFIXES,
    is_class_name,
    is_label_file_name,
    is_split_name,
    is_storage_name,
    mentioned_split,
)
from lit_loaders.labels.names import spelling_notices
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.sources.files import FolderSource
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage.paths import join

_MIN_SAMPLES_TO_JUDGE = 8
_PATHS_TO_SAMPLE = 100
_NEARLY_ALL = 0.8
# With more classes than this, any word may be a class, and a message does not list them all.
_MANY_CLASSES = 30
_HOW_TO_CONFIRM = "If these are the classes that you mean, pass them as classes=[...], or as 'data.classes=[...]'."


def class_notices(
    parts: Sequence[SourceSubset], names: list[str], numbers_in_use: Collection[str], split: str
) -> list[Notice]:
    """Notices about the class `names` of these parts. Where labels are bare numbers, only `numbers_in_use` count."""
    if not all(part.traits.reads_labels for part in parts):
        return []
    first = parts[0]
    used = [name for name in names if name in numbers_in_use] or names
    num_samples = sum(len(part) for part in parts)
    # These three overlap, so only the first that applies is given.
    notices = [
        _single_class(first, used, split)
        or _folders_are_no_classes(first, names)
        or _class_per_sample(first, used, num_samples)
    ]
    if first.traits.labels_are_folders:
        notices.append(_nested_class_folders(first, names))
        notices.append(_numbered_folders(first, names))
        notices.append(_table_within_class_folder(first))
        notices += [notice.about(first.origin) for notice in spelling_notices(names)]
    return [notice for notice in notices if notice is not None]


def _single_class(part: SourceSubset, used: list[str], split: str) -> Notice | None:
    if len(used) != 1 or split != "train":
        return None
    text = f"{part.origin} gives a single class, {used[0]!r}, so a classifier has nothing to learn. {_HOW_TO_CONFIRM}"
    return Notice.fault("single-class", text)


def _folders_are_no_classes(part: SourceSubset, names: list[str]) -> Notice | None:
    """Finds class folders that are named like splits or storage. That is a fault if all of them are."""
    if not part.traits.labels_are_folders:
        return None
    if _are_all_splits_or_storage(names):
        level = Level.FAULT
        suspects = names
    else:
        level = Level.WARNING
        suspects = [name for name in names if _is_unlikely_class(name, len(names))]
    if not suspects:
        return None
    text = (
        f"The classes {format_list(suspects)} of {part.origin} look like splits or storage folders. "
        f"Pass the folder that holds the class folders, or the label file. {_HOW_TO_CONFIRM}"
    )
    return Notice("folders-are-no-classes", level, text)


def _are_all_splits_or_storage(names: list[str]) -> bool:
    """True for part_1 and part_2, or for train_cat and test_cat."""
    if any(is_class_name(name) and not mentioned_split(name) for name in names):
        return False
    splits = {mention.split for mention in map(mentioned_split, names) if mention}
    return len(splits) > 1 or any(is_storage_name(name) or is_split_name(name) for name in names)


def _is_unlikely_class(name: str, num_classes: int) -> bool:
    if name == "train" or num_classes > _MANY_CLASSES:  # a train is also a vehicle
        return False
    return is_split_name(name) or name.lower() in NON_CLASS_FOLDERS


def _class_per_sample(part: SourceSubset, used: list[str], num_samples: int) -> Notice | None:
    if num_samples < _MIN_SAMPLES_TO_JUDGE or len(used) < _NEARLY_ALL * num_samples:
        return None
    are_ids = len(used) == num_samples and not part.traits.labels_are_folders and not part.traits.has_fixed_classes
    level = Level.FAULT if are_ids else Level.WARNING
    text = (
        f"{part.origin} has {len(used):,} classes for {num_samples:,} samples, so the labels "
        f"{format_list(used, 3)} may be the ids of samples. {_HOW_TO_CONFIRM}"
    )
    return Notice("class-per-sample", level, text)


def _nested_class_folders(part: SourceSubset, names: list[str]) -> Notice | None:
    """Finds a detected layout in which nearly all images are in named subfolders of the class folders."""
    # A layout that ignores some subfolders, such as masks or other splits, has accounted for them already.
    if part.layout is None or part.layout.call.options.get("ignore"):
        return None
    classes = set(part.source_classes or ())
    rows = range(0, len(part), max(1, len(part) // _PATHS_TO_SAMPLE))
    nested_paths = []
    for row in rows:
        folders = part.source.names[part.source_index(row)].split("/")[:-1]
        while folders and folders[0] not in classes:
            del folders[0]
        if not all(is_storage_name(name) for name in folders[1:]):
            nested_paths.append("/".join(folders))
    if len(nested_paths) <= _NEARLY_ALL * len(rows):
        return None
    return Notice.warning(
        "nested-class-folders",
        f"The classes of {part.origin} are its top folders, {format_list(names)}, though its images lie deeper, as in "
        f"{nested_paths[0]}. If the deeper folders are the classes, pass the top folders as a list. {_HOW_TO_CONFIRM}",
    )


def _table_within_class_folder(part: SourceSubset) -> Notice | None:
    """Finds a label file above nearly all of the images, in what was taken for one class: src/data/labels.csv."""
    if not isinstance(part.source, FolderSource) or not part.traits.left_out:
        return None
    labels = part.source_targets.array
    middle = len(labels) // 2
    if labels[middle] == UNLABELLED or np.mean(labels == labels[middle]) <= _NEARLY_ALL:
        return None
    folder = part.source.root
    for subfolder in part.source.names[part.source_index(middle)].split("/")[:-1]:
        folder = join(folder, subfolder)
        for name in part.source.storage.entries(folder):
            if name.endswith(TABLE_SUFFIXES) and is_label_file_name(name):
                text = (
                    f"Nearly all images of {part.origin} are in one class, and {join(folder, name)} is not used. "
                    f"If that has their labels, pass its folder. {_HOW_TO_CONFIRM}"
                )
                return Notice.warning("table-within-class-folder", text)
    return None


def _numbered_folders(part: SourceSubset, names: list[str]) -> Notice | None:
    """Finds class folders whose names are numbers, and sort differently as text: 1, 10, 2."""
    if not all(name.isdecimal() for name in names):
        return None
    by_number = sorted(names, key=int)
    misplaced = [label for label, name in enumerate(names) if name != by_number[label]]
    if not misplaced:
        return None
    label = misplaced[0]
    return Notice.warning(
        "numbered-folders",
        f"The class folders of {part.origin} are sorted as text, as in torchvision, so the folder {names[label]!r} is "
        f"label {label}. To sort them by number, pass classes={_as_expression(by_number)}.",
    )


def _as_expression(numbers: list[str]) -> str:
    """A short Python expression for a sorted list of numbers."""
    if len(numbers) <= _MANY_CLASSES:
        return str(numbers)
    start = int(numbers[0])
    stop = int(numbers[-1]) + 1
    if stop - start == len(numbers) and numbers == [str(number) for number in range(start, stop)]:
        return f"list(range({start}, {stop}))"
    return "sorted(data.classes, key=int)"


def target_notices(part: SourceSubset, classes: list[str] | None, split: str) -> Iterator[Notice]:
    """Notices about samples without labels, and about targets that are out of range."""
    num_unlabelled = part.source_targets.count_unlabelled()
    if part.has_no_labels and split == "train" and not part.traits.may_lack_labels:
        yield Notice.warning("no-labels", f"{part.origin} has no labels, so every label in training is -1.")
    elif 0 < num_unlabelled < len(part) and part.traits.reads_labels and not part.traits.has_class_folders:
        yield Notice.warning(
            "some-unlabelled",
            f"{num_unlabelled:,} of the {split} samples in {part.origin} have no label, and are delivered with -1. "
            "Give the loss ignore_index=-1, or remove them.",
        )
    notice = _targets_out_of_range(part, classes)
    if notice is not None:
        yield notice


def _targets_out_of_range(part: SourceSubset, classes: list[str] | None) -> Notice | None:
    targets = part.source_targets
    if not targets.is_known or targets.is_sparse:
        return None
    values = targets.array
    is_numeric = np.issubdtype(values.dtype, np.integer) or np.issubdtype(values.dtype, np.floating)
    if not values.size or not is_numeric:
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
        # Fractions that are mostly outside the range are taken for regression targets.
        if np.mean((values >= 0) & (values <= 1)) >= 0.5:
            return Notice.warning("targets-out-of-range", text)
    return None


def hold_out_notices(train: ConcatSource, valid: ConcatSource, classes: list[str] | None) -> Iterator[Notice]:
    """Notices about classes that one side of the hold-out lacks."""
    used_in_train = train.stored_targets.used_classes()
    used_in_valid = valid.stored_targets.used_classes()
    if not classes or used_in_train is None or used_in_valid is None:
        return
    only_in_train = _class_names(set(used_in_train) - set(used_in_valid), classes)
    if only_in_train:
        yield Notice.warning(
            "class-missing-from-hold-out",
            f"The class(es) {format_list(only_in_train)} have no sample in the hold-out, so validation says "
            "nothing about them. Raise valid_fraction, or pass valid=...",
        )
    only_in_valid = _class_names(set(used_in_valid) - set(used_in_train), classes)
    if only_in_valid:
        yield Notice.warning(
            "class-missing-from-hold-out",
            f"The class(es) {format_list(only_in_valid)} have no sample left in training after the hold-out. "
            "Choose other folds or groups.",
        )


def _class_names(indices: set[int], classes: list[str]) -> list[str]:
    return [classes[index] for index in sorted(indices) if 0 <= index < len(classes)]
