"""The rule for a folder that has label files: the split of each table, and whether the folders outrank it.

Throughout, `folder_layout` is the layout that the other rules find if the tables are ignored. It is empty if they
find several.
"""

import os
from typing import NamedTuple

from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import format_list
from lit_loaders.discovery.candidates import AmbiguousLayoutError
from lit_loaders.discovery.layouts.folders import Folder
from lit_loaders.discovery.layouts.label_files import LabelFile
from lit_loaders.discovery.layouts.layout import FindLayouts, Layout, PathRole, ambiguity_error, with_guess, with_notice
from lit_loaders.discovery.layouts.table_matching import has_labels_without_table, match_tables
from lit_loaders.discovery.layouts.table_search import find_label_files, table_paths
from lit_loaders.discovery.manifests.folders import folder_splits
from lit_loaders.discovery.manifests.joins import JoinError
from lit_loaders.discovery.vocabulary import are_numbered_names, mentioned_split, splits_in
from lit_loaders.storage.paths import inside, join

_SPLITS_THAT_MAY_LACK_LABELS = ("test", "predict")


class SplitTable(NamedTuple):
    """A table, and the split that it is for. A table of several splits is for "train"."""

    split: str
    table: LabelFile


def table_layouts(folder: Folder, role: PathRole, find_folder_layouts: FindLayouts) -> list[Layout]:
    """The rule for train.csv beside train_images/, or for annotations/train.txt beside images/."""
    if role.split == "predict":
        return []
    tables = find_label_files(folder)
    names = [os.path.basename(path) for path in table_paths(folder)]
    named_splits = {split for name in names for split in splits_in(name)}
    has_split_lists = role.is_root and _has_train_and_more(named_splits)
    if not tables and not has_split_lists:
        return []

    try:
        layouts = find_folder_layouts(folder, role)
    except AmbiguousLayoutError:
        layouts = []  # the tables may settle the ambiguity
    if tables:
        folder_layout = layouts[0] if len(layouts) == 1 else {}
        layouts = _layouts_with_tables(folder, role, tables, folder_layout)

    if has_split_lists and len(layouts) == 1 and _is_only_train_folder(layouts[0]):
        split_lists = format_list(name for name in names if splits_in(name))
        text = (
            f"All images of {folder.path} are training data, since {split_lists} could not be read as lists of files. "
            "If those give the splits, read them into a DataFrame of paths, labels and splits, and pass that."
        )
        return [with_notice(layouts[0], "train", Notice.warning("split-lists-unused", text))]
    return layouts


def _has_train_and_more(splits: set[str]) -> bool:
    return "train" in splits and len(splits) > 1


def _is_only_train_folder(layout: Layout) -> bool:
    return layout.keys() == {"train"} and layout["train"].call.kind == "FolderSource"


def _layouts_with_tables(
    folder: Folder, role: PathRole, tables: list[LabelFile], folder_layout: Layout
) -> list[Layout]:
    """The layouts that use any of the tables, or else the folder layout."""
    assignments = [_assign_split(table, role, folder_layout) for table in _with_split_lists(tables, role)]
    split_tables = [assignment for assignment in assignments if assignment is not None]
    folders_hold_all_splits = _folders_hold_all_splits(folder, folder_layout, split_tables)

    useful: dict[str, list[LabelFile]] = {split: [] for split in SPLITS}
    for split, table in split_tables:
        if folders_hold_all_splits and isinstance(table.error, JoinError):
            advice = "Or take the classes from the folders, and ignore the lists."
            raise ambiguity_error(folder, f"{table.error.reason} {advice}", [folder_layout])
        divides_folders = folders_hold_all_splits and table.assigns_splits and table.has_labels
        if divides_folders or _adds_to_folders(table, split, tables, folder_layout):
            useful[split].append(table)
    if not any(useful.values()):
        return [_with_unused_tables(folder_layout, tables)] if folder_layout else []

    for split, table in split_tables:
        if table not in useful[split] and _follows_other_tables(table, useful, folder_layout):
            useful[split].append(table)

    if folders_hold_all_splits and any(table.assigns_splits for table in useful["train"]):
        return match_tables(folder, useful, {})
    renaming = _renaming_tables(split_tables, useful, folder_layout)
    if renaming:
        useful["train"] = renaming
        folder_layout = {split: part for split, part in folder_layout.items() if split != "train"}
    return match_tables(folder, useful, folder_layout)


def _with_split_lists(tables: list[LabelFile], role: PathRole) -> list[LabelFile]:
    """The tables, of which one such as labels.csv takes its splits from lists of names: train.txt and test.txt."""
    split_lists = [table for table in tables if table.assigns_splits and not table.has_labels]
    splits = [split for table in split_lists for split in table.splits]
    has_one_list_per_split = len(set(splits)) == len(splits)
    if not (role.is_root and _has_train_and_more(set(splits)) and has_one_list_per_split):
        return tables
    options = {"split": [table.request.manifest for table in split_lists]}
    updated = []
    for table in tables:
        if table.sample is not None and table.has_labels and not table.assigns_splits:
            updated += table.with_options(options)
        else:
            updated.append(table)
    return updated


def _assign_split(table: LabelFile, role: PathRole, folder_layout: Layout) -> SplitTable | None:
    """A table's split: by its name, its split column, or the folders of its images. None if it is of no use."""
    if not role.is_root:
        if table.split_in_name not in (None, role.split):
            return None
        return SplitTable(role.split, table)

    if len(table.splits_in_column) > 1:
        split = "train"
    elif table.splits:
        split = table.split_in_name or table.splits_in_column[0]
    else:
        image_splits = set(folder_splits(table.files, ""))
        if len(image_splits) > 1 and None not in image_splits:  # labels.csv for both train/ and val/
            return SplitTable("train", table.with_options({"split": True})[0])
        is_in_one_split_folder = len(image_splits) == 1 and image_splits <= folder_layout.keys()
        split = str(image_splits.pop()) if is_in_one_split_folder else "train"

    if split in _SPLITS_THAT_MAY_LACK_LABELS and table.has_placeholder_labels:
        # test.csv still lists the split's images, but sample.csv is only an example.
        if not table.split_in_name:
            return None
        return SplitTable(split, table.with_options({"label": False})[0])
    return SplitTable(split, table)


def _folders_hold_all_splits(folder: Folder, folder_layout: Layout, split_tables: list[SplitTable]) -> bool:
    """Whether one set of class folders holds all images, for lists to divide: Food-101's images/ and meta/test.txt."""
    if not _is_only_train_folder(folder_layout) or not has_labels_without_table(folder_layout["train"]):
        return False
    subfolder = inside(folder.path, str(folder_layout["train"].call.path))
    if subfolder:
        return not any(map(mentioned_split, subfolder.split("/")))
    splits: set[str] = set()
    for _, table in split_tables:
        if table.assigns_splits and table.has_labels:
            splits.update(table.splits)
    return _has_train_and_more(splits)


def _adds_to_folders(table: LabelFile, split: str, tables: list[LabelFile], folder_layout: Layout) -> bool:
    """Whether a table has images or labels for its split that the folders alone do not give."""
    is_in_train_folder = _is_in_train_folder(table, folder_layout)
    folder_part = folder_layout.get(split)
    # If the folders give training data alone, a list for another split can only name a part of that.
    if folder_part is None and is_in_train_folder:
        folder_part = folder_layout["train"]
    if folder_part is None:
        return table.has_labels or split in _SPLITS_THAT_MAY_LACK_LABELS
    if not table.has_labels:
        return split in _SPLITS_THAT_MAY_LACK_LABELS and not has_labels_without_table(folder_part)

    roots = [str(part.call.path) for part in folder_layout.values() if part.call.kind == "FolderSource"]
    variants = [variant for variant in tables if variant.request.manifest == table.request.manifest]
    if any(variant.agrees_with_folders(roots) for variant in variants):
        return False
    if not has_labels_without_table(folder_part):
        return True
    # A table such as meta.csv, for the icons in meta/ beside train/, is about other images.
    if split == "train" and not table.assigns_splits and table.files and not is_in_train_folder:
        return False
    # The table contradicts the class folders. That matters if it claims to have labels, or they are site1/ and site2/.
    return table.is_named_as_labels or (bool(table.label_columns) and are_numbered_names(folder_part.classes))


def _follows_other_tables(table: LabelFile, useful: dict[str, list[LabelFile]], folder_layout: Layout) -> bool:
    """Whether a list in which no label column was found is needed, since the lists of other splits are used."""
    if table.sample is None or table.label_columns or not table.split_in_name or "label" in table.request.options:
        return False
    if any(variant.label_columns for train in useful["train"] for variant in table.with_options_of(train)):
        return True
    # The whole folder would hold the images of those other splits too.
    others = [other for tables in useful.values() for other in tables]
    is_train_labelled = any(train.has_labels for train in useful["train"])
    return not is_train_labelled and all(_is_in_train_folder(listed, folder_layout) for listed in [table, *others])


def _is_in_train_folder(table: LabelFile, folder_layout: Layout) -> bool:
    """Whether a table's first image is in the folder that the folder layout reads for training."""
    if "train" not in folder_layout or not table.files:
        return False
    first_image = join(table.folder.path, table.files[0])
    return bool(inside(str(folder_layout["train"].call.path), first_image))


def _renaming_tables(
    split_tables: list[SplitTable], useful: dict[str, list[LabelFile]], folder_layout: Layout
) -> list[LabelFile]:
    """Training tables that agree with the class folders, but give the classes other names or numbers.

    They replace the folders if another split takes its labels from a table, which presumably has the same names.
    """
    class_folders = folder_layout.get("train")
    if class_folders is None or useful["train"]:
        return []
    if not any(table.has_labels for tables in useful.values() for table in tables):
        return []
    roots = [str(class_folders.call.path)]
    agreeing = [table for split, table in split_tables if split == "train" and table.agrees_with_folders(roots)]
    if not all(table.renames_classes(class_folders) for table in agreeing):
        return []
    return agreeing


def _with_unused_tables(folder_layout: Layout, tables: list[LabelFile]) -> Layout:
    """The folder layout, with a note of the unused tables, and a warning if the hold-out misses their groups."""
    names = ", ".join(dict.fromkeys(table.name for table in tables))
    layout = with_guess(folder_layout, f"the folders are read, and not {names}")
    if "train" not in layout or "valid" in layout:
        return layout
    for table in tables:
        if table.sample is None:
            continue
        columns = {"folds": table.sample.folds, "groups": table.sample.groups}
        unused = [name for name, values in columns.items() if values is not None]
        if unused:
            text = (
                f"{table.name} gives {' and '.join(unused)}, which the hold-out does not use, since the folders are "
                f"read. To use them, pass train={table.part.call.python(False)}."
            )
            return with_notice(layout, "train", Notice.warning("table-groups-unused", text))
    return layout
