"""How one global order is shared among the ranks and cut into steps.

A position is a place in the global order, a row is a place among one rank's samples, and an index names a sample.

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
from lit_loaders._base.rounding import divide_up
from lit_loaders._base.seeding import Seeds, derive_seed, seeds_at

Indices = npt.NDArray[np.integer[Any]]


@dataclass(frozen=True)
class BatchLayout:
    """The division of one rank's samples into batches, none of them empty.

    Attributes:
        shard: The rank, and the number of ranks.
        rows: The number of this rank's samples in an epoch.
        batch_size: The size of a full batch.
        steps: The number of this rank's batches in an epoch.
    """

    shard: Shard
    rows: int
    batch_size: int
    steps: int

    @classmethod
    def for_training(cls, total: int, batch_size: int, shard: Shard, drop_last: bool) -> "BatchLayout":
        """Gives every rank the same number of rows and steps, by dropping the end of the order or wrapping round."""
        full_steps = total // (batch_size * shard.world_size)
        rows = divide_up(total, shard.world_size)
        if drop_last and full_steps > 0:  # an epoch's only batch is never dropped
            rows = full_steps * batch_size
        return cls(shard, rows, batch_size, steps=divide_up(rows, batch_size))

    @classmethod
    def for_evaluation(cls, total: int, batch_size: int, shard: Shard) -> "BatchLayout":
        """Delivers every sample once. A rank that would run out a step early borrows from its previous batch."""
        if total < shard.world_size:  # some rank would have no sample, so each rank gets them all
            shard = Shard()
        rows = divide_up(total - shard.rank, shard.world_size)
        steps = divide_up(total, batch_size * shard.world_size)
        return cls(shard, rows, batch_size, steps=min(steps, rows))

    def rows_of(self, step: int) -> range:
        return range(self._first_row(step), self._first_row(step + 1))

    def _first_row(self, step: int) -> int:
        remaining_steps = self.steps - step
        # Each of the remaining steps must get at least one row.
        return min(step * self.batch_size, self.rows - remaining_steps)


@dataclass(frozen=True, eq=False)
class EpochPlan:
    """The samples and seeds of one rank for one epoch.

    Attributes:
        layout: The division of the rank's rows into batches.
        seed: The run's seed.
        split: The name of the split.
        epoch: The number of the epoch.
        order: The sample index at each position. None means the source's order.
        presharded: Whether `order` holds this rank's samples alone.
        in_runs: Whether each batch takes neighbouring positions.
        classes: Each sample's class, if a bad sample must be replaced by one of the same class.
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
        """The position of each row in the global order."""
        layout = self.layout
        shard = layout.shard
        row_numbers = np.arange(rows.start, rows.stop, dtype=np.int64)
        if not self.in_runs:
            return row_numbers * shard.world_size + shard.rank

        offsets_in_batch = row_numbers % layout.batch_size
        batch_starts = row_numbers - offsets_in_batch
        batch_lengths: Indices = np.minimum(layout.batch_size, layout.rows - batch_starts)
        step_starts = batch_starts * shard.world_size
        return step_starts + shard.rank * batch_lengths + offsets_in_batch

    def indices(self, rows: range) -> Indices:
        """The index of each row's sample. Rows past the end of the order wrap round to its start."""
        if self.order is None:
            return self.positions(rows)
        positions = np.arange(rows.start, rows.stop) if self.presharded else self.positions(rows)
        return self.order[positions % len(self.order)].astype(np.int64)

    def seeds(self, rows: range) -> Seeds:
        """The seed of each row's random transforms. It depends on the row's position, and not on its sample."""
        epoch_seed = derive_seed(self.seed, self.split, self.epoch)
        return seeds_at(epoch_seed, self.positions(rows))

    def batch_seed(self, step: int) -> int:
        """The seed for random choices that concern a whole batch."""
        return derive_seed(self.seed, self.split, self.epoch, "batch", step, self.layout.shard.rank)

    def substitute(self, index: int, sample_seed: int, attempt: int) -> int:
        """The sample that replaces the bad one at `index`. It comes from the epoch's order, so obeys the sampling."""
        assert self.order is not None
        candidates = self.order
        if self.classes is not None:
            is_same_class = self.classes[candidates] == self.classes[index]
            candidates = candidates[is_same_class]
        choice = derive_seed(sample_seed, "substitute", attempt) % len(candidates)
        return int(candidates[choice])
