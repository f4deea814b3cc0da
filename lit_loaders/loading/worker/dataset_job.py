"""The job that loads any map-style Dataset as a DataLoader's worker does, and through the kernel where it can."""

import dataclasses
import pickle
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from PIL import Image, ImageFile
from torch.utils.data import TensorDataset, default_collate, get_worker_info

from lit_loaders._base.notices import Notice
from lit_loaders._base.seeding import derive_seed, preserved_globals, seeds_at
from lit_loaders.loading.worker.columns import collate_part
from lit_loaders.loading.worker.records import TaskResult
from lit_loaders.loading.worker.sample_seeds import SampleSeeder
from lit_loaders.loading.worker.user_code import WorkerSetup
from lit_loaders.pool import transport
from lit_loaders.pool.allocator import keep_freed_memory
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Task
from lit_loaders.sources.datasets import leaves, reads_in_batches
from lit_loaders.transforms.native.made_floats import tracking_floats
from lit_loaders.transforms.native.opened_jpegs import JpegOpener
from lit_loaders.transforms.native.runner import StepRunner
from lit_loaders.transforms.step_log import logging_steps

_PLAIN_TYPES = (TensorDataset, list, tuple, range)
_DAMAGED_FILE = Notice.warning(
    "damaged-file-decoded",
    "this JPEG is damaged. As in torch's DataLoader, Pillow's result is used, which may be partly wrong. "
    "`lit-loaders check` lists all such files.",
)


class Step(NamedTuple):
    """The inputs that determine one batch of a DataLoader.

    Attributes:
        pickled_keys: The batch sampler's list of indices, which may be keys of any type. Without batches it is one key.
        rows: The number of keys, and at least 1.
        seed: The seed from which its samples' seeds follow.
    """

    pickled_keys: bytes
    rows: int
    seed: int

    def keys(self) -> Any:
        return pickle.loads(self.pickled_keys)

    def sample_seeds(self) -> list[int]:
        seeds: list[int] = seeds_at(self.seed, range(self.rows)).tolist()
        return seeds


@dataclasses.dataclass
class Progress:
    """A task's result so far, and the row that it is on. `report` tells the supervisor of each new row."""

    report: Callable[[int], None] = lambda _: None
    row: int = NO_ROW
    result: TaskResult = dataclasses.field(default_factory=TaskResult)

    def enter(self, row: int) -> None:
        self.row = row
        self.report(row)


class DatasetJob:
    """The code and data with which a worker loads the batches of one DataLoader.

    A task for a whole work item gives the batch. Any other gives a part for `join_parts`, or None if its samples
    cannot be collated in parts.

    Args:
        dataset: The Dataset.
        collate_fn: The DataLoader's collate_fn.
        makes_batches: False if the DataLoader has no batch sampler, so that `collate_fn` gets one sample.
        worker_init_fn: The DataLoader's worker_init_fn.

    Attributes:
        loads_rows: Whether each key of a batch has a call of its own, so that workers can share the batch.
    """

    waits_on_reads = False

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[[Any], Any],
        makes_batches: bool,
        worker_init_fn: Callable[[int], None] | None,
    ) -> None:
        self._arguments = (dataset, collate_fn, makes_batches, worker_init_fn)
        self._dataset = dataset
        self._collate_fn = collate_fn
        self._worker_setup = WorkerSetup(dataset, worker_init_fn)
        has_getitems = makes_batches and reads_in_batches(dataset)
        self.loads_rows = makes_batches and not has_getitems
        self._get = dataset.__getitems__ if has_getitems else dataset.__getitem__
        self._opener = JpegOpener()
        self._runner = StepRunner([(Image.open, self._opener.open)])

    def __reduce__(self) -> tuple[Any, ...]:
        return DatasetJob, self._arguments

    def start_reads(self, task: Task) -> None:
        """A Dataset has no reads that could start early."""

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        """Loads a task's rows in a worker. Arrays go into the shared `memory`. Returns the pickled TaskResult."""
        step = Step(*pickle.loads(task.item.payload))
        progress = Progress(enter_row)
        result = progress.result
        try:
            self._worker_setup.enter(worker, task.item.workers, step.seed)
            if task.item.whole:
                keep_freed_memory()
                values = self._batch(step, progress)
            else:
                values = self._part(step, range(task.start, task.stop), progress)
            result.values = transport.serialize(values, memory)
        except BaseException as error:
            result.failures[progress.row] = Failure.of(error)
        return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)

    def run_here(self, step: Step, progress: Progress) -> Any:
        """Loads a batch in the calling process."""
        with preserved_globals():
            return self._batch(step, progress)

    @cached_property
    def _seeder(self) -> SampleSeeder:
        # In the user's own process a Dataset may keep state, so no sample is ever loaded twice there.
        may_load_twice = get_worker_info() is not None or all(
            type(leaf) in _PLAIN_TYPES for leaf in leaves(self._dataset)
        )
        return SampleSeeder([self._dataset, self._collate_fn], may_load_twice)

    def _batch(self, step: Step, progress: Progress) -> Any:
        keys = step.keys()
        if self.loads_rows:
            samples = self._samples(step, list(keys), range(len(keys)), progress, finish=None)
        else:
            self._seeder.seed_all(step.seed)
            with logging_steps(progress.result.steps):
                samples = self._sample(self._runner.twin_of(self._get), keys, step.seed, progress)
        progress.enter(NO_ROW)
        if self._collate_fn is not default_collate:
            self._seeder.seed_all(derive_seed(step.seed, "collate"))
        return self._collate_fn(samples)

    def _part(self, step: Step, rows: range, progress: Progress) -> Any:
        with tracking_floats() as made_floats:
            samples = self._samples(step, list(step.keys()), rows, progress, made_floats.deferred_in)
        progress.enter(NO_ROW)
        try:
            return collate_part(samples)
        except Exception:  # default_collate gets the whole batch instead, and its result or error counts
            return None

    def _samples(
        self, step: Step, keys: list[Any], rows: range, progress: Progress, finish: Callable[[Any], Any] | None
    ) -> list[Any]:
        get = self._runner.twin_of(self._get)
        seeds = step.sample_seeds()[rows.start : rows.stop]

        def load_row(position: int) -> Any:
            row = rows[position]
            progress.enter(row)
            sample = self._sample(get, keys[row], seeds[position], progress)
            return sample if finish is None else finish(sample)

        with logging_steps(progress.result.steps):
            return self._seeder.load(seeds, load_row)

    def _sample(self, twin: Callable[[Any], Any], key: Any, seed: int, progress: Progress) -> Any:
        """The Dataset's item for a key. If our decoder refuses a file, the Dataset runs again as it is, with Pillow."""
        try:
            sample = twin(key)
        except Exception:
            if self._opener.finish_sample() is None:
                raise
        else:
            if not self._opener.sources or self._opener.finish_sample() is None:
                return sample
        self._seeder.seed_all(seed)
        sample = self._get(key)
        if not ImageFile.LOAD_TRUNCATED_IMAGES:
            progress.result.notices.setdefault(_DAMAGED_FILE, progress.row)
        return sample
