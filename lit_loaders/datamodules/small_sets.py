"""DataModules for CIFAR and MNIST, which use torchvision's readers and downloads."""

import os
from pathlib import Path
from typing import Any, ClassVar

from torchvision import datasets
from typing_extensions import Unpack

from lit_loaders._base import checks
from lit_loaders.datamodules.argument_types import (
    Data,
    DecodeArgument,
    Settings,
    SettingsExceptDecode,
    Transform,
    forwards_settings,
)
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.engine.config import USUAL_VALUES
from lit_loaders.sources.arrays import ArraySource
from lit_loaders.storage.cache_folder import exclusive
from lit_loaders.transforms.base import as_size
from lit_loaders.transforms.crops import EvalCrop, PadCrop

_ONE_CHANNEL = {"channels": 1}


def _usual_values_with(**values: Any) -> dict[str, Any]:
    return {**USUAL_VALUES, **values}


class _SmallSet(ImageDataModule):
    """The base of the DataModules whose images a torchvision dataset holds in one array.

    Attributes:
        reader: The torchvision dataset's class.
        augmentation: The default training transform, as long as `image_size` is the images' own size. At any other
            size it is the usual random crop, or a plain resize for a set that has no augmentation.
    """

    reader: ClassVar[Any]
    augmentation: ClassVar[PadCrop] = PadCrop(padding=4)
    root: str | Path

    @forwards_settings
    def __init__(self, root: str | Path = "data", *, download: bool = True, **settings: Unpack[Settings]) -> None:
        super().__init__(root, **settings)
        self.download = download

    def prepare_data(self) -> None:
        """Downloads the data if need be, and builds the cache if there is to be one."""
        self._official_split("train")
        super().prepare_data()

    def source(self, split: str) -> Data:
        argument: Data = self._data_argument(split)
        if argument is None and split in ("train", "test"):
            return self._official_split(split)
        return argument

    def transform(self, split: str) -> Transform:
        if self._transform_argument(split) is not None:
            return super().transform(split)
        has_own_size = as_size("image_size", self.image_size) == as_size("size", self._usual_values["image_size"])
        is_augmented = self.augmentation.padding or self.augmentation.flip
        if has_own_size and split == "train":
            return self.augmentation
        if has_own_size or not is_augmented:
            return EvalCrop(fraction=1)
        return super().transform(split)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"download": getattr(self, "download", None)}

    def _official_split(self, split: str) -> ArraySource:
        """The training or test set. It is read again only if `root` has changed."""
        store = self.loader_engine.snapshot.store
        return store.cached((self.reader, split), [checks.path("root", self.root)], lambda: self._read(split))

    def _read(self, split: str) -> ArraySource:
        with exclusive("download", os.path.abspath(self.root)):  # ranks that a launcher started come here at once
            dataset = self.reader(self.root, train=split == "train", download=self.download)
        return ArraySource(dataset.data, dataset.targets, classes=dataset.classes)


class _SmallGreySet(_SmallSet):
    """The base of the small sets that have one channel.

    The default of `decode` is in the signature, since LightningCLI passes the default that it finds there.
    """

    @forwards_settings
    def __init__(
        self,
        root: str | Path = "data",
        *,
        download: bool = True,
        decode: DecodeArgument = _ONE_CHANNEL,
        **settings: Unpack[SettingsExceptDecode],
    ) -> None:
        super().__init__(root, download=download, decode=decode, **settings)


class CIFAR10DataModule(_SmallSet):
    """An ImageDataModule for CIFAR-10, with its usual size, statistics and augmentation.

    Validation is held out of the training set, and the official test set is `test`.

    Args:
        root: The folder that holds the download.
        download: Whether to download the data if it is not there.
        **settings: Any other arguments of ImageDataModule.
    """

    reader = datasets.CIFAR10
    _usual_values = _usual_values_with(image_size=32, mean=(0.4914, 0.4822, 0.4465), std=(0.2470, 0.2435, 0.2616))


class CIFAR100DataModule(_SmallSet):
    """An ImageDataModule for CIFAR-100, with its usual size, statistics and augmentation.

    Validation is held out of the training set, and the official test set is `test`.

    Args:
        root: The folder that holds the download.
        download: Whether to download the data if it is not there.
        **settings: Any other arguments of ImageDataModule.
    """

    reader = datasets.CIFAR100
    _usual_values = _usual_values_with(image_size=32, mean=(0.5071, 0.4865, 0.4409), std=(0.2673, 0.2564, 0.2762))


class MNISTDataModule(_SmallGreySet):
    """An ImageDataModule for MNIST, with one channel, its usual size and statistics, and no augmentation.

    Validation is held out of the training set, and the official test set is `test`.

    Args:
        root: The folder that holds the download.
        download: Whether to download the data if it is not there.
        decode: The DecodeOptions, as in ImageDataModule.
        **settings: Any other arguments of ImageDataModule.
    """

    reader = datasets.MNIST
    augmentation = PadCrop(padding=0, flip=0)  # a mirrored digit is no digit
    _usual_values = _usual_values_with(image_size=28, mean=0.1307, std=0.3081)


class FashionMNISTDataModule(_SmallGreySet):
    """An ImageDataModule for Fashion-MNIST, with one channel, and its usual size, statistics and augmentation.

    Validation is held out of the training set, and the official test set is `test`.

    Args:
        root: The folder that holds the download.
        download: Whether to download the data if it is not there.
        decode: The DecodeOptions, as in ImageDataModule.
        **settings: Any other arguments of ImageDataModule.
    """

    reader = datasets.FashionMNIST
    augmentation = PadCrop(padding=2)
    _usual_values = _usual_values_with(image_size=28, mean=0.2860, std=0.3530)
