"""The rules by which a folder is read. The first that fits gives the readings. docs/downloads.md shows the table."""

import contextlib
import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import listing
from lit_loaders.discovery.candidates import MOST_CHOICES, ChoiceError
from lit_loaders.discovery.layouts.label_files import label_files, table_paths
from lit_loaders.discovery.layouts.readings import (
    Place,
    Reading,
    folder_part,
    refusal,
    with_guess,
    with_left_out,
    with_notice,
)
from lit_loaders.discovery.layouts.survey import FEW, Folder
from lit_loaders.discovery.layouts.tables import table_readings
from lit_loaders.discovery.vocabulary import (
    LABEL_SUFFIXES,
    are_storage_words,
    is_class_name,
    is_illustration_name,
    is_split_name,
    is_storage_name,
    split_in,
    split_named,
    splits_in,
    telling_words,
    words_of,
)
from lit_loaders.sources.calls import Part, SourceCall
from lit_loaders.sources.files import is_dangling


class Rule(NamedTuple):
    """What a folder holds, how it is then read, and the function that gives those readings, or none."""

    holds: str
    result: str
    readings: Callable[[Folder, Place], list[Reading]]


def readings_of(folder: Folder, place: Place, first_rule: int = 0) -> list[Reading]:
    return next(found for rule in RULES[first_rule:] if (found := rule.readings(folder, place)))


def _as_it_is(folder: Folder, place: Place) -> list[Reading]:
    return [{place.split: Part(SourceCall("", folder.path))}]


def _database(folder: Folder, place: Place) -> list[Reading]:
    return _as_it_is(folder, place) if folder.is_database else []


def _label_files(folder: Folder, place: Place) -> list[Reading]:
    if place.split == "predict":
        return []
    tables, names = label_files(folder), [os.path.basename(path) for path in table_paths(folder)]
    splits = set().union(*map(splits_in, names))
    has_split_lists = place.is_root and "train" in splits and len(splits) > 1
    if not (tables or has_split_lists):
        return []
    others: list[Reading] = []
    with contextlib.suppress(ChoiceError):  # the tables may settle what the folders leave open
        others = readings_of(folder, place, first_rule=_AFTER_LABEL_FILES)
    found = table_readings(folder, place, tables, others[0] if len(others) == 1 else {}) if tables else others
    if has_split_lists and len(found) == 1 and [part.call.kind for part in found[0].values()] == ["FolderSource"]:
        lists = listing(name for name in names if splits_in(name))
        note = (
            f"All images of {folder.path} are training data, since {lists} could not be read as lists of files. If "
            "those give the splits, read them into a DataFrame of paths, labels and splits, and pass that."
        )
        return [with_notice(found[0], "train", Notice.warning("split-lists-unused", note))]
    return found


def _shards(folder: Folder, place: Place) -> list[Reading]:
    if not folder.shards:
        return []
    if place.split == "predict" or all(map(is_plain_archive, folder.archives)):
        return _as_it_is(folder, place)
    if len(folder.archives) == 1:
        return archive_readings(folder.archives[0], place)
    splits = {found.split: one for one in folder.archives if (found := split_in(one.name))}
    return _read_splits(folder, place, splits, archive_readings)


def _split_folders(folder: Folder, place: Place) -> list[Reading]:
    links = [name for name in folder.entries.links if split_named(name) and is_dangling(Path(folder.path, name))]
    # A split whose link leads nowhere is still a split, and opening it names the link.
    inner = folder.subfolders + [folder.child(name) for name in links]
    groups = _split_groups(inner)
    if not groups or (not place.is_root and len(groups[0]) == 1):
        return []
    readings = []
    for group in groups:
        others = [one for one in inner if all(one is not member for _, member in group)]
        if len(group) == 1 and _is_class(group[0], others):
            return []
        readings += _read_group(folder, place, group, others)
    return readings


def _read_group(folder: Folder, place: Place, group: list[tuple[str, Folder]], others: list[Folder]) -> list[Reading]:
    """The readings of one set of split folders. The `others` lie beside them, and are left out."""
    splits: dict[str, list[Folder]] = defaultdict(list)
    for split, one in group:
        splits[split].append(one)
    readings = [
        with_left_out(reading, others)
        for chosen in itertools.islice(itertools.product(*splits.values()), MOST_CHOICES)
        for reading in _read_splits(folder, place, dict(zip(splits, chosen, strict=True)), readings_of)
    ]
    names = {split: " and ".join(repr(one.name) for one in found) for split, found in splits.items()}
    if twice := [split for split, found in splits.items() if len(found) > 1]:
        raise refusal(folder, f"{folder.path} has two folders for the {twice[0]} split: {names[twice[0]]}.", readings)
    if "train" not in splits and (classes := [one.name for one in others if one.holds_data]):
        raise refusal(
            folder,
            f"{folder.path} has the split folder(s) {', '.join(names.values())} beside {listing(classes)}, and no "
            "train folder. Move the classes into train/, unless all of these are classes.",
            [{"train": folder_part(folder)}],
        )
    return readings


def _split_groups(folders: list[Folder]) -> list[list[tuple[str, Folder]]]:
    """Each set of folders that are the splits of one data set. Exact names outrank those with a prefix or suffix."""
    exact = [(split, one) for one in folders if (split := split_named(one.name))]
    by_affix: dict[tuple[str, ...], list[tuple[str, Folder]]] = defaultdict(list)
    for one in folders if len(folders) <= FEW else []:
        if (found := split_in(one.name)) and found.split not in dict(exact) and one.holds_data:
            by_affix[() if are_storage_words(found.affix) else found.affix].append((found.split, one))
    plain = exact + by_affix.pop((), [])
    if "train" not in dict(plain) and (train := _lone_train(folders, by_affix, bool(exact))):
        return [plain + train]
    if exact or ("train" in dict(plain) and (plain[1:] or not plain[0][1].is_flat)):
        return [plain]
    # One name, such as train_station or test_tube, may be a class. Several that differ only in the split are not.
    pairs = [group for group in by_affix.values() if len(dict(group)) > 1 and "train" in dict(group)]
    return pairs if len(pairs) == 1 else [group for group in pairs if not dict(group)["train"].is_flat]


def _lone_train(
    folders: list[Folder], by_affix: dict[tuple[str, ...], list[tuple[str, Folder]]], has_exact: bool
) -> list[tuple[str, Folder]]:
    """Splits that are not named alike: train_mini beside val, or rps beside rps-test-set."""
    named = [pair for group in by_affix.values() for pair in group if not pair[1].is_flat]
    trains = [pair for pair in named if pair[0] == "train"]
    if trains:
        return trains if has_exact and len(trains) == 1 else []
    for one in folders if named else []:
        own = telling_words(words_of(one.name))
        others = [pair for affix, group in by_affix.items() for pair in group if telling_words(affix) == own]
        if others and not split_in(one.name) and one.holds_data and not one.is_flat:
            return [("train", one), *others]
    return []


def _is_class(named: tuple[str, Folder], others: list[Folder]) -> bool:
    """Whether a lone folder of a split's name is a class, as train is beside car and bus."""
    split, folder = named
    # In an archive, so is a folder named test. Elsewhere that is refused.
    is_likely = split == "train" or folder.survey.storage.within(folder.path) is not None
    has_company = any(is_class_name(one.name) and one.holds_data for one in others)
    return is_likely and has_company and folder.is_flat and not label_files(folder)


def _read_splits(
    folder: Folder, place: Place, splits: dict[str, Folder], read: Callable[[Folder, Place], list[Reading]]
) -> list[Reading]:
    if not place.is_root:
        names = listing(one.name for one in splits.values())
        raise ChoiceError(
            f"{folder.path} holds split folders ({names}), not classes. Pass it as root=...",
            [{"root": SourceCall("", folder.path)}, {place.split: folder_part(folder).call}],
            bool(folder.survey.storage.options),
        )
    each, classes = [], place.classes
    for split in (split for split in SPLITS if split in splits):
        found = read(splits[split], Place(split, classes=classes))
        classes = classes or tuple(found[0][split].classes if split == "train" else ())
        guess = f"the folder {splits[split].name!r} is the {split} split"
        each.append(found if split_named(splits[split].name) else [with_guess(one, guess) for one in found])
    # Where each split has the same choices, such as of a label column, they are made alike.
    most = max(map(len, each))
    alike = {len(found) for found in each} <= {1, most}
    combined = (
        zip(*(found * (most // len(found)) for found in each), strict=True) if alike else itertools.product(*each)
    )
    return [
        {split: part for one in parts for split, part in one.items()}
        for parts in itertools.islice(combined, MOST_CHOICES)
    ]


def _wrapper(folder: Folder, place: Place) -> list[Reading]:
    inner, pictures = folder.only_subfolder, []
    if (
        inner is None
        and len(folder.subfolders) <= FEW
        and any(is_illustration_name(one.name) for one in folder.subfolders)
    ):
        pictures = [one for one in folder.with_data() if is_illustration_name(one.name) and one.is_flat]
        others = [one for one in folder.with_data() if one not in pictures]
        inner = others[0] if len(others) == 1 and not others[0].is_flat and others[0].only_subfolder is None else None
    if inner is None or inner.name in place.classes:
        return []
    if inner.is_flat:
        is_storage = is_storage_name(inner.name) or is_split_name(inner.name) or inner.name == folder.name
        # One folder of images is a class, if only as a way to train without labels.
        if not ((is_storage and place.split != "train") or label_files(inner)):
            return []
    # Pictures beside the folder are a download's cover, unless they are the samples, and it is among them.
    elif sum(map(folder.survey.is_image, folder.files)) > FEW or (place.split == "predict" and folder.has_images):
        return []
    found = readings_of(inner, place)
    is_plain = found[0].get(place.split, Part(SourceCall("", ""))).call == folder_part(inner).call
    if is_plain and (place.split == "predict" or (place.is_listed and is_class_name(inner.name))):
        return []
    covers = [folder.child(name) for name in folder.files if folder.survey.is_image(name)]
    guess = f"the folder {inner.name!r} only wraps the data"
    return [with_left_out(with_guess(reading, guess), covers + pictures) for reading in found]


def _data_sets(folder: Folder, place: Place) -> list[Reading]:
    first = next(folder.with_data(), None)
    if first is None or len(folder.subfolders) > FEW or place.split == "predict" or first.name in place.classes:
        return []
    if first.is_flat and is_class_name(first.name):
        return []
    whole = [one for one in folder.with_data() if _is_data_set(one)]
    found = [reading for one in whole for reading in readings_of(one, dataclasses.replace(place, is_root=True))]
    if not place.is_root:
        found = [{place.split: reading[place.split]} for reading in found if place.split in reading]
    has_images = any(one.has_images or not one.shards for one in folder.with_data())
    return found and found + ([{place.split: folder_part(folder)}] if has_images else [])


def _is_data_set(folder: Folder) -> bool:
    """Whether a folder holds a store, or a train folder that has class folders, perhaps within a wrapper."""
    if folder.is_database or folder.shards:
        return True
    trains = [dict(group).get("train") for group in _split_groups(folder.subfolders)]
    inner = folder.only_subfolder
    return any(one and not one.is_flat and one.holds_data for one in trains) or bool(inner and _is_data_set(inner))


def _splits_within_classes(folder: Folder, place: Place) -> list[Reading]:
    first = next(folder.with_data(), None)
    names = [one.name for one in first.subfolders] if first and place.is_root else []
    splits = {split_named(name): name for name in names}
    if None in splits or "train" not in splits or not 1 < len(splits) == len(names):
        return []
    if first is None or not all(inner.is_flat for inner in first.subfolders):  # then it may be a whole data set
        return []
    if any(one.has_images or not {inner.name for inner in one.subfolders} <= set(names) for one in folder.with_data()):
        return []
    whole, reading = folder_part(folder), {}
    for split in (split for split in SPLITS if split in splits):
        options = whole.call.options | {"ignore": [name for name in names if name != splits[split]]}
        reading[split] = dataclasses.replace(whole, call=dataclasses.replace(whole.call, options=options))
    return [with_guess(reading, "each class folder holds a folder for each split")]


def _class_folders(folder: Folder, place: Place) -> list[Reading]:
    return [{place.split: folder_part(folder)}]


RULES = [
    Rule("An LMDB, or a saved Hugging Face dataset", "As that", _database),
    Rule(
        "A table that lists its images, in it or in a subfolder such as `annotations`",
        "As a manifest. Its name, its split column, its files' folders or lists such as `train.txt` give its splits. "
        "Class folders that agree with it are read instead, unless it divides them into splits. If they contradict "
        "it, an error offers both",
        _label_files,
    ),
    Rule("Only archives or Parquet files", "As shards, whose names give their splits", _shards),
    Rule(
        "Folders such as `train`, `Validation`, `test_set` or `seg_test`",
        "As splits, each by these rules. A folder `train` beside `car` and `bus` is taken for a class",
        _split_folders,
    ),
    Rule(
        "One folder with data in it",
        "As a wrapper, which is looked through, unless it has a known class's name or holds only images",
        _wrapper,
    ),
    Rule("Class folders that each hold `train` and other split folders", "As those splits", _splits_within_classes),
    Rule("Folders that are whole data sets", "It is refused, with a call for each of them", _data_sets),
    Rule(
        "Anything else",
        "As a folder for each class. Images outside those have no label, and masks within them are left out",
        _class_folders,
    ),
]
_AFTER_LABEL_FILES = [rule.readings for rule in RULES].index(_label_files) + 1


def archive_readings(archive: Folder, place: Place) -> list[Reading]:
    """The readings of an archive. What ArchiveSource reads alike is left to it, since checkpoints know its order."""
    if place.split == "predict" or is_plain_archive(archive):
        return _as_it_is(archive, place)
    inner = archive.only_subfolder
    if not place.is_root and inner and inner.is_flat and is_split_name(inner.name) and not label_files(archive):
        return readings_of(inner, place)
    alike = _splits_read_alike(archive)[0]
    if place.split in alike and not place.is_root:
        return _as_it_is(archive, place)
    whole = Part(SourceCall("", archive.path))
    return [
        {split: whole if split in alike else part for split, part in one.items()} for one in readings_of(archive, place)
    ]


def is_plain_archive(archive: Folder) -> bool:
    """Whether an archive is a WebDataset, or holds class folders with nothing above but wrappers and exact splits."""
    found = archive.survey.storage.within(archive.path)
    if found is None or found[0].has_label_files(LABEL_SUFFIXES) or not archive.holds_data:
        return True
    alike, others = _splits_read_alike(archive)
    return bool(alike) and not others


def _splits_read_alike(archive: Folder) -> tuple[set[str], set[str]]:
    """The splits that ArchiveSource takes from the same folders as these rules do, and the other splits."""
    top = archive
    while (inner := top.only_subfolder) and any(inner.with_data()) and not split_named(inner.name):
        top = inner
    splits = {split: one for one in top.subfolders if (split := split_named(one.name)) and one.holds_data}
    has_splits = len(splits) > 1 or any(any(one.with_data()) for one in splits.values())
    calls = {
        split: SourceCall("FolderSource", one.path) for split, one in (splits if has_splits else {"train": top}).items()
    }
    try:
        reading, *others = readings_of(archive, Place(is_root=True))
    except DataError:
        return set(), set(calls)
    alike = {split for split, part in reading.items() if part.call == calls.get(split) and not others}
    alike = alike if "train" in alike or "train" not in reading else set()
    return alike, (reading.keys() | calls.keys()) - alike
