"""Guesses the separator between several labels in one cell."""

import re
import sys

from lit_loaders._base.errors import OptionError
from lit_loaders._base.notices import Notice
from lit_loaders.discovery.vocabulary import PLURAL_LABEL_WORDS

_HTML_ENTITY = re.compile(r"&#?\w+;")


def guess_separator(texts: set[str], column: str, where: str, notices: list[Notice]) -> str | None:
    """The mark between several labels, if any. Commas and spaces also occur in names, so they need evidence."""
    for mark in "|;":
        if any(mark in _HTML_ENTITY.sub("", text) for text in texts if mark in text):
            return mark
    for mark in ", ":
        combined = [_tags_in(text, mark) for text in texts if mark in text]
        tags = {tag for row in combined for tag in row}
        if not tags:
            continue
        example = min(text for text in texts if mark in text)
        stand_alone = 2 * len(tags & texts) >= len(tags) and any(texts.issuperset(row) for row in combined)
        plural, recombined = column.lower().endswith(PLURAL_LABEL_WORDS), len(combined) > len(tags)
        numeric = all(tag.lstrip("-").isdigit() for tag in tags)
        decimal_commas = numeric and mark == "," and not plural and all(len(row) == 2 for row in combined)
        if (stand_alone or numeric or (recombined and plural)) and not decimal_commas:
            text = (
                f"cells such as {example!r} are read as several labels. "
                f"Pass separator={mark!r} to confirm that, or separator=False if each is one name."
            )
            notices.append(Notice.warning("separator-guessed", text))
            return mark
        reused = sum(map(len, combined)) > len(tags) or tags & texts
        if (reused and plural) or recombined or decimal_commas:
            raise OptionError(
                f"{where}: is {example!r} in the column {column!r} one label or several? "
                f"Pass separator={mark!r} for several, or separator=False for one.",
                [{"separator": mark}, {"separator": False}],
            )
    return None


def _tags_in(text: str, mark: str) -> tuple[str, ...]:
    """A cell's tags, each shared with the other cells that have it."""
    return tuple(sys.intern(tag.strip()) for tag in text.split(mark) if tag.strip())
