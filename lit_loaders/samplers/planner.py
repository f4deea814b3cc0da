"""The plans of a split's epochs."""

import weakref

import numpy as np

from lit_loaders._base.options import Shard
from lit_loaders.samplers.orders import Ordering
from lit_loaders.samplers.plan import BatchLayout, EpochPlan


class Planner:
    """The maker of a split's EpochPlans. It keeps each for as long as something else refers to it.

    Evaluation has no `ordering`. Unless its samples vary by epoch (`varies`), all its epochs share one plan, so batches
    that were loaded ahead fit whichever epoch comes next.
    """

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

    def plans_like(self, other: "Planner") -> bool:
        """Whether both give the same plans, so that batches loaded ahead for one also fit the other."""
        return self.__getstate__() == other.__getstate__()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_plans"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _plans=weakref.WeakValueDictionary())

    def layout(self, shard: Shard, total: int | None = None) -> BatchLayout:
        if self.ordering is None:
            return BatchLayout.for_evaluation(self.size, self.batch_size, shard)
        total = len(self.ordering) if total is None else total
        total *= shard.world_size if self.ordering.presharded else 1
        if self.ordering.classes is not None:  # a part of a batch would cut a class's samples apart
            step = self.batch_size * shard.world_size
            total += -total % step if total < step or not self._drop_last else 0
        return BatchLayout.for_training(total, self.batch_size, shard, self._drop_last)

    def plan(self, seed: int, shard: Shard, epoch: int, starting: bool = False) -> EpochPlan:
        """The same plan object as before, unless a user's Sampler gives a new order as it is `starting`."""
        epoch = epoch if self._varies else 0
        known, ordering = self._plans.get((seed, shard, epoch)), self.ordering
        if known and not (starting and ordering is not None and ordering.is_users):
            return known
        if ordering is None:
            plan = EpochPlan(self.layout(shard), seed, self.split, epoch)
        else:
            order = (ordering.draw if starting else ordering.predict)(seed, epoch)
            if known and known.order is not None and np.array_equal(order, known.order):
                return known
            layout, dealing = self.layout(shard, len(order)), (ordering.presharded, ordering.in_runs, ordering.classes)
            plan = EpochPlan(layout, seed, self.split, epoch, order, *dealing)
        self._plans[seed, shard, epoch] = plan
        return plan
