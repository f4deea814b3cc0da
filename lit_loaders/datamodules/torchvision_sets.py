"""The DataModule of `data=torchvision`, which names any of torchvision's classification datasets."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchvision import datasets
from typing_extensions import Unpack

from lit_loaders._base import checks
from lit_loaders._base.errors import UsageError
from lit_loaders.datamodules.argument_types import Data, Settings, forwards_settings
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.discovery.vocabulary import TORCHVISION_SPLIT_NAMES
from lit_loaders.storage.cache_folder import exclusive
from lit_loaders.tools.library_errors import UserSettings, as_usage_error


class TorchvisionDataModule(ImageDataModule):
    """An ImageDataModule for a class in `torchvision.datasets`, with whichever splits that class has.

    Args:
        root: The folder that holds the download.
        name: The name of the class, such as "Food101".
        download: Whether to download the data if it is not there.
        options: Further arguments of the class. If they choose a split, that is the training data, and the only split.
        **settings: Any other arguments of ImageDataModule.
    """

    root: str | Path

    @forwards_settings
    def __init__(
        self,
        root: str | Path,
        *,
        name: str,
        download: bool = False,
        options: Mapping[str, Any] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        class_names = [export for export in datasets.__all__ if export[0].isupper()]
        checks.check_choice("name", name, class_names)
        super().__init__(root, **settings)
        self.name = name
        self.download = download
        self.options = dict(options or {})

    def prepare_data(self) -> None:
        """Downloads the data if need be, and builds the cache if there is to be one."""
        self.source("train")
        super().prepare_data()

    def source(self, split: str) -> Data:
        argument: Data = getattr(self, split)
        if argument is not None or split == "predict":
            return argument
        if self.name == "ImageFolder" and not self.options:  # it would take split folders for classes
            return super().source(split)

        store = self.loader_engine.snapshot.store
        key = (self.name, split, repr(self.options))
        return store.cached(key, [checks.path("root", self.root)], lambda: self._open(split))

    def _arguments(self) -> dict[str, Any]:
        added = {name: getattr(self, name, None) for name in ("name", "download", "options")}
        return super()._arguments() | added

    def _open(self, split: str) -> Data:
        """The torchvision dataset of a split, or None if the class has no such split."""
        dataset_class = getattr(datasets, str(self.name))
        free_parameters = inspect.signature(dataset_class).parameters.keys() - self.options.keys()
        if issubclass(dataset_class, datasets.MNIST):  # EMNIST takes these among its **kwargs
            free_parameters |= {"train", "download"}

        arguments: dict[str, Any] = {}
        if "root" in free_parameters:
            arguments["root"] = self.root
        if "download" in free_parameters:
            arguments["download"] = self.download

        for selector in _split_selectors(split, free_parameters):
            try:
                # Ranks that a launcher started come here at once.
                with exclusive("download", os.path.abspath(self.root)), UserSettings(str(self.name), (TypeError,)):
                    dataset: Data = dataset_class(**(arguments | selector | self.options))
                return dataset
            except ValueError as error:
                if "split" not in selector or not _is_unknown_split_error(error):
                    raise as_usage_error(str(self.name), error) from error
            except RuntimeError as error:
                message = f"{self.name} has no {split} data in {self.root}: {error}"
                if "download" in free_parameters and not self.download:
                    message += " Pass data.download=true."
                raise FileNotFoundError(message) from None

        if split == "train":
            raise UsageError(f"{self.name} has no usual training split. Name one, as in data.options.split=NAME.")
        return None


def _split_selectors(split: str, parameters: set[str]) -> list[dict[str, Any]]:
    """The arguments that may select a split of a dataset with these parameters, in the order in which to try them."""
    if "split" in parameters:
        return [{"split": name} for name in TORCHVISION_SPLIT_NAMES[split]]
    if "train" in parameters and split != "valid":
        return [{"train": split == "train"}]
    if split == "train":
        return [{}]
    return []


def _is_unknown_split_error(error: ValueError) -> bool:
    # torchvision has no exception class for this, and no common list of a dataset's splits.
    return "for argument split" in str(error)
