"""Where a loader runs: its rank and device, and who decides which batches each pass covers."""

import os
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist

from lit_loaders._base.options import Shard


@dataclass(frozen=True)
class Placement:
    """A loader's rank and device. `local_ranks` is the number of ranks on this machine."""

    shard: Shard
    local_ranks: int
    device: torch.device
    may_use_cuda: bool = True
    in_fit: bool = False


@dataclass(frozen=True)
class StepRange:
    """The steps of one epoch that a pass covers: from `start` to `stop`, or to the end where that is None.

    The next pass is `stride` epochs later, unless `stride` is None or this is the `last_epoch`.
    """

    epoch: int
    start: int = 0
    stop: int | None = None
    stride: int | None = None
    last_epoch: int | None = None
    from_trainer: bool = False
    is_saved: bool = True  # its progress is the position that a checkpoint saves
    # Predicts the Trainer's next validation pass, if there will be one.
    next_validation: "Callable[[], StepRange | None] | None" = None
    # In prediction, Lightning reads each batch's indices from `loader.batch_sampler.seen_batch_indices`.
    index_recorder: Any = None

    def following(self) -> "StepRange | None":
        if self.stride is None or (self.last_epoch is not None and self.epoch >= self.last_epoch):
            return None
        return replace(self, epoch=self.epoch + self.stride, start=0)


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


class Environment:
    """The surroundings of a loader in a plain loop. TrainerEnvironment extends it to a Lightning Trainer."""

    def placement(self) -> Placement:
        """Changes nothing, so it may be asked at any time."""
        shard = Shard(dist.get_rank(), dist.get_world_size()) if is_distributed() else Shard()
        return Placement(shard, _local_ranks(shard), torch.device("cpu"))

    def start_pass(self, loader: Sized) -> StepRange | None:
        """The range that a Trainer asks of `loader`, or None where the loader keeps its own position."""
        return None

    def on_error(self) -> None:
        """Runs before a batch's error is raised."""

    def is_ending_run(self) -> bool:
        """Whether the caller is a Trainer that is cleaning up. It asks for lengths then, but loads nothing more."""
        return False

    def end_run(self) -> bool:
        """Undoes whatever `start_pass` changed in a Trainer. Returns whether that was given the whole DataModule."""
        return False


def _local_ranks(shard: Shard) -> int:
    for name in ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if os.environ.get(name, "").isdigit():
            return max(1, int(os.environ[name]))
    return min(shard.world_size, torch.cuda.device_count() or shard.world_size) if shard.world_size > 1 else 1
