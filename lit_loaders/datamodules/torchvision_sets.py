"""The DataModule of `data=torchvision`, which names any of torchvision's classification datasets."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchvision import datasets

from lit_loaders._base.checks import check_choice
from lit_loaders._base.errors import UsageError
from lit_loaders.datamodules.image import Data, ImageDataModule
from lit_loaders.discovery.vocabulary import TORCHVISION_SPLIT_NAMES
from lit_loaders.storage.cache_folder import exclusive


class TorchvisionDataModule(ImageDataModule):
    """An ImageDataModule for the class `name` in `torchvision.datasets`, with whichever splits that has.

    `options` are further arguments of the class. If they choose a split, that is the training data, and the only one.
    """

    def __init__(
        self,
        root: str | Path,
        *,
        name: str,
        download: bool = False,
        options: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        check_choice("name", name, [known for known in datasets.__all__ if known[0].isupper()])
        super().__init__(root, **settings)
        self.name, self.download, self.options = name, download, dict(options or {})

    def prepare_data(self) -> None:
        """Downloads the data if need be, and builds the cache if there is to be one."""
        self.source("train")
        super().prepare_data()

    def source(self, split: str) -> Data:
        given: Data = getattr(self, split)
        if given is not None or split == "predict":
            return given
        if self.name == "ImageFolder" and not self.options:  # it would take split folders for classes
            return super().source(split)
        key = self.name, split, repr(self.options)
        found: Data = self.loader_engine.snapshot.store.remembered(
            key, [os.fspath(self.root)], lambda: self._open(split)
        )
        return found

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {name: getattr(self, name, None) for name in ("name", "download", "options")}

    def _open(self, split: str) -> Any:
        kind = getattr(datasets, str(self.name))
        named = inspect.signature(kind).parameters.keys() - self.options.keys()
        choices: list[dict[str, Any]]
        if "split" in named:
            choices = [{"split": name} for name in TORCHVISION_SPLIT_NAMES[split]]
        elif "train" in named or issubclass(kind, datasets.MNIST):  # EMNIST takes `train` among its **kwargs
            choices = [] if split == "valid" else [{"train": split == "train"}]
        else:
            choices = [{}] if split == "train" else []
        takes_download = "download" in named or issubclass(kind, datasets.MNIST)
        options = ({"download": self.download} if takes_download else {}) | self.options
        for choice in choices:
            # Ranks that a launcher started come here at once.
            with exclusive("download", os.path.abspath(self.root)):
                try:
                    return kind(**({"root": self.root} if "root" in named else {}), **(choice | options))
                except ValueError as error:
                    if "for argument split" not in str(error) or "split" not in choice:
                        raise
                except RuntimeError as error:
                    hint = " Pass data.download=true." if takes_download and not self.download else ""
                    raise FileNotFoundError(f"{self.name} has no {split} data in {self.root}: {error}{hint}") from None
        if split == "train":
            raise UsageError(f"{self.name} has no usual training split. Name one, as in data.options.split=NAME.")
        return None
