"""The global order of a training epoch: shuffled, sequential or weighted."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from lit_loaders.errors import check_integer
from lit_loaders.samplers.plan import Indices
from lit_loaders.seeding import generator

_CHUNK = 1 << 18


@dataclass(frozen=True, eq=False)
class Sampling:
    """How training samples are drawn.

    `balanced`, `weights` (one per sample) and `source_weights` (the share of each concatenated source) draw with
    replacement, and multiply. `repeats` puts each drawn sample in that many neighbouring places.
    """

    shuffle: bool = True
    balanced: bool = False
    weights: Any = None
    source_weights: Sequence[float] | None = None
    samples_per_epoch: int | None = None
    repeats: int = 1

    def __post_init__(self) -> None:
        check_integer("repeats", self.repeats, 1)
        if self.samples_per_epoch is not None:
            check_integer("samples_per_epoch", self.samples_per_epoch, 1)
        if not self.shuffle and (self.balanced or self.weights is not None or self.source_weights is not None):
            raise ValueError("Weighted sampling is random, so it cannot go with shuffle=False.")


class Ordering(ABC):
    """An order for each (seed, epoch)."""

    presharded = False
    foreign = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def draw(self, seed: int, epoch: int) -> Indices: ...

    @abstractmethod
    def describe(self) -> str:
        """What a resumed run must share with the saved one."""

    def guess(self, seed: int, epoch: int) -> Indices:
        """Like `draw`, for an epoch that has not started."""
        return self.draw(seed, epoch)


class DrawnOrdering(Ordering):
    def __init__(self, size: int, sampling: Sampling, weights: npt.NDArray[np.float64] | None = None) -> None:
        self._size = size
        self._sampling = sampling
        self._index_type: Any = np.int32 if size < 2**31 else np.int64
        self._cumulative = None if weights is None else np.cumsum(weights, out=weights)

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
        for lap in range(first // self._size, (last - 1) // self._size + 1):
            permutation = np.arange(self._size, dtype=self._index_type)
            if self._sampling.shuffle:
                generator(seed, "order", lap).shuffle(permutation)
            start = lap * self._size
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
        raise ValueError(f"{name} has the shape {weights.shape}, but it needs one value for each of {count} {unit}.")
    if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise ValueError(f"{name} must be finite, not negative, and not all zero.")
    return weights
