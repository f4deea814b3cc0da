"""Scores the reference model on labelled samples, and writes the metrics and two pictures."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from lit_loaders._base.errors import DataError
from lit_loaders.classifier.batch_labels import are_class_indices
from lit_loaders.classifier.inference.runner import Inference
from lit_loaders.classifier.inference.scored_data import ScoredData
from lit_loaders.classifier.module import Classifier
from lit_loaders.classifier.reporting import Reporting
from lit_loaders.classifier.scores import MultiLabelScores, Scores, SingleLabelScores
from lit_loaders.datamodules.image import preview_tiles
from lit_loaders.diagnostics.confusion import draw_confusion
from lit_loaders.diagnostics.pictures import draw_grid
from lit_loaders.labels.targets import UNLABELLED

_MISTAKES_DRAWN = 16


@dataclass(frozen=True)
class EvaluationResult:
    """The outcome of an evaluation.

    Attributes:
        scores: The results of the samples that were read and have a label.
        metrics: The metrics of `scores`.
        sample_indices: The index in the data of each row of `scores`.
        unread: The names of the samples that could not be read.
    """

    scores: Scores
    metrics: dict[str, Any]
    sample_indices: list[int]
    unread: list[str]


class Evaluation:
    """One pass of a model over labelled samples, on some devices.

    Attributes:
        is_first_rank: Whether this process is rank 0, which alone gets the result.
    """

    def __init__(self, model: Classifier, scored: ScoredData, devices: int, reporting: Reporting) -> None:
        self._model = model
        self._scored = scored
        self._scores_class = MultiLabelScores if model.hparams["multi_label"] else SingleLabelScores
        self._loader = scored.data.val_dataloader()
        self._inference = Inference(devices, self._summarize, reporting)
        self.is_first_rank = self._inference.is_first_rank

    def run(self) -> EvaluationResult | None:
        """Runs the model. Returns the result on rank 0, and None on the other ranks."""
        summaries = self._inference.run(self._model, self._loader)
        if not self.is_first_rank:
            return None
        labelled_indices = sorted(index for index, summary in summaries.items() if summary is not None)
        if not labelled_indices:
            raise DataError("No sample has a label. To classify such data, use `lit-loaders predict`.")
        scores = self._scores_class([summaries[index] for index in labelled_indices], self._model.classes)
        names = self._scored.data.sample_names("valid")
        unread = [name for index, name in enumerate(names) if index not in summaries]
        return EvaluationResult(scores, scores.metrics(), labelled_indices, unread)

    def write(self, result: EvaluationResult, checkpoint: str, folder: Path) -> None:
        """Writes metrics.json, confusion.png and mistakes.png to an existing folder."""
        classes = result.scores.classes
        confusion = result.scores.confusion()
        confusion_entries = []
        for (true_class, predicted_class), count in sorted(confusion.items()):
            entry = {"true": classes[true_class], "predicted": classes[predicted_class], "samples": count}
            confusion_entries.append(entry)
        contents = {
            "checkpoint": checkpoint,
            "split": self._scored.split,
            **result.metrics,
            "unread": result.unread,
            "confusion": confusion_entries,
        }
        (folder / "metrics.json").write_text(json.dumps(contents, indent=1) + "\n")

        class_sizes = [metrics["samples"] for metrics in result.metrics["classes"].values()]
        draw_confusion(confusion, classes, class_sizes).save(folder / "confusion.png")
        self._draw_mistakes(result, folder / "mistakes.png")

    def _summarize(self, probabilities: torch.Tensor, labels: torch.Tensor) -> Iterator[Any]:
        """Each sample's summary for the Scores, or None for a sample without a label."""
        labels = labels.cpu()
        if not are_class_indices(labels):
            yield from self._scores_class.summary(probabilities, labels)
            return
        num_classes = len(self._model.classes)
        if ((labels < UNLABELLED) | (labels >= num_classes)).any():
            raise DataError(f"The data has the label {int(labels.max())}, and the model {num_classes} classes.")
        summaries = self._scores_class.summary(probabilities, labels)
        for label, summary in zip(labels.tolist(), summaries, strict=True):
            if label == UNLABELLED:
                yield None
            else:
                yield summary

    def _draw_mistakes(self, result: EvaluationResult, path: Path) -> None:
        mistakes = result.scores.mistakes(_MISTAKES_DRAWN)
        if not mistakes:
            draw_grid([], "There are no mistakes.").save(path)
            return
        indices = [result.sample_indices[mistake.row] for mistake in mistakes]
        views_of_samples = preview_tiles(self._scored.data, "valid", _MISTAKES_DRAWN, indices)
        tiles = []
        for views, mistake in zip(views_of_samples, mistakes, strict=True):
            tiles.append(views[0]._replace(caption=mistake.caption))
        draw_grid(tiles, "The most confident mistakes").save(path)
