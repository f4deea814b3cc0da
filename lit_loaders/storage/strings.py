"""A list of strings that forked workers share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from lit_loaders._base.text import composed

_FIRST_NON_ASCII = 128
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


@dataclass(eq=False)
class StringArray:
    """A list of strings that is held in two arrays. Forked workers share these, where each would copy a Python list.

    Attributes:
        blob: The UTF-8 bytes of all strings, end to end. Invalid bytes, as in some file names, are kept.
        ends: The position in `blob` at which each string ends.
    """

    blob: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str | bytes]) -> "StringArray":
        """Packs strings one by one, without holding a Python object for each."""
        blob = bytearray()
        ends = bytearray()
        for text in texts:
            if isinstance(text, bytes):
                blob += text
            else:
                blob += text.encode(errors="surrogateescape")
            ends += len(blob).to_bytes(8, "little")
        return cls(np.frombuffer(blob, np.uint8), np.frombuffer(ends, "<i8"))

    @classmethod
    def concatenate(cls, arrays: Sequence["StringArray"]) -> "StringArray":
        offsets = np.cumsum([0, *(len(array.blob) for array in arrays)])
        ends = [array.ends + offset for array, offset in zip(arrays, offsets, strict=False)]
        return cls(np.concatenate([array.blob for array in arrays]), np.concatenate(ends))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> str:
        return self.raw(index).decode(errors="surrogateescape")

    def raw(self, index: int) -> bytes:
        """The bytes of one string."""
        index = range(len(self.ends))[index]  # checks the bounds, and counts a negative index from the end
        start = self.ends.item(index - 1) if index else 0
        end = self.ends.item(index)
        return bytes(self.blob.data[start:end])

    def tolist(self) -> list[str]:
        blob = self.blob.tobytes()
        ends = self.ends.tolist()
        starts = [0, *ends]
        return [blob[start:end].decode(errors="surrogateescape") for start, end in zip(starts, ends, strict=False)]

    def search(self, pattern: str, indices: np.ndarray) -> Iterator[int]:
        """Those of some rising indices at whose strings a match of a regular expression starts."""
        if not len(indices):
            return
        start = self.ends.item(indices[0] - 1) if indices[0] else 0
        expression = re.compile(pattern.encode(errors="surrogateescape"))
        for match in expression.finditer(self.blob.data, start, self.ends.item(indices[-1])):
            index = int(np.searchsorted(self.ends, match.start(), side="right"))
            if indices[np.searchsorted(indices, index)] == index:
                yield index

    def tail_hashes(self, length: int) -> np.ndarray:
        """A 64-bit hash of each string's last bytes. Every string must be at least that long."""
        tails = np.lib.stride_tricks.sliding_window_view(self.blob, length)[self.ends - length]
        hashes = np.zeros(len(self), np.uint64)
        for start in range(0, length, 8):
            word = np.zeros((len(self), 8), np.uint8)
            word[:, : length - start] = tails[:, start : start + 8]
            hashes = hashes * _HASH_FACTOR + word.view(np.uint64)[:, 0]
        return hashes

    def digest(self) -> str:
        """A hash of the joined strings. Accents are composed first, so that macOS gives the same hash as others."""
        if self.blob.max(initial=0) < _FIRST_NON_ASCII:
            return xxhash.xxh3_128_hexdigest(self.blob.data)
        text = self.blob.tobytes().decode(errors="replace")
        return xxhash.xxh3_128_hexdigest(composed(text).encode())
