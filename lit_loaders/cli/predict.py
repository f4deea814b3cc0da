"""`lit-loaders predict`: classifies images with a checkpoint of `lit-loaders train`."""

import argparse
import csv
import pickle
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import BasePredictionWriter

from lit_loaders.cli.classifier import Classifier
from lit_loaders.cli.job import EndsCleanly
from lit_loaders.datamodules.checkpoints import find_state, preprocessing_arguments
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.errors import printable
from lit_loaders.loading.environment import is_distributed
from lit_loaders.loading.state import check_version

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class _Collector(BasePredictionWriter):
    """A callback that keeps each sample's classes and confidences, by its index."""

    def __init__(self, multi_label: bool) -> None:
        super().__init__("batch")
        self._multi_label = multi_label
        self.found: dict[int, list[tuple[int, float]]] = {}

    def write_on_batch_end(self, trainer: Any, pl_module: Any, prediction: Any, batch_indices: Any, *_: Any) -> None:
        for index, scores in zip(batch_indices, prediction.cpu(), strict=True):
            numbers = (scores > 0.5).nonzero()[:, 0].tolist() if self._multi_label else [int(scores.argmax())]
            self.found[index] = [(number, float(scores[number])) for number in numbers]

    def gathered(self) -> dict[int, list[tuple[int, float]]]:
        if not is_distributed():
            return self.found
        shares: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(shares, self.found)
        return {index: found for share in shares for index, found in share.items()}


def as_text_cell(text: str) -> str:
    """The text, with a leading quote where a spreadsheet would otherwise run it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS) else text


def run(arguments: argparse.Namespace) -> int:
    model, state = _load(arguments.checkpoint)
    out, classes = Path(arguments.out), state["classes"]
    out.parent.mkdir(parents=True, exist_ok=True)
    data = ImageDataModule(
        predict=arguments.data,
        classes=classes,
        batch_size=arguments.batch_size,
        num_workers="auto" if arguments.workers is None else arguments.workers,
        on_error="skip" if arguments.skip_bad else "raise",
        **preprocessing_arguments(state["preprocessing"]),
    )
    data.setup("predict")  # bad data is reported before further ranks are started
    collector = _Collector(model.hparams["multi_label"])
    trainer = Trainer(
        devices=arguments.devices, logger=False, enable_checkpointing=False, callbacks=[EndsCleanly(False), collector]
    )
    trainer.predict(model, datamodule=data, return_predictions=False)
    names = data.sample_names("predict")
    found = collector.gathered()
    if trainer.is_global_zero:
        prefix = f"{Path(arguments.data).absolute()}/"
        # The mark makes Excel read the names as UTF-8; without such names, the file stays plain.
        encoding = "utf-8" if all(text.isascii() for text in (*names, *classes)) else "utf-8-sig"
        with out.open("w", newline="", encoding=encoding, errors="backslashreplace") as file:
            table = csv.writer(file)
            table.writerow(["file", "class", "confidence"])
            for index, name in enumerate(names):
                labels = "|".join(classes[number] for number, _ in found.get(index, []))
                confidences = "|".join(f"{confidence:.4f}" for _, confidence in found.get(index, []))
                table.writerow([as_text_cell(name.removeprefix(prefix)), as_text_cell(labels), confidences])
        unread = f" {len(names) - len(found)} could not be read, and have no class." if len(found) < len(names) else ""
        print(printable(f"Wrote {len(names)} rows to {out}.{unread}"))
    return 0


def _load(path: str) -> tuple[Classifier, dict[str, Any]]:
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        state = find_state(checkpoint)
        if state is None:
            raise KeyError("the DataModule's state")
        model = Classifier(**{**checkpoint["hyper_parameters"], "pretrained": False})
        model.load_state_dict(checkpoint["state_dict"])
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, TypeError) as error:
        raise ValueError(
            f"{path} is not a whole checkpoint of `lit-loaders train` ({type(error).__name__}). "
            "For a model of your own, call Trainer.predict from Python."
        ) from error
    check_version(state)
    return model, state
