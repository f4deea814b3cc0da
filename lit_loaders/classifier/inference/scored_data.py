"""Chooses the samples that `lit-loaders evaluate` scores, and notes whether the model was trained on them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import format_list
from lit_loaders.catalog.catalog import Catalog, OpenedSamples
from lit_loaders.classifier.inference.request import DataRequest, open_for_inference
from lit_loaders.classifier.inference.training_data import TrainingData
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.engine.description import describe
from lit_loaders.engine.saved_preprocessing import PREPROCESSING
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.tools.whole_data import given_parts, loaded_parts, whole_catalog

# The DataModule arguments that decide how samples are loaded, but not which.
_LOADING_ARGUMENTS = (
    "batch_size",
    "eval_batch_size",
    "num_workers",
    "on_error",
    "skip_budget",
    "timeout",
    "cache",
    "pool",
    "storage_options",
    "extras",
)


class ScoredData(NamedTuple):
    """The samples to score.

    Attributes:
        data: A DataModule whose valid split is these samples.
        split: The split of the user's data that they came from.
        description: A text that describes them, and says why any scores may mislead.
    """

    data: ImageDataModule
    split: str
    description: str


class _ChosenSplit(NamedTuple):
    """The catalog that holds the samples to score, their split in it, and notes for the user on that choice."""

    catalog: Catalog
    name: str
    notes: list[str]


def choose_scored_data(request: DataRequest, data_state: Mapping[str, Any]) -> ScoredData:
    """Opens the user's data, and chooses the samples to score. `data_state` is the checkpoint's DataModule state."""
    data = open_for_inference(request, data_state, "root")
    training = TrainingData.of(data_state, request, data)
    model_classes = data_state["classes"]
    user_classes = data.classes if request.overrides("classes") else None
    label_names = user_classes or training.arguments.get("classes")
    selected_classes = (data.select or {}).get("classes")
    allow_unknown = bool(selected_classes) or training.has_selected_classes
    _use_model_numbering(data, model_classes, label_names, allow_unknown_classes=allow_unknown)

    split = _choose_split(data, request.split, training)
    samples, left_out_notes = _scorable_samples(split, model_classes, selected_classes)
    label_notes = _label_notes(samples, data_state, has_label_names=bool(label_names))

    valid: Any = OpenedSamples(samples)
    settings = {name: getattr(data, name) for name in (*PREPROCESSING, *_LOADING_ARGUMENTS)}
    scored = ImageDataModule(valid=valid, classes=model_classes, **settings)
    description = describe(scored.loader_engine.refresh(), titles={"valid": _title(split)})
    lines = [description, *split.notes, *left_out_notes, *label_notes]
    return ScoredData(scored, split.name, "\n".join(lines))


def _use_model_numbering(
    data: ImageDataModule, model_classes: list[str], label_names: list[Any] | None, *, allow_unknown_classes: bool
) -> None:
    """Configures the data so that its labels are the model's class indices.

    Args:
        data: The DataModule to change.
        model_classes: The model's class names, in the order of its outputs.
        label_names: The names of the data's own class indices, if the user or the checkpoint gives them.
        allow_unknown_classes: Whether samples of classes that the model lacks are left out, instead of being refused.
    """
    if not label_names and not allow_unknown_classes:
        data.classes = model_classes
        data.select = None
        return
    data.classes = label_names or None
    data.select = None
    data_classes = whole_catalog(data.loader_engine, data.source).class_map.names or []
    unknown = [name for name in data_classes if name not in model_classes]
    if unknown and not allow_unknown_classes:
        raise DataError(
            f"The model does not know the class(es) {format_list(unknown)}. It has {format_list(model_classes, 10)}."
        )
    if data_classes != model_classes:
        # `select` numbers its classes from 0 in the order given, but each of them has to be among `classes`.
        data.classes = list(dict.fromkeys([*data_classes, *model_classes]))
        data.select = {"classes": model_classes}


def _choose_split(data: ImageDataModule, requested_split: str | None, training: TrainingData) -> _ChosenSplit:
    catalog = whole_catalog(data.loader_engine, data.source, classes_owner="the model")
    split = requested_split or _default_split(catalog)
    if split == "valid" and not catalog.given_sets("valid"):
        return _held_out_split(data, training)
    if not _has_labels(catalog, split):
        problem = "has no labels" if catalog.given_sets(split) else "does not exist"
        raise DataError(f"The {split} split {problem}. To classify images without labels, use `lit-loaders predict`.")

    training_catalog = training.find_in(data) if split == "train" else None
    if training_catalog is None:
        return _ChosenSplit(catalog, split, notes=[])
    note = "Note: the model was trained on this data, so the scores are too good."
    if training_catalog.hold_out_mask is not None:
        note += " To score just the held-out samples, add --split valid."
    return _ChosenSplit(catalog, split, [note])


def _default_split(catalog: Catalog) -> str:
    for split in ("test", "valid"):
        if _has_labels(catalog, split):
            return split
    return "train"


def _held_out_split(data: ImageDataModule, training: TrainingData) -> _ChosenSplit:
    catalog = training.find_in(data)
    if catalog is None:
        raise DataError(
            "The data has no valid split, and the checkpoint does not tell which of these samples it held out. "
            "Pass the data that it was trained on, with the same data overrides, or leave out --split."
        )
    if catalog.hold_out_mask is None:
        raise DataError(
            "The data has no valid split, and training held none of it out. Pass other labelled data, or leave out "
            "--split to score the training samples."
        )
    return _ChosenSplit(catalog, "valid", ["These are the samples that training held out."])


def _has_labels(catalog: Catalog, split: str) -> bool:
    """Whether a split may have labels. Those of a Dataset may show only in its items."""
    if all(part.has_no_labels for part in given_parts(catalog, split)):
        return False
    return not all(part.has_no_labels for part in loaded_parts(catalog, split))


def _scorable_samples(
    split: _ChosenSplit, model_classes: list[str], selected_classes: list[Any] | None
) -> tuple[ConcatSource, list[str]]:
    """The split's samples that have a label of a selected class, and notes on those that were left out."""
    samples = ConcatSource(loaded_parts(split.catalog, split.name))
    targets = samples.stored_targets
    if targets.kind in (TargetKind.NONE, TargetKind.MULTI_LABEL):
        return samples, []
    if targets.kind is not TargetKind.CLASSES:
        raise DataError("The labels are not classes. If they name classes, pass the table with as_names=True.")

    if selected_classes:
        selected_names = {str(name) for name in selected_classes}
        selected_indices = [index for index, name in enumerate(model_classes) if name in selected_names]
        samples = samples.select(np.isin(targets.array, selected_indices))
    else:
        samples = samples.select(targets.array != UNLABELLED)

    notes = []
    unlabelled = targets.count_unlabelled()
    if unlabelled:
        notes.append(f"{unlabelled:,} sample(s) have no label, and are not scored.")
    total = sum(len(part) for part in given_parts(split.catalog, split.name))
    unselected = total - unlabelled - len(samples)
    if unselected > 0:
        notes.append(f"{unselected:,} sample(s) are of classes that select leaves out, and are not scored.")
    return samples, notes


def _label_notes(samples: ConcatSource, data_state: Mapping[str, Any], *, has_label_names: bool) -> list[str]:
    """Notes for the user where the labels may mean something else than they did in training."""
    notes = []
    first_part = samples.parts[0]
    trained_columns = list(data_state.get("label_columns", ()))
    has_trained_columns = bool(trained_columns) and set(trained_columns) <= set(first_part.traits.columns)
    if has_trained_columns and trained_columns != list(first_part.traits.label_columns):
        notes.append(
            f"Warning: the model was trained on the column {format_list(trained_columns)}, and these labels are from "
            "another. Give the same data overrides as in training, such as data=manifest data.train.label=NAME."
        )
    model_classes = data_state["classes"]
    labels_are_numbers = not has_label_names and not first_part.source_classes
    if labels_are_numbers and not all(name.isdecimal() for name in model_classes):
        notes.append(
            "Note: the labels are numbers, and are taken to count the model's classes from 0: "
            f"{format_list(model_classes)}. If they count in another order, give that as 'data.classes=[...]'."
        )
    return notes


def _title(split: _ChosenSplit) -> str:
    """The split's name, or "all" for data that is not split."""
    if split.name != "train" or split.catalog.given_sets("valid") or split.catalog.given_sets("test"):
        return split.name
    return "all"
