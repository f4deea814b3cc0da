"""Classifies images with the reference model, and writes the predictions as a CSV table."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_loaders._base.errors import UsageError
from lit_loaders.classifier.inference.predicted_data import true_labels
from lit_loaders.classifier.inference.runner import Inference
from lit_loaders.classifier.module import Classifier
from lit_loaders.classifier.reporting import Reporting
from lit_loaders.classifier.scores import MULTI_LABEL_THRESHOLD
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.loading import advice

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
# The true label follows the columns file, class and confidence.
_LABEL_POSITION = 3


@dataclass(frozen=True)
class PredictionColumns:
    """The table's columns that come from the model: `class`, `confidence`, and those that the user asked for.

    Attributes:
        classes: The model's class names.
        multi_label: Whether `class` lists all classes that apply, instead of the likeliest.
        top_k: The number of likeliest classes to give.
        has_probabilities: Whether each class has a column with its probability.
    """

    classes: list[str]
    multi_label: bool
    top_k: int
    has_probabilities: bool

    @property
    def ranks(self) -> range:
        """The ranks, counted from 1, that get a `class_N` and a `confidence_N` column."""
        last_rank = min(self.top_k, len(self.classes))
        if self.multi_label and self.top_k > 1:
            return range(1, last_rank + 1)
        return range(2, last_rank + 1)  # with one label, the likeliest is in `class` already

    @property
    def names(self) -> list[str]:
        names = ["class", "confidence"]
        for rank in self.ranks:
            names += [f"class_{rank}", f"confidence_{rank}"]
        if self.has_probabilities:
            names += [f"p_{name}" for name in self.classes]
        return names

    def cells(self, batch_probabilities: torch.Tensor, labels: Any) -> Iterator[list[str]]:
        """Yields these columns' cells for each sample of a batch."""
        for probabilities in batch_probabilities.numpy():
            likeliest = np.argsort(-probabilities, kind="stable")[: self.top_k].tolist()
            if self.multi_label:
                predicted = np.flatnonzero(probabilities > MULTI_LABEL_THRESHOLD).tolist()
            else:
                predicted = [likeliest[0]]
            cells = self._class_and_confidence(predicted, probabilities)
            for rank in self.ranks:
                cells += self._class_and_confidence([likeliest[rank - 1]], probabilities)
            if self.has_probabilities:
                cells += [f"{probability:.6g}" for probability in probabilities]
            yield cells

    def _class_and_confidence(self, class_indices: list[int], probabilities: np.ndarray) -> list[str]:
        names = "|".join(self.classes[index] for index in class_indices)
        confidences = "|".join(f"{probabilities[index]:.4f}" for index in class_indices)
        return [_escape_formula(names), confidences]


@dataclass(frozen=True)
class Predictions:
    """The predictions for all samples.

    Attributes:
        columns: The columns that come from the model.
        files: The name of each sample.
        cells: The cells of `columns`, by sample index. A sample that could not be read has none.
        labels: The true classes of each sample. The list is empty if no sample has any.
    """

    columns: PredictionColumns
    files: list[str]
    cells: dict[int, list[str]]
    labels: list[list[str]]

    @property
    def unread_count(self) -> int:
        return len(self.files) - len(self.cells)

    def write_csv(self, path: Path, data_folder: Path) -> None:
        """Writes a row for each sample. Files within `data_folder` are named relative to it."""
        folder_prefix = f"{data_folder}/"
        files = [name.removeprefix(folder_prefix) for name in self.files]
        is_ascii = all(text.isascii() for text in (*files, *self.columns.classes))
        # A byte order mark makes Excel read the names as UTF-8. Without such names, the file stays plain.
        encoding = "utf-8" if is_ascii else "utf-8-sig"
        with path.open("w", newline="", encoding=encoding, errors="backslashreplace") as file:
            csv.writer(file).writerows(self._rows(files))

    def _rows(self, files: list[str]) -> Iterator[list[str]]:
        header = ["file", *self.columns.names]
        if self.labels:
            header.insert(_LABEL_POSITION, "label")
        yield header
        blank_cells = [""] * len(self.columns.names)
        for index, name in enumerate(files):
            row = [_escape_formula(name), *self.cells.get(index, blank_cells)]
            if self.labels:
                row.insert(_LABEL_POSITION, _escape_formula("|".join(self.labels[index])))
            yield row


def predict(
    model: Classifier, data: ImageDataModule, columns: PredictionColumns, devices: int, reporting: Reporting
) -> Predictions | None:
    """Runs a model over the data's predict split. Returns the predictions on rank 0, and None on the other ranks."""
    engine = data.loader_engine
    engine.notifier.mute(advice.FEWER_SAMPLES_THAN_RANKS)  # each sample's result is kept only once
    loader = data.predict_dataloader()  # bad data is reported here, before further ranks are started
    if isinstance(loader, list):
        raise UsageError("predict takes one set of data. To join several, pass them as a list.")
    samples = engine.snapshot.catalog.samples("predict")[0]
    inference = Inference(devices, columns.cells, reporting)
    cells = inference.run(model, loader)
    if not inference.is_first_rank:
        return None
    files = [samples.name(index) for index in range(len(samples))]
    return Predictions(columns, files, cells, true_labels(data, model.classes))


def _escape_formula(text: str) -> str:
    """Puts a quote before a text that a spreadsheet would otherwise run as a formula."""
    if text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS):
        return f"'{text}"
    return text
