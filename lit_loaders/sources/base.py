"""The contract of a source."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xxhash

UNLABELLED = -1


class Source(ABC):
    """Two methods are enough. Everything else is optional.

    `targets` holds every label, `classes` names their numbers, and samples that share a value of `groups` stay on
    one side of a hold-out. `concurrent_reads` lets threads call `__getitem__`, which hides slow storage.
    """

    targets: Any = None
    classes: Sequence[str] | None = None
    groups: Any = None
    concurrent_reads = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> tuple[Any, Any]:
        """(encoded bytes or pixels, label)."""

    def name(self, index: int) -> str:
        """What messages and predictions call a sample."""
        return f"{type(self).__name__}[{index}]"

    def fingerprint(self) -> str | None:
        """A text that changes when the samples or labels do, and not when the data merely moves."""
        return None


class BuiltInSource(Source):
    """What our own sources can tell beyond the public contract."""

    origin = ""
    concurrent_reads = True
    remote = False
    runs_user_code = False
    takes_hints = False
    has_fixed_classes = False  # as opposed to whichever names occur
    split_codes: np.ndarray | None = None  # each sample's place in SPLITS
    heads: dict[str, list[str] | None] | None = None  # the class names of each of several target columns
    notes: Sequence[str] = ()  # doubts about how the labels were read
    left_out = ""  # what was found beside the images

    def content_stamp(self) -> str | None:
        """A text that changes when any sample's bytes may have."""
        return None

    def will_need(self, indices: Sequence[int]) -> None:
        """A hint, for a source that `takes_hints`, that these samples are read soon."""

    def label(self, index: int) -> Any:
        if self.targets is None:
            return UNLABELLED
        if self.heads:
            return {head: self.targets[head][index] for head in self.heads}
        return self.targets.item(index) if self.targets.dtype.kind in "iu" else np.array(self.targets[index])


class Strings:
    """Texts in two arrays. Forked workers share these, where each would come to copy a list."""

    def __init__(self, blob: np.ndarray, ends: np.ndarray) -> None:
        self.blob = blob
        self.ends = ends

    @classmethod
    def of(cls, texts: Iterable[str | bytes]) -> "Strings":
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

    def digest(self) -> str:
        if self.blob.max(initial=0) < 128:
            return array_digest(self.blob)
        return xxhash.xxh3_128_hexdigest(composed(self.blob.tobytes().decode(errors="replace")).encode())


def composed(text: str) -> str:
    """macOS spells accents as two characters, and other systems as one."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def array_digest(values: np.ndarray | None) -> str:
    if values is None:
        return ""
    if values.dtype.kind in "iub" and values.dtype != np.uint8:
        values = values.astype("<i8")
    return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
