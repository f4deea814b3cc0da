"""Chooses the training samples that are held out for validation.

The choice is made among units, each of which is a sample or a whole group of samples. The units are sorted by class
and shuffled within each class, and then picked at even intervals, so that each class gives its share.
"""

import numpy as np

from lit_loaders._base.seeding import generator
from lit_loaders.samplers.plan import Indices


def holdout_mask(
    size: int,
    strata: Indices | None,
    groups: Indices | None,
    fraction: float,
    fold: tuple[int, int] | None,
    seed: int,
) -> np.ndarray:
    """Returns a boolean mask of the held-out samples.

    Args:
        size: The number of samples.
        strata: Each sample's class, or None to treat all samples as one class.
        groups: Each sample's group, if any. A group is never divided, and has the class of its first sample.
        fraction: The share of the samples to hold out.
        fold: The (number, count) of a cross-validation fold, which is held out instead of a `fraction`.
        seed: The seed of the shuffle.
    """
    if strata is None:
        strata = np.zeros(size, np.int8)
    if groups is None:
        return _pick_units(strata, None, fraction, fold, seed)

    names, first_samples, group_sizes = np.unique(groups, return_index=True, return_counts=True)
    picked_groups = _pick_units(strata[first_samples], group_sizes, fraction, fold, seed)
    mask: np.ndarray = picked_groups[np.searchsorted(names, groups)]  # unique's own inverse takes thrice the memory
    return mask


def _pick_units(
    strata: Indices, group_sizes: Indices | None, fraction: float, fold: tuple[int, int] | None, seed: int
) -> np.ndarray:
    """A mask of the held-out units. These are single samples if there are no `group_sizes`."""
    order = generator(seed, "hold-out").permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    # The functions below see the units in this order.
    if group_sizes is not None:
        group_sizes = group_sizes[order]

    if fold is None:
        _, class_starts = np.unique(strata[order], return_index=True)
        picked = _pick_fraction(len(order), class_starts, group_sizes, fraction)
    else:
        fold_number, num_folds = fold
        picked = _assign_folds(len(order), group_sizes, num_folds) == fold_number

    mask = np.zeros(len(strata), bool)
    mask[order] = picked
    return mask


def _assign_folds(num_units: int, group_sizes: Indices | None, num_folds: int) -> Indices:
    """Each unit's fold. Samples are dealt out in turn, and a group goes to the fold that is smallest so far."""
    if group_sizes is None:
        return np.arange(num_units) % num_folds
    fold_sizes = [0] * num_folds
    folds = np.empty(num_units, np.int32)
    for group, size in enumerate(group_sizes.tolist()):
        smallest_fold = fold_sizes.index(min(fold_sizes))
        folds[group] = smallest_fold
        fold_sizes[smallest_fold] += size
    return folds


def _pick_fraction(num_units: int, class_starts: Indices, group_sizes: Indices | None, fraction: float) -> np.ndarray:
    """A mask of units that hold about `fraction` of the samples. It has at least one, if any unit is eligible."""
    # The first unit of each class always stays, so that no class vanishes from training.
    eligible = np.ones(num_units, bool)
    eligible[class_starts] = False
    if group_sizes is None:
        picked: np.ndarray = _pick_samples(num_units, class_starts, fraction) & eligible
    else:
        picked = _pick_groups(group_sizes, eligible, fraction)
    if not picked.any() and eligible.any():
        first_eligible = eligible.argmax()
        picked[first_eligible] = True
    return picked


def _pick_samples(num_samples: int, class_starts: Indices, fraction: float) -> np.ndarray:
    """Picks samples at even intervals. A class whose first sample is picked gets one more, since that one must stay."""
    picks_so_far = np.floor(np.arange(num_samples + 1) * fraction + 0.5)
    picked: np.ndarray = np.diff(picks_so_far) > 0

    class_stops = np.append(class_starts[1:], num_samples)
    first_is_picked = picked[class_starts]
    starts = class_starts[first_is_picked].tolist()
    stops = class_stops[first_is_picked].tolist()
    for start, stop in zip(starts, stops, strict=True):
        unpicked = np.flatnonzero(~picked[start:stop])
        if len(unpicked):
            picked[start + unpicked[-1]] = True
    return picked


def _pick_groups(group_sizes: Indices, eligible: np.ndarray, fraction: float) -> np.ndarray:
    """Picks each eligible group that brings the hold-out closer to its share of the samples so far."""
    picked = np.zeros(len(group_sizes), bool)
    shortfall = 0.0
    for group, size in enumerate(group_sizes.tolist()):
        shortfall += size * fraction
        if eligible[group] and shortfall >= size / 2:
            picked[group] = True
            shortfall -= size
    return picked
