"""Warnings about class names that are probably slips: other spellings of one name, and marks for a missing value."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list

# Spreadsheets, databases and pandas write these where there is no value.
_MISSING_VALUE = re.compile(r"nan|n/a|null|<na>|\\n|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
# R and people write these. Among other short names, such as letters or country codes, they may be classes.
_SHORT_MISSING_VALUES = {"NA", "?", "-"}
_STRAY_PUNCTUATION = ".,;:!?'\"`_ \u2018\u2019\u201c\u201d\u3002"
# A sign at either end, as in A+ and A-, or between digits, is part of the name.
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d])[\s_-]+(?=\w)|\s+")
_LATIN_ACCENT = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
# Cyrillic and Greek letters that look like Latin ones in either case.
_LOOK_ALIKES = str.maketrans("авекмнорстухіѕο", "abekmhopctyxiso")
# Shorter names, such as letters, may well differ in an accent alone.
_SHORTEST_WORD = 3


def name_notices(classes: list[str]) -> list[Notice]:
    """The warnings for class names that were read from cells."""
    notices = spelling_notices(classes)
    pairs = _pairs_with_same(str.casefold, classes)
    if pairs:
        text = f"some classes differ in letter case alone, and are kept apart: {format_list(pairs)}."
        notices.append(Notice.warning("classes-differ-in-case", text))
    missing = list(filter(_MISSING_VALUE.fullmatch, classes))
    short_names = {name for name in classes if len(name) < _SHORTEST_WORD}
    if short_names <= _SHORT_MISSING_VALUES:
        missing += sorted(short_names)
    if missing:
        text = f"{format_list(missing)} is read as a class, though it usually marks a missing label. Remove such rows."
        notices.append(Notice.warning("class-marks-missing-label", text))
    return notices


def spelling_notices(classes: list[str]) -> list[Notice]:
    """A warning if some names differ only in punctuation, spaces, accents or the form of their letters."""
    one_for_each_case = {name.casefold(): name for name in classes}
    pairs = _pairs_with_same(_plain_spelling, one_for_each_case.values())
    if not pairs:
        return []
    text = f"some classes differ in their spelling alone, and are kept apart: {format_list(pairs)}."
    return [Notice.warning("classes-differ-in-spelling", text)]


def _plain_spelling(name: str) -> str:
    text = name.casefold()
    if not name.isascii():
        text = unicodedata.normalize("NFKD", text)
        text = "".join(character for character in text if unicodedata.category(character) != "Cf")  # invisible ones
        if len(name) >= _SHORTEST_WORD:
            text = _LATIN_ACCENT.sub("", text).translate(_LOOK_ALIKES)
    is_number = text.lstrip(".")[:1].isdigit()  # .5 is not 5
    text = text.rstrip(_STRAY_PUNCTUATION) if is_number else text.strip(_STRAY_PUNCTUATION)
    return _BETWEEN_WORDS.sub("", text) or name


def _pairs_with_same(key: Callable[[str], str], names: Iterable[str]) -> list[tuple[str, str]]:
    first_names: dict[str, str] = {}
    pairs = []
    for name in names:
        first_name = first_names.setdefault(key(name), name)
        if first_name != name:
            pairs.append((first_name, name))
    return pairs
