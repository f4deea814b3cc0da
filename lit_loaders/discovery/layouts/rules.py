"""The table of rules that detect a folder's layout. docs/downloads.md shows the same table.

Each rule returns the candidate layouts, or an empty list if it does not match. A rule that looks into subfolders gets
the function that applies the rules to them, as `find_layouts`. Asking a Folder about its contents lists it, so the
order of a rule's conditions decides how many folders are listed, and with that the start-up time.
"""

from functools import partial
from typing import NamedTuple

from lit_loaders.discovery.layouts.archives import shard_layouts
from lit_loaders.discovery.layouts.folders import Folder
from lit_loaders.discovery.layouts.layout import FindLayouts, Layout, PathRole, bare_path_part, class_folders_part
from lit_loaders.discovery.layouts.split_folders import split_folder_layouts, splits_within_classes_layouts
from lit_loaders.discovery.layouts.tables import table_layouts
from lit_loaders.discovery.layouts.wrappers import several_data_sets_layouts, wrapper_layouts


class Rule(NamedTuple):
    """A row of the table: a folder's `contents` and the `result` in the manual's words, and the rule's function."""

    contents: str
    result: str
    layouts: FindLayouts


def apply_rules(folder: Folder, role: PathRole) -> list[Layout]:
    """The candidate layouts from the first rule that matches a folder. There is always at least one."""
    return _first_match(RULES, folder, role)


def _apply_folder_rules(folder: Folder, role: PathRole) -> list[Layout]:
    """The candidate layouts if the folder's tables are ignored."""
    return _first_match(_FOLDER_RULES, folder, role)


def _first_match(rules: list[Rule], folder: Folder, role: PathRole) -> list[Layout]:
    for rule in rules:
        layouts = rule.layouts(folder, role)
        if layouts:
            return layouts
    raise AssertionError("The last rule matches every folder.")


def _database_layouts(folder: Folder, role: PathRole) -> list[Layout]:
    """The rule for a folder with data.mdb, or with state.json and dataset_info.json."""
    if not folder.is_database:
        return []
    return [{role.split: bare_path_part(folder)}]


def _class_folder_layouts(folder: Folder, role: PathRole) -> list[Layout]:
    """The rule for cat/1.jpg and dog/2.jpg, and for any folder that no other rule matches."""
    return [{role.split: class_folders_part(folder)}]


_FOLDER_RULES = [
    Rule(
        "Only archives or Parquet files",
        "The files are shards. Their names give their splits",
        partial(shard_layouts, find_layouts=apply_rules),
    ),
    Rule(
        "Folders such as `train`, `Validation`, `test_set` or `seg_test`",
        "Each is a split, and these rules apply inside it. A folder `train` beside `car` and `bus` is a class",
        partial(split_folder_layouts, find_layouts=apply_rules),
    ),
    Rule(
        "Only one subfolder with data",
        "These rules apply to that subfolder, unless it has a known class's name or holds only images",
        partial(wrapper_layouts, find_layouts=apply_rules),
    ),
    Rule(
        "Class folders that each hold `train` and other split folders",
        "Each split takes its own subfolder of every class",
        splits_within_classes_layouts,
    ),
    Rule(
        "Subfolders that are whole data sets",
        "An error offers a call for each data set",
        partial(several_data_sets_layouts, find_layouts=apply_rules),
    ),
    Rule(
        "Anything else",
        "Each subfolder is a class. Images outside the class folders have no label, and masks inside them are left out",
        _class_folder_layouts,
    ),
]
RULES = [
    Rule("An LMDB, or a saved Hugging Face dataset", "It is opened in that format", _database_layouts),
    Rule(
        "A table that lists the images, in the folder or in a subfolder such as `annotations`",
        "The table is the manifest. The splits come from its name, its split column, the folders of its images, or "
        "lists such as `train.txt`. If class folders agree with the table, they are read instead, unless the table "
        "divides them into splits. If they contradict it, an error offers both",
        partial(table_layouts, find_folder_layouts=_apply_folder_rules),
    ),
    *_FOLDER_RULES,
]
