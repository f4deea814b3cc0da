"""The readings of a folder that has label files: which table goes with which split, and whether folders outrank it."""

import itertools
import os
from collections import defaultdict

from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import listing
from lit_loaders.discovery.candidates import MOST_CHOICES
from lit_loaders.discovery.layouts.label_files import LabelFile
from lit_loaders.discovery.layouts.readings import Place, Reading, refusal, with_guess, with_left_out, with_notice
from lit_loaders.discovery.layouts.survey import FEW, Folder
from lit_loaders.discovery.manifests.folders import folder_splits
from lit_loaders.discovery.manifests.joins import JoinError
from lit_loaders.discovery.vocabulary import are_numbered_names, is_class_name, split_in
from lit_loaders.sources.calls import Part
from lit_loaders.storage.paths import inside, join, parent

# What a split is read from: a table, or what its folders alone give.
Option = LabelFile | Part


def table_readings(folder: Folder, place: Place, tables: list[LabelFile], by_folders: Reading) -> list[Reading]:
    """The readings that use any of the `tables`, or else `by_folders`, which is the reading that ignores them all."""
    assigned = [_assigned(table, place, by_folders) for table in _with_split_lists(tables, place)]
    placed = [(table, split) for table, split in assigned if split]
    is_stored = _is_stored(folder, by_folders, [table for table, _ in placed])
    candidates: dict[str, list[LabelFile]] = defaultdict(list)
    for table, split in placed:
        if is_stored and isinstance(table.error, JoinError):
            reason = str(table.error).partition("\n")[0]
            raise refusal(folder, f"{reason} Or take the classes from the folders, and ignore the lists.", [by_folders])
        if (is_stored and table.divides and table.has_labels) or _is_wanted(table, split, tables, by_folders):
            candidates[split].append(table)
    if not candidates:
        return [_without_tables(by_folders, tables)] if by_folders else []
    if is_stored and any(table.divides for table in candidates["train"]):
        by_folders = {}
    elif renaming := _renaming(placed, candidates, by_folders):
        candidates["train"], by_folders = (
            renaming,
            {split: by_folders[split] for split in by_folders.keys() - {"train"}},
        )
    options: dict[str, list[Option]] = {}
    for split in SPLITS:
        own = by_folders.get(split)
        candidates[split].sort(key=lambda table: table.named_split is None)
        options[split] = [*candidates[split], *([own] if own and (_has_classes(own) or not candidates[split]) else [])]
    readings = []
    firsts: list[Option | None] = [*options["train"]] or [None]
    for first in firsts:
        others = {split: _going_with(first, split, options) for split in SPLITS[1:]}
        others = {split: found for split, found in others.items() if found}
        for chosen in itertools.islice(itertools.product(*others.values()), MOST_CHOICES):
            reading = ({"train": first} if first else {}) | dict(zip(others, chosen, strict=True))
            readings.append(_reading(folder, reading))
    return list({repr([part.call for part in one.values()]): one for one in readings}.values())


def _without_tables(by_folders: Reading, tables: list[LabelFile]) -> Reading:
    unused = ", ".join(dict.fromkeys(table.name for table in tables))
    reading = with_guess(by_folders, f"the folders are read, and not {unused}")
    for table in tables if "train" in reading and "valid" not in reading else []:
        if table.sample and (
            roles := [role for role in ("folds", "groups") if getattr(table.sample, role) is not None]
        ):
            return with_notice(
                reading,
                "train",
                Notice.warning(
                    "table-groups-unused",
                    f"{table.name} gives {' and '.join(roles)}, which the hold-out does not use, since the folders are "
                    f"read. To use them, pass train={table.part.call.python(False)}.",
                ),
            )
    return reading


def _with_split_lists(tables: list[LabelFile], place: Place) -> list[LabelFile]:
    """The tables, where one that has labels for all images takes its splits from lists that have no labels."""
    lists = [table for table in tables if table.divides and not table.has_labels]
    splits = [split for table in lists for split in table.splits]
    if not place.is_root or "train" not in splits or len(splits) < 2 or len(set(splits)) < len(splits):
        return tables
    options = {"split": [table.request.manifest for table in lists]}
    whole = [table for table in tables if table.sample and table.has_labels and not table.divides]
    return [one for table in tables for one in (table.with_options(options) if table in whole else [table])]


def _assigned(table: LabelFile, place: Place, by_folders: Reading) -> tuple[LabelFile, str | None]:
    """A table and its split: by its name, or else by the split folders that its files are in."""
    if not place.is_root:
        return table, place.split if table.named_split in (None, place.split) else None
    in_splits = set(folder_splits(table.files, ""))
    if table.named_split or table.marked_splits:
        split = "train" if table.marked_splits[1:] else table.named_split or table.marked_splits[0]
    elif len(in_splits) > 1 and None not in in_splits:
        return table.with_options({"split": True})[0], "train"
    else:
        split = str(next(iter(in_splits))) if len(in_splits) == 1 and in_splits <= by_folders.keys() else "train"
    if split in ("test", "predict") and table.is_placeholder:
        return (table.with_options({"label": False})[0], split) if table.named_split else (table, None)
    return table, split


def _renaming(
    placed: list[tuple[LabelFile, str]], candidates: dict[str, list[LabelFile]], by_folders: Reading
) -> list[LabelFile]:
    """Training tables that agree with the folders, but in other names or numbers, as another split's may."""
    own = by_folders.get("train")
    if own is None or candidates["train"] or not any(one.has_labels for found in candidates.values() for one in found):
        return []
    agreeing = [table for table, split in placed if split == "train" and table.agrees_with([str(own.call.path)])]
    return agreeing if all(table.renames(own) for table in agreeing) else []


def _has_classes(part: Part) -> bool:
    """Whether a part has labels without any table: it has its own, or most of its folders are named like classes."""
    if part.call.kind == "ManifestSource":
        return True
    return len(part.classes) > 1 and 2 * sum(map(is_class_name, part.classes)) > len(part.classes)


def _is_stored(folder: Folder, by_folders: Reading, tables: list[LabelFile]) -> bool:
    """Whether the class folders hold all splits, for the lists beside them to divide, as Food-101's do."""
    train = by_folders.get("train")
    if train is None or len(by_folders) > 1 or train.call.kind != "FolderSource" or not _has_classes(train):
        return False
    if path := inside(folder.path, str(train.call.path)):
        return not any(map(split_in, path.split("/")))
    splits = {split for one in tables if one.divides and one.has_labels for split in one.splits}
    return "train" in splits and len(splits) > 1


def _is_wanted(table: LabelFile, split: str, tables: list[LabelFile], by_folders: Reading) -> bool:
    """Whether a table tells something that the folders do not."""
    # Where the folders give training data alone, a list for another split can only name a part of that.
    own = by_folders.get(split) or (by_folders.get("train") if not _has_own_folder(table, by_folders) else None)
    if own is None:
        return table.has_labels or split in ("test", "predict")
    if not table.has_labels:
        return split in ("test", "predict") and not _has_classes(own)
    roots = [str(part.call.path) for part in by_folders.values() if part.call.kind == "FolderSource"]
    if any(other.agrees_with(roots) for other in tables if other.request.manifest == table.request.manifest):
        return False
    if not _has_classes(own):
        return True
    is_about_others = split == "train" and not table.divides and table.files and _has_own_folder(table, by_folders)
    return not is_about_others and (
        table.says_it_has_labels or (bool(table.label_columns) and are_numbered_names(own.classes))
    )


def _has_own_folder(table: LabelFile, by_folders: Reading) -> bool:
    """Whether a table's files lie outside the folder that is read for training."""
    train = str(by_folders["train"].call.path) if "train" in by_folders else None
    return not (train and table.files and inside(train, join(table.folder.path, table.files[0])))


def _going_with(first: Option | None, split: str, options: dict[str, list[Option]]) -> list[Option]:
    """The options for a split that fit the one for training best."""
    found = options[split]
    if not isinstance(first, LabelFile):
        return [one for one in found if isinstance(one, Part) and first and _has_classes(one)] or found
    if split in first.marked_splits:
        return []
    if first.named_split is None and any(isinstance(one, LabelFile) and one.named_split for one in options["train"]):
        found = [one for one in found if isinstance(one, Part)]  # a list of everything, beside those of each split
    tables = [like for one in found if isinstance(one, LabelFile) for like in one.like(first)]
    best = max((_likeness(first, table) for table in tables), default=0)
    distinct = {repr(table.part.call): table for table in tables if _likeness(first, table) == best}
    return list(distinct.values()) or found


def _likeness(first: LabelFile, other: LabelFile) -> int:
    def traits(table: LabelFile) -> list[object]:
        names = [table.name, str(table.request.options.get("images", "")).removeprefix(table.folder.path)]
        affixes = [found.affix if (found := split_in(name)) else name for name in names]
        return [*affixes, os.path.splitext(table.name)[1], parent(table.request.manifest)]

    return sum(ours == theirs for ours, theirs in zip(traits(first), traits(other), strict=True))


def _reading(folder: Folder, chosen: dict[str, Option]) -> Reading:
    tables = [one for one in chosen.values() if isinstance(one, LabelFile)]
    reading = {split: one.part if isinstance(one, LabelFile) else one for split, one in chosen.items()}
    reading = _with_numbering_notes(reading, chosen)
    if not tables or any(table.error for table in tables) or len(folder.subfolders) > FEW:
        return reading
    used = set().union(*(table.top_folders for table in tables))
    used |= {(inside(folder.path, str(part.call.path)) or "").partition("/")[0] for part in reading.values()}
    return with_left_out(
        reading, [one for one in folder.subfolders if os.path.basename(one.path) not in used and one.holds_data]
    )


def _with_numbering_notes(reading: Reading, chosen: dict[str, Option]) -> Reading:
    """Says so where a table's numbers have to stand for the names of the training data's class folders."""
    train = chosen.get("train")
    if not isinstance(train, Part) or not train.classes or all(name.isdigit() for name in train.classes):
        return reading
    for split, one in chosen.items():
        if isinstance(one, LabelFile) and one.sample and one.has_labels and not one.sample.classes:
            note = (
                f"{one.name} has numbers for labels. They are taken to count the class folders from 0, in the order "
                f"{listing(train.classes)}. If they count in another order, pass that as classes=[...]."
            )
            reading = with_notice(reading, split, Notice.warning("numbers-count-folders", note))
    return reading
