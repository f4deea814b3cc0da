"""Reads from the data's labels which task the reference model has to learn."""

from typing import Any

import numpy as np

from lit_loaders._base.errors import UsageError
from lit_loaders.classifier.batch_labels import SOFT_LABEL_TOLERANCE
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.labels.targets import TargetKind, Targets


def check_batch_form(data: ImageDataModule) -> None:
    if data.batch_keys:
        raise UsageError("The model of `lit-loaders train` takes (images, labels), so data.batch_keys cannot be set.")


def model_arguments(data: ImageDataModule) -> dict[str, Any]:
    """The arguments of the Classifier that follow from the data. Raises if the labels are not classes."""
    for targets in _targets_of_sets(data, "train"):
        if targets.kind in (TargetKind.HEADS, TargetKind.FLOATS):
            raise UsageError(
                "The labels are fractions or several columns, and the model of `lit-loaders train` takes classes. "
                "Choose a column with data=manifest data.train.label=NAME, add data.train.as_names=true if its values "
                "are classes, or train a model of your own from Python."
            )
    arguments: dict[str, Any] = {"num_classes": data.num_classes, "multi_label": is_multi_label(data)}
    channels = data.loader_engine.snapshot.config.decode.channels
    if channels not in (1, 3):  # the model expands grey images to RGB
        arguments["channels"] = channels
    return arguments


def is_multi_label(data: ImageDataModule) -> bool:
    """Whether a training sample can have several classes. Rows that all sum to 1 are soft labels of one class."""
    for targets in _targets_of_sets(data, "train"):
        if targets.kind is TargetKind.MULTI_LABEL:
            row_sums = targets.rows.sum(axis=1)
            if not np.allclose(row_sums, 1, atol=SOFT_LABEL_TOLERANCE):
                return True
    return False


def has_labelled_test_split(data: ImageDataModule) -> bool:
    try:
        test_targets = _targets_of_sets(data, "test")
    except (ValueError, OSError):  # there was a warning when training started
        return False
    return any(targets.kind is TargetKind.MULTI_LABEL or targets.used_classes() for targets in test_targets)


def _targets_of_sets(data: ImageDataModule, split: str) -> list[Targets]:
    catalog = data.loader_engine.refresh().catalog
    return [samples.stored_targets for samples in catalog.samples(split)]
