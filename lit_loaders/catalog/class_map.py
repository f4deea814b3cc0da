"""The numbering of the classes that all splits share, and the renumbering of each source to it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.text import composed, format_list
from lit_loaders.labels.limits import MAX_CLASSES
from lit_loaders.labels.targets import TargetKind, Targets
from lit_loaders.sources.label_map import LabelMap
from lit_loaders.sources.subset import SourceSubset

# In a table that renumbers a source's classes, the entry of a class that the ClassMap lacks.
_UNKNOWN_CLASS = -1


@dataclass(frozen=True)
class ClassMap:
    """The numbering of the classes that all splits share.

    Attributes:
        names: The class names, in the order of their indices. Labels that are bare numbers have the names "0", "1"
            and so on. None if the classes are not known, or if there are `heads`.
        owner: The origin of the names, for messages.
        multi_hot: Whether a sample's label has a value for each class.
        heads: The class names of each target column, if there are several.
        by_index: Whether training's labels are indices into `names`, so that numbers in the other splits are too.
        numbers_in_use: The labels that occur as bare numbers, as text.
        has_float_labels: Whether the labels are floats, as in regression.
    """

    names: list[str] | None
    owner: str
    multi_hot: bool = False
    heads: dict[str, list[str] | None] | None = None
    by_index: bool = False
    numbers_in_use: frozenset[str] = frozenset()
    has_float_labels: bool = False

    @classmethod
    def of(cls, parts: Sequence[SourceSubset]) -> "ClassMap":
        """The classes of a set of samples, usually the training set."""
        first = parts[0]
        if first.traits.heads:
            heads = {head: _names_of_head(parts, head) for head in first.traits.heads}
            return cls(None, first.origin, heads=heads)

        named_parts = [part for part in parts if part.source_classes]
        numbered_parts = [part for part in parts if not part.source_classes]
        name_lists = [_class_names(part, part.source_classes, part.source_targets) for part in named_parts]
        number_lists = [_class_names(part, None, part.source_targets) for part in numbered_parts]
        numbers_in_use: set[str] = set()
        for part in numbered_parts:
            numbers_in_use.update(map(str, part.source_targets.used_classes() or ()))
        return cls(
            names=_merge(name_lists) or _merge(number_lists),
            owner=first.origin,
            multi_hot=any(part.source_targets.kind is TargetKind.MULTI_LABEL for part in parts),
            numbers_in_use=frozenset(numbers_in_use),
            has_float_labels=any(_has_float_labels(part) for part in parts),
        )

    def with_names_of(self, fixed: "ClassMap") -> "ClassMap":
        """This map with the class names that the user or a checkpoint gave."""
        by_index = not self.numbers_in_use.issubset(fixed.names or ())
        return dataclasses.replace(self, names=fixed.names, owner=fixed.owner, by_index=by_index)

    def align(self, part: SourceSubset, split: str, notifier: Notifier) -> SourceSubset:
        """The part, set up to deliver its labels in this numbering."""
        try:
            return self._align(part, split, notifier)
        except DataError:
            if split != "predict":
                raise
            # A table of images to predict may have columns that are not labels at all.
            return dataclasses.replace(part, unlabelled=True)

    def _align(self, part: SourceSubset, split: str, notifier: Notifier) -> SourceSubset:
        if self.heads or part.traits.heads:
            return self._align_heads(part)
        if self.has_float_labels != _has_float_labels(part) and _has_labels(part):
            return self._convert_to_floats(part)
        if self.names is None or _has_nothing_to_renumber(part):
            return part
        if _cannot_be_renumbered(part):
            self._warn_if_numbered_differently(part, self.names, split, notifier)
            return part
        if _has_other_folders_than_classes(part, self.names, split):
            return dataclasses.replace(part, unlabelled=True)
        label_map = self._label_map(part, part.source_classes, part.source_targets, self.names)
        return dataclasses.replace(part, label_map=label_map)

    def _align_heads(self, part: SourceSubset) -> SourceSubset:
        """Renumbers each target column by the class names of its head."""
        source_heads = part.traits.heads
        targets = part.source_targets
        if not targets.is_known or (not self.heads and self.names is None):
            return part
        if not self.heads or not source_heads or source_heads.keys() != self.heads.keys():
            raise DataError(
                f"{part.origin} has other target columns than {self.owner}. Pass the same label=[...] to both."
            )
        label_maps = {}
        for head, names in self.heads.items():
            if not names:
                continue
            label_map = self._label_map(part, source_heads[head], targets.head(head), names)
            if label_map is not None:
                label_maps[head] = label_map
        return dataclasses.replace(part, label_map=label_maps)

    def _convert_to_floats(self, part: SourceSubset) -> SourceSubset:
        """Reads whole numbers as floats, if this map has floats. Any other mix of floats and classes is an error."""
        has_whole_numbers = part.source_classes is None and part.source_targets.kind is TargetKind.CLASSES
        if self.has_float_labels and has_whole_numbers:
            return dataclasses.replace(part, as_floats=True)
        raise DataError(
            f"The labels of one of {part.origin} and {self.owner} are fractions, and the other's are classes. "
            "If they all name classes, pass as_names=True to both sources."
        )

    def _warn_if_numbered_differently(
        self, part: SourceSubset, names: list[str], split: str, notifier: Notifier
    ) -> None:
        dataset_classes = part.source_classes
        if not dataset_classes or dataset_classes == names[: len(dataset_classes)]:
            return
        if set(dataset_classes).isdisjoint(names):  # it may number the same classes alike, under other names
            return
        text = (
            f"The {split} Dataset {part.origin} numbers its classes {format_list(dataset_classes)}, "
            f"unlike {self.owner}: {format_list(names)}. A Dataset's labels are not renumbered; "
            "pass its folder instead."
        )
        notifier.show(Notice.warning("dataset-numbers-differ", text))

    def _label_map(
        self, part: SourceSubset, source_names: list[str] | None, targets: Targets, names: list[str]
    ) -> LabelMap | None:
        """The map from the source's classes to `names`, or None if its labels need no change."""
        index_of_name = {name: index for index, name in enumerate(names)}
        used = _used_classes(targets, source_names)
        if source_names is None:
            if used is None:
                return None
            source_names = _numbers_as_names(part, targets)
            # Numbers are indices, unless they are the very names of the classes, as with folders named 1, 2, 10.
            if self.by_index or not all(source_names[label] in index_of_name for label in used):
                index_of_name = {str(index): index for index in range(len(names))}

        table = np.array([index_of_name.get(composed(name), _UNKNOWN_CLASS) for name in source_names], np.int64)
        possible_labels = range(len(source_names)) if used is None else used
        unknown = [source_names[label] for label in possible_labels if table[label] == _UNKNOWN_CLASS]
        if unknown:
            raise self._unknown_classes_error(part, unknown)

        is_multi_hot = self.multi_hot or targets.kind is TargetKind.MULTI_LABEL
        width = len(names) if is_multi_hot else None
        if np.array_equal(table, np.arange(len(table))) and _has_label_format(part, targets, width):
            return None
        return LabelMap(table, dict(zip(source_names, table.tolist(), strict=True)), width)

    def _unknown_classes_error(self, part: SourceSubset, unknown: list[str]) -> DataError:
        noun = "classes" if len(unknown) > 1 else "class"
        text = (
            f"{part.origin} has the {noun} {format_list(unknown)}, which {self.owner} lacks. Move it, "
            "pass classes=[...] to fix the list, or leave it out with select={'classes': [...]}."
        )
        if self.multi_hot:
            text += " If cells hold several labels, pass separator=... to both."
        return DataError(text)


def _has_labels(part: SourceSubset) -> bool:
    targets = part.source_targets
    return part.traits.reads_labels and targets.is_known and not targets.are_all_unlabelled()


def _has_float_labels(part: SourceSubset) -> bool:
    return part.traits.reads_labels and part.source_targets.kind is TargetKind.FLOATS


def _has_nothing_to_renumber(part: SourceSubset) -> bool:
    return part.source_classes is None and (not part.source_targets.is_known or part.has_no_labels)


def _cannot_be_renumbered(part: SourceSubset) -> bool:
    """Whether the part is a Dataset, or another source whose items need not be (image, label) pairs."""
    return part.traits.is_opaque or (part.source_classes is None and not part.traits.returns_pairs)


def _has_other_folders_than_classes(part: SourceSubset, names: list[str], split: str) -> bool:
    """Whether the labels are not classes, in a split that may lack them. Images to predict may be in monday/."""
    may_be_unlabelled = split == "predict" or (split == "test" and part.traits.labels_are_guessed)
    return may_be_unlabelled and not set(map(composed, part.source_classes or names)).issubset(names)


def _has_label_format(part: SourceSubset, targets: Targets, width: int | None) -> bool:
    """Whether the source surely gives class indices, or with a `width` multi-hot labels of that width."""
    if not targets.is_known:
        return not part.traits.returns_pairs  # the label in a pair may be a class name
    label_shape = () if width is None else (width,)
    return targets.kind is not TargetKind.NAMES and targets.rows.shape[1:] == label_shape


def _used_classes(targets: Targets, source_names: list[str] | None) -> list[int] | None:
    """The class indices that occur, each of which must have a name. None if the targets have no class indices."""
    used = targets.used_classes()
    if source_names is not None and used and used[-1] >= len(source_names):
        raise DataError(
            f"A source has the label {used[-1]}, but only {len(source_names)} classes: {format_list(source_names)}."
        )
    return used


def _numbers_as_names(part: SourceSubset, targets: Targets) -> list[str]:
    """The class names "0", "1" and so on, up to the largest label."""
    num_classes = _count_classes(targets)
    if num_classes > MAX_CLASSES:
        raise DataError(
            f"{part.origin} has the label {num_classes - 1}, and the limit is {MAX_CLASSES:,} classes. "
            "If it is an id, pass as_names=True."
        )
    return list(map(str, range(num_classes)))


def _count_classes(targets: Targets) -> int:
    if targets.kind is TargetKind.MULTI_LABEL:
        return targets.width
    return int(targets.array.max(initial=-1)) + 1


def _class_names(part: SourceSubset, source_names: list[str] | None, targets: Targets) -> list[str]:
    """The names that a part contributes to a ClassMap. There are none if its targets are not classes."""
    if source_names is None:
        if targets.kind not in (TargetKind.CLASSES, TargetKind.MULTI_LABEL):
            return []
        return _numbers_as_names(part, targets)
    # One table for all splits names every split's classes, and only those in this part's rows count.
    names_come_from_rows = part.traits.reads_labels and not part.traits.has_fixed_classes
    if part.rows is not None and names_come_from_rows and targets.kind is TargetKind.CLASSES:
        source_names = [source_names[label] for label in _used_classes(targets, source_names) or []]
    return list(map(composed, source_names))


def _names_of_head(parts: Sequence[SourceSubset], head: str) -> list[str] | None:
    name_lists = []
    for part in parts:
        source_heads = part.traits.heads or {}
        if head in source_heads and part.source_targets.is_known:
            name_lists.append(_class_names(part, source_heads[head], part.source_targets.head(head)))
    return _merge(name_lists)


def _merge(name_lists: Sequence[list[str]]) -> list[str] | None:
    """The longest list if it has all the names, and else all names, sorted. None if there are no names."""
    all_names = set().union(*name_lists)
    if not all_names:
        return None
    longest = max(name_lists, key=len)
    return longest if all_names.issubset(longest) else sorted(all_names)
