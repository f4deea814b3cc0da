"""What the rules are given and what they give: a path's place in the DataModule, and the ways to read it."""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any

from lit_loaders._base.notices import Notice
from lit_loaders._base.text import listing
from lit_loaders.discovery.candidates import ChoiceError
from lit_loaders.discovery.layouts.survey import Folder
from lit_loaders.discovery.vocabulary import is_mask_name, is_storage_name
from lit_loaders.sources.calls import Part, SourceCall


@dataclass(frozen=True)
class Place:
    """What a path was given as.

    Attributes:
        split: Its split. A root that has no split folders is training data.
        is_root: Whether it may hold several splits.
        classes: The class names that are known already. A folder of such a name is never a wrapper.
        is_listed: Whether it is one of a list of sources, which may well hold one class each.
    """

    split: str = "train"
    is_root: bool = False
    classes: tuple[str, ...] = ()
    is_listed: bool = False


# One way to read a path: a part for each split.
Reading = dict[str, Part]


def folder_part(folder: Folder) -> Part:
    """A folder, read as class folders."""
    options, guesses = dict[str, Any](), []
    if suffixes := folder.survey.suffixes:
        options["suffixes"] = suffixes
        guesses.append(f"the images are the files that end in {' or '.join(map(repr, suffixes))}")
    inner = [one.name for first in itertools.islice(folder.with_data(), 1) for one in first.subfolders]
    masks = [name for name in inner if is_mask_name(name)]
    if masks and any(map(is_storage_name, inner)):
        options["ignore"] = masks
        guesses.append(f"the folders named {listing(masks)} within the class folders hold masks, and are left out")
    return Part(SourceCall("FolderSource", folder.path, options), guesses, [], [one.name for one in folder.subfolders])


def with_guess(reading: Reading, guess: str) -> Reading:
    return {split: dataclasses.replace(part, guesses=[guess, *part.guesses]) for split, part in reading.items()}


def with_notice(reading: Reading, split: str, notice: Notice) -> Reading:
    return reading | {split: dataclasses.replace(reading[split], notices=[*reading[split].notices, notice])}


def with_left_out(reading: Reading, folders: list[Folder]) -> Reading:
    """The reading, whose first part says that these folders are not used."""
    split, first = next(iter(reading.items()))
    return reading | {split: dataclasses.replace(first, left_out=first.left_out + [one.path for one in folders])}


def refusal(folder: Folder, reason: str, readings: list[Reading]) -> ChoiceError:
    choices = [{split: part.call for split, part in reading.items()} for reading in readings]
    return ChoiceError(reason, choices, bool(folder.survey.storage.options))
