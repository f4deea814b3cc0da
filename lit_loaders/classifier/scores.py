"""A classifier's results on labelled samples: its metrics, which classes it confuses, and its surest mistakes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torchmetrics.functional import classification

from lit_loaders._base.errors import DataError


class Mistake(NamedTuple):
    """A sample that the model got wrong, by its place among the results, and what to say of it."""

    row: int
    caption: list[str]


class Scores(ABC):
    """The results of all samples. A subclass is made from the `summary` of each, in the order of the data."""

    classes: list[str]

    @staticmethod
    @abstractmethod
    def summary(probabilities: torch.Tensor, labels: torch.Tensor) -> Iterator[Any]:
        """What has to be kept of each sample of a batch."""

    @abstractmethod
    def metrics(self) -> dict[str, Any]:
        """The overall figures, and those of each class under "classes". One that is not defined is None."""

    @abstractmethod
    def confusion(self) -> Counter[tuple[int, int]]:
        """The number of samples for each pair of a true class and a predicted one."""

    @abstractmethod
    def mistakes(self, count: int) -> list[Mistake]:
        """The mistakes that the model was surest of, the surest first."""

    def _by_class(self, stats: torch.Tensor) -> dict[str, dict[str, Any]]:
        """`stats` has torchmetrics' row for each class."""
        return {
            name: {
                "samples": support,
                "precision": _share(hits, hits + false_alarms),
                "recall": _share(hits, support),
                "f1": _share(2 * hits, 2 * hits + false_alarms + misses),
            }
            for name, (hits, false_alarms, _, misses, support) in zip(self.classes, stats.tolist(), strict=True)
        }


class SingleLabelScores(Scores):
    """The results where each sample has one class. Only the five likeliest are kept, so many classes cost no memory."""

    def __init__(self, summaries: Sequence[Any], classes: list[str]) -> None:
        self.classes = classes
        self._labels, self._top, self._confidence = (torch.tensor(column) for column in zip(*summaries, strict=True))
        self._predicted = self._top[:, 0]

    @staticmethod
    def summary(probabilities: torch.Tensor, labels: torch.Tensor) -> Iterator[Any]:
        if labels.ndim == 2:
            if not torch.allclose(labels.sum(1), torch.tensor(1.0), atol=0.02):
                raise DataError("The samples have several labels, and the model was trained to give one.")
            labels = labels.argmax(1)
        ranked = probabilities.sort(dim=1, descending=True, stable=True)
        return zip(labels.tolist(), ranked.indices[:, :5].tolist(), ranked.values[:, 0].tolist(), strict=True)

    def metrics(self) -> dict[str, Any]:
        # torchmetrics counts in a square matrix, so it gets only the classes that occur.
        present, (predicted, labels) = torch.stack([self._predicted, self._labels]).unique(return_inverse=True)
        stats = torch.zeros(len(self.classes), 5, dtype=torch.int64)
        counted = classification.multiclass_stat_scores(predicted, labels, max(2, len(present)), average=None)
        stats[present] = counted[: len(present)]
        classes = self._by_class(stats)
        return {
            "samples": len(labels),
            "accuracy": int(stats[:, 0].sum()) / len(labels),
            "top5_accuracy": int((self._top == self._labels[:, None]).sum()) / len(labels),
            "balanced_accuracy": _mean([one["recall"] for one in classes.values()]),
            "classes": classes,
        }

    def confusion(self) -> Counter[tuple[int, int]]:
        return Counter(zip(self._labels.tolist(), self._predicted.tolist(), strict=True))

    def mistakes(self, count: int) -> list[Mistake]:
        sureness = torch.where(self._predicted != self._labels, self._confidence, 0)
        return [
            Mistake(
                row,
                [
                    f"true: {self.classes[self._labels[row]]}",
                    f"predicted ({self._confidence[row]:.0%}): {self.classes[self._predicted[row]]}",
                ],
            )
            for row in _surest(sureness, count)
        ]


class MultiLabelScores(Scores):
    """The results where each class is scored alone. A class is predicted where its probability is above a half."""

    def __init__(self, summaries: Sequence[Any], classes: list[str]) -> None:
        self.classes = classes
        self._labels, self._scores = (torch.from_numpy(np.stack(column)) for column in zip(*summaries, strict=True))
        self._predicted = self._scores > 0.5

    @staticmethod
    def summary(probabilities: torch.Tensor, labels: torch.Tensor) -> Iterator[Any]:
        applies = labels > 0.5 if labels.ndim == 2 else labels[:, None] == torch.arange(probabilities.shape[1])
        return zip(applies.numpy(), probabilities.numpy(), strict=True)

    def metrics(self) -> dict[str, Any]:
        columns = list(zip(self._scores.T, self._labels.T.long(), strict=True))
        classes = self._by_class(torch.stack([classification.binary_stat_scores(*column) for column in columns]))
        for figures, column in zip(classes.values(), columns, strict=True):
            precision = float(classification.binary_average_precision(*column)) if figures["samples"] else None
            figures["average_precision"] = precision
        right = self._predicted == self._labels
        return {
            "samples": len(right),
            "mean_average_precision": _mean([one["average_precision"] for one in classes.values()]),
            "accuracy": int(right.sum()) / right.numel(),
            "exact_match": int(right.all(1).sum()) / len(right),
            "classes": classes,
        }

    def confusion(self) -> Counter[tuple[int, int]]:
        """Each of a sample's true classes is paired with itself if it was found, and with every false alarm."""
        counts: Counter[tuple[int, int]] = Counter()
        for labels, predicted in zip(self._labels.numpy(), self._predicted.numpy(), strict=True):
            false_alarms = np.flatnonzero(predicted & ~labels).tolist()
            for true in np.flatnonzero(labels).tolist():
                counts.update((true, other) for other in false_alarms + ([true] if predicted[true] else []))
        return counts

    def mistakes(self, count: int) -> list[Mistake]:
        errors = torch.where(self._predicted != self._labels, (self._scores - self._labels.float()).abs(), 0)
        (sureness, worst), found = errors.max(1), []
        for row in _surest(sureness, count):
            true = ", ".join(self.classes[number] for number in self._labels[row].nonzero()[:, 0]) or "(none)"
            verb = "missed" if self._labels[row, worst[row]] else "predicted"
            said = f"{verb} ({self._scores[row, worst[row]]:.0%}): {self.classes[worst[row]]}"
            found.append(Mistake(row, [f"true: {true}", said]))
        return found


def _surest(sureness: torch.Tensor, count: int) -> list[int]:
    return [row for row in sureness.argsort(descending=True, stable=True)[:count].tolist() if sureness[row] > 0]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
