"""The results of checking a data set. The names and the order of the fields are those of `check --json`."""

import dataclasses
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SplitCounts:
    """The number of samples in a split, and in each of its classes."""

    samples: int
    classes: dict[str, int]


@dataclass(frozen=True)
class BrokenFile:
    """A file that could not be decoded, with its split and the reason."""

    split: str
    file: str
    reason: str


@dataclass(frozen=True)
class IdenticalFiles:
    """Files that have the same bytes, and the splits that they are in."""

    splits: list[str]
    files: list[str]


@dataclass(frozen=True)
class SideRange:
    """The smallest, median and largest length of one side of the images, in pixels."""

    min: int
    median: int
    max: int


@dataclass(frozen=True)
class Findings:
    """The faults and statistics of a data set.

    Attributes:
        splits: The counts of each split that exists.
        broken: The files that could not be decoded.
        label_faults: Messages about labels that are surely wrong.
        identical_across_splits: The groups of identical files that leak from one split into another.
        identical_within_splits: The groups of identical files that lie in one split.
        warnings: Messages about labels and images that are odd, but may be right.
        modes: The number of images of each format and mode, such as "JPEG RGB". The commonest is first.
        sizes: The range of the "width" and of the "height".
        mean: The mean of each channel in the first split, on a scale of 0 to 1.
        std: The standard deviation of each channel in the first split, on the same scale.
    """

    splits: dict[str, SplitCounts]
    broken: list[BrokenFile]
    label_faults: list[str]
    identical_across_splits: list[IdenticalFiles]
    identical_within_splits: list[IdenticalFiles]
    warnings: list[str]
    modes: dict[str, int]
    sizes: dict[str, SideRange]
    mean: list[float]
    std: list[float]

    @property
    def ok(self) -> bool:
        """Whether the data has no fault. Warnings and duplicates within a split are no faults."""
        return not (self.broken or self.label_faults or self.identical_across_splits)

    def as_dict(self) -> dict[str, Any]:
        """The findings as plain values, for JSON."""
        return {"ok": self.ok} | dataclasses.asdict(self)
