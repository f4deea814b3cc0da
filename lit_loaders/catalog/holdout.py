"""Divides training samples into train and valid, and keeps groups on one side."""

import re
import weakref
from dataclasses import dataclass

import numpy as np

from lit_loaders._base.errors import DataChangedError, DataError, UsageError
from lit_loaders._base.text import listing
from lit_loaders.discovery.manifests.columns import group_values
from lit_loaders.samplers.holdout import held_out
from lit_loaders.sources.base import Indexable
from lit_loaders.sources.samples import ConcatSource, SourceSubset

_COLUMN_NAME = re.compile(r"[\w .-]+")
# Reading a table again takes seconds for a million rows, and every split and Trainer call asks.
_COLUMNS: weakref.WeakKeyDictionary[object, dict[str, np.ndarray | None]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class HoldOut:
    """The rule by which training samples are held out for validation.

    `groups` is a value for each training sample, the name of a column, or a regular expression that finds one in a
    sample's name.
    """

    valid_fraction: float = 0.0
    split_seed: int = 0
    fold: int | None = None
    num_folds: int = 5
    groups: str | Indexable | None = None

    @property
    def is_fold_in_range(self) -> bool:
        return self.fold is None or self.fold < self.num_folds

    def check_fold(self) -> None:
        if not self.is_fold_in_range:
            raise UsageError(f"fold counts from 0, so with num_folds={self.num_folds} it cannot be {self.fold}.")

    @property
    def holds_out(self) -> bool:
        return self.fold is not None or self.valid_fraction > 0

    def mask(self, samples: ConcatSource) -> np.ndarray:
        """True for the samples that go to validation: by a fold column if there is one, and else as drawn."""
        columns = [found for part in samples.parts if (found := part.of_rows(part.traits.folds)) is not None]
        if self.fold is None or not columns:
            return self.drawn_mask(samples)
        if len(columns) < len(samples.parts):
            raise DataError("Only some of the training data has a fold column. Pass ManifestSource(..., fold=False).")
        folds = np.concatenate(columns)
        mask: np.ndarray = folds == self.fold
        if mask.all() or not mask.any():
            present = listing(np.unique(folds).tolist(), 20)
            raise DataError(
                f"fold={self.fold} cannot be held out: the fold column of {samples.parts[0].origin} has {present}."
            )
        if (groups := self.groups_of(samples, training=True)) is not None:
            _check_no_shared(groups[~mask], groups[mask], f"fold {self.fold}")
        return mask

    def drawn_mask(self, samples: ConcatSource) -> np.ndarray:
        self.check_fold()
        fold = None if self.fold is None else (self.fold, self.num_folds)
        strata, groups = samples.stored_targets.strata(), self.groups_of(samples, training=True)
        mask = held_out(len(samples), strata, groups, self.valid_fraction, fold, self.split_seed)
        if fold and (mask.all() or not mask.any()):
            raise DataError(f"There are too few samples or groups for {self.num_folds} folds.")
        return mask

    def groups_of(self, samples: ConcatSource, training: bool) -> np.ndarray | None:
        if isinstance(self.groups, str):
            columns = [found for part in samples.parts if (found := _column_of(part, self.groups)) is not None]
            if len(columns) == len(samples.parts):
                return np.concatenate(columns)
            if not training and _COLUMN_NAME.fullmatch(self.groups):  # a test set need not have the column
                return None
            pattern = re.compile(self.groups)
            return np.array([_group_in(pattern, samples.name(index)) for index in range(len(samples))])
        if self.groups is not None and training:
            if len(self.groups) != len(samples):
                raise UsageError(f"groups has {len(self.groups)} values, for {len(samples)} training samples.")
            return np.asarray(self.groups).astype(str)
        own = [part.of_rows(getattr(part.source, "groups", None)) for part in samples.parts]
        if all(groups is None for groups in own):
            return None
        # A sample without a group is alone in one.
        prefixes = [f"\x01{id(part.source)}/" for part in samples.parts]
        return np.concatenate(
            [
                np.char.add(prefix, np.array(part.of_rows(np.arange(len(part.source))), str))
                if groups is None
                else groups.astype(str)
                for part, groups, prefix in zip(samples.parts, own, prefixes, strict=True)
            ]
        )

    def check_apart(self, train: ConcatSource, other: ConcatSource, split: str) -> None:
        theirs = self.groups_of(other, training=False)
        ours = None if theirs is None else self.groups_of(train, training=True)
        if ours is not None and theirs is not None:
            _check_no_shared(ours, theirs, split)


def _check_no_shared(trained: np.ndarray, others: np.ndarray, split: str) -> None:
    if shared := [group for group in np.intersect1d(trained, others).tolist() if not group.startswith("\x01")]:
        raise DataError(
            f"The group(s) {listing(shared)} have samples in both train and {split}, so {split} would leak into "
            "training. Move them to one side, or pass ManifestSource(..., group=False) if that is intended."
        )


def _column_of(part: SourceSubset, name: str) -> np.ndarray | None:
    """The groups in the column of this name, or None if there is no such column."""
    if not _COLUMN_NAME.fullmatch(name) or not part.traits.reads_labels:
        return None
    known = _COLUMNS.setdefault(part.traits, {})
    if name not in known:
        try:
            cells = part.traits.read_columns([name])
        except DataChangedError:
            raise
        except DataError:
            cells = None
        known[name] = group_values(cells[name], name, lambda row: f"{part.origin}, sample {row}") if cells else None
    return part.of_rows(known[name])


def _group_in(pattern: re.Pattern[str], name: str) -> str:
    found = list(pattern.finditer(name))
    if not found:
        raise DataError(f"groups={pattern.pattern!r} is no column of the data, and finds nothing in the name {name}.")
    return found[-1][1 if pattern.groups else 0]
