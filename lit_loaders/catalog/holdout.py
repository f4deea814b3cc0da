"""Divides training samples into train and valid, and keeps groups on one side."""

import re
from dataclasses import dataclass

import numpy as np

from lit_loaders.errors import DataError, listing
from lit_loaders.samplers.holdout import held_out
from lit_loaders.sources.base import Indexable
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.targets import MultiHot, Targets


@dataclass(frozen=True, eq=False)
class HoldOut:
    """The rule by which training samples are held out for validation.

    `groups` is a value for each training sample, or a regular expression that finds one in a sample's name.
    """

    valid_fraction: float = 0.0
    split_seed: int = 0
    fold: int | None = None
    num_folds: int = 5
    groups: str | Indexable | None = None

    def __post_init__(self) -> None:
        if self.fold is not None and self.fold >= self.num_folds:
            raise ValueError(f"fold counts from 0, so with num_folds={self.num_folds} it cannot be {self.fold}.")

    @property
    def holds_out(self) -> bool:
        return self.fold is not None or self.valid_fraction > 0

    def mask(self, samples: ConcatSource) -> np.ndarray:
        """True for the samples that go to validation."""
        fold = None if self.fold is None else (self.fold, self.num_folds)
        strata, groups = strata_of(samples.stored_targets), self.groups_of(samples, training=True)
        mask = held_out(len(samples), strata, groups, self.valid_fraction, fold, self.split_seed)
        if fold and (mask.all() or not mask.any()):
            raise DataError(f"There are too few samples or groups for {self.num_folds} folds.")
        return mask

    def groups_of(self, samples: ConcatSource, training: bool) -> np.ndarray | None:
        if isinstance(self.groups, str):
            pattern = re.compile(self.groups)
            return np.array([_group_in(pattern, samples.name(index)) for index in range(len(samples))])
        if self.groups is not None and training:
            if len(self.groups) != len(samples):
                raise ValueError(f"groups has {len(self.groups)} values, for {len(samples)} training samples.")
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
        if ours is None or theirs is None:
            return
        if shared := [group for group in np.intersect1d(ours, theirs).tolist() if not group.startswith("\x01")]:
            raise DataError(
                f"The group(s) {listing(shared)} have samples in both train and {split}, so {split} would leak into "
                "training. Move them to one side, or pass ManifestSource(..., group=False) if that is intended."
            )


def _group_in(pattern: re.Pattern[str], name: str) -> str:
    found = list(pattern.finditer(name))
    if not found:
        raise DataError(f"groups={pattern.pattern!r} finds nothing in the name {name}.")
    return found[-1][1 if pattern.groups else 0]


def strata_of(targets: Targets | None) -> np.ndarray | None:
    """Each sample's class. A sample with several labels goes with its rarest."""
    if isinstance(targets, MultiHot):
        return targets.largest(1 / np.maximum(targets.sum(axis=0), 1))[1]
    if targets is not None and targets.dtype.names:
        targets = targets[targets.dtype.names[0]]
    if targets is None or targets.ndim > 2 or (targets.ndim == 1 and targets.dtype.kind == "f"):
        return None
    if targets.ndim == 1:
        return targets
    strata: np.ndarray = (targets / np.maximum(np.abs(targets).sum(axis=0), 1e-9)).argmax(axis=1)
    return strata
