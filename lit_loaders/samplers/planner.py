"""Makes the plans of a split's epochs."""

import weakref

import numpy as np

from lit_loaders._base.options import Shard
from lit_loaders._base.rounding import round_up
from lit_loaders.samplers.orders import Ordering
from lit_loaders.samplers.plan import BatchLayout, EpochPlan


class Planner:
    """Makes a split's EpochPlans, and keeps each for as long as something else refers to it.

    Args:
        split: The name of the split.
        size: The number of its samples.
        batch_size: The batch size of each rank.
        ordering: The training order. Evaluation has none.
        drop_last: Whether training drops an incomplete last batch.
        varies: Whether an evaluation split's samples differ between epochs. If not, all its epochs share one plan, so
            batches that were loaded ahead fit whichever epoch comes next.
    """

    def __init__(
        self, split: str, size: int, batch_size: int, ordering: Ordering | None, drop_last: bool, varies: bool
    ) -> None:
        self.split = split
        self.size = size
        self.batch_size = batch_size
        self.ordering = ordering
        self._drop_last = drop_last
        self._varies_by_epoch = varies or ordering is not None
        # By (seed, shard, epoch).
        self._plans: weakref.WeakValueDictionary[tuple[int, Shard, int], EpochPlan] = weakref.WeakValueDictionary()

    def plans_like(self, other: "Planner") -> bool:
        """Whether both give the same plans, so that batches loaded ahead for one also fit the other."""
        return self.__getstate__() == other.__getstate__()

    def __getstate__(self) -> dict[str, object]:
        """The settings, without the plans that are kept."""
        state = self.__dict__.copy()
        del state["_plans"]
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self._plans = weakref.WeakValueDictionary()

    def layout(self, shard: Shard, total: int | None = None) -> BatchLayout:
        """A rank's layout of batches. `total` is the length of a drawn order, which may differ from the ordering's."""
        if self.ordering is None:
            return BatchLayout.for_evaluation(self.size, self.batch_size, shard)
        if total is None:
            total = len(self.ordering.for_shard(shard, self._drop_last))
        if self.ordering.presharded:
            total *= shard.world_size
        if self.ordering.classes is not None:
            # An incomplete batch would cut a class's samples apart, so a last step that is not dropped is filled up.
            samples_per_step = self.batch_size * shard.world_size
            if total < samples_per_step or not self._drop_last:
                total = round_up(total, samples_per_step)
        return BatchLayout.for_training(total, self.batch_size, shard, self._drop_last)

    def plan(self, seed: int, shard: Shard, epoch: int, starting: bool = False) -> EpochPlan:
        """The plan of an epoch. It is the same object as before, so that batches that were loaded ahead still match.

        The exception is a user's Sampler, whose order is only predicted until the epoch is `starting`. If it then
        gives another order, that makes a new plan.
        """
        if not self._varies_by_epoch:
            epoch = 0
        key = (seed, shard, epoch)
        kept_plan = self._plans.get(key)
        must_draw_again = starting and self.ordering is not None and self.ordering.is_user_defined
        if kept_plan is not None and not must_draw_again:
            return kept_plan

        plan = self._new_plan(seed, shard, epoch, starting)
        if kept_plan is not None and _have_same_order(plan, kept_plan):
            return kept_plan
        self._plans[key] = plan
        return plan

    def _new_plan(self, seed: int, shard: Shard, epoch: int, starting: bool) -> EpochPlan:
        ordering = self.ordering
        if ordering is None:
            return EpochPlan(self.layout(shard), seed, self.split, epoch)
        ordering = ordering.for_shard(shard, self._drop_last)
        order = ordering.draw(seed, epoch) if starting else ordering.predict(seed, epoch)
        return EpochPlan(
            layout=self.layout(shard, len(order)),
            seed=seed,
            split=self.split,
            epoch=epoch,
            order=order,
            presharded=ordering.presharded,
            in_runs=ordering.in_runs,
            classes=ordering.classes,
        )


def _have_same_order(first: EpochPlan, second: EpochPlan) -> bool:
    if first.order is None or second.order is None:
        return False
    return np.array_equal(first.order, second.order)
