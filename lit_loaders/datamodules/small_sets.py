"""CIFAR and MNIST on torchvision's readers and downloads. Each is also an example of a subclass."""

import os
from typing import Any, ClassVar

from torchvision import datasets

from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.sources.arrays import ArraySource
from lit_loaders.transforms.crops import EvalCrop, PadCrop


class _TorchvisionSet(ImageDataModule):
    """Validation is held out of the training set, and the official test set is `test`."""

    reader: ClassVar[Any]
    recipe: ClassVar[dict[str, Any]]
    augmentation: ClassVar[PadCrop] = PadCrop(padding=4)

    def __init__(self, root: str | os.PathLike[str] = "data", *, download: bool = True, **settings: Any) -> None:
        super().__init__(root, **(self.recipe | settings))
        self.download = download

    def prepare_data(self) -> None:
        self.reader(self.root, download=self.download)
        super().prepare_data()

    def source(self, split: str) -> Any:
        if getattr(self, split) is not None or split not in ("train", "test"):
            return getattr(self, split)
        dataset = self.reader(self.root, train=split == "train", download=self.download)
        return ArraySource(dataset.data, dataset.targets, classes=dataset.classes)

    def transform(self, split: str) -> Any:
        given = self.train_transform if split == "train" else self.eval_transform
        if given is not None or self.image_size != self.recipe["image_size"]:
            return super().transform(split)
        return self.augmentation if split == "train" else EvalCrop(fraction=1)


class CIFAR10DataModule(_TorchvisionSet):
    reader = datasets.CIFAR10
    recipe: ClassVar = {"image_size": 32, "mean": (0.4914, 0.4822, 0.4465), "std": (0.2470, 0.2435, 0.2616)}


class CIFAR100DataModule(_TorchvisionSet):
    reader = datasets.CIFAR100
    recipe: ClassVar = {"image_size": 32, "mean": (0.5071, 0.4865, 0.4409), "std": (0.2673, 0.2564, 0.2762)}


class MNISTDataModule(_TorchvisionSet):
    reader = datasets.MNIST
    recipe: ClassVar = {"image_size": 28, "mean": 0.1307, "std": 0.3081, "decode": {"channels": 1}}
    augmentation = PadCrop(padding=0, flip=0)  # a mirrored digit is no digit


class FashionMNISTDataModule(_TorchvisionSet):
    reader = datasets.FashionMNIST
    recipe: ClassVar = {"image_size": 28, "mean": 0.2860, "std": 0.3530, "decode": {"channels": 1}}
    augmentation = PadCrop(padding=2)
