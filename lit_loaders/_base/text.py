"""Helpers for the text of messages and names."""

import difflib
import unicodedata
from collections.abc import Iterable

_MAX_LISTED_CHOICES = 30


def suggestion(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the choice that is closest to a mistyped word, or else lists the choices."""
    candidates = list(choices)
    matches = difflib.get_close_matches(str(word), candidates)
    if matches:
        in_given_order = sorted(matches, key=candidates.index)  # of equally close ones, the first is the usual one
        closest = max(in_given_order, key=lambda match: difflib.SequenceMatcher(None, match, str(word)).ratio())
        return f"Did you mean {closest!r}?"
    return f"Choose from {format_list(candidates, most=_MAX_LISTED_CHOICES)}."


def format_list(items: Iterable[object], most: int = 5) -> str:
    """The reprs of the first `most` items and a count of the rest, as in "'ant', 'bee' and 3 more"."""
    texts = [repr(item) for item in items]
    listed = ", ".join(texts[:most])
    if len(texts) > most:
        return f"{listed} and {len(texts) - most} more"
    return listed


def printable(text: str) -> str:
    """A text with its terminal codes and undecodable bytes written as escape sequences."""
    pieces = []
    for character in text:
        if character.isprintable():
            pieces.append(character)
        else:
            quoted_escape = ascii(character)
            pieces.append(quoted_escape[1:-1])
    return "".join(pieces)


def composed(text: str) -> str:
    """A text with its accents composed (NFC). macOS stores an accent as a separate character, unlike other systems."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text)
