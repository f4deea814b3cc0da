"""ImageNet-1k as it is usually found on disk."""

import csv
import os
from pathlib import Path
from typing import Any

from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.errors import DataError, import_extra
from lit_loaders.sources.files import FolderSource
from lit_loaders.sources.manifest import ManifestSource
from lit_loaders.sources.storage import is_url

_KAGGLE_IMAGES = "ILSVRC/Data/CLS-LOC"
_LABEL_FILES = (
    "LOC_val_solution.csv",
    "imagenet_2012_validation_synset_labels.txt",
    "val.txt",
    "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt",
    "ILSVRC2012_validation_ground_truth.txt",
)


class ImageNetDataModule(ImageDataModule):
    """`root` holds train/ with a folder per synset, and val/ with the same or flat beside a label file.

    `valid_labels` names that file where it has no usual name: Kaggle's CSV, a synset per line, the development
    kit's ground truth, or `file label` lines.
    """

    def __init__(
        self, root: Any = None, *, valid_labels: str | os.PathLike[str] | None = None, **settings: Any
    ) -> None:
        super().__init__(root, **settings)
        self.valid_labels = valid_labels

    def source(self, split: str) -> Any:
        if getattr(self, split) is not None or self.root is None or is_url(os.fspath(self.root)):
            return super().source(split)
        root = Path(self.root).expanduser()
        folder = self._open().in_root(root / _KAGGLE_IMAGES if (root / _KAGGLE_IMAGES).is_dir() else root, split)
        if split != "valid" or folder is None or (flat := FolderSource(folder)).classes:
            return folder
        found = (path for name in _LABEL_FILES if (path := root / name).is_file())
        labels = Path(self.valid_labels) if self.valid_labels else next(found, None)
        if labels is None:
            raise DataError(f"{folder} is flat, and {root} has none of {_LABEL_FILES}. Pass valid_labels=FILE.")
        files = [flat.names[index] for index in range(len(flat))]
        return ManifestSource(_pairs(labels, files) or labels, images=folder)


def _pairs(labels: Path, files: list[str]) -> list[tuple[str, str]] | None:
    """Each file with its synset; None where the label file is an ordinary manifest."""
    lines = labels.read_text("utf-8-sig").split("\n")
    lines = [line.strip() for line in lines if line.strip()]
    if lines and lines[0].startswith("ImageId,"):
        return sorted((name, boxes.split()[0]) for name, boxes in csv.reader(lines[1:]))
    if any(" " in line or "," in line or "\t" in line for line in lines):
        return None
    if len(lines) != len(files):
        raise DataError(f"{labels} has {len(lines)} labels, one a line, for {len(files)} validation images.")
    if lines[0].isdigit():
        synsets = _development_kit_synsets(labels)
        lines = [synsets[int(line)] for line in lines]
    return list(zip(files, lines, strict=True))


def _development_kit_synsets(labels: Path) -> dict[int, str]:
    """The kit numbers classes in an order of its own, which is not that of the folders."""
    meta = labels.with_name("meta.mat")
    if not meta.is_file():
        raise DataError(f"{labels} holds the development kit's own class ids. Put the kit's meta.mat beside it.")
    matlab = import_extra("scipy.io", "imagenet", "Reading meta.mat")
    return {int(row[0]): str(row[1]) for row in matlab.loadmat(meta, squeeze_me=True)["synsets"]}
