"""Finds the splits and classes of an archive's images from their paths, such as pets/train/cat/1.jpg."""

import itertools

import numpy as np

from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import composed, format_list
from lit_loaders.discovery.vocabulary import exact_split, split_folders
from lit_loaders.labels.targets import Targets
from lit_loaders.sources.archive import ArchivedImage, ArchiveListing
from lit_loaders.sources.tree import FROM_CLASS_FOLDERS, index_class_folders

# The components of a path: its folders from the top, and then the file's name. A depth is a position in this list.
_Components = list[str]


def label_by_folder(origin: str, images: list[ArchivedImage], archive_listing: ArchiveListing) -> None:
    """Fills the listing with the images in a FolderSource's order, and with the classes and splits in their paths."""
    paths = [composed(image.name).split("/") for image in images]
    top_depth = _count_wrapper_folders(paths)
    split_codes = _split_codes_of_folders(origin, paths, top_depth)
    class_depth = top_depth
    if split_codes:
        class_depth += 1
        is_in_split = [_folder_at(path, top_depth) in split_codes for path in paths]
        strays = [image.name for image, is_inside in zip(images, is_in_split, strict=True) if not is_inside]
        if strays:
            text = f"{origin}: some images lie beside the split folders, and are not in those: {format_list(strays)}."
            archive_listing.notices.append(Notice.warning("images-beside-splits", text))
            images = list(itertools.compress(images, is_in_split))
            paths = list(itertools.compress(paths, is_in_split))

    class_folders = [_folder_at(path, class_depth) for path in paths]
    order = sorted(range(len(paths)), key=lambda row: (class_folders[row], "/".join(paths[row][:-1]), paths[row][-1]))
    classes = sorted(set(class_folders) - {""})
    class_to_index = index_class_folders(classes)
    archive_listing.set_images([images[row] for row in order])
    archive_listing.targets = Targets(np.array([class_to_index[class_folders[row]] for row in order], np.int32))
    archive_listing.classes = classes or None
    archive_listing.labels_from = FROM_CLASS_FOLDERS
    archive_listing.labels_are_folders = True
    if split_codes:
        archive_listing.split_codes = np.array([split_codes[paths[row][top_depth]] for row in order], np.int8)


def _count_wrapper_folders(paths: list[_Components]) -> int:
    """The number of single folders above the splits or classes.

    Archives are often made from the folder above the classes, which may also hold a cover picture.
    """
    depth = 0
    folders = _folders_at(paths, depth)
    while len(folders) == 1 and not any(map(exact_split, folders)):
        folders = _folders_at(paths, depth + 1)
        if not folders:
            break
        depth += 1
    return depth


def _split_codes_of_folders(origin: str, paths: list[_Components], depth: int) -> dict[str, int]:
    """The position in SPLITS of each split's folder at this depth. It is empty if the folders there are classes."""
    folder_by_split = split_folders(origin, _folders_at(paths, depth))
    codes = {folder: SPLITS.index(split) for split, folder in folder_by_split.items()}
    # A single folder named train is a class if it holds the images itself, as CIFAR-100's does.
    if len(codes) > 1 or any(path[depth] in codes for path in paths if len(path) > depth + 2):
        return codes
    return {}


def _folder_at(path: _Components, depth: int) -> str:
    """The name of a path's folder at this depth. It is empty if the file lies higher up."""
    if len(path) > depth + 1:
        return path[depth]
    return ""


def _folders_at(paths: list[_Components], depth: int) -> set[str]:
    return {path[depth] for path in paths if len(path) > depth + 1}
