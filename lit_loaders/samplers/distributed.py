"""The loader's own order as a torch sampler, for a stock DataLoader."""

from collections.abc import Iterator, Sized

import torch.distributed as dist
from torch.utils.data import DistributedSampler

from lit_loaders._base.options import Shard
from lit_loaders.samplers.orders import Sampling, SeededOrdering
from lit_loaders.samplers.plan import BatchLayout, EpochPlan


class DistributedEpochSampler(DistributedSampler[int]):
    """A torch DistributedSampler that gives the same order as our loaders, for use in a stock DataLoader.

    It also works in a single process. The order comes from a hash of (seed, epoch), so runs with neighbouring seeds
    share no epoch.

    Args:
        dataset: Anything with a length.
        num_replicas: The number of ranks. By default it is the process group's, or 1 without one.
        rank: This process's rank. By default it is the process group's, or 0 without one.
        shuffle: False keeps the dataset's order.
        seed: The seed of the order. It must be the same on every rank.
        drop_last: Whether to drop the samples that do not divide among the ranks, instead of repeating some.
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
        has_process_group = dist.is_available() and dist.is_initialized()
        if not has_process_group:
            if num_replicas is None:
                num_replicas = 1
            if rank is None and num_replicas == 1:
                rank = 0
        super().__init__(dataset, num_replicas, rank, shuffle, seed, drop_last)  # type: ignore[arg-type]

        shard = Shard(self.rank, self.num_replicas)
        self._ordering = SeededOrdering(len(dataset), Sampling(shuffle=shuffle))
        self._layout = BatchLayout.for_training(len(dataset), batch_size=1, shard=shard, drop_last=drop_last)
        self.num_samples = self._layout.rows
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        if not self.num_samples:
            return iter(())
        order = self._ordering.draw(self.seed, self.epoch)
        plan = EpochPlan(self._layout, self.seed, "train", self.epoch, order)
        return map(int, plan.indices(range(self.num_samples)))

    def seeds(self) -> list[int]:
        """A seed for each of this rank's samples in this epoch. It depends on the position in the global order."""
        plan = EpochPlan(self._layout, self.seed, "train", self.epoch)
        seeds: list[int] = plan.seeds(range(self.num_samples)).tolist()
        return seeds
