"""How one global order is shared among the ranks and cut into steps.

position  0 1 2 3 4 5 6 7 8 9      2 ranks, batches of 2
step      0 0 0 0 1 1 1 1 2 2
rank      0 1 0 1 0 1 0 1 0 1      as a rule
rank      0 0 1 1 0 0 1 1 0 1      `in_runs`, where neighbours belong together
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from lit_loaders._base.options import Shard
from lit_loaders._base.seeding import Seeds, derive, seeds_at

Indices = npt.NDArray[np.integer[Any]]


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@dataclass(frozen=True)
class BatchLayout:
    """The division of one rank's `rows` samples into `steps` batches, none of them empty."""

    shard: Shard
    rows: int
    batch_size: int
    steps: int

    @classmethod
    def for_training(cls, total: int, batch_size: int, shard: Shard, drop_last: bool) -> "BatchLayout":
        """Every rank gets the same steps and rows, by dropping the end of the order or wrapping round."""
        full_steps = total // (batch_size * shard.world_size)
        rows = full_steps * batch_size if drop_last and full_steps else _divide_up(total, shard.world_size)
        return cls(shard, rows, batch_size, _divide_up(rows, batch_size))

    @classmethod
    def for_evaluation(cls, total: int, batch_size: int, shard: Shard) -> "BatchLayout":
        """Every sample once. A rank that would run out early borrows from its previous batch."""
        if total < shard.world_size:
            shard = Shard()
        rows = _divide_up(total - shard.rank, shard.world_size)
        steps = _divide_up(total, batch_size * shard.world_size)
        return cls(shard, rows, batch_size, min(steps, rows))

    def rows_of(self, step: int) -> range:
        start, stop = (min(edge * self.batch_size, self.rows - self.steps + edge) for edge in (step, step + 1))
        return range(start, stop)


@dataclass(frozen=True, eq=False)
class EpochPlan:
    """The samples and seeds of one rank for one epoch.

    An `order` of None means source order. A `presharded` order holds this rank's samples alone. If `classes` has
    each sample's class, a bad sample is replaced by one of the same.
    """

    layout: BatchLayout
    seed: int
    split: str
    epoch: int
    order: Indices | None = None
    presharded: bool = False
    in_runs: bool = False
    classes: Indices | None = None

    def positions(self, rows: range) -> Indices:
        layout, shard, numbers = self.layout, self.layout.shard, np.arange(rows.start, rows.stop, dtype=np.int64)
        if not self.in_runs:
            return numbers * shard.world_size + shard.rank
        within = numbers % layout.batch_size
        before = numbers - within
        lengths: Indices = np.minimum(layout.batch_size, layout.rows - before)
        return before * shard.world_size + shard.rank * lengths + within

    def indices(self, rows: range) -> Indices:
        if self.order is None:
            return self.positions(rows)
        places = np.arange(rows.start, rows.stop) if self.presharded else self.positions(rows)
        return self.order[places % len(self.order)].astype(np.int64)

    def seeds(self, rows: range) -> Seeds:
        return seeds_at(derive(self.seed, self.split, self.epoch), self.positions(rows))

    def batch_seed(self, step: int) -> int:
        return derive(self.seed, self.split, self.epoch, "batch", step, self.layout.shard.rank)

    def substitute(self, index: int, sample_seed: int, attempt: int) -> int:
        """The sample that replaces a bad one. It comes from the epoch's own order, so it obeys the sampling."""
        assert self.order is not None
        order = self.order if self.classes is None else self.order[self.classes[self.order] == self.classes[index]]
        return int(order[derive(sample_seed, "substitute", attempt) % len(order)])
