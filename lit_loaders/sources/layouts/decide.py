"""The one step that decides what a path is. Its result is saved, so a second start lists nothing."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lit_loaders.errors import listing
from lit_loaders.sources.archive_storage import ArchiveStorage
from lit_loaders.sources.choices import Part, SourceCall
from lit_loaders.sources.layouts.readings import Place, Reading, refusal
from lit_loaders.sources.layouts.rules import archive_readings, readings_of
from lit_loaders.sources.layouts.survey import Folder, Survey
from lit_loaders.sources.saved_index import Index, saved_index
from lit_loaders.sources.storage import is_url, kept_listings
from lit_loaders.stamps import Stamp, stamp
from lit_loaders.version import __version__


class Layout(NamedTuple):
    """The one reading of a path, and the stamps of all that it was decided by."""

    parts: Reading
    watched: Mapping[str, Stamp]

    def is_outdated(self) -> bool:
        return any(stamp(path) != before for path, before in self.watched.items())


def decide(path: str, place: Place, storage_options: Mapping[str, Any], has_reader: bool) -> Layout:
    """The layout of a folder or an archive. Where several fit, a ChoiceError gives the call for each.

    `has_reader` says that files of any format can be decoded.
    """

    def build(_: Path | None) -> Index:
        kept_listings.clear()
        index = Index()
        parts = _only_reading(path, place, ArchiveStorage(storage_options), index, has_reader)
        index.facts = {
            split: dataclasses.asdict(dataclasses.replace(part, classes=[])) for split, part in parts.items()
        }
        return index

    key = ["layout", __version__, dataclasses.astuple(place), has_reader]
    index = build(None) if is_url(path) else saved_index(path, key, build)
    parts = {split: Part(**facts | {"call": SourceCall(**facts["call"])}) for split, facts in index.facts.items()}
    return Layout(parts, index.watched)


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
