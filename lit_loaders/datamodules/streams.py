"""An IterableDataset has no random access, so it runs on a stock DataLoader, with our transforms."""

from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from lit_loaders.datamodules.settings import Settings
from lit_loaders.images.opening import open_picture
from lit_loaders.loading.collate import collate_marked
from lit_loaders.loading.delivery import Delivery
from lit_loaders.loading.items import map_images
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.recognise import Statistics


class _TransformAndCollate:
    def __init__(self, pipeline: Pipeline, statistics: Statistics | None) -> None:
        self._pipeline = pipeline
        self._statistics = statistics

    def __call__(self, items: list[Any]) -> Any:
        delivery = Delivery(torch.device("cpu"), self._statistics, pin=False)
        return delivery.finish(delivery.stage(collate_marked([self._transform(item) for item in items])))

    def _transform(self, item: Any) -> Any:
        seed, pipeline = int(torch.randint(1 << 62, ())), self._pipeline
        return map_images(item, lambda image: pipeline.apply(open_picture(image, pipeline.decode), seed, 0))


def stream_loader(
    dataset: IterableDataset[Any], pipeline: Pipeline, settings: Settings, batch_size: int, workers: int
) -> DataLoader[Any]:
    return DataLoader(
        dataset,
        batch_size,
        num_workers=workers,
        collate_fn=settings.collate_fn or _TransformAndCollate(pipeline, pipeline.statistics or settings.statistics),
        pin_memory=settings.pin_memory and torch.cuda.is_available(),
        timeout=(settings.terms.timeout or 0) if workers else 0,
        worker_init_fn=settings.worker_init_fn,
        multiprocessing_context=settings.terms.pool.start_method if workers else None,
        persistent_workers=settings.terms.persistent and workers > 0,
    )
