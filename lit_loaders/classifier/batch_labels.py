"""The two forms of a batch's labels: a class index for each sample, or a row with a value for each class."""

import torch

# A row of soft labels may differ this much from a sum of 1, since tables round their values.
SOFT_LABEL_TOLERANCE = 0.02


def are_class_indices(labels: torch.Tensor) -> bool:
    """Whether a batch has one class index for each sample, and not rows of multi-hot or soft labels."""
    return labels.ndim == 1
