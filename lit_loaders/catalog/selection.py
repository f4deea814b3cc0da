"""The `select` argument, which keeps some of the classes, and a subsample of the training data."""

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
from lit_loaders.catalog.weighting import class_indices
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.sources import datasets
from lit_loaders.sources.label_map import LabelMap
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset

_SMALLEST_FRACTION = 1e-12


@dataclass(frozen=True)
class Selection:
    """The classes and the training samples to keep. In its methods, `all_classes` are the classes before selecting.

    Attributes:
        classes: The names or indices of the classes to keep in every split, in the order of their new labels.
        fraction: The share of each class to keep in training.
        per_class: The largest number of samples of each class to keep in training.
    """

    classes: Sequence[Any] | None = None
    fraction: float | None = None
    per_class: int | None = None

    def __post_init__(self) -> None:
        if self.classes is not None:
            is_ordered_list = hasattr(self.classes, "__len__") and not isinstance(self.classes, str | set)
            if not is_ordered_list or len(self.classes) == 0:
                raise UsageTypeError(f"select's classes must be a list of names, in order, not {self.classes!r}.")
            object.__setattr__(self, "classes", list(self.classes))
        if self.fraction is not None:
            check_range("select's fraction", self.fraction, _SMALLEST_FRACTION, 1)
        if self.per_class is not None:
            check_integer("select's per_class", self.per_class, 1)

    @property
    def is_empty(self) -> bool:
        """Whether nothing was asked for, so that all samples are kept."""
        return self.classes is None and self.fraction is None and self.per_class is None

    def class_map(self, all_classes: ClassMap) -> ClassMap:
        """The numbering of the kept classes."""
        if self.classes is None:
            return all_classes
        names = all_classes.names or []
        return dataclasses.replace(all_classes, names=[names[index] for index in self._kept_indices(all_classes)])

    def class_mask(self, samples: ConcatSource, all_classes: ClassMap, split: str) -> np.ndarray:
        """A mask of the samples in the kept classes. Samples with several labels or none are all kept."""
        if self.classes is None:
            return np.ones(len(samples), bool)
        masks = []
        for part in samples.parts:
            _check_can_renumber(part, split)
            targets = part.targets
            if targets.is_known and targets.kind is not TargetKind.MULTI_LABEL:
                masks.append(np.isin(targets.array, [UNLABELLED, *self._kept_indices(all_classes)]))
            else:
                masks.append(np.ones(len(part), bool))
        return np.concatenate(masks)

    def renumbered(self, samples: ConcatSource, all_classes: ClassMap) -> ConcatSource:
        """The same samples, with labels that count only the kept classes."""
        if self.classes is None:
            return samples
        names = all_classes.names or []
        kept = self._kept_indices(all_classes)
        # The extra last entry is for the index -1, which marks a class that `all_classes` lacks.
        new_index = np.full(len(names) + 1, UNLABELLED)
        new_index[kept] = range(len(kept))
        return ConcatSource([_renumbered_part(part, names, new_index, len(kept)) for part in samples.parts])

    def subsample_mask(self, samples: ConcatSource, seed: int) -> np.ndarray:
        """A mask of the samples to train on. Each class keeps one, and a smaller subsample is part of a larger one."""
        if self.fraction is None and self.per_class is None:
            return np.ones(len(samples), bool)
        strata = self._strata(samples)
        # Shuffle the samples, group them by class, and keep the first few of each class.
        shuffled = generator(seed, "select").permutation(len(samples))
        order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        _, class_starts, class_sizes = np.unique(strata[order], return_index=True, return_counts=True)
        rounded_sizes = np.floor(class_sizes * (self.fraction or 1) + 0.5)
        quotas = np.clip(rounded_sizes, 1, self.per_class)
        position_in_class = np.arange(len(order)) - np.repeat(class_starts, class_sizes)
        mask = np.zeros(len(samples), bool)
        mask[order] = position_in_class < np.repeat(quotas, class_sizes)
        return mask

    def _strata(self, samples: ConcatSource) -> np.ndarray:
        """The class of each sample. For a `fraction`, data without classes counts as one class."""
        if self.per_class:
            return class_indices(samples, "select's per_class")
        strata = samples.stored_targets.strata()
        if strata is None:
            return np.zeros(len(samples), np.int8)
        return strata

    def _kept_indices(self, all_classes: ClassMap) -> list[int]:
        """The index of each kept class in `all_classes`."""
        assert self.classes is not None
        if all_classes.names is None:
            reason = "label has several columns" if all_classes.heads else "the data's classes are not known"
            raise UsageError(f"select has classes, but {reason}.")
        index_of_name = {name: index for index, name in enumerate(all_classes.names)}
        wanted = [composed(str(name)) for name in self.classes]
        # Numbers are indices, unless they are the very names of the classes.
        are_numbers = all(isinstance(name, int | np.integer) for name in self.classes)
        if are_numbers and not all(name in index_of_name for name in wanted):
            index_of_name = {str(index): index for index in index_of_name.values()}

        for name in wanted:
            if name not in index_of_name:
                hint = suggestion(name, index_of_name)
                raise UsageError(f"select has the class {name!r}, which {all_classes.owner} lacks. {hint}")
        if len(set(wanted)) < len(wanted):
            raise UsageError(f"select must list each class once, not {self.classes!r}.")
        return [index_of_name[name] for name in wanted]


def _renumbered_part(part: SourceSubset, names: list[str], new_index: np.ndarray, num_kept: int) -> SourceSubset:
    """The part with a label map that first gives an index into `names`, and then that class's `new_index`."""
    targets = part.targets
    if not targets.is_known:
        return part
    if isinstance(part.label_map, LabelMap):
        old_map = part.label_map
    else:
        old_map = LabelMap(np.arange(len(names)), {name: index for index, name in enumerate(names)})
    index_of_name = {name: int(new_index[old_index]) for name, old_index in old_map.names.items()}
    width = num_kept if targets.kind is TargetKind.MULTI_LABEL else None
    return dataclasses.replace(part, label_map=LabelMap(new_index[old_map.table], index_of_name, width))


def _check_can_renumber(part: SourceSubset, split: str) -> None:
    if any(getattr(leaf, "target_transform", None) is not None for leaf in datasets.leaves(part.source)):
        raise UsageError(
            f"select's classes renumber the labels, so they cannot go with {part.origin}'s target_transform."
        )
    if not part.targets.is_known and not part.traits.reads_labels and split != "predict":
        raise UsageError(
            f"select's classes need every sample's class without loading it. Give {part.origin} a `targets` attribute."
        )
