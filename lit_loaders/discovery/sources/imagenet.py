"""The label files that come with ImageNet's validation images."""

import csv
from pathlib import Path

from lit_loaders._base.errors import DataError, import_extra
from lit_loaders.discovery.sources.manifest import ManifestSource
from lit_loaders.sources.files import FolderSource

LABEL_FILES = (
    "LOC_val_solution.csv",
    "imagenet_2012_validation_synset_labels.txt",
    "val.txt",
    "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt",
    "ILSVRC2012_validation_ground_truth.txt",
)


def labelled_validation(flat: FolderSource, labels: Path) -> ManifestSource:
    """The images of a flat validation folder, with the labels that one of ImageNet's label files gives them."""
    files = [flat.names[index] for index in range(len(flat))]
    return ManifestSource(_pairs(labels, files) or labels, images=flat.root)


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
