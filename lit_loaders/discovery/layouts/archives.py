"""The rule for a folder of shards, and the layouts of a zip or tar file.

An archive can be read in two ways: whole, by ArchiveSource, or as a folder, by the rules. Where both give the same
samples, ArchiveSource reads it, because checkpoints know the samples in its order.
"""

from functools import partial
from typing import NamedTuple

from lit_loaders._base.errors import DataError
from lit_loaders.discovery.layouts.folders import Folder
from lit_loaders.discovery.layouts.layout import FindLayouts, Layout, PathRole, bare_path_part
from lit_loaders.discovery.layouts.split_folders import layouts_of_splits
from lit_loaders.discovery.layouts.table_search import find_label_files
from lit_loaders.discovery.vocabulary import LABEL_SUFFIXES, exact_split, exact_splits, is_split_name, mentioned_split
from lit_loaders.sources.calls import SourceCall


class SplitComparison(NamedTuple):
    """The splits that ArchiveSource and the rules take from the `same` folder, and from `different` ones."""

    same: set[str]
    different: set[str]


def shard_layouts(folder: Folder, role: PathRole, find_layouts: FindLayouts) -> list[Layout]:
    """The rule for train-000.tar and train-001.tar, for Parquet files, and for train.zip beside test.zip."""
    if not folder.shards:
        return []
    folder.scanner.storage.open_side_by_side([archive.path for archive in folder.archives])
    if role.split == "predict" or all(_is_plain_archive(archive, find_layouts) for archive in folder.archives):
        return [{role.split: bare_path_part(folder)}]
    if len(folder.archives) == 1:
        return archive_layouts(folder.archives[0], role, find_layouts)
    splits = {}
    for archive in folder.archives:
        mention = mentioned_split(archive.name)
        if mention:
            splits[mention.split] = archive
    return layouts_of_splits(folder, role, splits, partial(archive_layouts, find_layouts=find_layouts))


def archive_layouts(archive: Folder, role: PathRole, find_layouts: FindLayouts) -> list[Layout]:
    """The candidate layouts of one zip or tar file."""
    whole_archive = bare_path_part(archive)
    if role.split == "predict" or _is_plain_archive(archive, find_layouts):
        return [{role.split: whole_archive}]
    # In test.zip, which holds test/1.jpg, the folder is a split and not a class.
    inner = archive.only_data_subfolder
    if not role.is_root and inner and inner.is_flat and is_split_name(inner.name) and not find_label_files(archive):
        return find_layouts(inner, role)

    same_splits = _compare_with_archive_source(archive, find_layouts).same
    if role.split in same_splits and not role.is_root:
        return [{role.split: whole_archive}]
    layouts = []
    for layout in find_layouts(archive, role):
        layouts.append(layout | {split: whole_archive for split in layout if split in same_splits})
    return layouts


def _is_plain_archive(archive: Folder, find_layouts: FindLayouts) -> bool:
    """Whether an archive is a WebDataset, or holds class folders with nothing above but wrappers and exact splits."""
    location = archive.scanner.storage.within(archive.path)
    if location is None:
        return True
    contents, _ = location
    if contents.has_label_files(LABEL_SUFFIXES) or not archive.holds_data:
        return True
    comparison = _compare_with_archive_source(archive, find_layouts)
    return bool(comparison.same) and not comparison.different


def _compare_with_archive_source(archive: Folder, find_layouts: FindLayouts) -> SplitComparison:
    calls = {split: SourceCall("FolderSource", top.path) for split, top in _archive_source_folders(archive).items()}
    try:
        layouts = find_layouts(archive, PathRole(is_root=True))
    except DataError:
        return SplitComparison(same=set(), different=set(calls))
    layout = layouts[0]
    same = {split for split, part in layout.items() if part.call == calls.get(split)}
    is_train_different = "train" in layout and "train" not in same
    if len(layouts) > 1 or is_train_different:
        same = set()
    return SplitComparison(same, different=(layout.keys() | calls.keys()) - same)


def _archive_source_folders(archive: Folder) -> dict[str, Folder]:
    """The folder in which ArchiveSource looks for each split's class folders."""
    top = archive
    inner = top.only_data_subfolder
    while inner and inner.has_data_subfolders and not exact_split(inner.name):  # skips the wrappers
        top = inner
        inner = top.only_data_subfolder

    split_of_name = exact_splits(top.subfolder_names)
    splits = {}
    for subfolder in top.subfolders:
        if subfolder.name in split_of_name and subfolder.holds_data:
            splits[split_of_name[subfolder.name]] = subfolder
    if len(splits) > 1 or any(folder.has_data_subfolders for folder in splits.values()):
        return splits
    return {"train": top}
