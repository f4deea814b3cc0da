"""Measures how far the classes' shares in grouped folds are from those in all the data."""

from typing import NamedTuple

import numpy as np

from lit_loaders.samplers.holdout import holdout_mask
from lit_loaders.samplers.plan import Indices

# A share that is this much further off than it need be is worth a warning.
_NEEDLESS_ERROR = 0.03
# With more groups than this, chance alone evens the folds out.
_MAX_GROUPS = 5000


class Imbalance(NamedTuple):
    """The class whose share of one fold is furthest from its share of all samples."""

    fold: int
    class_index: int
    share: float
    overall_share: float


def needless_imbalance(strata: Indices, groups: np.ndarray, num_folds: int, seed: int) -> Imbalance | None:
    """The worst imbalance of our folds, if another assignment of the groups would be clearly more even."""
    group_names, group_numbers = np.unique(groups, return_inverse=True)
    if len(group_names) > _MAX_GROUPS:
        return None
    classes, class_numbers = np.unique(strata, return_inverse=True)
    masks = [holdout_mask(len(strata), strata, group_numbers, 0, (fold, num_folds), seed) for fold in range(num_folds)]
    ours = np.array([np.bincount(class_numbers[mask], minlength=len(classes)) for mask in masks])

    counts_by_group = np.zeros((len(group_names), len(classes)))
    np.add.at(counts_by_group, (group_numbers, class_numbers), 1)
    even = _even_fold_counts(counts_by_group, num_folds)

    shares = _class_shares(ours)
    overall_shares = ours.sum(axis=0) / ours.sum()
    errors = np.abs(shares - overall_shares)
    even_errors = np.abs(_class_shares(even) - overall_shares).max(axis=0)
    # Where groups are few, even shares may come only with folds of unequal size. That is no better.
    is_spread_worse = np.ptp(ours, axis=0) > np.ptp(even, axis=0)
    is_needlessly_off = (errors > even_errors + _NEEDLESS_ERROR) & is_spread_worse
    is_needlessly_empty = (ours == 0) & (even > 0).all(axis=0)
    needless_errors = errors * (is_needlessly_off | is_needlessly_empty)
    if not needless_errors.any():
        return None
    fold, column = np.unravel_index(needless_errors.argmax(), errors.shape)
    return Imbalance(int(fold), int(classes[column]), float(shares[fold, column]), float(overall_shares[column]))


def _even_fold_counts(counts_by_group: np.ndarray, num_folds: int) -> np.ndarray:
    """Folds x classes counts, where each group, the largest first, joins the fold that has least of its classes."""
    weights = 1 / counts_by_group.sum(axis=0) ** 2
    fold_counts = np.zeros((num_folds, counts_by_group.shape[1]))
    for counts in counts_by_group[np.argsort(-counts_by_group.sum(axis=1), kind="stable")]:
        crowding = fold_counts @ (counts * weights)
        fold_counts[crowding.argmin()] += counts
    return fold_counts


def _class_shares(fold_counts: np.ndarray) -> np.ndarray:
    shares: np.ndarray = fold_counts / np.maximum(fold_counts.sum(axis=1, keepdims=True), 1)
    return shares
