"""Detects the layout of a folder or an archive. The result is saved, so a second start lists nothing."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_loaders._base.text import format_list
from lit_loaders.discovery.layouts.archives import archive_layouts
from lit_loaders.discovery.layouts.folders import Folder, Scanner
from lit_loaders.discovery.layouts.layout import Layout, PathRole, ambiguity_error
from lit_loaders.discovery.layouts.rules import apply_rules
from lit_loaders.storage.archives import ArchiveStorage
from lit_loaders.storage.files import kept_listings
from lit_loaders.storage.paths import is_url
from lit_loaders.storage.saved_index import Index, saved_index

_MAX_VALUES_SHOWN = 8


@dataclass(kw_only=True)
class SavedLayout(Index):
    """A detected layout, with the stamps of the folders and tables that it depends on."""

    layout: Layout


def detect_layout(path: str, role: PathRole, storage_options: Mapping[str, Any], has_reader: bool) -> SavedLayout:
    """The layout of a folder or an archive. If several fit, a AmbiguousLayoutError offers a call for each.

    `has_reader` is True if the user's reader decodes the files, so that they may have any format.
    """

    def build(_: Path | None) -> SavedLayout:
        kept_listings.clear()
        index = Index()
        folder = _top_folder(path, ArchiveStorage(storage_options), index, has_reader)
        layout = _only_layout(folder, role)
        # Only the rules need the names of the class folders.
        layout = {split: dataclasses.replace(part, classes=[]) for split, part in layout.items()}
        return SavedLayout(layout=layout, watched=index.watched)

    if is_url(path):
        return build(None)
    return saved_index(path, ["layout", dataclasses.astuple(role), has_reader], build)


def _top_folder(path: str, storage: ArchiveStorage, index: Index, has_reader: bool) -> Folder:
    name = os.path.basename(path.rstrip("/"))
    folder = Folder(Scanner(storage, index), path, name)
    suffixes = folder.unusual_suffixes(has_reader)
    if suffixes:
        return Folder(Scanner(storage, index, suffixes), path, name)
    return folder


def _only_layout(folder: Folder, role: PathRole) -> Layout:
    layouts = archive_layouts(folder, role, apply_rules) if folder.is_archive else apply_rules(folder, role)
    if len(layouts) == 1:
        return layouts[0]
    reason = f"{folder.path} can be read in several ways"
    differences = _differences(layouts)
    if differences:
        reason += f": {'; '.join(differences)}"
    raise ambiguity_error(folder, f"{reason}.", layouts)


def _differences(layouts: list[Layout]) -> list[str]:
    """A phrase for each argument in which the layouts differ, such as "label could be 'dx', 'age'"."""
    calls = [part.call for layout in layouts for part in layout.values()]
    shared_paths = {call.path for call in calls}
    for layout in layouts:
        shared_paths &= {part.call.path for part in layout.values()}

    arguments: dict[str, list[Any]] = {"data": [call.path for call in calls if call.path not in shared_paths]}
    for option in ("images", "label", "replace", "sheet"):
        arguments[option] = [call.options.get(option) for call in calls]

    phrases = []
    for name, values in arguments.items():
        distinct = {repr(value): value for value in values if value}
        if len(distinct) > 1:
            phrases.append(f"{name} could be {format_list(distinct.values(), _MAX_VALUES_SHOWN)}")
    return phrases
