"""Reads the label files that come with ImageNet's validation images."""

import csv
from pathlib import Path

from lit_loaders._base.errors import DataError, import_extra
from lit_loaders.discovery.sources.manifest import ManifestSource
from lit_loaders.sources.files import FolderSource

# The usual names of those files, in order of preference.
LABEL_FILES = (
    "LOC_val_solution.csv",
    "imagenet_2012_validation_synset_labels.txt",
    "val.txt",
    "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt",
    "ILSVRC2012_validation_ground_truth.txt",
)


def labelled_validation(flat: FolderSource, labels: Path) -> ManifestSource:
    """The images of a flat validation folder, with the labels that one of ImageNet's label files gives them."""
    pairs = _pair_with_synsets(labels, flat.names.tolist())
    return ManifestSource(pairs or labels, images=flat.root)


def _pair_with_synsets(label_file: Path, image_names: list[str]) -> list[tuple[str, str]] | None:
    """Each image's name with its synset, such as n01440764. None if the label file is an ordinary manifest."""
    text = label_file.read_text("utf-8-sig")
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    is_from_kaggle = bool(lines) and lines[0].startswith("ImageId,")
    if is_from_kaggle:  # each row has a list of boxes, and each box starts with its synset
        return sorted((name, boxes.split()[0]) for name, boxes in csv.reader(lines[1:]))
    has_several_columns = any(" " in line or "," in line or "\t" in line for line in lines)
    if has_several_columns:
        return None

    # The file has one label on each line, in the order of the images' names.
    if len(lines) != len(image_names):
        raise DataError(f"{label_file} has {len(lines)} labels, one a line, for {len(image_names)} validation images.")
    synsets = lines
    if lines[0].isdigit():
        synset_by_id = _development_kit_synsets(label_file)
        synsets = [synset_by_id[int(line)] for line in lines]
    return list(zip(image_names, synsets, strict=True))


def _development_kit_synsets(label_file: Path) -> dict[int, str]:
    """The synset for each class id of ImageNet's development kit. The ids are not in the order of the class folders."""
    meta_file = label_file.with_name("meta.mat")
    if not meta_file.is_file():
        raise DataError(f"{label_file} holds the development kit's own class ids. Put the kit's meta.mat beside it.")
    matlab = import_extra("scipy.io", "imagenet", "Reading meta.mat")
    rows = matlab.loadmat(meta_file, squeeze_me=True)["synsets"]
    return {int(class_id): str(synset) for class_id, synset, *_ in rows}
