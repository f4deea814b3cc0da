"""Chooses the samples that `lit-loaders evaluate` scores, and says whether the model was trained on them."""

import contextlib
import copy
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lit_loaders.catalog.catalog import Catalog, Opened
from lit_loaders.cli import opening
from lit_loaders.datamodules.image import ImageDataModule, builder_of
from lit_loaders.errors import DataError
from lit_loaders.sources.base import UNLABELLED
from lit_loaders.sources.samples import ConcatSource

_HOLD_OUT = ("valid_fraction", "split_seed", "fold", "num_folds", "groups", "select")
_PREPROCESSING = ("eval_transform", "image_size", "normalize", "mean", "std", "decode")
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


def scored_data(data: ImageDataModule, state: Mapping[str, Any], split: str | None) -> ScoredData:
    saved = (state.get("arguments") or {}).get("arguments", {})
    settings = {name: saved[name][1] for name in _HOLD_OUT if name in saved and saved[name][0] == "plain"}
    chosen = (data.select or {}).get("classes") or (settings.get("select") or {}).get("classes")
    data.classes, data.select = (None, {"classes": chosen}) if chosen else (state["classes"], None)
    catalog = opening.whole_catalog(data)
    split = split or next((one for one in ("test", "valid") if _has_labels(catalog, one)), "train")
    notes = []
    if split == "valid" and not catalog.given("valid"):
        if (trained := _as_in_training(data, settings, state)) is None or trained.held_out is None:
            raise DataError(
                "The data has no valid split, and the checkpoint does not tell which of these samples it held out. "
                "Pass the data that it was trained on, or leave out --split."
            )
        catalog = trained
        notes.append("These are the samples that training held out.")
    elif split == "train" and (trained := _as_in_training(data, settings, state)):
        advice = "" if trained.held_out is None else " To score just the held-out samples, add --split valid."
        notes.append(f"Note: the model was trained on this data, so the scores are too good.{advice}")
    if catalog.held_out is None and not _has_labels(catalog, split):
        what = "has no labels" if catalog.given(split) else "does not exist"
        raise DataError(f"The {split} split {what}. To classify images without labels, use `lit-loaders predict`.")
    samples = ConcatSource([part for one in catalog.samples(split) for part in one.parts])
    if (targets := samples.stored_targets) is not None and targets.ndim == 1:
        if targets.dtype.kind not in "iu":
            raise DataError("The labels are not classes. If they name classes, pass the table with as_names=True.")
        if unlabelled := int(np.sum(targets == UNLABELLED)):
            notes.append(f"{unlabelled:,} sample(s) have no label, and are not scored.")
            samples = samples.select(np.asarray(targets != UNLABELLED))
    valid: Any = Opened(samples)
    arguments = {name: getattr(data, name) for name in (*_PREPROCESSING, *_LOADING, "eval_batch_size")}
    scored = ImageDataModule(valid=valid, classes=state["classes"], **arguments)
    title = split if split != "train" or any(map(catalog.given, ("valid", "test"))) else "all"
    return ScoredData(scored, split, "\n".join([title + scored.describe().removeprefix("valid"), *notes]))


def _has_labels(catalog: Catalog, split: str) -> bool:
    """A Dataset may have labels that only its items show."""
    parts = [part for data in catalog.given(split) if isinstance(data, list) for part in data]
    return not all(part.has_no_labels for part in parts) and not all(
        part.has_no_labels for samples in catalog.samples(split) for part in samples.parts
    )


def _as_in_training(data: ImageDataModule, settings: Mapping[str, Any], state: Mapping[str, Any]) -> Catalog | None:
    """The data under the checkpoint's hold-out, if that gives the very samples that the model was trained on."""
    other = copy.copy(data)
    with contextlib.suppress(ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, value in settings.items():
            setattr(other, name, value)
        builder_of(other).use_fingerprint(fingerprint := (state["train"] or {}).get("fingerprint", ""))
        catalog = builder_of(other).refresh().catalog
        if [samples.fingerprint for samples in catalog.samples("train")] == [fingerprint]:
            catalog.sets("valid")  # while the hooks' owner is alive
            return catalog
    return None
