"""Class counts, and the order of the training samples that the `sampling` argument asks for."""

from collections.abc import Iterable

import numpy as np

from lit_loaders._base.errors import UsageError
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import TargetKind
from lit_loaders.samplers.blocks import BlockOrdering
from lit_loaders.samplers.orders import Ordering, Sampling, SeededOrdering, checked_weights
from lit_loaders.samplers.per_class import PerClassOrdering
from lit_loaders.samplers.user_sampler import SamplerOrdering
from lit_loaders.sources.runs import runs_of
from lit_loaders.sources.samples import ConcatSource


def class_counts(samples: ConcatSource, classes: int, purpose: str) -> np.ndarray:
    """The number of samples in each of at least `classes` classes. `purpose` names the caller in the error."""
    counts = samples.stored_targets.class_counts(classes)
    if counts is None:
        raise UsageError(
            f"{purpose} needs every sample's class without loading it. "
            "Give the Dataset or Source a `targets` attribute of class indices."
        )
    return counts


def class_indices(samples: ConcatSource, purpose: str) -> np.ndarray:
    """The class index of each sample. It is an error if a sample has several classes or none."""
    class_counts(samples, 0, purpose)  # raises if the classes are not known
    targets = samples.stored_targets
    if targets.kind is TargetKind.MULTI_LABEL or targets.array.min() < 0:
        raise UsageError(f"{purpose} needs one class for every training sample, and some have several or none.")
    return targets.array


def ordering_for(
    sampling: Sampling | Iterable[int], samples: ConcatSource, kept: np.ndarray | None, batch_size: int
) -> Ordering:
    """The Ordering of the training `samples`, for a Sampling or for the user's own Sampler.

    `kept` is a mask of the `samples` among those before the hold-out and the selection, or None if all were kept.
    """
    if not isinstance(sampling, Sampling):
        return SamplerOrdering(sampling, len(samples))
    if sampling.blocks:
        return BlockOrdering(runs_of(samples, sampling.run_length), sampling)
    if sampling.per_class is not None:
        return PerClassOrdering(class_indices(samples, "sampling's per_class"), sampling, batch_size)
    if not sampling.balanced and sampling.weights is None and sampling.source_weights is None:
        return SeededOrdering(len(samples), sampling)
    return SeededOrdering(len(samples), sampling, _sample_weights(sampling, samples, kept))


def _sample_weights(sampling: Sampling, samples: ConcatSource, kept: np.ndarray | None) -> np.ndarray:
    """The product of the balancing weights and the user's weights, scaled so that each source has its share."""
    weights = _balancing_weights(samples) if sampling.balanced else np.ones(len(samples))

    if sampling.weights is not None:
        count = len(samples) if kept is None else len(kept)
        counted = "training samples (before any hold-out or select)"
        user_weights = checked_weights("weights", sampling.weights, count, counted)
        if kept is not None:
            user_weights = user_weights[kept]
        weights *= user_weights

    if sampling.source_weights is not None:
        shares = checked_weights("source_weights", sampling.source_weights, len(samples.parts), "sources")
        start = 0
        for part, share in zip(samples.parts, shares, strict=True):
            part_weights = weights[start : start + len(part)]  # a view, which is scaled in place
            part_weights *= share / (part_weights.sum() or 1)
            start += len(part)

    if not weights.any():
        raise UsageError("Together, the sampling weights are zero for every training sample.")
    return weights


def _balancing_weights(samples: ConcatSource) -> np.ndarray:
    """The weight of each sample that makes all classes equally likely."""
    counts = class_counts(samples, 0, "Balanced sampling")
    class_weights = np.divide(1, counts, out=np.zeros(len(counts)), where=counts > 0)
    targets = samples.stored_targets
    if targets.kind is not TargetKind.MULTI_LABEL:
        if targets.array.min() < 0:
            raise UsageError("Balanced sampling needs a label for every training sample, and some have none.")
        return np.take(class_weights, targets.array)

    # A sample with several labels has the weight of its rarest.
    weights: np.ndarray
    if isinstance(targets.values, MultiHot):
        weights, _ = targets.values.largest(class_weights)
    else:
        weights = (targets.array * class_weights).max(axis=1)
    # The samples with no label count as one more class.
    has_no_label = weights <= 0
    weights[has_no_label] = 1 / max(1, int(has_no_label.sum()))
    return weights
