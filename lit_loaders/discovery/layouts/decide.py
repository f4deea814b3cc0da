"""The one step that decides what a path is. Its result is saved, so a second start lists nothing."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_loaders._base.text import listing
from lit_loaders.discovery.layouts.readings import Place, Reading, refusal
from lit_loaders.discovery.layouts.rules import archive_readings, readings_of
from lit_loaders.discovery.layouts.survey import Folder, Survey
from lit_loaders.storage.archives import ArchiveStorage
from lit_loaders.storage.files import kept_listings
from lit_loaders.storage.paths import is_url
from lit_loaders.storage.saved_index import Index, saved_index


@dataclass(kw_only=True)
class Layout(Index):
    """The data of each split within a path."""

    parts: Reading


def decide(path: str, place: Place, storage_options: Mapping[str, Any], has_reader: bool) -> Layout:
    """The layout of a folder or an archive. Where several fit, a ChoiceError gives the call for each.

    `has_reader` says that files of any format can be decoded.
    """

    def build(_: Path | None) -> Layout:
        kept_listings.clear()
        index = Index()
        parts = _only_reading(path, place, ArchiveStorage(storage_options), index, has_reader)
        parts = {split: dataclasses.replace(part, classes=[]) for split, part in parts.items()}
        return Layout(parts=parts, watched=index.watched)

    key = ["layout", dataclasses.astuple(place), has_reader]
    return build(None) if is_url(path) else saved_index(path, key, build)


def _only_reading(path: str, place: Place, storage: ArchiveStorage, index: Index, has_reader: bool) -> Reading:
    name, within = os.path.basename(path.rstrip("/")), storage.within(path)
    folder = Folder(Survey(storage, index), path, name)
    if suffixes := folder.unusual_suffixes(has_reader):
        folder = Folder(Survey(storage, index, suffixes), path, name)
    readings = archive_readings(folder, place) if within and not within[1] else readings_of(folder, place)
    if len(readings) == 1:
        return readings[0]
    calls = [part.call for reading in readings for part in reading.values()]
    facts = []
    for title, values in (
        ("data", [call.path for call in calls if not all(call.path in _paths(reading) for reading in readings)]),
        *((option, [call.options.get(option) for call in calls]) for option in ("images", "label", "replace", "sheet")),
    ):
        if len(distinct := list({repr(value): value for value in values if value}.values())) > 1:
            facts.append(f"{title} could be {listing(distinct, 8)}")
    raise refusal(folder, f"{path} can be read in several ways{': ' * bool(facts)}{'; '.join(facts)}.", readings)


def _paths(reading: Reading) -> list[str | None]:
    return [part.call.path for part in reading.values()]
