"""`lit-loaders predict`: classifies images with a checkpoint of `lit-loaders train`."""

import argparse
import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError
from lit_loaders._base.text import printable
from lit_loaders.classifier.loading import read_classifier
from lit_loaders.cli.inference import Inference
from lit_loaders.cli.output import quiet_lightning
from lit_loaders.cli.predicted_data import predicted_data, true_labels
from lit_loaders.sources.samples import ConcatSource

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class _Columns:
    """The columns that come from the model: `class` and `confidence`, and those that were asked for."""

    classes: list[str]
    multi_label: bool
    top_k: int
    has_probabilities: bool

    @property
    def ranks(self) -> range:
        """The places that get a pair of columns. With one label, the first is in `class` already."""
        return range(1 if self.multi_label and self.top_k > 1 else 2, min(self.top_k, len(self.classes)) + 1)

    @property
    def names(self) -> list[str]:
        ranked = [f"{name}_{rank}" for rank in self.ranks for name in ("class", "confidence")]
        return ["class", "confidence", *ranked, *(f"p_{name}" for name in self.classes if self.has_probabilities)]

    def cells(self, probabilities: torch.Tensor, labels: Any) -> Iterator[list[str]]:
        for scores in probabilities.numpy():
            order = np.argsort(-scores, kind="stable")[: self.top_k].tolist()
            first = np.flatnonzero(scores > 0.5).tolist() if self.multi_label else order[:1]
            cells = []
            for numbers in (first, *([order[rank - 1]] for rank in self.ranks)):
                cells += [_names(numbers, self.classes), "|".join(f"{scores[number]:.4f}" for number in numbers)]
            yield cells + [f"{score:.6g}" for score in (scores if self.has_probabilities else ())]


def as_text_cell(text: str) -> str:
    """The text, with a leading quote where a spreadsheet would otherwise run it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS) else text


@quiet_lightning()
def run(arguments: argparse.Namespace) -> int:
    check_integer("--top-k", arguments.top_k, 1)
    model, state = read_classifier(arguments.checkpoint)
    out, (data, split) = Path(arguments.out), predicted_data(arguments, state)
    out.parent.mkdir(parents=True, exist_ok=True)
    loader = data.predict_dataloader()  # bad data is reported before further ranks are started
    if isinstance(loader, list):
        raise UsageError("predict takes one set of data. To join several, pass them as a list.")
    samples = data.loader_engine.snapshot.catalog.samples("predict")[0]
    columns = _Columns(model.classes, model.hparams["multi_label"], arguments.top_k, arguments.probabilities)
    inference = Inference(arguments.devices, columns.cells)
    found = inference.run(model, loader)
    if inference.is_first_rank:
        labels = [as_text_cell("|".join(names)) for names in true_labels(data, model.classes)]
        _write(out, samples, f"{Path(arguments.data).absolute()}/", columns, found, labels)
        unread = len(samples) - len(found)
        note = f" {unread} could not be read, and have no class." if unread else ""
        print(printable(f"Wrote {len(samples)} rows{f' for the {split} split' if split else ''} to {out}.{note}"))
    return 0


def _write(
    out: Path, samples: ConcatSource, folder: str, columns: _Columns, found: dict[int, list[str]], labels: list[str]
) -> None:
    names = [samples.name(index).removeprefix(folder) for index in range(len(samples))]
    blank = [""] * len(columns.names)
    # The mark makes Excel read the names as UTF-8; without such names, the file stays plain.
    encoding = "utf-8" if all(text.isascii() for text in (*names, *columns.classes)) else "utf-8-sig"
    with out.open("w", newline="", encoding=encoding, errors="backslashreplace") as file:
        table = csv.writer(file)
        table.writerow(["file", *columns.names[:2], *(["label"] if labels else []), *columns.names[2:]])
        for index, name in enumerate(names):
            cells = found.get(index, blank)
            table.writerow([as_text_cell(name), *cells[:2], *labels[index : index + 1], *cells[2:]])


def _names(numbers: list[int], classes: list[str]) -> str:
    return as_text_cell("|".join(classes[number] for number in numbers))
