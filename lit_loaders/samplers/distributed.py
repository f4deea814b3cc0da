"""The loader's own order as a torch sampler, for a stock DataLoader."""

from collections.abc import Iterator, Sized

import torch.distributed as dist
from torch.utils.data import DistributedSampler

from lit_loaders.options import Shard
from lit_loaders.samplers.orders import DrawnOrdering, Sampling
from lit_loaders.samplers.plan import Cut, EpochPlan


class DistributedEpochSampler(DistributedSampler[int]):
    """One global order per epoch, cut by rank. It also works in a single process.

    The order comes from a hash of (seed, epoch), so runs with neighbouring seeds share no epoch.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            num_replicas = 1 if num_replicas is None else num_replicas
            rank = 0 if rank is None and num_replicas == 1 else rank
        super().__init__(dataset, num_replicas, rank, shuffle, seed, drop_last)  # type: ignore[arg-type]
        self._ordering = DrawnOrdering(len(dataset), Sampling(shuffle=shuffle))
        self._cut = Cut.for_training(len(dataset), 1, Shard(self.rank, self.num_replicas), drop_last)
        self.num_samples = self._cut.rows
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        if not self.num_samples:
            return iter(())
        plan = EpochPlan(self._cut, self.seed, "train", self.epoch, self._ordering.draw(self.seed, self.epoch))
        return map(int, plan.indices(range(self.num_samples)))

    def seeds(self) -> list[int]:
        """A seed for each of this rank's samples in this epoch. It follows the place in the global order."""
        seeds: list[int] = EpochPlan(self._cut, self.seed, "train", self.epoch).seeds(range(self.num_samples)).tolist()
        return seeds
