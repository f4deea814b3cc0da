"""The iterator of a DataLoader, and the state that its passes share."""

import functools
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from lit_loaders._base.notices import Notice, Notifier
from lit_loaders.engine.dataloader.fetchers import DatasetFetcher
from lit_loaders.engine.dataloader.files_fetcher import make_fetcher
from lit_loaders.engine.dataloader.order import Order, Samplers
from lit_loaders.engine.dataloader.position import PassRecord, Position
from lit_loaders.engine.dataloader.workers import Workers, group_of, start_method_of
from lit_loaders.engine.trainer import TrainerEnvironment, start_trainer_pass, training_slot
from lit_loaders.loading import agreement
from lit_loaders.loading.collector import Collector
from lit_loaders.loading.environment import is_distributed
from lit_loaders.loading.host_memory import HostMemory
from lit_loaders.loading.worker.frozen_jobs import ForkedJob, PickledJob
from lit_loaders.sources.datasets import datasets_within


class DataLoaderRunner:
    """The state behind one DataLoader. It holds no reference to the loader, whose end must end its workers.

    Attributes:
        position: The seed and the position.
        persistent_workers: The workers that are kept between passes.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.position = Position(Samplers.of(loader), loader.generator)
        self.persistent_workers: Workers | None = None
        self._notifier = Notifier()
        self._memory = HostMemory()
        self._latest_collector: Collector | None = None
        self._has_compared_ranks = False

    def can_serve(self, loader: DataLoader[Any]) -> bool:
        """Whether our workers can load this DataLoader. If not, it says why, once."""
        obstacle = _obstacle(loader) if self.persistent_workers is None else ""
        if obstacle:
            text = f"{obstacle}, so this DataLoader runs as torch's does: no faster, and without resume."
            self._notifier.show(Notice.warning("runs-as-in-torch", text))
        return not obstacle

    def compare_with_other_ranks(self, loader: DataLoader[Any]) -> None:
        """Warns if a DistributedSampler divides a Dataset that is not the same on every rank."""
        sampler = self.position.samplers.distributed_sampler
        if self._has_compared_ranks or sampler is None or not is_distributed():
            return
        self._has_compared_ranks = True
        if sampler.num_replicas != torch.distributed.get_world_size():  # each group of ranks may have its own data
            return
        # A DataLoader has no name. This one keeps a rank's own look at validation apart from the others' training.
        name = "shuffled DataLoader" if sampler.shuffle else "ordered DataLoader"
        notice = agreement.difference_from_earlier_ranks(name, loader.dataset)
        if notice is not None:
            self._notifier.show(notice)

    def fetcher(self, loader: DataLoader[Any]) -> DatasetFetcher:
        """A fetcher for the Dataset as it is now."""
        return make_fetcher(loader, self._notifier, self._memory)

    def workers(self, loader: DataLoader[Any]) -> Workers:
        """The persistent workers, or new ones that have the Dataset as it is now."""
        if self.persistent_workers is not None:
            return self.persistent_workers
        group = group_of(loader)
        fetcher = self.fetcher(loader)
        start_method = start_method_of(loader)
        job: Any = (
            ForkedJob(fetcher.job, loader.dataset) if start_method == "fork" else PickledJob(fetcher.job, start_method)
        )
        with group.lock:
            collector = Collector(job, group.pool)
        if self._latest_collector is not None:
            collector.learned_row_bytes = self._latest_collector.learned_row_bytes
        self._latest_collector = collector
        fetcher.connect(group.pool, collector)

        workers = Workers(group, fetcher, job, look_ahead=(loader.prefetch_factor or 2) * loader.num_workers)
        if loader.persistent_workers:
            self.persistent_workers = workers
        return workers


def _obstacle(loader: DataLoader[Any]) -> str:
    """The reason why our workers cannot load a DataLoader. It is empty if they can."""
    name = type(loader.dataset).__name__
    if isinstance(loader.dataset, IterableDataset):
        return f"{name} is an IterableDataset"
    if type(loader)._get_iterator is not DataLoader._get_iterator:
        return f"{type(loader).__name__} makes an iterator of its own"
    start_method = start_method_of(loader)
    if not loader.num_workers or start_method == "fork":
        return ""
    # Only multiprocessing itself can give a new interpreter its locks and shared memory.
    values = [value for dataset in datasets_within(loader.dataset) for value in vars(dataset).values()]
    if any(_is_shared_between_processes(value) for value in values):
        return f"{name} holds shared memory or a lock, and the start method is {start_method!r}"
    return ""


def _is_shared_between_processes(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.is_shared())
    return type(value).__module__.startswith("multiprocessing.")


class DataLoaderIterator:
    """One pass over a DataLoader. It starts at the first `next()`, since Lightning sets the epoch after `iter()`.

    `is_whole_pass` is False if a subclass's `__iter__` is using it, which may keep one iterator for many epochs.
    """

    _record: PassRecord
    _order: Order

    def __init__(self, loader: DataLoader[Any], runner: DataLoaderRunner, is_whole_pass: bool) -> None:
        self._loader = loader
        self._is_whole_pass = is_whole_pass
        self._runner = runner
        self._has_started = False
        # A pass has one of these two, until its last batch.
        self._workers: Workers | None = None
        self._own_fetcher: DatasetFetcher | None = None

    def __iter__(self) -> "DataLoaderIterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if not self._has_started:
            self._start()
        order = self._order
        self._runner.position.follow(self._record, order)
        if order.current() is None:
            self._record.is_finished = True
            self._workers = None
            raise StopIteration
        try:
            batch = self._fetch()
        except Exception as error:  # it uses up its batch, as in torch. After Ctrl-C, the same batch comes again.
            order.advance()
            TrainerEnvironment().on_error()
            if isinstance(error, StopIteration):
                raise RuntimeError("User code raised StopIteration, which would end the epoch early.") from error
            raise
        return batch

    def _start(self) -> None:
        loader = self._loader
        position = self._runner.position
        position.samplers = Samplers.of(loader)  # a subclass may have replaced them
        position.generator = loader.generator
        self._runner.compare_with_other_ranks(loader)
        if loader.num_workers:
            self._workers = self._runner.workers(loader)
        else:
            self._own_fetcher = self._runner.fetcher(loader)
        steps = start_trainer_pass(loader) if self._is_whole_pass else None
        if steps is not None and steps.is_training:
            started = position.start_training_pass(loader.persistent_workers, steps, training_slot(loader))
        else:
            started = position.start_pass(loader.persistent_workers, stop=None if steps is None else steps.stop)
        self._record, self._order = started
        if self._workers is not None and loader.persistent_workers:
            self._workers.expect(functools.partial(position.predict_next_pass, self._record, steps))
        self._has_started = True

    def _fetch(self) -> Any:
        order = self._order
        if self._own_fetcher is not None:
            if self._own_fetcher.is_outdated():
                self._own_fetcher = self._runner.fetcher(self._loader)
            batch = self._own_fetcher.fetch(order[order.step])
            order.advance()
            return batch

        assert self._workers is not None
        knew_row_bytes = self._workers.fetcher.knows_row_bytes
        batch = self._workers.fetch(order)
        order.advance()
        if order.is_fully_read and not order.pending:
            self._workers = None  # a Trainer never asks for the StopIteration
            return batch
        if not knew_row_bytes:
            self._workers.load_ahead()
        self._workers.prepare_ahead(order)
        return batch
