"""Gives a user's Dataset, transform and collate_fn the seeds, worker info and epoch that they have in a DataLoader."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch.utils.data._utils import collate as torch_collate
from torch.utils.data._utils import worker as torch_worker

from lit_loaders._base.seeding import derive_seed, seed_globals
from lit_loaders.loading.worker.sample_seeds import OwnGenerators
from lit_loaders.sources.datasets import with_set_epoch
from lit_loaders.sources.samples import ConcatSource


def _stack_privately(batch: list[torch.Tensor], **_: Any) -> torch.Tensor:
    return torch.stack(batch)


class WorkerSetup:
    """The preparation that a DataLoader's worker gets for one Dataset."""

    def __init__(self, dataset: Any, worker_init_fn: Callable[[int], None] | None) -> None:
        self._dataset = dataset
        self._worker_init_fn = worker_init_fn
        self._info: torch_worker.WorkerInfo | None = None

    def enter(self, worker: int, workers: int, seed: int) -> None:
        """Sets the result of `get_worker_info` before a task. Before the first, it runs `worker_init_fn`."""
        is_first_task = self._info is None
        if self._info is None or self._info.num_workers != workers:
            worker_seed = derive_seed(seed, "worker", worker) >> 1  # torch's has 63 bits
            self._info = torch_worker.WorkerInfo(
                id=worker, num_workers=workers, seed=worker_seed, dataset=self._dataset
            )
        # torch has no public way to set what get_worker_info returns.
        torch_worker._worker_info = self._info
        if not is_first_task:
            return
        # In a worker, default_collate would stack into /dev/shm, which may be tiny.
        if torch_collate.default_collate_fn_map[torch.Tensor] is torch_collate.collate_tensor_fn:
            torch_collate.default_collate_fn_map[torch.Tensor] = _stack_privately
        if self._worker_init_fn:
            seed_globals(self._info.seed)
            try:
                self._worker_init_fn(worker)
            except BaseException:
                self._info = None
                raise


class UserCode:
    """The user's Datasets and functions within a job.

    Attributes:
        present: False if the job runs only our own code.
        worker_setup: The preparation of each worker.
    """

    def __init__(
        self, samples: ConcatSource, callables: list[Any], worker_init_fn: Callable[[int], None] | None
    ) -> None:
        self._samples = samples
        self._callables = callables
        self._worker_init_fn = worker_init_fn
        self.present = bool(callables) or any(part.runs_user_code for part in samples.parts)
        dataset = samples.parts[0].source if len(samples.parts) == 1 else samples
        self.worker_setup = WorkerSetup(dataset, worker_init_fn)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserCode, (self._samples, self._callables, self._worker_init_fn)

    def set_epoch(self, epoch: int) -> None:
        """Calls the Datasets' `set_epoch`. This runs before every task, since splits may share a Dataset."""
        for dataset in self._with_set_epoch:
            dataset.set_epoch(epoch)

    def seed(self, seed: int) -> None:
        """Seeds the global generators, and those of transforms that have their own."""
        seed_globals(seed)
        self._own_generators.seed(seed)

    @cached_property
    def _with_set_epoch(self) -> list[Any]:
        return [dataset for part in self._samples.parts for dataset in with_set_epoch(part.reader)]

    @cached_property
    def _own_generators(self) -> OwnGenerators:
        readers = [part.reader for part in self._samples.parts if part.runs_user_code]
        return OwnGenerators([*self._callables, *readers])
