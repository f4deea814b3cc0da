"""A classifier's results on labelled samples: its metrics, its confusion matrix and its most confident mistakes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torchmetrics.functional import classification

from lit_loaders._base.errors import DataError
from lit_loaders.classifier.batch_labels import SOFT_LABEL_TOLERANCE, are_class_indices

# With several labels, a class applies where its probability or its label is above this.
MULTI_LABEL_THRESHOLD = 0.5
_TOP_K = 5


class Mistake(NamedTuple):
    """A sample that the model got wrong: its position among the summaries, and the lines of its caption."""

    row: int
    caption: list[str]


class _ClassCounts(NamedTuple):
    """One class's row of torchmetrics' `stat_scores`."""

    true_positives: int
    false_positives: int
    true_negatives: int
    false_negatives: int
    support: int


class Scores(ABC):
    """The results of all samples. A subclass is made from each sample's `summary`, in the order of the data."""

    classes: list[str]

    @staticmethod
    @abstractmethod
    def summary(probabilities: torch.Tensor, labels: torch.Tensor) -> Iterator[Any]:
        """Reduces a batch to one small record for each sample, which is enough to compute the scores."""

    @abstractmethod
    def metrics(self) -> dict[str, Any]:
        """The overall metrics, and those of each class under "classes". An undefined metric is None."""

    @abstractmethod
    def confusion(self) -> Counter[tuple[int, int]]:
        """The number of samples for each pair of a true class and a predicted class."""

    @abstractmethod
    def mistakes(self, count: int) -> list[Mistake]:
        """Up to `count` mistakes, with the most confident first."""

    def _metrics_by_class(self, stat_scores: torch.Tensor) -> dict[str, dict[str, Any]]:
        metrics = {}
        for name, row in zip(self.classes, stat_scores.tolist(), strict=True):
            counts = _ClassCounts(*row)
            hits = counts.true_positives
            metrics[name] = {
                "samples": counts.support,
                "precision": _ratio(hits, hits + counts.false_positives),
                "recall": _ratio(hits, counts.support),
                "f1": _ratio(2 * hits, 2 * hits + counts.false_positives + counts.false_negatives),
            }
        return metrics


class SingleLabelScores(Scores):
    """The results where each sample has one class. Only the five likeliest are kept, so many classes cost no memory."""

    def __init__(self, summaries: Sequence[Any], classes: list[str]) -> None:
        labels, top_classes, confidences = zip(*summaries, strict=True)
        self.classes = classes
        self._labels = torch.tensor(labels)
        self._top_classes = torch.tensor(top_classes)
        self._confidences = torch.tensor(confidences)
        self._predicted = self._top_classes[:, 0]

    @staticmethod
    def summary(probabilities: torch.Tensor, labels: torch.Tensor) -> Iterator[Any]:
        """Each sample's label, its likeliest classes, and the probability of the first of those."""
        if not are_class_indices(labels):
            if not torch.allclose(labels.sum(dim=1), torch.tensor(1.0), atol=SOFT_LABEL_TOLERANCE):
                raise DataError("The samples have several labels, and the model was trained to give one.")
            labels = labels.argmax(dim=1)
        ranked = probabilities.sort(dim=1, descending=True, stable=True)
        top_classes = ranked.indices[:, :_TOP_K]
        confidences = ranked.values[:, 0]
        return zip(labels.tolist(), top_classes.tolist(), confidences.tolist(), strict=True)

    def metrics(self) -> dict[str, Any]:
        by_class = self._metrics_by_class(self._stat_scores())
        samples = len(self._labels)
        top1_hits = int((self._predicted == self._labels).sum())
        top5_hits = int((self._top_classes == self._labels[:, None]).sum())
        return {
            "samples": samples,
            "accuracy": top1_hits / samples,
            "top5_accuracy": top5_hits / samples,
            "balanced_accuracy": _mean_over_classes(by_class, "recall"),
            "classes": by_class,
        }

    def confusion(self) -> Counter[tuple[int, int]]:
        return Counter(zip(self._labels.tolist(), self._predicted.tolist(), strict=True))

    def mistakes(self, count: int) -> list[Mistake]:
        wrong_confidences = torch.where(self._predicted != self._labels, self._confidences, 0)
        mistakes = []
        for row in _largest_positive_rows(wrong_confidences, count):
            true_name = self.classes[self._labels[row]]
            predicted_name = self.classes[self._predicted[row]]
            caption = [f"true: {true_name}", f"predicted ({self._confidences[row]:.0%}): {predicted_name}"]
            mistakes.append(Mistake(row, caption))
        return mistakes

    def _stat_scores(self) -> torch.Tensor:
        """A row of _ClassCounts for each class."""
        # torchmetrics counts in a square matrix, so it gets only the classes that occur.
        occurring, renumbered = torch.stack([self._predicted, self._labels]).unique(return_inverse=True)
        predicted, labels = renumbered
        counted = classification.multiclass_stat_scores(predicted, labels, max(2, len(occurring)), average=None)
        stat_scores = torch.zeros(len(self.classes), len(_ClassCounts._fields), dtype=torch.int64)
        stat_scores[occurring] = counted[: len(occurring)]
        return stat_scores


class MultiLabelScores(Scores):
    """The results where each class is scored on its own. A class is predicted where its probability is above a half."""

    def __init__(self, summaries: Sequence[Any], classes: list[str]) -> None:
        labels, probabilities = zip(*summaries, strict=True)
        self.classes = classes
        self._labels = torch.from_numpy(np.stack(labels))
        self._probabilities = torch.from_numpy(np.stack(probabilities))
        self._predicted = self._probabilities > MULTI_LABEL_THRESHOLD

    @staticmethod
    def summary(probabilities: torch.Tensor, labels: torch.Tensor) -> Iterator[Any]:
        """Each sample's labels as a row of booleans, and its row of probabilities."""
        if are_class_indices(labels):
            multi_hot = labels[:, None] == torch.arange(probabilities.shape[1])
        else:
            multi_hot = labels > MULTI_LABEL_THRESHOLD
        return zip(multi_hot.numpy(), probabilities.numpy(), strict=True)

    def metrics(self) -> dict[str, Any]:
        by_class = self._class_metrics_with_average_precision()
        is_correct = self._predicted == self._labels
        samples = len(is_correct)
        return {
            "samples": samples,
            "mean_average_precision": _mean_over_classes(by_class, "average_precision"),
            "accuracy": int(is_correct.sum()) / is_correct.numel(),
            "exact_match": int(is_correct.all(dim=1).sum()) / samples,
            "classes": by_class,
        }

    def confusion(self) -> Counter[tuple[int, int]]:
        """Pairs each true class of a sample with every false positive, and with itself if it was predicted."""
        counts: Counter[tuple[int, int]] = Counter()
        for labels, predicted in zip(self._labels.numpy(), self._predicted.numpy(), strict=True):
            false_positives = np.flatnonzero(predicted & ~labels).tolist()
            for true_class in np.flatnonzero(labels).tolist():
                for false_positive in false_positives:
                    counts[true_class, false_positive] += 1
                if predicted[true_class]:
                    counts[true_class, true_class] += 1
        return counts

    def mistakes(self, count: int) -> list[Mistake]:
        distances = (self._probabilities - self._labels.float()).abs()
        errors = torch.where(self._predicted != self._labels, distances, 0)
        worst = errors.max(dim=1)
        rows = _largest_positive_rows(worst.values, count)
        return [Mistake(row, self._caption(row, int(worst.indices[row]))) for row in rows]

    def _class_metrics_with_average_precision(self) -> dict[str, dict[str, Any]]:
        columns = list(zip(self._probabilities.T, self._labels.T.long(), strict=True))
        stat_scores = [classification.binary_stat_scores(probabilities, labels) for probabilities, labels in columns]
        by_class = self._metrics_by_class(torch.stack(stat_scores))
        for metrics, (probabilities, labels) in zip(by_class.values(), columns, strict=True):
            if metrics["samples"]:
                metrics["average_precision"] = float(classification.binary_average_precision(probabilities, labels))
            else:
                metrics["average_precision"] = None
        return by_class

    def _caption(self, row: int, worst_class: int) -> list[str]:
        labels = self._labels[row]
        true_names = [self.classes[class_index] for class_index in labels.nonzero().flatten()]
        verb = "missed" if labels[worst_class] else "predicted"
        probability = self._probabilities[row, worst_class]
        return [
            f"true: {', '.join(true_names) or '(none)'}",
            f"{verb} ({probability:.0%}): {self.classes[worst_class]}",
        ]


def _largest_positive_rows(values: torch.Tensor, count: int) -> list[int]:
    """The positions of up to `count` values above 0, with the largest first."""
    largest_first = values.argsort(descending=True, stable=True)[:count]
    return [row for row in largest_first.tolist() if values[row] > 0]


def _ratio(numerator: int, denominator: int) -> float | None:
    if not denominator:
        return None
    return numerator / denominator


def _mean_over_classes(by_class: dict[str, dict[str, Any]], name: str) -> float | None:
    """The mean of one metric over the classes for which it is defined."""
    values: list[float] = [metrics[name] for metrics in by_class.values() if metrics[name] is not None]
    if not values:
        return None
    return sum(values) / len(values)
