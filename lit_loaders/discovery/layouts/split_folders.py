"""The rules for data sets that have a folder for each split."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import format_list
from lit_loaders.discovery.candidates import MAX_CANDIDATES
from lit_loaders.discovery.layouts.folders import MAX_FOLDERS_TO_INSPECT, Folder
from lit_loaders.discovery.layouts.layout import (
    FindLayouts,
    Layout,
    PathRole,
    ambiguity_error,
    bare_path_part,
    class_folders_part,
    with_guess,
    with_left_out,
)
from lit_loaders.discovery.layouts.table_search import find_label_files
from lit_loaders.discovery.vocabulary import (
    are_storage_words,
    exact_split,
    exact_splits,
    is_class_name,
    mentioned_split,
    without_storage_words,
    words_of,
)
from lit_loaders.sources.files import is_dangling


class SplitFolder(NamedTuple):
    """A folder, and the split that it holds."""

    split: str
    folder: Folder


# The split folders of one data set.
SplitGroup = list[SplitFolder]
# The words of a folder's name besides its split, such as ("seg",) for seg_train.
Affix = tuple[str, ...]


def split_folder_layouts(folder: Folder, role: PathRole, find_layouts: FindLayouts) -> list[Layout]:
    """The rule for train/ beside val/, or seg_train/ beside seg_test/."""
    subfolders = folder.subfolders + _broken_split_links(folder)
    groups = find_split_groups(subfolders)
    # Within a path that was passed as a split, one split folder is a wrapper or a class, as in train/train/.
    if not groups or (not role.is_root and len(groups[0]) == 1):
        return []
    layouts = []
    for group in groups:
        group.extend(_dev_folders(group, subfolders))
        members = {member.folder for member in group}
        siblings = [subfolder for subfolder in subfolders if subfolder not in members]
        if len(group) == 1 and _is_class_folder(group[0], siblings):
            return []
        layouts += _group_layouts(folder, role, group, siblings, find_layouts)
    return layouts


def _dev_folders(group: SplitGroup, folders: list[Folder]) -> SplitGroup:
    """The folder that is named as dev_set/ is beside train_set/, if the group has no other for validation."""
    train = train_folder(group)
    if train is None or "valid" in _splits_of(group):
        return []
    words = ["dev" if exact_split(word) == "train" else word for word in words_of(train.name)]
    return [SplitFolder("valid", folder) for folder in folders if "dev" in words and words_of(folder.name) == words]


def _broken_split_links(folder: Folder) -> list[Folder]:
    """Broken links that have a split's name. They count as splits, so that the error for opening one names it."""
    names = [name for name in folder.entries.links if exact_split(name)]
    return [folder.child(name) for name in names if is_dangling(Path(folder.path, name))]


def _is_class_folder(lone: SplitFolder, siblings: list[Folder]) -> bool:
    """Whether the only folder with a split's name is a class, as train/ is beside car/ and bus/."""
    has_other_classes = any(is_class_name(sibling.name) and sibling.holds_data for sibling in siblings)
    # In an archive, test/ may be a class too. Elsewhere that is an error.
    may_be_class = lone.split == "train" or lone.folder.is_in_archive
    return may_be_class and has_other_classes and lone.folder.is_flat and not find_label_files(lone.folder)


def _group_layouts(
    folder: Folder, role: PathRole, group: SplitGroup, siblings: list[Folder], find_layouts: FindLayouts
) -> list[Layout]:
    """The layouts of one group of split folders. The `siblings` are the other folders, which are left out."""
    by_split: dict[str, list[Folder]] = defaultdict(list)
    for member in group:
        by_split[member.split].append(member.folder)

    layouts = []
    for combination in itertools.islice(itertools.product(*by_split.values()), MAX_CANDIDATES):
        splits = dict(zip(by_split, combination, strict=True))
        for layout in layouts_of_splits(folder, role, splits, find_layouts):
            layouts.append(with_left_out(layout, siblings))

    for split, rivals in by_split.items():
        if len(rivals) > 1:  # val/ beside valid/
            names = " and ".join(repr(rival.name) for rival in rivals)
            raise ambiguity_error(folder, f"{folder.path} has two folders for the {split} split: {names}.", layouts)

    if "train" not in by_split:
        classes = [sibling.name for sibling in siblings if sibling.holds_data]
        if classes:  # test/ beside cat/ and dog/
            names = ", ".join(repr(member.folder.name) for member in group)
            reason = (
                f"{folder.path} has the split folder(s) {names} beside {format_list(classes)}, and no train folder. "
                "Move the classes into train/, unless all of these are classes."
            )
            raise ambiguity_error(folder, reason, [{"train": class_folders_part(folder)}])
    return layouts


def layouts_of_splits(
    folder: Folder, role: PathRole, splits: dict[str, Folder], find_layouts: FindLayouts
) -> list[Layout]:
    """The layouts of a folder that has a subfolder or an archive for each of the `splits`."""
    if not role.is_root:
        names = format_list(split_folder.name for split_folder in splits.values())
        reason = f"{folder.path} holds split folders ({names}), not classes. Pass it as root=..."
        offers = [{"root": bare_path_part(folder)}, {role.split: class_folders_part(folder)}]
        raise ambiguity_error(folder, reason, offers)

    classes = role.classes
    layouts_per_split = []
    for split in SPLITS:
        if split not in splits:
            continue
        name = splits[split].name
        layouts = find_layouts(splits[split], PathRole(split, classes=classes))
        if split == "train" and not classes:
            classes = tuple(layouts[0]["train"].classes)
        if not exact_split(name):
            layouts = [with_guess(layout, f"the folder {name!r} is the {split} split") for layout in layouts]
        layouts_per_split.append(layouts)
    return _combine_splits(layouts_per_split)


def _combine_splits(layouts_per_split: list[list[Layout]]) -> list[Layout]:
    """Layouts of the whole data set, each of which takes one candidate from every split."""
    counts = {len(layouts) for layouts in layouts_per_split}
    largest = max(counts)
    combinations: Iterable[tuple[Layout, ...]]
    if counts <= {1, largest}:
        # The ambiguous splits presumably have the same choice, such as of a label column, so it is made alike in all.
        repeated = [itertools.cycle(layouts) for layouts in layouts_per_split]
        combinations = itertools.islice(zip(*repeated, strict=False), largest)
    else:
        combinations = itertools.product(*layouts_per_split)

    combined = []
    for combination in itertools.islice(combinations, MAX_CANDIDATES):
        whole: Layout = {}
        for layout in combination:
            whole |= layout
        combined.append(whole)
    return combined


def find_split_groups(folders: list[Folder]) -> list[SplitGroup]:
    """Each group of folders that are the splits of one data set. Exact names outrank those with an affix."""
    split_of_name = exact_splits(folder.name for folder in folders)
    exact = [SplitFolder(split_of_name[folder.name], folder) for folder in folders if folder.name in split_of_name]
    by_affix = _group_by_affix(folders, taken_splits=_splits_of(exact))
    # Storage words make no affix, so test_set/ and val2017/ go with the exact names.
    plain = exact + by_affix.pop((), [])

    has_train = "train" in _splits_of(plain)
    if not has_train:
        completion = _differently_named_splits(folders, by_affix, has_exact_names=bool(exact))
        if completion:
            return [plain + completion]
    if exact:
        return [plain]
    # train_images/ alone is a split only if it has subfolders with data.
    if has_train and (len(plain) > 1 or not plain[0].folder.is_flat):
        return [plain]
    return _groups_with_shared_affix(by_affix.values())


def train_folder(group: SplitGroup) -> Folder | None:
    """The training folder of a group, or the last of several."""
    return dict(group).get("train")


def _splits_of(group: SplitGroup) -> set[str]:
    return {member.split for member in group}


def _group_by_affix(folders: list[Folder], taken_splits: set[str]) -> dict[Affix, SplitGroup]:
    """The folders with data whose names mention a split that is not taken, by the other words of their names."""
    if len(folders) > MAX_FOLDERS_TO_INSPECT:
        return {}
    by_affix: dict[Affix, SplitGroup] = defaultdict(list)
    for folder in folders:
        mention = mentioned_split(folder.name)
        if mention and mention.split not in taken_splits and folder.holds_data:
            affix = () if are_storage_words(mention.affix) else mention.affix
            by_affix[affix].append(SplitFolder(mention.split, folder))
    return by_affix


def _groups_with_shared_affix(groups: Iterable[SplitGroup]) -> list[SplitGroup]:
    """Groups such as seg_train/ and seg_test/. One name alone, such as train_station/ or test_tube/, may be a class."""
    complete = [group for group in groups if len(_splits_of(group)) > 1 and train_folder(group)]
    if len(complete) == 1:
        return complete
    # If train_cat/, test_cat/, train_dog/ and test_dog/ hold only images, they are not several data sets.
    data_sets = []
    for group in complete:
        train = train_folder(group)
        if train and not train.is_flat:
            data_sets.append(group)
    return data_sets


def _differently_named_splits(
    folders: list[Folder], by_affix: dict[Affix, SplitGroup], has_exact_names: bool
) -> SplitGroup:
    """Split folders that are not named alike: train_mini/ beside val/, or rps/ and rps-test-set/."""
    with_subfolders = [member for group in by_affix.values() for member in group if not member.folder.is_flat]
    if not with_subfolders:
        return []
    trains = [member for member in with_subfolders if member.split == "train"]
    if trains:
        return trains if has_exact_names and len(trains) == 1 else []
    # The training folder may have just the data set's name, which the other splits have as their affix.
    for folder in folders:
        data_set_name = without_storage_words(words_of(folder.name))
        other_splits = []
        for affix, group in by_affix.items():
            if without_storage_words(affix) == data_set_name:
                other_splits += group
        if other_splits and not mentioned_split(folder.name) and folder.holds_data and not folder.is_flat:
            return [SplitFolder("train", folder), *other_splits]
    return []


def splits_within_classes_layouts(folder: Folder, role: PathRole) -> list[Layout]:
    """The rule for cat/train/, cat/test/, dog/train/ and dog/test/."""
    first_class = folder.first_data_subfolder
    if first_class is None or not role.is_root:
        return []
    names = first_class.subfolder_names
    name_of_split = {split: name for name, split in exact_splits(names).items()}
    are_distinct_splits = len(name_of_split) == len(names)
    if not are_distinct_splits or "train" not in name_of_split or len(names) < 2:
        return []
    # With folders inside its splits, as in small/train/cat/, the first folder may be a whole data set.
    if not all(split_folder.is_flat for split_folder in first_class.subfolders):
        return []
    for class_folder in folder.data_subfolders():
        if class_folder.has_images or not set(class_folder.subfolder_names) <= set(names):
            return []

    whole = class_folders_part(folder)
    layout = {}
    for split in SPLITS:
        if split in name_of_split:
            other_splits = [name for name in names if name != name_of_split[split]]
            call = dataclasses.replace(whole.call, options=whole.call.options | {"ignore": other_splits})
            layout[split] = dataclasses.replace(whole, call=call)
    return [with_guess(layout, "each class folder holds a folder for each split")]
