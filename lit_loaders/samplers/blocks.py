"""The order for remote storage: runs of neighbouring samples are shuffled, and then the samples within a window."""

import copy
from dataclasses import dataclass

import numpy as np

from lit_loaders._base.options import Shard
from lit_loaders._base.rounding import divide_up
from lit_loaders._base.seeding import generator
from lit_loaders.samplers.orders import Ordering, Sampling
from lit_loaders.samplers.plan import Indices


@dataclass(frozen=True, eq=False)
class Runs:
    """A division of a split's samples into runs, each of which lies in one piece of one file.

    Attributes:
        stored_order: The indices of the samples, in the order in which they are stored.
        bounds: Run r has the samples `stored_order[bounds[r] : bounds[r + 1]]`.
    """

    stored_order: Indices
    bounds: Indices

    @classmethod
    def cut(cls, stored_order: Indices, file_lengths: list[int], run_length: int) -> "Runs":
        """Cuts each file's samples into runs of about `run_length`."""
        bounds = [np.zeros(1, np.int64)]
        file_start = 0
        for length in filter(None, file_lengths):
            count = max(1, round(length / run_length))
            bounds.append(file_start + np.arange(1, count + 1) * length // count)
            file_start += length
        return cls(stored_order, np.concatenate(bounds))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def samples_of(self, run: int) -> Indices:
        return self.stored_order[self.bounds[run] : self.bounds[run + 1]]


class BlockOrdering(Ordering):
    """An order in which each rank reads whole runs. An epoch's shuffled runs are laid end to end, and cut by rank."""

    presharded = True

    def __init__(self, runs: Runs, sampling: Sampling) -> None:
        self._runs = runs
        self._sampling = sampling
        self._size = len(runs.stored_order)
        self._epoch_length = int(sampling.samples_per_epoch or self._size)
        self._rank = 0
        self._rows = self._epoch_length

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BlockOrdering) or self.describe() != other.describe():
            return False
        has_same_order = np.array_equal(self._runs.stored_order, other._runs.stored_order)
        return has_same_order and np.array_equal(self._runs.bounds, other._runs.bounds)

    def __len__(self) -> int:
        return self._rows

    @property
    def stored_order(self) -> Indices:
        return self._runs.stored_order

    def describe(self) -> str:
        sizes = f"runs of {self._sampling.run_length} in a window of {self._sampling.window}"
        return f"{sizes}, {self._epoch_length} samples an epoch"

    def for_shard(self, shard: Shard, drop_last: bool) -> "BlockOrdering":
        ordering = copy.copy(self)
        ordering._rank = shard.rank
        ordering._rows = divide_up(self._epoch_length, shard.world_size)
        if drop_last and self._epoch_length >= shard.world_size:
            ordering._rows = self._epoch_length // shard.world_size
        return ordering

    def draw(self, seed: int, epoch: int) -> Indices:
        # As in the default order, short epochs are cut from an endless series, and so visit every sample.
        start = epoch * self._epoch_length + self._rank * self._rows
        stop = start + self._rows
        pieces = []
        for cycle in range(start // self._size, (stop - 1) // self._size + 1):
            cycle_start = cycle * self._size
            pieces.append(self._in_cycle(seed, cycle, max(start - cycle_start, 0), stop - cycle_start))
        samples = np.concatenate(pieces)
        # Each sample is held back by a random part of the window. So runs come into use one by one, and not in bursts.
        delays = generator(seed, "window", epoch, self._rank).random_sample(len(samples)) * self._sampling.window
        shuffled: Indices = samples[np.argsort(np.arange(len(samples)) + delays, kind="stable")]
        return shuffled

    def _in_cycle(self, seed: int, cycle: int, start: int, stop: int) -> Indices:
        """The samples from `start` to `stop` of one cycle's shuffled runs."""
        runs = self._runs
        shuffled_runs = generator(seed, "runs", cycle).permutation(len(runs))
        ends = np.cumsum(np.diff(runs.bounds)[shuffled_runs])
        positions = np.arange(start, min(stop, self._size))
        places = np.searchsorted(ends, positions, side="right")
        samples: Indices = runs.stored_order[runs.bounds[shuffled_runs[places] + 1] - (ends[places] - positions)]
        return samples
