"""Which training samples are held out for validation."""

import numpy as np

from lit_loaders._base.seeding import generator
from lit_loaders.samplers.plan import Indices


def held_out(
    size: int,
    strata: Indices | None,
    groups: Indices | None,
    fraction: float,
    fold: tuple[int, int] | None,
    seed: int,
) -> np.ndarray:
    """A mask of a `fraction` of the samples, or of fold (number, count).

    Samples, or whole groups, are shuffled within their class and picked at even intervals along the result.
    """
    strata = np.zeros(size, np.int8) if strata is None else strata
    if groups is None:
        return _pick(strata, None, fraction, fold, seed)
    _, first, members, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    mask: np.ndarray = _pick(strata[first], sizes, fraction, fold, seed)[members]
    return mask


def _pick(
    strata: Indices, sizes: Indices | None, fraction: float, fold: tuple[int, int] | None, seed: int
) -> np.ndarray:
    order = generator(seed, "hold-out").permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    mask = np.zeros(len(strata), bool)
    if fold is not None:
        number, count = fold
        mask[order] = (np.arange(len(order)) % count if sizes is None else _assign_folds(sizes[order], count)) == number
        return mask
    # The first of each class always stays, so that no class vanishes from training.
    _, starts = np.unique(strata[order], return_index=True)
    eligible = np.ones(len(order), bool)
    eligible[starts] = False
    if sizes is None:
        quota = np.floor(np.arange(len(order) + 1) * fraction + 0.5)
        due = np.diff(quota) > 0
        # A pick that falls on a class's first sample moves to its last.
        ends = np.append(starts[1:], len(order)) - 1
        for start, end in zip(starts[due[starts]].tolist(), ends[due[starts]].tolist(), strict=True):
            free = np.flatnonzero(~due[start : end + 1])
            due[start + free[-1:]] = True
        picked = due & eligible
    else:
        picked = _pick_groups(sizes[order], eligible, fraction)
    if not picked.any():
        picked[np.flatnonzero(eligible)[:1]] = True
    mask[order] = picked
    return mask


def _assign_folds(sizes: Indices, count: int) -> Indices:
    """Each group goes to the fold that is smallest so far."""
    totals, folds = [0] * count, np.empty(len(sizes), np.int32)
    for group, size in enumerate(sizes.tolist()):
        folds[group] = smallest = totals.index(min(totals))
        totals[smallest] += size
    return folds


def _pick_groups(sizes: Indices, eligible: np.ndarray, fraction: float) -> np.ndarray:
    """Takes each group that brings the hold-out closer to its share of the samples so far."""
    picked, shortfall = np.zeros(len(sizes), bool), 0.0
    for group, size in enumerate(sizes.tolist()):
        shortfall += size * fraction
        if eligible[group] and shortfall >= size / 2:
            picked[group] = True
            shortfall -= size
    return picked
