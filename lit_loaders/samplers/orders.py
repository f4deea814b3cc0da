"""The global order of a training epoch: shuffled, sequential or weighted."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError
from lit_loaders._base.seeding import generator
from lit_loaders._base.serialization import savable
from lit_loaders.samplers.plan import Indices

_CHUNK = 1 << 18


@savable
@dataclass(frozen=True, eq=False)
class Sampling:
    """How training samples are drawn.

    `balanced`, `weights` and `source_weights` draw with replacement, and multiply where several are given.

    Args:
        shuffle: False keeps the source's order.
        balanced: Whether every class is drawn equally often.
        weights: A weight for each training sample, counted before any hold-out.
        source_weights: The share of an epoch for each concatenated source.
        samples_per_epoch: The length of an epoch. By default it is the number of samples.
        repeats: How many times in a row each drawn sample appears. Each copy is augmented differently.
        per_class: Each rank's batch holds this many samples of each class that is in it, as metric learning needs.
            A class is drawn in step with its size, or with `balanced` as often as any other.
    """

    shuffle: bool = True
    balanced: bool = False
    weights: Sequence[float] | npt.NDArray[Any] | torch.Tensor | None = None
    source_weights: Sequence[float] | None = None
    samples_per_epoch: int | None = None
    repeats: int = 1
    per_class: int | None = None

    def __post_init__(self) -> None:
        check_integer("repeats", self.repeats, 1)
        if self.samples_per_epoch is not None:
            check_integer("samples_per_epoch", self.samples_per_epoch, 1)
        if not self.shuffle and (self.balanced or self.weights is not None or self.source_weights is not None):
            raise UsageError("Weighted sampling is random, so it cannot go with shuffle=False.")
        if self.per_class is not None:
            check_integer("per_class", self.per_class, 1)
            others = {"shuffle=False": not self.shuffle, "repeats": self.repeats > 1}
            others |= {"weights": self.weights is not None, "source_weights": self.source_weights is not None}
            if other := next((name for name, is_given in others.items() if is_given), None):
                raise UsageError(f"per_class chooses each batch's samples itself, so it cannot go with {other}.")


class Ordering(ABC):
    """The rule that gives the order of the training samples for each (seed, epoch).

    A `presharded` order is one rank's alone. One that `is_users` comes from a user's object, which may change. One
    that is dealt `in_runs` gives each rank neighbouring samples. One that makes its batches of classes has `classes`.
    """

    presharded = False
    is_users = False
    in_runs = False
    classes: Indices | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def draw(self, seed: int, epoch: int) -> Indices: ...

    @abstractmethod
    def describe(self) -> str:
        """A text that checkpoints store, and that a resumed run must match. Its wording must never change."""

    def predict(self, seed: int, epoch: int) -> Indices:
        """The order that `draw` will probably give, without side effects on a user's Sampler."""
        return self.draw(seed, epoch)


class SeededOrdering(Ordering):
    """A shuffled, sequential or weighted order that depends on the seed and the epoch alone."""

    def __init__(self, size: int, sampling: Sampling, weights: npt.NDArray[np.float64] | None = None) -> None:
        self._size = size
        self._sampling = sampling
        self._index_type: Any = np.int32 if size < 2**31 else np.int64
        self._cumulative = None if weights is None else np.cumsum(weights, out=weights)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SeededOrdering) or self.describe() != other.describe():
            return False
        return self._cumulative is None or np.array_equal(self._cumulative, np.asarray(other._cumulative))

    def __len__(self) -> int:
        return int(self._sampling.samples_per_epoch or self._size)

    def describe(self) -> str:
        kind = "shuffled" if self._sampling.shuffle else "sequential"
        if self._cumulative is not None:
            kind = f"weighted (mean {self._cumulative.mean() / self._cumulative[-1]:.9f})"
        return f"{kind}, {len(self)} samples an epoch, {self._sampling.repeats} repeat(s)"

    def draw(self, seed: int, epoch: int) -> Indices:
        repeats = self._sampling.repeats
        count = -(-len(self) // repeats)
        drawn = self._unweighted(seed, epoch, count) if self._cumulative is None else self._weighted(seed, epoch, count)
        return drawn if repeats == 1 else np.repeat(drawn, repeats)[: len(self)]

    def _unweighted(self, seed: int, epoch: int, count: int) -> Indices:
        """Epochs are slices of an endless series of permutations, so short ones still visit every sample."""
        first, last = epoch * count, (epoch + 1) * count
        pieces = []
        for cycle in range(first // self._size, (last - 1) // self._size + 1):
            permutation = np.arange(self._size, dtype=self._index_type)
            if self._sampling.shuffle:
                generator(seed, "order", cycle).shuffle(permutation)
            start = cycle * self._size
            pieces.append(permutation[max(first - start, 0) : last - start])
        return pieces[0] if count == self._size else np.concatenate(pieces)

    def _weighted(self, seed: int, epoch: int, count: int) -> Indices:
        """One draw from each equal slice of the weight: truer to it than free draws, and searched in order."""
        assert self._cumulative is not None
        random, total = generator(seed, "weighted", epoch), self._cumulative[-1]
        drawn = np.empty(count, self._index_type)
        for start in range(0, count, _CHUNK):
            slices = np.arange(start, min(start + _CHUNK, count))
            points = np.minimum((slices + random.random_sample(len(slices))) * (total / count), np.nextafter(total, 0))
            drawn[start : start + _CHUNK] = np.searchsorted(self._cumulative, points, side="right")
        random.shuffle(drawn)
        return drawn


def checked_weights(name: str, values: Any, count: int, unit: str) -> npt.NDArray[np.float64]:
    weights = np.array(values.detach().cpu().double().numpy() if hasattr(values, "detach") else values, np.float64)
    if weights.shape != (count,):
        raise UsageError(f"{name} has the shape {weights.shape}, but it needs one value for each of {count} {unit}.")
    if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise UsageError(f"{name} must be finite, not negative, and not all zero.")
    return weights
