"""Divides the training samples into train and valid, and keeps each group of samples on one side."""

import re
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lit_loaders._base.checks import regular_expression
from lit_loaders._base.errors import DataChangedError, DataError, UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list
from lit_loaders.discovery.manifests.columns import group_values
from lit_loaders.labels.targets import TargetKind
from lit_loaders.samplers.fold_balance import needless_imbalance
from lit_loaders.samplers.holdout import holdout_mask
from lit_loaders.sources.base import Indexable
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset

# A `groups` string of any other form can only be a regular expression.
_COLUMN_NAME = re.compile(r"[\w .-]+")
# A sample without a group is alone in one, whose name starts with this character.
_NO_GROUP_PREFIX = "\x01"
_MAX_FOLDS_SHOWN = 20
# The group columns of each source, by name. Reading a table again takes seconds for a million rows, and every split
# and Trainer call needs the groups.
_GROUP_COLUMNS: weakref.WeakKeyDictionary[object, dict[str, np.ndarray | None]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class HoldOut:
    """The rule by which training samples are held out for validation.

    Attributes:
        valid_fraction: The share of the samples to hold out.
        split_seed: The seed of the random choice.
        fold: The fold to hold out, in place of a fraction.
        num_folds: The number of folds, unless the data has a fold column.
        groups: A value for each training sample, the name of a column, or a regular expression that finds the group
            in a sample's name. If None, the sources' own groups are used.
        is_wanted: False if no loader would load the hold-out. It is then made only for a checkpoint that had one.
    """

    valid_fraction: float = 0.0
    split_seed: int = 0
    fold: int | None = None
    num_folds: int = 5
    groups: str | Indexable | None = None
    is_wanted: bool = True

    @property
    def holds_out(self) -> bool:
        return self.fold is not None or self.valid_fraction > 0

    @property
    def is_fold_in_range(self) -> bool:
        return self.fold is None or self.fold < self.num_folds

    def check_fold(self) -> None:
        if not self.is_fold_in_range:
            raise UsageError(f"fold counts from 0, so with num_folds={self.num_folds} it cannot be {self.fold}.")

    def mask(self, samples: ConcatSource) -> np.ndarray:
        """A mask of the samples that go to validation: by the fold column if there is one, and else at random."""
        folds = None if self.fold is None else _fold_column(samples)
        if folds is None:
            return self.random_mask(samples)
        mask: np.ndarray = folds == self.fold
        if mask.all() or not mask.any():
            present = format_list(np.unique(folds).tolist(), _MAX_FOLDS_SHOWN)
            raise DataError(
                f"fold={self.fold} cannot be held out: the fold column of {samples.parts[0].origin} has {present}."
            )
        groups = self.groups_of(samples, training=True)
        if groups is not None:
            _check_disjoint(groups[~mask], groups[mask], f"fold {self.fold}")
        return mask

    def random_mask(self, samples: ConcatSource) -> np.ndarray:
        """A mask of a seeded random fraction or fold, which is stratified by class and keeps groups together."""
        self.check_fold()
        fold = None if self.fold is None else (self.fold, self.num_folds)
        strata = samples.stored_targets.strata()
        groups = _numbered(self.groups_of(samples, training=True))
        mask = holdout_mask(len(samples), strata, groups, self.valid_fraction, fold, self.split_seed)
        if fold is not None and (mask.all() or not mask.any()):
            raise DataError(f"There are too few samples or groups for {self.num_folds} folds.")
        return mask

    def balance_notices(self, samples: ConcatSource, classes: list[str] | None) -> Iterator[Notice]:
        """A warning if random folds of whole groups are needlessly uneven. A seed's folds can never be changed."""
        if self.fold is None or not classes or _fold_column(samples) is not None:
            return
        strata = samples.stored_targets.strata()
        groups = _numbered(self.groups_of(samples, training=True))
        if strata is None or groups is None or samples.stored_targets.kind is not TargetKind.CLASSES:
            return
        worst = needless_imbalance(strata, groups, self.num_folds, self.split_seed)
        if worst is not None:
            yield Notice.warning(
                "uneven-folds",
                f"The folds are uneven: the class {classes[worst.class_index]!r} is {worst.share:.1%} of fold "
                f"{worst.fold}, and {worst.overall_share:.1%} of all samples. For even ones, fill a manifest's fold "
                "column with scikit-learn's StratifiedGroupKFold.",
            )

    def check_no_group_leaks(self, train: ConcatSource, samples: ConcatSource, split: str) -> None:
        """Raises a DataError if a group has samples both in `train` and in the `samples` of another split."""
        split_groups = self.groups_of(samples, training=False)
        if split_groups is None:
            return
        train_groups = self.groups_of(train, training=True)
        if train_groups is not None:
            _check_disjoint(train_groups, split_groups, split)

    def groups_of(self, samples: ConcatSource, training: bool) -> np.ndarray | None:
        """The group of each sample, as integers or as text. None if the samples have no groups."""
        if isinstance(self.groups, str):
            return _groups_by_column_or_pattern(samples, self.groups, training)
        if self.groups is not None and training:
            if len(self.groups) != len(samples):
                raise UsageError(f"groups has {len(self.groups)} values, for {len(samples)} training samples.")
            return _joined([np.asarray(self.groups)])
        return _groups_of_sources(samples)


def _fold_column(samples: ConcatSource) -> np.ndarray | None:
    """The fold of each sample, or None if no source has a fold column."""
    columns = [part.of_rows(part.traits.folds) for part in samples.parts]
    present = [column for column in columns if column is not None]
    if not present:
        return None
    if len(present) < len(columns):
        raise DataError("Only some of the training data has a fold column. Pass ManifestSource(..., fold=False).")
    return np.concatenate(present)


def _check_disjoint(train_groups: np.ndarray, split_groups: np.ndarray, split: str) -> None:
    train_names = np.unique(train_groups)
    split_names = np.unique(split_groups)
    if train_names.dtype.kind != split_names.dtype.kind:
        train_names = train_names.astype(str)
        split_names = split_names.astype(str)
    in_both = np.intersect1d(train_names, split_names, assume_unique=True).astype(str).tolist()
    shared = [group for group in in_both if not group.startswith(_NO_GROUP_PREFIX)]
    if shared:
        raise DataError(
            f"The group(s) {format_list(shared)} have samples in both train and {split}, so {split} would leak into "
            "training. Move them to one side, or pass ManifestSource(..., group=False) if that is intended."
        )


def _groups_of_sources(samples: ConcatSource) -> np.ndarray | None:
    """The groups from the `groups` attribute of the sources, or None if none of them has it."""
    groups_per_part = [part.of_rows(getattr(part.source, "groups", None)) for part in samples.parts]
    if all(groups is None for groups in groups_per_part):
        return None
    pieces = []
    for part, groups in zip(samples.parts, groups_per_part, strict=True):
        if groups is None:
            indices = np.array(part.of_rows(np.arange(len(part.source))), str)
            pieces.append(np.char.add(f"{_NO_GROUP_PREFIX}{id(part.source)}/", indices))
        else:
            pieces.append(groups)
    return _joined(pieces)


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    """The groups of several parts, as text. Integers stay as they are, since text takes ten times their memory."""
    dtypes = {piece.dtype for piece in pieces}
    if len(dtypes) > 1 or pieces[0].dtype.kind not in "iu":
        pieces = [piece.astype(str, copy=False) for piece in pieces]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _numbered(groups: np.ndarray | None) -> np.ndarray | None:
    """Numbers the groups in the order of their names as text, on which a seed's hold-out depends."""
    if groups is None:
        return None
    names = np.unique(groups)
    numbers = np.arange(len(names), dtype=np.min_scalar_type(len(names)))
    if names.dtype.kind in "iu":
        numbers[np.argsort(names.astype(bytes))] = numbers.copy()
    return numbers[np.searchsorted(names, groups)]


def _groups_by_column_or_pattern(samples: ConcatSource, groups: str, training: bool) -> np.ndarray | None:
    """The column named `groups` if every part has it, and else the match of that pattern in each sample's name."""
    if _COLUMN_NAME.fullmatch(groups):
        columns = [_group_column(part, groups) for part in samples.parts]
        present = [column for column in columns if column is not None]
        if len(present) == len(columns):
            return np.concatenate(present)
        if not training:  # a test set need not have the column
            return None
    pattern = regular_expression("groups", groups)
    return np.array([_group_in_name(pattern, samples.name(index)) for index in range(len(samples))])


def _group_column(part: SourceSubset, name: str) -> np.ndarray | None:
    """The groups in the column of this name, or None if there is no such column."""
    if not part.traits.reads_labels:
        return None
    cached_columns = _GROUP_COLUMNS.setdefault(part.traits, {})
    if name not in cached_columns:
        cached_columns[name] = _read_group_column(part, name)
    return part.of_rows(cached_columns[name])


def _read_group_column(part: SourceSubset, name: str) -> np.ndarray | None:
    try:
        columns = part.traits.read_columns([name])
    except DataChangedError:
        raise
    except DataError:  # the table has no such column
        return None
    if not columns:
        return None
    return group_values(columns[name], name, lambda row: f"{part.origin}, sample {row}")


def _group_in_name(pattern: re.Pattern[str], name: str) -> str:
    """The last match of the pattern in a sample's name, or its first capture group if it has one."""
    matches = list(pattern.finditer(name))
    if not matches:
        raise DataError(f"groups={pattern.pattern!r} is no column of the data, and finds nothing in the name {name}.")
    capture = 1 if pattern.groups else 0
    return matches[-1][capture]
