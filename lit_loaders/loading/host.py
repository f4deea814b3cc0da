"""Where a loader runs, and who decides its passes. The plain answers are here; a Trainer has better ones."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist

from lit_loaders.options import Shard


@dataclass(frozen=True)
class Place:
    shard: Shard
    local_ranks: int
    device: torch.device
    may_pin: bool = True
    in_training: bool = False


@dataclass(frozen=True)
class Itinerary:
    """A pass from `step` to `stop` (None for the end). The next one is `stride` epochs on, if there is a stride."""

    epoch: int = 0
    step: int = 0
    stop: int | None = None
    stride: int | None = 1
    last_epoch: int | None = None
    # Tells the validation pass that is expected next.
    validation: "Callable[[], Itinerary | None] | None" = None
    on_batch: Callable[[list[int]], None] | None = None

    def following(self) -> "Itinerary | None":
        if self.stride is None or (self.last_epoch is not None and self.epoch >= self.last_epoch):
            return None
        return replace(self, epoch=self.epoch + self.stride, step=0)


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


class Host:
    def place(self) -> Place:
        shard = Shard(dist.get_rank(), dist.get_world_size()) if is_distributed() else Shard()
        return Place(shard, _local_ranks(shard), torch.device("cpu"))

    def itinerary(self, loader: Any) -> Itinerary | None:
        """The pass that is being asked for, where something other than the loader keeps the position."""
        return None


def _local_ranks(shard: Shard) -> int:
    for name in ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if os.environ.get(name, "").isdigit():
            return max(1, int(os.environ[name]))
    return min(shard.world_size, torch.cuda.device_count() or shard.world_size) if shard.world_size > 1 else 1
