"""A split's plan for each epoch, kept while look-ahead refers to it."""

import weakref

import numpy as np

from lit_loaders.options import Shard
from lit_loaders.samplers.orders import Ordering
from lit_loaders.samplers.plan import Cut, EpochPlan


class Planner:
    """Evaluation has no `ordering`. Where nothing `varies` by epoch, all epochs share a plan, so no guess is wrong."""

    def __init__(
        self, split: str, size: int, batch_size: int, ordering: Ordering | None, drop_last: bool, varies: bool
    ) -> None:
        self.split = split
        self.size = size
        self.batch_size = batch_size
        self.ordering = ordering
        self._drop_last = drop_last
        self._varies = varies or ordering is not None
        self._plans: weakref.WeakValueDictionary[tuple[int, Shard, int], EpochPlan] = weakref.WeakValueDictionary()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_plans"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _plans=weakref.WeakValueDictionary())

    def cut(self, shard: Shard, total: int | None = None) -> Cut:
        if self.ordering is None:
            return Cut.for_evaluation(self.size, self.batch_size, shard)
        total = len(self.ordering) if total is None else total
        total *= shard.world_size if self.ordering.presharded else 1
        return Cut.for_training(total, self.batch_size, shard, self._drop_last)

    def plan(self, seed: int, shard: Shard, epoch: int, starting: bool = False) -> EpochPlan:
        """The same object as before, unless a user's sampler has changed its mind by the time it is `starting`."""
        epoch = epoch if self._varies else 0
        known, ordering = self._plans.get((seed, shard, epoch)), self.ordering
        if known and not (starting and ordering is not None and ordering.foreign):
            return known
        if ordering is None:
            plan = EpochPlan(self.cut(shard), seed, self.split, epoch)
        else:
            order = (ordering.draw if starting else ordering.guess)(seed, epoch)
            if known and known.order is not None and np.array_equal(order, known.order):
                return known
            plan = EpochPlan(self.cut(shard, len(order)), seed, self.split, epoch, order, ordering.presharded)
        self._plans[seed, shard, epoch] = plan
        return plan
