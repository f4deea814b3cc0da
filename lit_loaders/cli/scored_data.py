"""Chooses the samples that `lit-loaders evaluate` scores, and says whether the model was trained on them."""

import argparse
import contextlib
import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.text import listing
from lit_loaders.catalog.catalog import Catalog, Opened
from lit_loaders.cli import opening
from lit_loaders.cli.inference import is_given, open_data
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.engine.saved_preprocessing import PREPROCESSING
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.sources.samples import ConcatSource

_HOLD_OUT = ("valid_fraction", "split_seed", "fold", "num_folds", "groups", "select")
_LOADING = (
    "batch_size",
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
    """A DataModule whose valid split is the samples to score, the split that they came from, and a text on them."""

    data: ImageDataModule
    split: str
    description: str


def scored_data(arguments: argparse.Namespace, state: Mapping[str, Any]) -> ScoredData:
    data = open_data(arguments, state, "root")
    settings, named = (
        _training_settings(arguments, data, state),
        data.classes if is_given(arguments, "classes") else None,
    )
    kept = (data.select or {}).get("classes")
    _number_as_model(data, state["classes"], named or settings.get("classes"), bool(kept or _selected(settings)))
    catalog, split, notes = _choose_split(data, arguments.split, settings, state)
    samples = ConcatSource([part for one in catalog.samples(split) for part in one.parts])
    if (targets := samples.stored_targets).kind not in (TargetKind.NONE, TargetKind.MULTI_LABEL):
        if targets.kind is not TargetKind.CLASSES:
            raise DataError("The labels are not classes. If they name classes, pass the table with as_names=True.")
        if unlabelled := targets.count_unlabelled():
            notes.append(f"{unlabelled:,} sample(s) have no label, and are not scored.")
        numbers = [number for number, name in enumerate(state["classes"]) if name in map(str, kept or ())]
        samples = samples.select(np.isin(targets.array, numbers) if kept else targets.array != UNLABELLED)
        given = sum(len(part) for one in catalog.given(split) if isinstance(one, list) for part in one)
        if (others := given - unlabelled - len(samples)) > 0:
            notes.append(f"{others:,} sample(s) are of classes that select leaves out, and are not scored.")
    notes += _notes_on_labels(samples, state, is_named=bool(named or settings.get("classes")))
    valid: Any = Opened(samples)
    passed_on = {name: getattr(data, name) for name in (*PREPROCESSING, *_LOADING, "eval_batch_size")}
    scored = ImageDataModule(valid=valid, classes=state["classes"], **passed_on)
    title = split if split != "train" or any(map(catalog.given, ("valid", "test"))) else "all"
    return ScoredData(scored, split, "\n".join([title + scored.describe().removeprefix("valid"), *notes]))


def _training_settings(
    arguments: argparse.Namespace, data: ImageDataModule, state: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments that chose training's samples. Overrides may repeat them, or give those that were not saved."""
    saved = (state.get("arguments") or {}).get("arguments", {})
    settings = {name: saved[name][1] for name in (*_HOLD_OUT, "classes") if name in saved and saved[name][0] == "plain"}
    for name in (name for name in _HOLD_OUT if is_given(arguments, name)):
        value = getattr(data, name)
        if name == "select" and value and value.keys() == {"classes"}:  # that chooses the classes to score
            continue
        if settings.setdefault(name, value) != value:
            raise UsageError(
                f"Training had data.{name}={settings[name]}, and evaluate scores either a whole split or what training "
                "held out. Leave that override out."
            )
    return settings


def _selected(settings: Mapping[str, Any]) -> Any:
    return (settings.get("select") or {}).get("classes")


def _number_as_model(data: ImageDataModule, classes: list[str], names: list[Any] | None, may_have_others: bool) -> None:
    """Has the data give the model's class numbers. `names` are those of its own numbers, if they are known."""
    data.classes, data.select = names or (None if may_have_others else classes), None
    if not (names or may_have_others):
        return
    own = opening.whole_catalog(data).class_map.names or []
    if not may_have_others and (unknown := [name for name in own if name not in classes]):
        raise DataError(f"The model does not know the class(es) {listing(unknown)}. It has {listing(classes, 10)}.")
    if own != classes:
        data.classes, data.select = list(dict.fromkeys([*own, *classes])), {"classes": classes}


def _choose_split(
    data: ImageDataModule, split: str | None, settings: Mapping[str, Any], state: Mapping[str, Any]
) -> tuple[Catalog, str, list[str]]:
    """The catalog that holds the samples to score, their split in it, and what to say of them."""
    catalog = opening.whole_catalog(data, "the model")
    split = split or next((one for one in ("test", "valid") if _has_labels(catalog, one)), "train")
    if split == "valid" and not catalog.given("valid"):
        if (trained := _as_in_training(data, settings, state)) is None:
            raise DataError(
                "The data has no valid split, and the checkpoint does not tell which of these samples it held out. "
                "Pass the data that it was trained on, with the same data overrides, or leave out --split."
            )
        if trained.held_out is None:
            raise DataError(
                "The data has no valid split, and training held none of it out. Pass other labelled data, or leave out "
                "--split to score the training samples."
            )
        return trained, split, ["These are the samples that training held out."]
    if not _has_labels(catalog, split):
        what = "has no labels" if catalog.given(split) else "does not exist"
        raise DataError(f"The {split} split {what}. To classify images without labels, use `lit-loaders predict`.")
    if split == "train" and (trained := _as_in_training(data, settings, state)):
        advice = "" if trained.held_out is None else " To score just the held-out samples, add --split valid."
        return catalog, split, [f"Note: the model was trained on this data, so the scores are too good.{advice}"]
    return catalog, split, []


def _notes_on_labels(samples: ConcatSource, state: Mapping[str, Any], is_named: bool) -> Iterator[str]:
    """Where the labels may mean something else than those of training."""
    trained, first = list(state.get("label_columns", ())), samples.parts[0]
    if trained and set(trained) <= set(first.traits.columns) and trained != list(first.traits.label_columns):
        yield (
            f"Warning: the model was trained on the column {listing(trained)}, and these labels are from another. "
            "Give the same data overrides as in training, such as data=manifest data.train.label=NAME."
        )
    if not is_named and not first.source_classes and not all(map(str.isdecimal, state["classes"])):
        yield (
            f"Note: the labels are numbers, and are taken to count the model's classes from 0: "
            f"{listing(state['classes'])}. If they count in another order, give that as 'data.classes=[...]'."
        )


def _has_labels(catalog: Catalog, split: str) -> bool:
    """A Dataset may have labels that only its items show."""
    parts = [part for data in catalog.given(split) if isinstance(data, list) for part in data]
    return not all(part.has_no_labels for part in parts) and not all(
        part.has_no_labels for samples in catalog.samples(split) for part in samples.parts
    )


def _as_in_training(data: ImageDataModule, settings: Mapping[str, Any], state: Mapping[str, Any]) -> Catalog | None:
    """The data under the checkpoint's hold-out, if that gives the very samples that the model was trained on."""
    fingerprint = (state["train"] or {}).get("fingerprint", "")
    # Where training had a valid split of its own, it held nothing out of this data.
    for hold_out in ({}, {"valid_fraction": 0}):
        other = copy.copy(data)
        with contextlib.suppress(ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name, value in {**settings, **hold_out}.items():
                if value is not None or _selected(settings):  # else the model's classes stay
                    setattr(other, name, value)
            other.loader_engine.use_fingerprint(fingerprint)
            catalog = other.loader_engine.refresh().catalog
            if [samples.fingerprint for samples in catalog.samples("train")] == [fingerprint]:
                catalog.sets("valid")  # while the hooks' owner is alive
                return catalog
    return None
