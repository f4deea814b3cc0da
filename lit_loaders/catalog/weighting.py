"""Class counts, and the ordering that a `sampling` setting asks for."""

from collections.abc import Iterable

import numpy as np

from lit_loaders._base.errors import UsageError
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import TargetKind
from lit_loaders.samplers.orders import Ordering, Sampling, SeededOrdering, checked_weights
from lit_loaders.samplers.per_class import PerClassOrdering
from lit_loaders.samplers.user_sampler import SamplerOrdering
from lit_loaders.sources.samples import ConcatSource


def class_counts(samples: ConcatSource, classes: int, purpose: str) -> np.ndarray:
    counts = samples.stored_targets.class_counts(classes)
    if counts is None:
        raise UsageError(
            f"{purpose} needs every sample's class without loading it. "
            "Give the Dataset or Source a `targets` attribute of class indices."
        )
    return counts


def class_numbers(samples: ConcatSource, purpose: str) -> np.ndarray:
    """The one class of each sample."""
    class_counts(samples, 0, purpose)
    targets = samples.stored_targets
    if targets.kind is TargetKind.MULTI_LABEL or targets.array.min() < 0:
        raise UsageError(f"{purpose} needs one class for every training sample, and some have several or none.")
    return targets.array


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
        raise UsageError("Together, the sampling weights are zero for every training sample.")
    return SeededOrdering(len(samples), sampling, weights)


def _balancing(samples: ConcatSource) -> np.ndarray:
    counts, targets = class_counts(samples, 0, "Balanced sampling"), samples.stored_targets
    shares = np.divide(1, counts, out=np.zeros(len(counts)), where=counts > 0)
    if targets.kind is not TargetKind.MULTI_LABEL:
        if targets.array.min() < 0:
            raise UsageError("Balanced sampling needs a label for every training sample, and some have none.")
        return np.take(shares, targets.array)
    # With several labels a sample weighs as its rarest, and those with none are a class of their own.
    weights: np.ndarray = (
        targets.values.largest(shares)[0]
        if isinstance(targets.values, MultiHot)
        else (targets.array * shares).max(axis=1)
    )
    weights[weights <= 0] = 1 / max(1, int((weights <= 0).sum()))
    return weights
