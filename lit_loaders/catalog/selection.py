"""The `select` argument: some of the classes, and a part of the training samples."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_loaders._base.checks import check_integer, check_range
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.seeding import generator
from lit_loaders._base.text import composed, suggestion
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.weighting import class_numbers
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.sources import datasets
from lit_loaders.sources.samples import ConcatSource, LabelMap, SourceSubset


@dataclass(frozen=True)
class Selection:
    """The classes to keep in every split, and the `fraction` of each, up to `per_class`, to keep in training."""

    classes: Sequence[Any] | None = None
    fraction: float | None = None
    per_class: int | None = None

    def __post_init__(self) -> None:
        if self.classes is not None:
            if isinstance(self.classes, str | set) or not hasattr(self.classes, "__len__") or not len(self.classes):
                raise UsageTypeError(f"select's classes must be a list of names, in order, not {self.classes!r}.")
            object.__setattr__(self, "classes", list(self.classes))
        if self.fraction is not None:
            check_range("select's fraction", self.fraction, 1e-12, 1)
        if self.per_class is not None:
            check_integer("select's per_class", self.per_class, 1)

    @property
    def is_empty(self) -> bool:
        return self.classes is None and self.fraction is None and self.per_class is None

    def class_map(self, full: ClassMap) -> ClassMap:
        """The numbering of the classes that are kept, in the order in which they are listed."""
        if self.classes is None:
            return full
        return dataclasses.replace(full, names=[(full.names or [])[number] for number in self._numbers(full)])

    def of_classes(self, samples: ConcatSource, full: ClassMap, split: str) -> np.ndarray:
        """A mask of the samples in the kept classes. Those with several labels or none all stay."""
        if self.classes is None:
            return np.ones(len(samples), bool)
        masks = []
        for part in samples.parts:
            _check_can_renumber(part, split)
            targets = part.targets
            has_one = targets.is_known and targets.kind is not TargetKind.MULTI_LABEL
            masks.append(
                np.isin(targets.array, [UNLABELLED, *self._numbers(full)]) if has_one else np.ones(len(part), bool)
            )
        return np.concatenate(masks)

    def renumbered(self, samples: ConcatSource, full: ClassMap) -> ConcatSource:
        if self.classes is None:
            return samples
        names, numbers = full.names or [], self._numbers(full)
        table = np.full(len(names) + 1, UNLABELLED)  # its last entry is for a class that is unknown already
        table[numbers] = range(len(numbers))
        parts = []
        for part in samples.parts:
            first = part.label_map if isinstance(part.label_map, LabelMap) else None
            first = first or LabelMap(np.arange(len(names)), {name: number for number, name in enumerate(names)})
            targets = part.targets
            width = len(numbers) if targets.kind is TargetKind.MULTI_LABEL else None
            both = LabelMap(table[first.table], {name: int(table[old]) for name, old in first.names.items()}, width)
            parts.append(dataclasses.replace(part, label_map=both) if targets.is_known else part)
        return ConcatSource(parts)

    def of_training(self, samples: ConcatSource, seed: int) -> np.ndarray:
        """A mask of the part to train on. Each class keeps a sample, and a smaller part lies within a larger one."""
        if self.fraction is None and self.per_class is None:
            return np.ones(len(samples), bool)
        strata = class_numbers(samples, "select's per_class") if self.per_class else samples.stored_targets.strata()
        strata = np.zeros(len(samples), np.int8) if strata is None else strata
        order = generator(seed, "select").permutation(len(samples))
        order = order[np.argsort(strata[order], kind="stable")]
        _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
        quotas = np.clip(np.floor(sizes * (self.fraction or 1) + 0.5), 1, self.per_class)
        mask = np.zeros(len(samples), bool)
        mask[order] = np.arange(len(order)) - np.repeat(starts, sizes) < np.repeat(quotas, sizes)
        return mask

    def _numbers(self, full: ClassMap) -> list[int]:
        assert self.classes is not None
        if full.names is None:
            reason = "label has several columns" if full.heads else "the data does not tell its classes"
            raise UsageError(f"select has classes, but {reason}.")
        known = {name: number for number, name in enumerate(full.names)}
        wanted = [composed(str(name)) for name in self.classes]
        # Numbers are indices, unless they are the very names of the classes.
        if all(isinstance(name, int | np.integer) for name in self.classes) and not known.keys() >= set(wanted):
            known = {str(number): number for number in known.values()}
        for name in wanted:
            if name not in known:
                raise UsageError(f"select has the class {name!r}, which {full.owner} lacks. {suggestion(name, known)}")
        if len(set(wanted)) < len(wanted):
            raise UsageError(f"select must list each class once, not {self.classes!r}.")
        return [known[name] for name in wanted]


def _check_can_renumber(part: SourceSubset, split: str) -> None:
    if any(getattr(leaf, "target_transform", None) is not None for leaf in datasets.leaves(part.source)):
        raise UsageError(
            f"select's classes renumber the labels, so they cannot go with {part.origin}'s target_transform."
        )
    if not part.targets.is_known and not part.traits.reads_labels and split != "predict":
        raise UsageError(
            f"select's classes need every sample's class without loading it. Give {part.origin} a `targets` attribute."
        )
