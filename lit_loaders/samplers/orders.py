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
from lit_loaders._base.options import Shard
from lit_loaders._base.rounding import divide_up
from lit_loaders._base.seeding import generator
from lit_loaders._base.serialization import savable
from lit_loaders.samplers.plan import Indices

# Weighted samples are drawn this many at a time, which limits the size of the temporary arrays.
_DRAWS_PER_CHUNK = 1 << 18


@savable
@dataclass(frozen=True, eq=False)
class Sampling:
    """How training samples are drawn.

    `balanced`, `weights` and `source_weights` draw with replacement. If several are given, their weights multiply.

    Args:
        shuffle: False keeps the source's order.
        balanced: Whether every class is drawn equally often.
        weights: A weight for each training sample, counted before any hold-out.
        source_weights: The share of an epoch for each concatenated source.
        samples_per_epoch: The length of an epoch. By default it is the number of samples.
        repeats: How many times in a row each drawn sample appears. Each copy is augmented differently.
        per_class: Each rank's batch holds this many samples of each class that is in it, as metric learning needs.
            A class is drawn in proportion to its size, or with `balanced` as often as any other.
        blocks: Shuffles runs of neighbouring samples and then the samples within a window, so that reads are large.
        run_length: With `blocks`, about how many samples a run has. A remote run takes one request.
        window: With `blocks`, the most places by which a sample is moved behind those that follow it in its run.
    """

    shuffle: bool = True
    balanced: bool = False
    weights: Sequence[float] | npt.NDArray[Any] | torch.Tensor | None = None
    source_weights: Sequence[float] | None = None
    samples_per_epoch: int | None = None
    repeats: int = 1
    per_class: int | None = None
    blocks: bool = False
    run_length: int = 64
    window: int = 2048

    def __post_init__(self) -> None:
        check_integer("repeats", self.repeats, 1)
        if self.samples_per_epoch is not None:
            check_integer("samples_per_epoch", self.samples_per_epoch, 1)
        is_weighted = self.balanced or self.weights is not None or self.source_weights is not None
        if is_weighted and not self.shuffle:
            raise UsageError("Weighted sampling is random, so it cannot go with shuffle=False.")
        if self.per_class is not None:
            self._check_per_class()
        check_integer("run_length", self.run_length, 1)
        check_integer("window", self.window, 1)
        if self.blocks and (is_weighted or not self.shuffle or self.repeats > 1 or self.per_class):
            raise UsageError(
                "blocks takes each sample once and at random, so it cannot go with weights, balanced, repeats, "
                "per_class or shuffle=False."
            )
        if not self.blocks and (self.run_length, self.window) != (Sampling.run_length, Sampling.window):
            raise UsageError("run_length and window are the sizes of block sampling. Pass blocks=True too.")

    def _check_per_class(self) -> None:
        check_integer("per_class", self.per_class, 1)
        conflicts = {
            "shuffle=False": not self.shuffle,
            "repeats": self.repeats > 1,
            "weights": self.weights is not None,
            "source_weights": self.source_weights is not None,
        }
        for setting, is_set in conflicts.items():
            if is_set:
                raise UsageError(f"per_class chooses each batch's samples itself, so it cannot go with {setting}.")


class Ordering(ABC):
    """The rule that gives the order of the training samples for each (seed, epoch). Its length is an epoch's.

    Attributes:
        presharded: Whether the order holds the samples of this rank alone, as a DistributedSampler's does.
        is_user_defined: Whether the order comes from a user's Sampler, whose state may change at any time.
        in_runs: Whether neighbouring samples belong together, and so must go to the same rank.
        classes: Each sample's class, if the order makes its batches of a few samples from each of a few classes.
    """

    presharded = False
    is_user_defined = False
    in_runs = False
    classes: Indices | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def draw(self, seed: int, epoch: int) -> Indices:
        """The indices of an epoch's samples, in order."""

    @abstractmethod
    def describe(self) -> str:
        """A text that checkpoints store, and that a resumed run must match. Its wording must never change."""

    def for_shard(self, shard: Shard, drop_last: bool) -> "Ordering":
        """The Ordering that a rank draws from. Only one that deals the samples to the ranks itself needs to know it."""
        return self

    def predict(self, seed: int, epoch: int) -> Indices:
        """The order that `draw` will probably give, without side effects on a user's Sampler."""
        return self.draw(seed, epoch)

    def epoch_set_by_user(self) -> int | None:
        """The epoch of a user's Sampler, if the user's own loop calls its `set_epoch`."""
        return None

    def forget_users_epoch(self) -> None:  # noqa: B027
        """Disregards the user's calls of the Sampler's `set_epoch` so far."""


class SeededOrdering(Ordering):
    """A shuffled, sequential or weighted order of `size` samples, which depends on the seed and the epoch alone.

    To save memory, `weights` is overwritten with its cumulative sum.
    """

    def __init__(self, size: int, sampling: Sampling, weights: npt.NDArray[np.float64] | None = None) -> None:
        self._size = size
        self._sampling = sampling
        self._index_type: Any = np.int32 if size < 2**31 else np.int64
        self._cumulative_weights: npt.NDArray[np.float64] | None = None
        if weights is not None:
            self._cumulative_weights = np.cumsum(weights, out=weights)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SeededOrdering) or self.describe() != other.describe():
            return False
        if self._cumulative_weights is None or other._cumulative_weights is None:
            return True  # the descriptions are equal, so neither has weights
        return np.array_equal(self._cumulative_weights, other._cumulative_weights)

    def __len__(self) -> int:
        return int(self._sampling.samples_per_epoch or self._size)

    def describe(self) -> str:
        cumulative = self._cumulative_weights
        if cumulative is not None:
            checksum = cumulative.mean() / cumulative[-1]
            method = f"weighted (mean {checksum:.9f})"
        elif self._sampling.shuffle:
            method = "shuffled"
        else:
            method = "sequential"
        return f"{method}, {len(self)} samples an epoch, {self._sampling.repeats} repeat(s)"

    def draw(self, seed: int, epoch: int) -> Indices:
        repeats = self._sampling.repeats
        count = divide_up(len(self), repeats)
        if self._cumulative_weights is None:
            drawn = self._draw_unweighted(seed, epoch, count)
        else:
            drawn = self._draw_weighted(seed, epoch, count)
        if repeats == 1:
            return drawn
        return np.repeat(drawn, repeats)[: len(self)]

    def _draw_unweighted(self, seed: int, epoch: int, count: int) -> Indices:
        """Cuts an epoch out of an endless series of permutations, so that short epochs still visit every sample."""
        start = epoch * count
        stop = start + count
        first_cycle = start // self._size
        last_cycle = (stop - 1) // self._size
        pieces = []
        for cycle in range(first_cycle, last_cycle + 1):
            permutation = np.arange(self._size, dtype=self._index_type)
            if self._sampling.shuffle:
                generator(seed, "order", cycle).shuffle(permutation)
            cycle_start = cycle * self._size
            pieces.append(permutation[max(start - cycle_start, 0) : stop - cycle_start])
        if count == self._size:  # the epoch is one whole permutation, which needs no copy
            return pieces[0]
        return np.concatenate(pieces)

    def _draw_weighted(self, seed: int, epoch: int, count: int) -> Indices:
        """Cuts the total weight into `count` equal intervals, draws one sample from each, and shuffles the result.

        That follows the weights more closely than independent draws, and lets the weights be searched in order.
        """
        cumulative = self._cumulative_weights
        assert cumulative is not None
        random = generator(seed, "weighted", epoch)
        total_weight = cumulative[-1]
        interval_weight = total_weight / count
        highest_point = np.nextafter(total_weight, 0)  # rounding must not carry a point past the last sample

        drawn = np.empty(count, self._index_type)
        for start in range(0, count, _DRAWS_PER_CHUNK):
            stop = min(start + _DRAWS_PER_CHUNK, count)
            points = (np.arange(start, stop) + random.random_sample(stop - start)) * interval_weight
            points = np.minimum(points, highest_point)
            drawn[start:stop] = np.searchsorted(cumulative, points, side="right")
        random.shuffle(drawn)
        return drawn


def checked_weights(name: str, values: Any, count: int, unit: str) -> npt.NDArray[np.float64]:
    """Checks the argument `name`, which needs a weight for each of `count` `unit`, and returns it as a new array."""
    if hasattr(values, "detach"):  # a tensor
        values = values.detach().cpu().double().numpy()
    try:
        weights = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be numbers: {error}.") from None
    if weights.shape != (count,):
        raise UsageError(f"{name} has the shape {weights.shape}, but it needs one value for each of {count} {unit}.")
    if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise UsageError(f"{name} must be finite, not negative, and not all zero.")
    return weights
