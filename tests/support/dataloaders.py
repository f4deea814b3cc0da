"""Helpers for the tests of lit_loaders.DataLoader."""

import os
from collections.abc import Mapping

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from lit_loaders import DataLoader
from tests.support.data import Draws, Items

TO_FLOAT = [T.ToTensor(), T.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])]
CENTRE = T.Compose([T.Resize(24), T.CenterCrop(20), *TO_FLOAT])
RANDOM = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), *TO_FLOAT])
# A little over two grey levels, after TO_FLOAT.
ROUNDING = 2.1 / 255 / 0.2


def assert_identical(ours, theirs, tolerance=0):
    """Checks types, keys, shapes, strides and values, at every depth."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        assert (ours.dtype, ours.shape, ours.stride()) == (theirs.dtype, theirs.shape, theirs.stride())
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)
    elif isinstance(theirs, Mapping):
        assert list(ours) == list(theirs)
        assert_identical(list(ours.values()), list(theirs.values()), tolerance)
    elif isinstance(theirs, list | tuple):
        for our_member, their_member in zip(ours, theirs, strict=True):
            assert_identical(our_member, their_member, tolerance)
    else:
        assert np.array_equal(ours, theirs)


def process_ids(size=16):
    return Items(lambda _: os.getpid(), size)


def values_of(loader):
    return torch.cat(list(loader)).tolist()


class PlainDataModule(LightningDataModule):
    """A DataModule as users have it, of which only the import of DataLoader is ours."""

    def __init__(self, root=None, loader_class=DataLoader, **settings):
        super().__init__()
        self.root = root
        self.loader_class = loader_class
        self.settings = {"batch_size": 4, "num_workers": 1} | settings

    def dataset(self, transform):
        return Draws(24) if self.root is None else ImageFolder(self.root, transform)

    def train_dataloader(self):
        return self.loader_class(self.dataset(RANDOM), shuffle=True, **self.settings)

    def val_dataloader(self):
        return self.loader_class(self.dataset(CENTRE), **self.settings)

    def predict_dataloader(self):
        return self.loader_class(self.dataset(CENTRE), **self.settings)
