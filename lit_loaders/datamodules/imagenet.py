"""ImageNet-1k as it is usually found on disk."""

import os
from pathlib import Path
from typing import Any

from lit_loaders._base.errors import DataError
from lit_loaders.datamodules.image import Data, ImageDataModule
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

    def __init__(self, root: Data = None, *, valid_labels: str | Path | None = None, **settings: Any) -> None:
        super().__init__(root, **settings)
        self.valid_labels = valid_labels

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"valid_labels": getattr(self, "valid_labels", None)}

    def source(self, split: str) -> Data:
        if getattr(self, split) is not None or self.root is None or is_url(os.fspath(self.root)):
            return super().source(split)
        root, store = Path(self.root).expanduser(), self.loader_engine.snapshot.store
        images = root / _KAGGLE_IMAGES if (root / _KAGGLE_IMAGES).is_dir() else root
        # ImageNet's label files number the classes in ways of their own, so they are not left to the usual rules.
        folders = split_folders(str(images), os.listdir(images)) if images.is_dir() else {}
        if "train" not in folders and "valid" not in folders:
            return super().source(split)
        folder = str(images.absolute() / folders[split]) if split in folders else None
        if split != "valid" or folder is None or (flat := FolderSource(folder)).classes:
            return folder
        found = (path for name in LABEL_FILES if (path := root / name).is_file())
        labels = Path(self.valid_labels) if self.valid_labels else next(found, None)
        if labels is None:
            raise DataError(f"{folder} is flat, and {root} has none of {LABEL_FILES}. Pass valid_labels=FILE.")
        return store.remembered("ImageNet's labels", [folder, str(labels)], lambda: labelled_validation(flat, labels))
