"""Loads an IterableDataset. It has no random access, so it runs on a stock DataLoader, with our transforms."""

from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notifier
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.images.items import map_images
from lit_loaders.images.opening import open_image
from lit_loaders.loading.batch_format import formatted
from lit_loaders.loading.collate import collate_marked
from lit_loaders.loading.device import DeviceTransfer
from lit_loaders.loading.environment import Placement
from lit_loaders.loading.runner import worker_count
from lit_loaders.transforms.pipeline import unapplied_settings_notice


class _TransformAndCollate:
    """A collate_fn that transforms each item's images, and then stacks and normalises them."""

    def __init__(self, preprocessing: Preprocessing, batch_keys: tuple[str, str] | None) -> None:
        self._pipeline = preprocessing.pipeline
        self._output = preprocessing.output
        self._batch_keys = batch_keys
        # Each worker of a stock DataLoader has a copy of this object, and cannot reach the Engine's Notifier.
        self._notifier = Notifier()

    def __call__(self, items: list[Any]) -> Any:
        samples = [self._transform(item) for item in items]
        transfer = DeviceTransfer(torch.device("cpu"), self._output, pin=False, may_use_cuda=False)
        batch, _ = transfer.finish(transfer.stage(collate_marked(samples)))
        return formatted(batch, None, self._batch_keys)

    def _transform(self, item: Any) -> Any:
        seed = int(torch.randint(1 << 62, ()))

        def transform(image: object) -> Any:
            lazy = open_image(image, self._pipeline.decode)
            for notice in lazy.notices:
                self._notifier.show(notice)
            return self._pipeline.apply(lazy, seed, 0)

        item, had_image = map_images(item, transform, self._pipeline.decode.channels)
        if not had_image:
            notice = unapplied_settings_notice(self._pipeline, has_collate_fn=False)
            if notice is not None:
                self._notifier.show(notice)
        return item


def stream_loader(
    dataset: IterableDataset[Any], config: DataConfig, preprocessing: Preprocessing, split: str, placement: Placement
) -> DataLoader[Any]:
    """A stock DataLoader with the settings of `config`."""
    if config.extras:
        raise UsageError(f"extras needs each sample's index, and the {split} data is an IterableDataset.")
    workers = worker_count(config, split, placement.local_ranks)
    feeds_cuda = placement.device.type == "cuda" or (placement.may_use_cuda and torch.cuda.is_initialized())
    # A DataLoader without workers refuses these options.
    worker_options: dict[str, Any] = {}
    if workers:
        worker_options = {
            "timeout": config.timeout or 0,
            "multiprocessing_context": config.pool.start_method,
            "persistent_workers": config.persistent_workers,
        }
    return DataLoader(
        dataset,
        config.batch_size_of(split),
        num_workers=workers,
        drop_last=split == "train" and config.drop_last and config.is_drop_last_given,
        collate_fn=config.collate_fn[split] or _TransformAndCollate(preprocessing, config.batch_keys),
        pin_memory=config.pin_memory and feeds_cuda,
        worker_init_fn=config.worker_init_fn,
        **worker_options,
    )
