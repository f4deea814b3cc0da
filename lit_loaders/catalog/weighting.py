"""Class counts, and the ordering that a `sampling` setting asks for."""

from collections.abc import Iterable

import numpy as np

from lit_loaders.samplers.orders import Ordering, Sampling, SeededOrdering, checked_weights
from lit_loaders.samplers.per_class import PerClassOrdering
from lit_loaders.samplers.user_sampler import SamplerOrdering
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.targets import MultiHot


def class_counts(samples: ConcatSource, classes: int, purpose: str) -> np.ndarray:
    targets = samples.stored_targets
    if targets is not None and targets.ndim == 2:
        totals: np.ndarray = targets.sum(axis=0, dtype=np.float64)
        return totals.astype(np.int64) if (totals % 1 == 0).all() else totals
    if targets is None or targets.ndim != 1 or targets.dtype.kind not in "iub":
        raise ValueError(
            f"{purpose} needs every sample's class without loading it. "
            "Give the Dataset or Source a `targets` attribute of class indices."
        )
    numbers = np.asarray(targets)
    return np.bincount(numbers[numbers >= 0], minlength=classes)


def class_numbers(samples: ConcatSource, purpose: str) -> np.ndarray:
    """The one class of each sample."""
    class_counts(samples, 0, purpose)
    targets = samples.stored_targets
    if targets is None or targets.ndim != 1 or targets.min() < 0:
        raise ValueError(f"{purpose} needs one class for every training sample, and some have several or none.")
    return np.asarray(targets)


def ordering_for(
    sampling: Sampling | Iterable[int], samples: ConcatSource, kept: np.ndarray | None, batch_size: int
) -> Ordering:
    """The order of the training `samples`. `kept` marks them among those that the user gave, unless they are all."""
    if not isinstance(sampling, Sampling):
        return SamplerOrdering(sampling, len(samples))
    if sampling.per_class is not None:
        return PerClassOrdering(class_numbers(samples, "sampling's per_class"), sampling, batch_size)
    if not sampling.balanced and sampling.weights is None and sampling.source_weights is None:
        return SeededOrdering(len(samples), sampling)
    weights = _balancing(samples) if sampling.balanced else np.ones(len(samples))
    if sampling.weights is not None:
        count = len(samples) if kept is None else len(kept)
        given = checked_weights("weights", sampling.weights, count, "training samples (before any hold-out or select)")
        weights *= given if kept is None else given[kept]
    if sampling.source_weights is not None:
        shares = checked_weights("source_weights", sampling.source_weights, len(samples.parts), "sources")
        ends = np.cumsum([len(part) for part in samples.parts])
        for piece, share in zip(np.split(weights, ends[:-1]), shares, strict=True):
            piece *= share / (piece.sum() or 1)
    if not weights.any():
        raise ValueError("Together, the sampling weights are zero for every training sample.")
    return SeededOrdering(len(samples), sampling, weights)


def _balancing(samples: ConcatSource) -> np.ndarray:
    counts, targets = class_counts(samples, 0, "Balanced sampling"), samples.stored_targets
    assert targets is not None
    shares = np.divide(1, counts, out=np.zeros(len(counts)), where=counts > 0)
    if targets.ndim == 1:
        if targets.min() < 0:
            raise ValueError("Balanced sampling needs a label for every training sample, and some have none.")
        return np.take(shares, targets)
    # With several labels a sample weighs as its rarest, and those with none are a class of their own.
    weights: np.ndarray = (
        targets.largest(shares)[0] if isinstance(targets, MultiHot) else (targets * shares).max(axis=1)
    )
    weights[weights <= 0] = 1 / max(1, int((weights <= 0).sum()))
    return weights
