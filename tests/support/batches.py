"""Small DataModules, and ways to compare their batches."""

import numpy as np
import torch

from lit_loaders import ImageDataModule


def module(*arguments, **settings):
    defaults = {"batch_size": 4, "image_size": 16, "num_workers": 0, "valid_fraction": 0, "normalize": False}
    return ImageDataModule(*arguments, **(defaults | settings))


def joined(loader):
    """A whole pass, as one tensor for each member of the batches."""
    return [torch.cat(member) for member in zip(*loader, strict=True)]


def evaluated(data, **settings):
    return joined(module(valid=data, **settings).val_dataloader())


def same(first, second):
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    return len(first) == len(second) and all(map(same, first, second))


def error_between(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()
