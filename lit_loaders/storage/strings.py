"""A list of strings that forked workers share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from lit_loaders._base.text import composed

_FIRST_NON_ASCII = 128
_HASH_FACTOR = 0x9E3779B97F4A7C15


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

    def lengths(self) -> np.ndarray:
        """The length of each string, in bytes."""
        return np.diff(self.ends, prepend=0)

    def tail_hashes(self, length: int) -> np.ndarray:
        """A 64-bit hash of each string's last `length` bytes, or of all its bytes if it has fewer."""
        padded = np.concatenate([np.zeros(8, np.uint8), self.blob])
        # Element i is the 8 bytes that end at position i of the blob.
        words: np.ndarray = np.ndarray(len(self.blob) + 1, "<u8", padded, strides=(1,))
        tail_lengths = np.minimum(self.lengths(), length)
        hashes = np.zeros(len(self), np.uint64)
        for back in range(0, tail_lengths.max(initial=0), 8):
            bits_before_tail = 8 * (back + 8 - tail_lengths).clip(0, 8)
            word = words[(self.ends - back).clip(0)] >> bits_before_tail.astype(np.uint64)
            hashes ^= word * np.uint64(pow(_HASH_FACTOR, back + 1, 2**64))
        return hashes

    def digest(self) -> str:
        """A hash of the joined strings. Accents are composed first, so that macOS gives the same hash as others."""
        if self.blob.max(initial=0) < _FIRST_NON_ASCII:
            return xxhash.xxh3_128_hexdigest(self.blob.data)
        text = self.blob.tobytes().decode(errors="replace")
        return xxhash.xxh3_128_hexdigest(composed(text).encode())
