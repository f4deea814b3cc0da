"""DataModules for CIFAR and MNIST, on torchvision's readers and downloads."""

import inspect
import os
from pathlib import Path
from typing import Any, ClassVar

from torchvision import datasets

from lit_loaders.datamodules.defaults import defaults_of, left_at_default
from lit_loaders.datamodules.image import Data, ImageDataModule, Transform
from lit_loaders.sources.arrays import ArraySource
from lit_loaders.storage.cache_folder import exclusive
from lit_loaders.transforms.crops import EvalCrop, PadCrop

_ARGUMENTS_DOC = """

    Validation is held out of the training set, and the official test set is `test`.

    Args:
        root: The folder that holds the download.
        download: Whether to download the data if it is not there.
        **settings: Any other arguments of ImageDataModule.
    """


class _TorchvisionSet(ImageDataModule):
    """The base of the DataModules whose data a torchvision `reader` holds in arrays. `recipe` has their defaults."""

    reader: ClassVar[Any]
    recipe: ClassVar[dict[str, Any]]
    augmentation: ClassVar[PadCrop] = PadCrop(padding=4)

    def __init__(self, root: str | Path = "data", *, download: bool = True, **settings: Any) -> None:
        super().__init__(root, **(self.recipe | settings))
        self.download = download
        self._defaulted = left_at_default(settings, defaults_of(ImageDataModule.__init__) | self.recipe)

    def __init_subclass__(cls) -> None:
        """Spells out every argument in the signature, with the recipe's defaults: LightningCLI passes all it sees."""
        if "recipe" not in vars(cls) or cls.__init__.__module__ != __name__:
            return

        def __init__(self: _TorchvisionSet, *arguments: Any, **settings: Any) -> None:
            super(cls, self).__init__(*arguments, **settings)

        own, inherited = (inspect.signature(kind.__init__).parameters for kind in (_TorchvisionSet, ImageDataModule))
        others = [one.replace(default=cls.recipe.get(name, one.default)) for name, one in inherited.items()]
        __init__.__signature__ = inspect.Signature([*list(own.values())[:-1], *others[2:]])  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[method-assign]
        cls.__doc__ = f"{cls.__doc__}{_ARGUMENTS_DOC}" if cls.__module__ == __name__ else cls.__doc__

    def prepare_data(self) -> None:
        """Downloads the data if need be, and builds the cache if there is to be one."""
        self._read("train")
        super().prepare_data()

    def source(self, split: str) -> Data:
        given: Data = getattr(self, split)
        return given if given is not None or split not in ("train", "test") else self._read(split)

    def transform(self, split: str) -> Transform:
        given = self.train_transform if split == "train" else self.eval_transform
        if given is not None or self.image_size != self.recipe["image_size"]:
            return super().transform(split)
        return self.augmentation if split == "train" else EvalCrop(fraction=1)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"download": getattr(self, "download", None)}

    def _read(self, split: str) -> ArraySource:
        def read() -> ArraySource:
            with exclusive("download", os.path.abspath(self.root)):  # ranks that a launcher started come here at once
                dataset = self.reader(self.root, train=split == "train", download=self.download)
            return ArraySource(dataset.data, dataset.targets, classes=dataset.classes)

        return self.loader_engine.snapshot.store.remembered((self.reader, split), [os.fspath(self.root)], read)


class CIFAR10DataModule(_TorchvisionSet):
    """An ImageDataModule for CIFAR-10, with its usual statistics and augmentation."""

    reader = datasets.CIFAR10
    recipe: ClassVar = {"image_size": 32, "mean": (0.4914, 0.4822, 0.4465), "std": (0.2470, 0.2435, 0.2616)}


class CIFAR100DataModule(_TorchvisionSet):
    """An ImageDataModule for CIFAR-100, with its usual statistics and augmentation."""

    reader = datasets.CIFAR100
    recipe: ClassVar = {"image_size": 32, "mean": (0.5071, 0.4865, 0.4409), "std": (0.2673, 0.2564, 0.2762)}


class MNISTDataModule(_TorchvisionSet):
    """An ImageDataModule for MNIST, with one channel, its usual statistics and no augmentation."""

    reader = datasets.MNIST
    recipe: ClassVar = {"image_size": 28, "mean": 0.1307, "std": 0.3081, "decode": {"channels": 1}}
    augmentation = PadCrop(padding=0, flip=0)  # a mirrored digit is no digit


class FashionMNISTDataModule(_TorchvisionSet):
    """An ImageDataModule for Fashion-MNIST, with one channel, and its usual statistics and augmentation."""

    reader = datasets.FashionMNIST
    recipe: ClassVar = {"image_size": 28, "mean": 0.2860, "std": 0.3530, "decode": {"channels": 1}}
    augmentation = PadCrop(padding=2)
