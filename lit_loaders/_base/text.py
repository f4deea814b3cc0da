"""Helpers for the text of messages and names."""

import difflib
import unicodedata
from collections.abc import Iterable


def suggestion(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else lists them."""
    known = list(choices)
    close = difflib.get_close_matches(str(word), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known, 30)}."


def listing(items: Iterable[object], most: int = 5) -> str:
    texts = [repr(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def printable(text: str) -> str:
    """`text` with terminal codes and undecodable bytes spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def composed(text: str) -> str:
    """A text with its accents composed. macOS spells an accent as a character of its own, and other systems do not."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)
