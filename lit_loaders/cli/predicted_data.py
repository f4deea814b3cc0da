"""Chooses the samples that `lit-loaders predict` classifies, and finds their true labels."""

import argparse
import contextlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import listing
from lit_loaders.catalog.catalog import Catalog, Opened
from lit_loaders.cli.inference import is_given, open_data
from lit_loaders.cli.opening import whole_catalog
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.labels.targets import TargetKind
from lit_loaders.sources.samples import ConcatSource, SourceSubset


def predicted_data(arguments: argparse.Namespace, state: Mapping[str, Any]) -> tuple[ImageDataModule, str | None]:
    """A DataModule that has the samples as its predict split, and their own split if the data has several."""
    data, refusal = open_data(arguments, state, "predict"), None
    data.classes = data.classes if is_given(arguments, "classes") else state["classes"]
    try:
        if arguments.split is None and data.loader_engine.refresh().catalog.given("predict"):
            return data, None
    except DataError as error:
        refusal = error
    whole = open_data(arguments, state, "root")
    try:
        catalog = whole_catalog(whole)
        present = [split for split in SPLITS if catalog.given(split)]
    except DataError as error:
        raise refusal or error from None
    split = arguments.split or next((one for one in ("predict", "test") if one in present), None)
    if split not in present:
        if refusal and len(present) < 2:
            raise refusal
        raise DataError(f"The data has the split(s) {listing(present)}. Choose one with --split.")
    data.root, data.predict = None, Opened(ConcatSource(_parts(catalog, split)))
    return data, split


def true_labels(data: ImageDataModule, classes: list[str]) -> list[list[str]]:
    """Those of each sample's classes that are among the model's `classes`. The list is empty if no sample has any."""
    catalog, known = data.loader_engine.snapshot.catalog, set(classes)
    labels = [names for part in _parts(catalog, "predict") for names in _labels(part, data.classes)]
    if not any(map(known.intersection, labels)):
        samples, found = catalog.samples("predict")[0], _labels_in_download(data)
        labels = [found.get(samples.name(index), []) for index in range(len(samples) if found else 0)]
    labels = [[name for name in names if name in known] for names in labels]
    return labels if any(labels) else []


def _parts(catalog: Catalog, split: str) -> list[SourceSubset]:
    return [part for one in catalog.given(split) if isinstance(one, list) for part in one]


def _labels(part: SourceSubset, numbered: list[str]) -> list[list[str]]:
    """The names of each sample's classes. Bare numbers count the `numbered` classes, unless they may be anything."""
    targets, names = part.source_targets, part.source_classes or numbered
    is_placeholder = "submi" in Path(part.origin).name.lower()  # a competition's example of a submission
    is_doubtful = not part.source_classes and (part.traits.labels_are_guessed or is_placeholder)
    if not is_doubtful:
        if targets.kind is TargetKind.MULTI_LABEL and targets.width <= len(names):
            return [[names[one] for one in np.flatnonzero(targets.rows[row] >= 0.5)] for row in range(len(part))]
        if targets.kind is TargetKind.CLASSES and targets.array.max() < len(names):
            return [[names[one]] if one >= 0 else [] for one in targets.array.tolist()]
    return [[] for _ in range(len(part))]


def _labels_in_download(data: ImageDataModule) -> dict[str, list[str]]:
    """The labels that a folder's tables give its files. To predict, the folder is read without those."""
    if not (isinstance(data.predict, str) and Path(data.predict).is_dir()):
        return {}
    with contextlib.suppress(ValueError, OSError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        download = ImageDataModule(data.predict, decode=data.decode)
        catalog = whole_catalog(download)
        samples = ConcatSource([part for split in SPLITS[:3] for part in _parts(catalog, split)])
        labels = (names for part in samples.parts for names in _labels(part, data.classes))
        return {samples.name(index): names for index, names in enumerate(labels)}
    return {}
