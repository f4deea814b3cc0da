"""Turns the bytes of a table file into text."""

import math
import re

import charset_normalizer

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice

# The first bytes of a zip archive, an .xls file and a gzip file.
_BINARY_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
# charset_normalizer tries these only on data that starts with their byte order mark.
_MARKED_ENCODINGS = ("utf_16", "utf_32")
_HEAD_BYTES = 400
# As a share of the bytes. In UTF-16, every other byte of a path or a number is NUL.
_MAX_NULS_IN_8_BIT_TEXT = 1 / 6
# Windows-1252 text forms valid UTF-8 by chance where a word ends in an accent and a sign follows, as in "CAFÉ®". So
# only Latin letters, punctuation, and characters that follow no letter count as real UTF-8.
_REAL_UTF8 = re.compile(r"[\x80-\u017f\u2000-\u206f]|(?<![A-Za-z])[^\x00-\x7f]")
# Old DOS programs end a file with Ctrl-Z, and fixed-size exports fill it up with NULs.
_END_PADDING = "\x1a\0"
_NON_ASCII_WORD = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f][^\s,;|\"]{0,20}")
_ADVICE = "Save it as UTF-8, or name its encoding, as in ManifestSource(path, encoding='cp1251')."


def decode_table(path: str, data: bytes, encoding: str | None = None) -> tuple[str, list[Notice]]:
    """A file's text, without byte order marks and the padding at its end, and a warning if its encoding is a guess."""
    if data.startswith(_BINARY_SIGNATURES):
        raise DataError(f"{path} is compressed, or is a spreadsheet other than .xlsx. Save it as plain CSV.")
    used_encoding = encoding or _detect_encoding(path, data)
    try:
        text = data.decode(used_encoding).replace("\ufeff", "").rstrip(_END_PADDING)
    except (UnicodeError, LookupError) as error:
        raise DataError(f"{path} cannot be read with encoding={used_encoding!r}: {error}.") from None

    example = _NON_ASCII_WORD.search(text) if used_encoding == "cp1252" and not encoding else None
    if example is None:
        return text, []
    warning = (
        f"{path} is not in UTF-8, so it is read as Windows-1252, which gives {example[0]!r}. {_ADVICE} "
        "encoding='cp1252' confirms this one."
    )
    return text, [Notice.warning("encoding-guessed", warning)]


def _detect_encoding(path: str, data: bytes) -> str:
    """One of UTF-8, UTF-16, UTF-32 and Windows-1252."""
    # Ids, numbers and punctuation look like noise to charset_normalizer, so its limit on noise is lifted.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_possible_encodings(data), threshold=math.inf, preemptive_behaviour=False
    )
    # Windows-1252 fits almost any bytes, so it must never win over valid UTF-8.
    best = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if best is None or (best.encoding == "cp1252" and _is_partly_utf8(data)):
        raise DataError(f"{path} is not wholly in UTF-8, UTF-16 or Windows-1252. {_ADVICE}")
    return best.encoding


def _possible_encodings(data: bytes) -> list[str]:
    """The encodings for charset_normalizer to choose from.

    UTF-16 without a byte order mark is offered only where NULs show it, and only in the byte order that they show.
    Otherwise charset_normalizer takes some 8-bit tables for UTF-16, and reads short ones in the wrong byte order.
    """
    head = data[:_HEAD_BYTES].rstrip(b"\0")
    if head.count(0) <= len(head) * _MAX_NULS_IN_8_BIT_TEXT:
        return [*_MARKED_ENCODINGS, "utf_8", "cp1252"]
    if head[1::2].count(0) > head[::2].count(0):
        return [*_MARKED_ENCODINGS, "utf_16_le"]
    return [*_MARKED_ENCODINGS, "utf_16_be"]


def _is_partly_utf8(data: bytes) -> bool:
    """Whether data that is not valid UTF-8 has some UTF-8 in it. Read as Windows-1252, one label would become two."""
    valid_parts = data.decode("utf-8", errors="ignore")
    return not valid_parts.isascii() and _REAL_UTF8.search(valid_parts) is not None
