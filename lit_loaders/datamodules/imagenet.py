"""The DataModule for ImageNet-1k."""

import os
from pathlib import Path
from typing import Any, cast

from typing_extensions import Unpack

from lit_loaders._base.errors import DataError
from lit_loaders.datamodules.argument_types import Data, Settings, forwards_settings
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.discovery.sources.imagenet import LABEL_FILES, labelled_validation
from lit_loaders.discovery.vocabulary import split_folders
from lit_loaders.sources.files import FolderSource
from lit_loaders.storage.paths import is_url

_KAGGLE_IMAGES = "ILSVRC/Data/CLS-LOC"


class ImageNetDataModule(ImageDataModule):
    """An ImageDataModule for ImageNet-1k, in the layouts in which it is usually found on disk.

    Args:
        root: The folder that holds train/, with a folder for each synset, and val/. That has the same folders, or is
            flat beside a label file.
        valid_labels: The label file, where it has no usual name. It is Kaggle's CSV, a synset on each line, the
            development kit's ground truth, or lines of `file label`.
        **settings: Any other arguments of ImageDataModule.
    """

    @forwards_settings
    def __init__(
        self, root: Data = None, *, valid_labels: str | Path | None = None, **settings: Unpack[Settings]
    ) -> None:
        super().__init__(root, **settings)
        self.valid_labels = valid_labels

    def source(self, split: str) -> Data:
        if self._data_argument(split) is not None or self.root is None:
            return super().source(split)
        location = os.fspath(cast(str | Path, self.root))
        if is_url(location):
            return super().source(split)

        # ImageNet's label files number the classes in ways of their own, so they are not left to the usual rules.
        root = Path(location).expanduser()
        folders = _split_folders_in(root)
        if "train" not in folders and "valid" not in folders:
            return super().source(split)
        if split == "valid" and "valid" in folders:
            return self._validation_data(root, folders["valid"])
        return folders.get(split)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"valid_labels": getattr(self, "valid_labels", None)}

    def _validation_data(self, root: Path, folder: str) -> Data:
        """The validation folder itself if it has class folders, or else its images with the labels from a file."""
        images = FolderSource(folder)
        if images.classes:
            return folder

        label_file = self._label_file(root)
        if label_file is None:
            raise DataError(f"{folder} is flat, and {root} has none of {LABEL_FILES}. Pass valid_labels=FILE.")
        store = self.loader_engine.snapshot.store
        watched_paths = [folder, str(label_file)]
        return store.cached("ImageNet's labels", watched_paths, lambda: labelled_validation(images, label_file))

    def _label_file(self, root: Path) -> Path | None:
        if self.valid_labels:
            return Path(self.valid_labels)
        for name in LABEL_FILES:
            if (root / name).is_file():
                return root / name
        return None


def _split_folders_in(root: Path) -> dict[str, str]:
    """The absolute path of each split's folder, which is in `root` or where Kaggle's download has it."""
    parent = root / _KAGGLE_IMAGES
    if not parent.is_dir():
        parent = root
    if not parent.is_dir():
        return {}
    folder_names = split_folders(str(parent), os.listdir(parent))
    return {split: str(parent.absolute() / name) for split, name in folder_names.items()}
