"""A list of strings that forked workers share."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xxhash

from lit_loaders._base.text import composed


@dataclass(eq=False)
class StringArray:
    """A list of texts that is held in two arrays. Forked workers share these, where each would copy a Python list."""

    blob: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str | bytes]) -> "StringArray":
        blob, ends = bytearray(), bytearray()
        for text in texts:
            blob += text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
            ends += len(blob).to_bytes(8, "little")
        return cls(np.frombuffer(blob, np.uint8), np.frombuffer(ends, "<i8"))

    def __len__(self) -> int:
        return len(self.ends)

    def raw(self, index: int) -> bytes:
        index = range(len(self.ends))[index]
        return bytes(self.blob.data[self.ends.item(index - 1) if index else 0 : self.ends.item(index)])

    def __getitem__(self, index: int) -> str:
        return self.raw(index).decode(errors="surrogateescape")

    def tolist(self) -> list[str]:
        blob, ends = self.blob.tobytes(), self.ends.tolist()
        return [blob[start:end].decode(errors="surrogateescape") for start, end in zip([0, *ends], ends, strict=False)]

    def digest(self) -> str:
        if self.blob.max(initial=0) < 128:
            return xxhash.xxh3_128_hexdigest(self.blob.data)
        return xxhash.xxh3_128_hexdigest(composed(self.blob.tobytes().decode(errors="replace")).encode())
