"""A loader's surroundings: its rank, its device, and any Trainer that chooses the steps of each pass."""

import os
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist

from lit_loaders._base.options import Shard


@dataclass(frozen=True)
class Placement:
    """A loader's rank and device.

    Attributes:
        shard: The rank and the world size.
        local_ranks: The number of ranks on this machine.
        device: The device that batches are delivered to.
        may_use_cuda: False if the model is known not to run on CUDA.
        in_fit: True within `Trainer.fit`.
    """

    shard: Shard
    local_ranks: int
    device: torch.device
    may_use_cuda: bool = True
    in_fit: bool = False


@dataclass(frozen=True)
class StepRange:
    """The steps of one epoch that a pass covers.

    Attributes:
        epoch: The epoch.
        start: The first step.
        stop: The step at which the pass ends, or None for the end of the epoch.
        epoch_increment: The number of epochs from this pass to the next, or None if no pass is known to follow.
        last_epoch: The epoch after which no pass follows.
        from_trainer: True if a Trainer chose these steps.
        is_trial: True in a Trainer's sanity check or fast_dev_run, whose results nobody relies on.
        updates_resume_state: True if the pass's progress is the position that a checkpoint saves.
        next_validation: A function that predicts the Trainer's next validation pass, if there will be one.
        index_recorder: In prediction, the batch sampler whose `seen_batch_indices` Lightning reads.
    """

    epoch: int
    start: int = 0
    stop: int | None = None
    epoch_increment: int | None = None
    last_epoch: int | None = None
    from_trainer: bool = False
    is_trial: bool = False
    updates_resume_state: bool = True
    next_validation: "Callable[[], StepRange | None] | None" = None
    index_recorder: Any = None

    @property
    def is_training(self) -> bool:
        return self.epoch_increment is not None

    def following(self) -> "StepRange | None":
        """The steps of the next pass, if one is known to follow."""
        is_last = self.last_epoch is not None and self.epoch >= self.last_epoch
        if self.epoch_increment is None or is_last:
            return None
        return replace(self, epoch=self.epoch + self.epoch_increment, start=0)


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


class Environment:
    """The surroundings of a loader in a plain loop. TrainerEnvironment extends it to a Lightning Trainer."""

    def placement(self) -> Placement:
        """The present rank and device. This has no side effects."""
        shard = Shard()
        if is_distributed():
            shard = Shard(dist.get_rank(), dist.get_world_size())
        return Placement(shard, _local_ranks(shard), torch.device("cpu"))

    def start_pass(self, loader: Sized) -> StepRange | None:
        """The steps that a Trainer wants from `loader`, or None if the loader keeps its own position."""
        return None

    def on_error(self) -> None:
        """Runs before a batch's error is raised."""

    def is_ending_run(self) -> bool:
        """Whether the caller is a Trainer that is cleaning up. It asks for lengths then, but loads nothing more."""
        return False

    def end_run(self) -> bool:
        """Undoes the changes of `start_pass` to a Trainer. Returns whether that Trainer has the DataModule."""
        return False


def _local_ranks(shard: Shard) -> int:
    for name in ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if os.environ.get(name, "").isdigit():
            return max(1, int(os.environ[name]))
    if shard.world_size == 1:
        return 1
    # Without a launcher's word, assume one rank for each GPU, or else a single machine.
    return min(shard.world_size, torch.cuda.device_count() or shard.world_size)
