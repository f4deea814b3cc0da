"""Reads classes and splits from the folder names in a manifest's paths."""

import os

from lit_loaders.discovery.vocabulary import is_split_name, is_storage_name, mentioned_split
from lit_loaders.storage.paths import is_url


def class_folders(cells: list[str]) -> list[str] | None:
    """The class of each relative path such as images/cat/1.jpg. None unless each has one, and there are several."""
    if is_url(cells[0]) or os.path.isabs(cells[0]):
        return None
    folders = [cell.replace("\\", "/").rpartition("/")[0] for cell in cells]
    components = {folder: _components(folder) for folder in set(folders)}
    depths = set(map(len, components.values()))
    if len(depths) > 1:
        return None

    names_by_level = zip(*components.values(), strict=True)
    class_levels = [level for level, names in enumerate(names_by_level) if _are_classes(set(names))]
    if not class_levels:
        return None

    classes = {}
    for folder, names in components.items():
        classes[folder] = "/".join(names[level] for level in class_levels)
    return [classes[folder] for folder in folders]


def _components(folder: str) -> list[str]:
    return [name for name in folder.split("/") if name not in ("", ".")]


def _are_classes(names: set[str]) -> bool:
    return len(names) > 1 and not all(is_split_name(name) or is_storage_name(name) for name in names)


def folder_splits(paths: list[str], base: str) -> list[str | None]:
    """The split of each path, from the first of its folders below `base` that names one."""
    folders = [path.removeprefix(base).rpartition("/")[0] for path in paths]
    splits = {folder: _first_split(folder) for folder in set(folders)}
    return [splits[folder] for folder in folders]


def _first_split(folder: str) -> str | None:
    for name in folder.split("/"):
        split_name = mentioned_split(name)
        if split_name is not None:
            return split_name.split
    return None
