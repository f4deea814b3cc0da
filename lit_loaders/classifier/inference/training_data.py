"""Recovers from a checkpoint how its training samples were chosen, and recognises those samples."""

import contextlib
import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lit_loaders._base.errors import UsageError
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.classifier.inference.request import DataRequest
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.tools.notices import withhold_warnings

# The DataModule arguments that decide which samples are trained on.
_SAMPLE_ARGUMENTS = ("valid_fraction", "split_seed", "fold", "num_folds", "groups", "select")


@dataclass(frozen=True)
class TrainingData:
    """A checkpoint's record of its training samples.

    Attributes:
        arguments: The DataModule arguments that chose the samples and named their classes, as far as they are known.
        fingerprint: The fingerprint of the samples, or "" if none was saved.
    """

    arguments: Mapping[str, Any]
    fingerprint: str

    @classmethod
    def of(cls, data_state: Mapping[str, Any], request: DataRequest, data: ImageDataModule) -> "TrainingData":
        """Reads a checkpoint's record. Overrides of `data` may repeat a saved argument, or supply an unsaved one."""
        arguments = _saved_arguments(data_state)
        for name in _SAMPLE_ARGUMENTS:
            if not request.overrides(name):
                continue
            value = getattr(data, name)
            if name == "select" and value and value.keys() == {"classes"}:
                continue  # this chooses the classes to score, and says nothing of training
            if arguments.setdefault(name, value) != value:
                raise UsageError(
                    f"Training had data.{name}={arguments[name]}, and evaluate scores either a whole split or the "
                    "samples that training held out. Leave that override out."
                )
        loader_state = data_state["train"] or {}
        return cls(arguments, loader_state.get("fingerprint", ""))

    @property
    def has_selected_classes(self) -> bool:
        """Whether training used only some of the data's classes."""
        select = self.arguments.get("select") or {}
        return bool(select.get("classes"))

    def find_in(self, data: ImageDataModule) -> Catalog | None:
        """A Catalog of `data` under training's hold-out, or None if that does not give the very training samples."""
        catalog = self._matching_catalog(data, self.arguments)
        if catalog is not None:
            return catalog
        # Where training had a valid split of its own, it held nothing out of this data.
        return self._matching_catalog(data, {**self.arguments, "valid_fraction": 0})

    def _matching_catalog(self, data: ImageDataModule, arguments: Mapping[str, Any]) -> Catalog | None:
        trial = copy.copy(data)
        engine = trial.loader_engine
        # Other data may well be refused under these arguments, or give warnings that do not concern the user.
        with contextlib.suppress(ValueError), withhold_warnings(engine.notifier):
            for name, value in arguments.items():
                # A None would undo the numbering by the model's classes, unless training's selection restores that.
                if value is not None or self.has_selected_classes:
                    setattr(trial, name, value)
            engine.use_fingerprint(self.fingerprint)
            catalog = engine.refresh().catalog
            fingerprints = [samples.fingerprint for samples in catalog.samples("train")]
            if fingerprints == [self.fingerprint]:
                catalog.sets("valid")  # the catalog can open a split only while `trial` is alive
                return catalog
        return None


def _saved_arguments(data_state: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that chose the samples and named their classes, where they were saved as plain values."""
    record = data_state.get("arguments") or {}
    stored = record.get("arguments", {})
    arguments = {}
    for name in (*_SAMPLE_ARGUMENTS, "classes"):
        if name in stored:
            form, value = stored[name]
            if form == "plain":
                arguments[name] = value
    return arguments
