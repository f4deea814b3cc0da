"""The input and the output of the rules: the role of a path, and its candidate layouts."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list
from lit_loaders.discovery.candidates import AmbiguousLayoutError
from lit_loaders.discovery.layouts.folders import Folder
from lit_loaders.discovery.layouts.table_search import find_label_files
from lit_loaders.discovery.vocabulary import is_mask_name, is_storage_name
from lit_loaders.sources.calls import Part, SourceCall


@dataclass(frozen=True)
class PathRole:
    """How a path was passed to the DataModule.

    Attributes:
        split: Its split. A root that has no split folders is training data.
        is_root: Whether it may hold several splits.
        classes: The class names that are known already. A folder of such a name is never a wrapper.
        is_in_list: Whether it is one of a list of sources, which may well hold one class each.
    """

    split: str = "train"
    is_root: bool = False
    classes: tuple[str, ...] = ()
    is_in_list: bool = False


# One way to read a path: the Part that opens each split.
Layout = dict[str, Part]
# A function that returns a folder's candidate layouts, most likely first.
FindLayouts = Callable[[Folder, PathRole], list[Layout]]


def bare_path_part(folder: Folder) -> Part:
    """The part that names no source class. `discovery.resolve` picks one by the format of the files."""
    return Part(SourceCall("", folder.path))


def class_folders_part(folder: Folder) -> Part:
    """The part that reads a folder as one subfolder for each class."""
    options: dict[str, Any] = {}
    guesses = []
    suffixes = folder.scanner.suffixes
    if suffixes:
        options["suffixes"] = suffixes
        guesses.append(f"the images are the files that end in {' or '.join(map(repr, suffixes))}")
    masks = _mask_folders(folder)
    if masks:
        options["ignore"] = masks
        guesses.append(f"the folders named {format_list(masks)} within the class folders hold masks, and are left out")
    return Part(SourceCall("FolderSource", folder.path, options), guesses, classes=folder.subfolder_names)


def _mask_folders(folder: Folder) -> list[str]:
    """The names of the mask folders in the first class folder, as in cat/masks/ beside cat/images/."""
    first_class = folder.first_data_subfolder
    if first_class is None or not any(map(is_storage_name, first_class.subfolder_names)):
        return []
    return [name for name in first_class.subfolder_names if is_mask_name(name)]


def with_guess(layout: Layout, guess: str) -> Layout:
    """A copy of a layout, in which `guess` is the first guess of every part."""
    return {split: dataclasses.replace(part, guesses=[guess, *part.guesses]) for split, part in layout.items()}


def with_notice(layout: Layout, split: str, notice: Notice) -> Layout:
    part = layout[split]
    return layout | {split: dataclasses.replace(part, notices=[*part.notices, notice])}


def with_left_out(layout: Layout, unused: list[Folder]) -> Layout:
    """A copy of a layout, whose first part records that these folders are not used."""
    first_split, *_ = layout
    part = layout[first_split]
    left_out = part.left_out + [folder.path for folder in unused]
    return layout | {first_split: dataclasses.replace(part, left_out=left_out)}


def ambiguity_error(folder: Folder, reason: str, layouts: list[Layout]) -> AmbiguousLayoutError:
    """The error that offers the user each of these layouts."""
    candidates = []
    for layout in layouts:
        candidates.append({split: part.call for split, part in layout.items()})
    label_files = {table.request.manifest for table in find_label_files(folder)}
    for candidate in candidates:
        label_files.update(call.path for call in candidate.values() if call.kind == "ManifestSource")
    return AmbiguousLayoutError(reason, candidates, bool(folder.scanner.storage.options), sorted(label_files))
