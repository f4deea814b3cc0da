"""The fastest way to load a DataLoader's batches, for a torchvision Dataset of files with a recognised transform."""

import operator
import types
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from lit_loaders._base.notices import Notifier
from lit_loaders._base.options import DecodeOptions
from lit_loaders.engine.dataloader.fetchers import DatasetFetcher, StepRequest
from lit_loaders.images.lazy import Array
from lit_loaders.loading.collate import Unstacked, collate_marked
from lit_loaders.loading.collector import BatchResults
from lit_loaders.loading.device import DeviceTransfer
from lit_loaders.loading.host_memory import HostMemory
from lit_loaders.loading.worker.columns import can_collate_in_parts
from lit_loaders.loading.worker.dataset_job import Step
from lit_loaders.loading.worker.job import BatchJob
from lit_loaders.loading.worker.modes import make_job
from lit_loaders.loading.worker.records import BatchSpec, TaskResult
from lit_loaders.pool.messages import NO_ROW, WorkItem
from lit_loaders.sources.dataset_files import DatasetFiles, OpaqueError
from lit_loaders.sources.datasets import leaves
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.transforms.base import as_size
from lit_loaders.transforms.native.inspection import names_in
from lit_loaders.transforms.output import OutputSpec
from lit_loaders.transforms.pipeline import Pipeline, recipes_of

_SEEDING_LIBRARIES = ("lightning.", "lightning_fabric.", "transformers.")
_SEEDING_NAMES = frozenset(
    {"torch", "np", "numpy", "random", "seed", "initial_seed", "manual_seed", "get_state", "int"}
)


def make_fetcher(loader: DataLoader[Any], notifier: Notifier, memory: HostMemory) -> DatasetFetcher:
    """The fastest fetcher that gives this DataLoader's batches."""
    job = _files_job(loader)
    if job is None:
        return DatasetFetcher(loader, notifier, memory)
    return FilesFetcher(loader, notifier, memory, job)


def _files_job(loader: DataLoader[Any]) -> BatchJob | None:
    """The job that a DataModule would use, if its batches are sure to be [float images, int64 labels]."""
    if loader.batch_sampler is None or not can_collate_in_parts(loader.collate_fn):
        return None
    if torch.get_default_dtype() != torch.float32 or _may_change_dataset(loader.worker_init_fn):
        return None
    try:
        files = DatasetFiles(loader.dataset)
    except OpaqueError:
        return None
    transform, _ = files.transforms[0]
    is_uniform = all(own is transform and for_target is None for own, for_target in files.transforms)
    if transform is None or not is_uniform or files.targets.dtype != np.int64:
        return None

    recipe, *other_views = recipes_of(transform)
    makes_one_float_image = not other_views and (recipe.closing or (recipe.is_known and recipe.makes_floats))
    if recipe.crop is None or not recipe.crop.size or not makes_one_float_image:
        return None
    sizes = {0: as_size("size", recipe.crop.size)}
    pipeline = Pipeline(transform, sizes, DecodeOptions(), collates=True, is_explicit=False)
    samples = ConcatSource([SourceSubset(loader.dataset, files=files)])
    return make_job(samples, pipeline, loader.worker_init_fn, collate_fn=None)


def _may_change_dataset(worker_init_fn: Any) -> bool:
    """Whether a worker_init_fn may do more than seed generators. The job would not see a change to the Dataset."""
    if worker_init_fn is None:
        return False
    function = getattr(worker_init_fn, "func", worker_init_fn)  # of a functools.partial
    if not isinstance(function, types.FunctionType):
        return True
    if str(function.__module__).startswith(_SEEDING_LIBRARIES):
        return False
    has_only_numbers = all(isinstance(cell.cell_contents, int) for cell in function.__closure__ or ())
    names = {name for name in names_in(function.__code__) if not isinstance(function.__globals__.get(name), int)}
    return not (has_only_numbers and names <= _SEEDING_NAMES)


def _transforms_of(dataset: Any) -> list[Any]:
    return [getattr(leaf, name, None) for leaf in leaves(dataset) for name in ("transform", "target_transform")]


class FilesFetcher(DatasetFetcher):
    """Fetches batches through a DataModule's job, which reads the Dataset's files itself.

    A batch with a file that our decoders refuse is loaded again through the Dataset, in this process.
    """

    def __init__(self, loader: DataLoader[Any], notifier: Notifier, memory: HostMemory, job: BatchJob) -> None:
        super().__init__(loader, notifier, memory)
        self.job = self._files_job = job
        self._transforms = _transforms_of(loader.dataset)
        self._pixel_shape = job.pixel_shape(0)
        output = OutputSpec(uint8_normalization=job.pipeline.normalization, channels_last=False)
        self._transfer = DeviceTransfer(torch.device("cpu"), output, self._pins, may_use_cuda=True, memory=memory)

    def is_outdated(self) -> bool:
        return self._transforms != _transforms_of(self._dataset)

    def request(self, step: Step) -> StepRequest:
        return StepRequest(self, step, is_one_task=False)

    def work_item(self, request: StepRequest) -> WorkItem:
        payload, row_inputs = self._spec(request.step).to_bytes()
        return super().work_item(request)._replace(payload=payload, row_inputs=row_inputs)

    def _spec(self, step: Step) -> BatchSpec:
        indices = list(map(operator.index, step.keys()))
        return BatchSpec(epoch=0, indices=indices, seeds=step.sample_seeds(), batch_seed=step.seed, upcoming=[])

    def _from_workers(self, step: Step) -> Any:
        with self._collector.collect(self.request(step), self._pixel_shape, copy=False) as results:
            self._raise_lost_row(step, results)
            return self._batch(step, results.pixels, results.tasks)

    def _joined(self, request: StepRequest, results: BatchResults) -> Any:
        for _, result in results.tasks:
            result.notices.clear()  # they advise on a DataModule's settings
        return self._batch(request.step, results.pixels, results.tasks)

    def _load_here(self, step: Step) -> Any:
        pixels = None
        if self._pixel_shape:
            pixels = np.empty((step.rows, *self._pixel_shape), np.uint8)
        result = self._files_job.run_here(self._spec(step), pixels)
        return self._batch(step, pixels, [(0, result)])

    def _batch(self, step: Step, pixels: Array | None, tasks: list[tuple[int, TaskResult]]) -> Any:
        values = []
        for first_row, result in tasks:
            for position, failure in result.failures.items():
                if failure.is_image_error:
                    return super()._load_here(step)
                row = NO_ROW if position == NO_ROW else first_row + position
                raise failure.to_exception(self.describe(step, row))
            values += result.values
        batch = collate_marked(values)
        if pixels is not None:
            batch = Unstacked(pixels, is_pixels=True), batch
        finished, _ = self._transfer.finish(self._transfer.stage(batch))
        return list(finished)
