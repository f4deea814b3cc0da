"""Guesses the separator between several labels in one cell."""

import enum
import itertools
import re
import sys

from lit_loaders._base.errors import OptionError
from lit_loaders._base.notices import Notice
from lit_loaders.discovery.vocabulary import PLURAL_LABEL_WORDS

_CERTAIN_SEPARATORS = ("|", ";")
# These also occur within names, so they need evidence.
_POSSIBLE_SEPARATORS = (",", " ")
_HTML_ENTITY = re.compile(r"&#?\w+;")


class _Verdict(enum.Enum):
    """The meaning of a comma or a space in a column's cells."""

    SEPARATOR = enum.auto()
    PART_OF_NAME = enum.auto()
    UNCLEAR = enum.auto()


def guess_separator(texts: set[str], column: str, where: str, notices: list[Notice]) -> str | None:
    """The separator in a column's distinct `texts`, if any. A guess adds to `notices`, and doubt is an error."""
    for separator in _CERTAIN_SEPARATORS:
        if any(separator in _HTML_ENTITY.sub("", text) for text in texts if separator in text):
            return separator

    for separator in _POSSIBLE_SEPARATORS:
        verdict = _judge(separator, texts, column)
        if verdict is _Verdict.PART_OF_NAME:
            continue
        example = min(text for text in texts if separator in text)
        if verdict is _Verdict.UNCLEAR:
            raise OptionError(
                f"{where}: is {example!r} in the column {column!r} one label or several? "
                f"Pass separator={separator!r} for several, or separator=False for one.",
                [{"separator": separator}, {"separator": False}],
            )
        message = (
            f"cells such as {example!r} are read as several labels. "
            f"Pass separator={separator!r} to confirm that, or separator=False if each is one name."
        )
        notices.append(Notice.warning("separator-guessed", message))
        return separator
    return None


def _judge(separator: str, texts: set[str], column: str) -> _Verdict:
    """Splits the cells that hold `separator` into tags, and weighs how much those tags behave like labels."""
    combinations = [_split_tags(text, separator) for text in texts if separator in text]
    tags = set(itertools.chain.from_iterable(combinations))
    if not tags:
        return _Verdict.PART_OF_NAME

    is_plural_column = column.lower().endswith(PLURAL_LABEL_WORDS)
    are_numbers = all(tag.lstrip("-").isdigit() for tag in tags)
    are_pairs = all(len(combination) == 2 for combination in combinations)
    if are_numbers and are_pairs and separator == "," and not is_plural_column:
        return _Verdict.UNCLEAR  # these may be decimal commas

    lone_tags = tags & texts
    most_occur_alone = 2 * len(lone_tags) >= len(tags) and any(map(texts.issuperset, combinations))
    are_recombined = len(combinations) > len(tags)
    if most_occur_alone or are_numbers or (are_recombined and is_plural_column):
        return _Verdict.SEPARATOR

    are_reused = bool(lone_tags) or sum(map(len, combinations)) > len(tags)
    if are_recombined or (are_reused and is_plural_column):
        return _Verdict.UNCLEAR
    return _Verdict.PART_OF_NAME


def _split_tags(text: str, separator: str) -> tuple[str, ...]:
    """A cell's tags. They are interned, so that all cells share one copy of each."""
    return tuple(sys.intern(tag.strip()) for tag in text.split(separator) if tag.strip())
