"""One numbering of the classes for every split."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.text import composed, listing
from lit_loaders.labels.limits import MOST_CLASSES
from lit_loaders.labels.targets import TargetKind, Targets
from lit_loaders.sources.samples import LabelMap, SourceSubset


@dataclass(frozen=True)
class ClassMap:
    """The numbering of the classes that all splits share.

    `owner` says where the names came from, for messages. With `heads`, each target column has names of its own.
    """

    names: list[str] | None
    owner: str
    multi_hot: bool = False
    heads: dict[str, list[str] | None] | None = None
    # Training's labels are bare indices, so those of the other splits are too.
    by_index: bool = False
    numbers_in_use: frozenset[str] = frozenset()
    fractional: bool = False

    @classmethod
    def of(cls, parts: Sequence[SourceSubset]) -> "ClassMap":
        owner = parts[0].origin
        if heads := parts[0].traits.heads:
            merged = {head: _merge([_head_names(part, head) for part in parts]) for head in heads}
            return cls(None, owner, heads=merged)
        multi_hot = any(part.source_targets.kind is TargetKind.MULTI_LABEL for part in parts)
        named = [_names_of(part, part.source_classes, part.source_targets) for part in parts if part.source_classes]
        counted = [_names_of(part, None, part.source_targets) for part in parts if not part.source_classes]
        names = _merge(named) or max(filter(None, counted), key=len, default=None)
        in_use = {
            str(number)
            for part in parts
            if not part.source_classes
            for number in _used(part.source_targets, None) or ()
        }
        return cls(
            names, owner, multi_hot, numbers_in_use=frozenset(in_use), fractional=any(map(_is_fractional, parts))
        )

    def renamed(self, fixed: "ClassMap") -> "ClassMap":
        """This map, under the names of the user or a checkpoint."""
        by_index = not self.numbers_in_use.issubset(fixed.names or ())
        return dataclasses.replace(self, names=fixed.names, owner=fixed.owner, by_index=by_index)

    def align(self, part: SourceSubset, split: str, notifier: Notifier) -> SourceSubset:
        try:
            return self._align(part, split, notifier)
        except DataError:
            if split != "predict":
                raise
            return dataclasses.replace(part, unlabelled=True)  # a table of images to predict may hold any other facts

    def _align(self, part: SourceSubset, split: str, notifier: Notifier) -> SourceSubset:
        own, targets = part.source_classes, part.source_targets
        if self.heads or part.traits.heads:
            return self._align_heads(part, split)
        if part.traits.reads_labels and targets.is_known and not targets.are_all_unlabelled():
            if self.fractional and not _is_fractional(part) and own is None and targets.kind is TargetKind.CLASSES:
                return dataclasses.replace(part, as_floats=True)
            if self.fractional != _is_fractional(part):
                raise DataError(
                    f"The labels of one of {part.origin} and {self.owner} are fractions, and the other's are classes. "
                    "If they all name classes, pass as_names=True to both sources."
                )
        if self.names is None or (own is None and not targets.is_known):
            return part
        if own is None and part.has_no_labels:
            return part
        if part.traits.is_opaque or (own is None and not part.traits.returns_pairs):
            if own and own != self.names[: len(own)] and set(own) & set(self.names):
                notifier.show(
                    Notice.warning(
                        "dataset-numbers-differ",
                        f"The {split} Dataset {part.origin} numbers its classes {listing(own)}, unlike {self.owner}: "
                        f"{listing(self.names)}. A Dataset's labels are not renumbered; pass its folder instead.",
                    )
                )
            return part
        may_be_no_classes = split == "predict" or (split == "test" and part.traits.labels_are_guessed)
        if may_be_no_classes and not set(map(composed, own or self.names)).issubset(self.names):
            return dataclasses.replace(part, unlabelled=True)  # folders of images to predict need not be classes
        return dataclasses.replace(part, label_map=self._label_map(part, own, targets, self.names))

    def _align_heads(self, part: SourceSubset, split: str) -> SourceSubset:
        own, targets = part.traits.heads, part.source_targets
        if not targets.is_known or (not self.heads and self.names is None):
            return part
        if not self.heads or not own or own.keys() != self.heads.keys():
            raise DataError(
                f"{part.origin} has other target columns than {self.owner}. Pass the same label=[...] to both."
            )
        changes = {
            head: self._label_map(part, own[head], targets.head(head), names)
            for head, names in self.heads.items()
            if names
        }
        return dataclasses.replace(part, label_map={head: change for head, change in changes.items() if change})

    def _label_map(
        self, part: SourceSubset, own: list[str] | None, targets: Targets, names: list[str]
    ) -> LabelMap | None:
        numbers = {name: number for number, name in enumerate(names)}
        used = _used(targets, own)
        if own is None:
            if used is None:
                return None
            own = _counting_names(part, targets)
            # Numbers are indices, unless they are the very names of the classes, as with folders named 1, 2, 10.
            if self.by_index or not all(own[number] in numbers for number in used):
                numbers = {str(number): number for number in range(len(names))}
        table = np.array([numbers.get(composed(name), -1) for name in own], np.int64)
        if unknown := [own[number] for number in (range(len(own)) if used is None else used) if table[number] < 0]:
            raise DataError(
                f"{part.origin} has the class{'es' * (len(unknown) > 1)} {listing(unknown)}, which {self.owner} "
                "lacks. Move it, pass classes=[...] to fix the list, or leave it out with select={'classes': [...]}."
                + (" If cells hold several labels, pass separator=... to both." if self.multi_hot else "")
            )
        wide = self.multi_hot or targets.kind is TargetKind.MULTI_LABEL
        unchanged = np.array_equal(table, np.arange(len(own))) and (
            not targets.is_known or targets.rows.shape[1:] == ((len(names),) if wide else ())
        )
        may_give_names = targets.kind is TargetKind.NAMES if targets.is_known else part.traits.returns_pairs
        if unchanged and not may_give_names:
            return None
        by_name = {name: int(number) for name, number in zip(own, table, strict=True)}
        return LabelMap(table, by_name, len(names) if wide else None)


def _is_fractional(part: SourceSubset) -> bool:
    return part.traits.reads_labels and part.source_targets.kind is TargetKind.FLOATS


def _used(targets: Targets, own: list[str] | None) -> list[int] | None:
    """The class numbers that occur, or None where the targets do not tell."""
    used = targets.used_classes()
    if own is not None and used and used[-1] >= len(own):
        raise DataError(f"A source has the label {used[-1]}, but only {len(own)} classes: {listing(own)}.")
    return used


def _counting_names(part: SourceSubset, targets: Targets) -> list[str]:
    count = targets.width if targets.kind is TargetKind.MULTI_LABEL else int(targets.array.max(initial=-1)) + 1
    if count > MOST_CLASSES:
        raise DataError(
            f"{part.origin} has the label {count - 1}, and the limit is {MOST_CLASSES:,} classes. "
            "If it is an id, pass as_names=True."
        )
    return list(map(str, range(count)))


def _names_of(part: SourceSubset, own: list[str] | None, targets: Targets) -> list[str] | None:
    if own is None:
        if targets.kind not in (TargetKind.CLASSES, TargetKind.MULTI_LABEL):
            return None
        return _counting_names(part, targets) or None
    # One table for all splits names every split's classes, and only those in training count.
    derived = part.traits.reads_labels and not part.traits.has_fixed_classes
    if part.rows is not None and derived and targets.kind is TargetKind.CLASSES:
        own = [own[number] for number in _used(targets, own) or []]
    return list(map(composed, own))


def _head_names(part: SourceSubset, head: str) -> list[str] | None:
    heads, targets = part.traits.heads or {}, part.source_targets
    return _names_of(part, heads[head], targets.head(head)) if head in heads and targets.is_known else None


def _merge(lists: Sequence[list[str] | None]) -> list[str] | None:
    """The longest list if it holds the others; else all names, sorted."""
    present = [names for names in lists if names]
    longest, everything = max(present, key=len, default=None), {name for names in present for name in names}
    return longest if longest is None or everything.issubset(longest) else sorted(everything)
