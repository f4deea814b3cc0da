"""The rules for folders above the data: a wrapper around one data set, or a folder of several data sets."""

import dataclasses

from lit_loaders.discovery.layouts.folders import Folder
from lit_loaders.discovery.layouts.layout import (
    FindLayouts,
    Layout,
    PathRole,
    class_folders_part,
    with_guess,
    with_left_out,
)
from lit_loaders.discovery.layouts.split_folders import find_split_groups, train_folder
from lit_loaders.discovery.layouts.table_search import find_label_files
from lit_loaders.discovery.vocabulary import is_class_name, is_illustration_name, is_split_name, is_storage_name

# Up to this many images beside a wrapped data set are its cover pictures. More are samples.
_MAX_COVER_IMAGES = 12


def wrapper_layouts(folder: Folder, role: PathRole, find_layouts: FindLayouts) -> list[Layout]:
    """The rule for one subfolder that holds all data, such as pets/ in pets/cat/ and pets/dog/."""
    inner = folder.only_data_subfolder
    illustrations: list[Folder] = []
    if inner is None:
        inner, illustrations = _data_beside_illustrations(folder)
    if inner is None or not _may_be_wrapper(folder, inner, role):
        return []

    layouts = find_layouts(inner, role)
    if _has_plain_subfolders(inner, layouts[0], role):
        # Images to predict need no classes. In the list [a/, b/], a/cat/2023/ and a/cat/2024/ are the class cat.
        may_be_class = role.split == "predict" or (role.is_in_list and is_class_name(inner.name))
        if may_be_class:
            return []
    covers = [folder.child(name) for name in folder.files if folder.scanner.is_image(name)]
    guess = f"the folder {inner.name!r} only wraps the data"
    return [with_left_out(with_guess(layout, guess), covers + illustrations) for layout in layouts]


def _data_beside_illustrations(folder: Folder) -> tuple[Folder | None, list[Folder]]:
    """The one subfolder with data, and the folders of illustrations beside it: pets/ and figures/."""
    if folder.has_many_subfolders or not any(map(is_illustration_name, folder.subfolder_names)):
        return None, []
    illustrations = []
    others = []
    for subfolder in folder.data_subfolders():
        if is_illustration_name(subfolder.name) and subfolder.is_flat:
            illustrations.append(subfolder)
        else:
            others.append(subfolder)
    # Unless the other folder has several subfolders with data, it may be a class, and so may figures/.
    if len(others) != 1 or others[0].is_flat or others[0].only_data_subfolder is not None:
        return None, []
    return others[0], illustrations


def _may_be_wrapper(folder: Folder, inner: Folder, role: PathRole) -> bool:
    if inner.name in role.classes:
        return False
    if inner.is_flat:
        # One folder of images is a class, if only as a way to train without labels. The exceptions are
        # test/images/ or test/test/, and a folder that has its own label file.
        is_storage = is_storage_name(inner.name) or is_split_name(inner.name) or inner.name == folder.name
        return (is_storage and role.split != "train") or bool(find_label_files(inner))
    # If the images beside the subfolder are samples, it is just one more folder of samples.
    if sum(map(folder.scanner.is_image, folder.files)) > _MAX_COVER_IMAGES:
        return False
    return not (role.split == "predict" and folder.has_images)


def _has_plain_subfolders(inner: Folder, layout: Layout, role: PathRole) -> bool:
    """Whether the rules found nothing more specific in `inner` than class folders."""
    fallback = class_folders_part(inner)
    return role.split in layout and layout[role.split].call == fallback.call


def several_data_sets_layouts(folder: Folder, role: PathRole, find_layouts: FindLayouts) -> list[Layout]:
    """The rule for large/train/cat/ beside small/train/cat/. Each data set is a candidate."""
    first = folder.first_data_subfolder
    if first is None or folder.has_many_subfolders or role.split == "predict" or first.name in role.classes:
        return []
    if first.is_flat and is_class_name(first.name):  # ordinary class folders, of which no more need be listed
        return []

    data_sets = [subfolder for subfolder in folder.data_subfolders() if _is_data_set(subfolder)]
    layouts = []
    for data_set in data_sets:
        layouts += find_layouts(data_set, dataclasses.replace(role, is_root=True))
    if not role.is_root:
        layouts = [{role.split: layout[role.split]} for layout in layouts if role.split in layout]
    # The subfolders may still be classes, unless all of them hold only shards.
    if layouts and not all(subfolder.shards for subfolder in folder.data_subfolders()):
        layouts.append({role.split: class_folders_part(folder)})
    return layouts


def _is_data_set(folder: Folder) -> bool:
    """Whether a folder holds a database, shards, or a train folder with class folders, perhaps within a wrapper."""
    if folder.is_database or folder.shards:
        return True
    groups = find_split_groups(folder.subfolders)
    inner = folder.only_data_subfolder
    for train in map(train_folder, groups):
        if train and not train.is_flat and train.holds_data:
            return True
    return inner is not None and _is_data_set(inner)
