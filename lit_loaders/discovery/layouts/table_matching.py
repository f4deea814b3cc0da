"""Makes layouts of the tables and folders that each split could use, by matching the other splits to training's."""

import itertools
import os

from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import format_list
from lit_loaders.discovery.candidates import MAX_CANDIDATES
from lit_loaders.discovery.layouts.folders import Folder
from lit_loaders.discovery.layouts.label_files import LabelFile
from lit_loaders.discovery.layouts.layout import Layout, with_left_out, with_notice
from lit_loaders.discovery.vocabulary import is_class_name, mentioned_split
from lit_loaders.sources.calls import Part
from lit_loaders.storage.paths import inside, parent

# A split is read from a table, or from the Part that was found for its folder.
TableOrFolder = LabelFile | Part


def has_labels_without_table(part: Part) -> bool:
    """Whether a split's folder has a manifest of its own, or subfolders that are mostly named like classes."""
    if part.call.kind == "ManifestSource":
        return True
    return len(part.classes) > 1 and sum(map(is_class_name, part.classes)) > len(part.classes) / 2


def match_tables(folder: Folder, tables: dict[str, list[LabelFile]], folder_layout: Layout) -> list[Layout]:
    """The distinct layouts in which each split uses one of its `tables`, or its part of `folder_layout`."""
    candidates = {split: _candidates(tables[split], folder_layout.get(split)) for split in SPLITS}
    train_candidates: list[TableOrFolder | None] = [*candidates["train"]] or [None]
    layouts = {}
    for train in train_candidates:
        matches = {"train": [train]} if train else {}
        for split in SPLITS[1:]:
            split_matches = _best_matches(train, split, candidates)
            if split_matches:
                matches[split] = split_matches
        for combination in itertools.islice(itertools.product(*matches.values()), MAX_CANDIDATES):
            layout = _layout_of(folder, dict(zip(matches, combination, strict=True)))
            calls = [part.call for part in layout.values()]
            layouts[repr(calls)] = layout
    return list(layouts.values())


def _candidates(tables: list[LabelFile], folder_part: Part | None) -> list[TableOrFolder]:
    """One split's candidates, most likely first: tables with a split in their name, other tables, and its folder."""
    candidates: list[TableOrFolder] = [*sorted(tables, key=lambda table: table.split_in_name is None)]
    if folder_part and (has_labels_without_table(folder_part) or not tables):
        candidates.append(folder_part)
    return candidates


def _best_matches(
    train: TableOrFolder | None, split: str, candidates: dict[str, list[TableOrFolder]]
) -> list[TableOrFolder]:
    """The candidates of another split that go best with `train`."""
    tables = [table for table in candidates[split] if isinstance(table, LabelFile)]
    parts = [part for part in candidates[split] if isinstance(part, Part)]
    if train is None:
        return candidates[split]
    if isinstance(train, Part):
        return [part for part in parts if has_labels_without_table(part)] or candidates[split]
    if split in train.splits_in_column:  # the training table has this split's rows too
        return []
    # list.txt beside train.txt and test.txt lists everything, so test.txt does not go with it.
    has_named_rival = any(isinstance(rival, LabelFile) and rival.split_in_name for rival in candidates["train"])
    if train.split_in_name is None and has_named_rival:
        return [*parts]

    variants = [variant for table in tables for variant in table.with_options_of(train)]
    best = max((_similarity(train, variant) for variant in variants), default=0)
    distinct = {repr(variant.part.call): variant for variant in variants if _similarity(train, variant) == best}
    return [*distinct.values()] or candidates[split]


def _similarity(train: LabelFile, table: LabelFile) -> int:
    """The number of features that two tables share. a/train_v2.csv and a/test_v2.csv may share all."""
    pairs = zip(_features(train), _features(table), strict=True)
    return sum(train_feature == feature for train_feature, feature in pairs)


def _features(table: LabelFile) -> list[object]:
    image_folder = str(table.request.options.get("images", "")).removeprefix(table.folder.path)
    extension = os.path.splitext(table.name)[1]
    return [_without_split(table.name), _without_split(image_folder), extension, parent(table.request.manifest)]


def _without_split(name: str) -> tuple[str, ...] | str:
    mention = mentioned_split(name)
    return mention.affix if mention else name


def _layout_of(folder: Folder, chosen: dict[str, TableOrFolder]) -> Layout:
    """The layout that reads each split from its chosen candidate, and records the subfolders that none of them uses."""
    layout = {}
    tables = {}
    for split, candidate in chosen.items():
        if isinstance(candidate, LabelFile):
            tables[split] = candidate
            layout[split] = candidate.part
        else:
            layout[split] = candidate
    layout = _with_numbering_notices(layout, tables)
    if not tables or any(table.error for table in tables.values()) or folder.has_many_subfolders:
        return layout

    used = {name for table in tables.values() for name in table.top_folders}
    for part in layout.values():
        relative_path = inside(folder.path, str(part.call.path)) or ""
        used.add(relative_path.partition("/")[0])
    unused = [subfolder for subfolder in folder.subfolders if os.path.basename(subfolder.path) not in used]
    return with_left_out(layout, [subfolder for subfolder in unused if subfolder.holds_data])


def _with_numbering_notices(layout: Layout, tables: dict[str, LabelFile]) -> Layout:
    """Adds a warning for each table whose labels are numbers, if training has class folders with names."""
    class_folders = layout["train"].classes if "train" in layout else []
    if all(name.isdigit() for name in class_folders):  # also if there are none
        return layout
    for split, table in tables.items():
        if table.sample is not None and table.has_labels and not table.sample.classes:
            text = (
                f"{table.name} has numbers for labels. They are taken to count the class folders from 0, in the order "
                f"{format_list(class_folders)}. If they count in another order, pass that as classes=[...]."
            )
            layout = with_notice(layout, split, Notice.warning("numbers-count-folders", text))
    return layout
