"""The stock DataLoader on which an IterableDataset runs, with our transforms. It has no random access."""

import warnings
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from lit_loaders.datamodules.snapshot import DataSnapshot
from lit_loaders.images.items import map_images
from lit_loaders.images.opening import open_image
from lit_loaders.loading.collate import collate_marked
from lit_loaders.loading.device import DeviceTransfer
from lit_loaders.loading.environment import Placement
from lit_loaders.loading.runner import worker_count
from lit_loaders.transforms.normalization import Normalization
from lit_loaders.transforms.pipeline import Pipeline


class _TransformAndCollate:
    """A collate_fn that transforms each item's images, and then stacks and normalises them."""

    def __init__(self, pipeline: Pipeline, normalization: Normalization | None) -> None:
        self._pipeline = pipeline
        self._normalization = normalization

    def __call__(self, items: list[Any]) -> Any:
        transfer = DeviceTransfer(torch.device("cpu"), self._normalization, pin=False, may_use_cuda=False)
        return transfer.finish(transfer.stage(collate_marked([self._transform(item) for item in items])))[0]

    def _transform(self, item: Any) -> Any:
        seed = int(torch.randint(1 << 62, ()))

        def transform(image: object) -> Any:
            lazy = open_image(image, self._pipeline.decode)
            for warning in lazy.warnings:
                warnings.warn(warning, stacklevel=1)
            return self._pipeline.apply(lazy, seed, 0)

        return map_images(item, transform)


def stream_loader(
    dataset: IterableDataset[Any], snapshot: DataSnapshot, split: str, placement: Placement
) -> DataLoader[Any]:
    config, pipeline = snapshot.config, snapshot.pipeline(split)
    workers = worker_count(config, split, placement.local_ranks)
    feeds_cuda = placement.device.type == "cuda" or (placement.may_use_cuda and torch.cuda.is_initialized())
    return DataLoader(
        dataset,
        config.batch_size,
        num_workers=workers,
        collate_fn=config.collate_fn or _TransformAndCollate(pipeline, pipeline.normalization or config.normalization),
        pin_memory=config.pin_memory and feeds_cuda,
        timeout=(config.timeout or 0) if workers else 0,
        worker_init_fn=config.worker_init_fn,
        multiprocessing_context=config.pool.start_method if workers else None,
        persistent_workers=config.persistent_workers and workers > 0,
    )
