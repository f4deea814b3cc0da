"""Chooses the samples that `lit-loaders predict` classifies, and finds their true labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import format_list
from lit_loaders.catalog.catalog import OpenedSamples
from lit_loaders.classifier.inference.request import DataRequest, open_for_inference
from lit_loaders.classifier.scores import MULTI_LABEL_THRESHOLD
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.labels.targets import TargetKind
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.tools.notices import withhold_warnings
from lit_loaders.tools.whole_data import given_parts, whole_catalog


class PredictedData(NamedTuple):
    """The samples to classify.

    Attributes:
        data: A DataModule whose predict split is these samples.
        split: The split of the user's data that they came from, or None if they are all of it.
    """

    data: ImageDataModule
    split: str | None


def choose_predicted_data(request: DataRequest, data_state: Mapping[str, Any]) -> PredictedData:
    """Opens the user's data as one set of images if it can, and otherwise takes one of its splits."""
    data = open_for_inference(request, data_state, "predict")
    data.classes = data.classes if request.overrides("classes") else data_state["classes"]
    one_set_error = None
    if request.split is None:
        try:
            if data.loader_engine.refresh().catalog.given_sets("predict"):
                return PredictedData(data, split=None)
        except DataError as error:
            one_set_error = error

    # Unless the data turns out to have several splits, the error from opening it as one set is the better message.
    download = open_for_inference(request, data_state, "root")
    try:
        catalog = whole_catalog(download.loader_engine, download.source)
        existing_splits = [split for split in SPLITS if catalog.given_sets(split)]
    except DataError as error:
        raise one_set_error or error from None
    split = request.split or _default_split(existing_splits)
    if split is None or split not in existing_splits:
        if one_set_error and len(existing_splits) < 2:
            raise one_set_error
        raise DataError(f"The data has the split(s) {format_list(existing_splits)}. Choose one with --split.")

    samples: Any = OpenedSamples(ConcatSource(given_parts(catalog, split)))
    data.root = None
    data.predict = samples
    return PredictedData(data, split)


def true_labels(data: ImageDataModule, model_classes: list[str]) -> list[list[str]]:
    """Each predicted sample's true classes, as far as the model has them. The list is empty if no sample has any."""
    catalog = data.loader_engine.snapshot.catalog
    known_classes = set(model_classes)
    labels = _label_names(given_parts(catalog, "predict"), data.classes)
    if all(known_classes.isdisjoint(names) for names in labels):
        labels_by_file = _labels_in_download(data)
        if not labels_by_file:
            return []
        samples = catalog.samples("predict")[0]
        labels = [labels_by_file.get(samples.name(index), []) for index in range(len(samples))]

    known_labels = []
    for names in labels:
        known_labels.append([name for name in names if name in known_classes])
    if not any(known_labels):
        return []
    return known_labels


def _default_split(existing_splits: list[str]) -> str | None:
    for split in ("predict", "test"):
        if split in existing_splits:
            return split
    return None


def _label_names(parts: list[SourceSubset], default_classes: list[str]) -> list[list[str]]:
    """The names of each sample's classes. Labels that are bare numbers are indices into `default_classes`."""
    labels = []
    for part in parts:
        labels += _label_names_of_part(part, part.source_classes or default_classes)
    return labels


def _label_names_of_part(part: SourceSubset, classes: list[str]) -> list[list[str]]:
    targets = part.source_targets
    labels: list[list[str]] = [[] for _ in range(len(part))]
    if _numbers_may_not_be_labels(part):
        return labels
    if targets.kind is TargetKind.MULTI_LABEL and targets.width <= len(classes):
        for row in range(len(part)):
            class_indices = np.flatnonzero(targets.rows[row] >= MULTI_LABEL_THRESHOLD)
            labels[row] += [classes[class_index] for class_index in class_indices]
    elif targets.kind is TargetKind.CLASSES and targets.array.max() < len(classes):
        for row, class_index in enumerate(targets.array.tolist()):
            if class_index >= 0:
                labels[row].append(classes[class_index])
    return labels


def _numbers_may_not_be_labels(part: SourceSubset) -> bool:
    """Whether the labels are bare numbers from a guessed column, or from a competition's example of a submission."""
    if part.source_classes:
        return False
    is_example_submission = "submi" in Path(part.origin).name.lower()
    return part.traits.labels_are_guessed or is_example_submission


def _labels_in_download(data: ImageDataModule) -> dict[str, list[str]]:
    """The labels that a folder's tables give its files, by file name. Prediction reads the folder without those."""
    folder = data.predict
    if not isinstance(folder, str) or not Path(folder).is_dir():
        return {}
    try:
        download = ImageDataModule(folder, decode=data.decode)
        with withhold_warnings(download.loader_engine.notifier):
            catalog = whole_catalog(download.loader_engine, download.source)
            parts = []
            for split in ("train", "valid", "test"):
                parts += given_parts(catalog, split)
        samples = ConcatSource(parts)
        labels = _label_names(parts, data.classes)
        return {samples.name(index): names for index, names in enumerate(labels)}
    except (ValueError, OSError):  # the labels are optional, and a folder of new images need not be a valid data set
        return {}
