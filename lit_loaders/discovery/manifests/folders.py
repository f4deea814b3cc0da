"""The classes and splits that the folders in a manifest's paths stand for."""

import os

from lit_loaders.discovery.vocabulary import is_split_name, is_storage_name, split_in
from lit_loaders.storage.paths import is_url


def class_folders(cells: list[str]) -> list[str] | None:
    """The class of each relative path such as images/cat/1.jpg. None unless each has one, and there are several."""
    folders = [cell.replace("\\", "/").rpartition("/")[0] for cell in cells]
    parts = {folder: [part for part in folder.split("/") if part not in ("", ".")] for folder in set(folders)}
    if is_url(cells[0]) or os.path.isabs(cells[0]) or len({len(names) for names in parts.values()}) > 1:
        return None
    levels = [set(names) for names in zip(*parts.values(), strict=True)]
    telling = [
        depth
        for depth, names in enumerate(levels)
        if len(names) > 1 and not all(is_split_name(name) or is_storage_name(name) for name in names)
    ]
    classes = {folder: "/".join(names[depth] for depth in telling) for folder, names in parts.items()}
    return [classes[folder] for folder in folders] if telling else None


def folder_splits(paths: list[str], base: str) -> list[str | None]:
    """The split that the first folder below `base` to name one gives each path."""
    folders = [path.removeprefix(base).rpartition("/")[0] for path in paths]
    found = {folder: next(filter(None, map(split_in, folder.split("/"))), None) for folder in set(folders)}
    return [name.split if (name := found[folder]) else None for folder in folders]
