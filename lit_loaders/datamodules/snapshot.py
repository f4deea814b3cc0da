"""What the hooks last returned, and the samples, transforms and jobs that follow from it."""

import dataclasses
import functools
import warnings
import weakref
from typing import Any, Protocol

from lit_loaders.catalog.catalog import Catalog, Stream
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.store import SourceStore
from lit_loaders.datamodules.config import DataConfig
from lit_loaders.loading.worker.job import BatchJob
from lit_loaders.loading.worker.modes import make_job
from lit_loaders.pool.cores import usable_cores
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.orders import Sampling
from lit_loaders.sources.base import SourceTraits
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.crops import Crop, EvalCrop, TrainCrop
from lit_loaders.transforms.pipeline import Pipeline


class Hooks(Protocol):
    """The two methods through which a DataModule gives its data and transforms."""

    def source(self, split: str) -> Any: ...

    def transform(self, split: str) -> Any: ...


def default_transform(split: str) -> Crop:
    return TrainCrop() if split == "train" else EvalCrop()


class DataSnapshot:
    """The user's data and transforms under one config. Each hook is asked once for a split, until that is forgotten.

    `saved_classes` are a checkpoint's, and outrank the data's own unless the config lists classes.
    """

    def __init__(self, hooks: Hooks, config: DataConfig, store: SourceStore, saved_classes: list[str] | None) -> None:
        self.config, self.store, self.saved_classes = config, store, saved_classes
        # The DataModule holds this, and a cycle would keep its workers alive until a garbage collection.
        self._hooks: Hooks = weakref.proxy(hooks)
        self._sources: dict[str, Any] = {}
        self._pipelines: dict[str, Pipeline] = {}
        self._jobs: dict[str, list[BatchJob | Stream]] = {}
        self._stamps: weakref.WeakKeyDictionary[SourceTraits, str | None] = weakref.WeakKeyDictionary()
        # A Sampler's indices are into the whole source, so nothing can be held out from under it.
        self._forgoes_hold_out = not isinstance(config.sampling, Sampling)

    def forget(self, splits: set[str], check_files: bool) -> None:
        """Drops the hooks' results for these splits, and all that follows from them.

        With `check_files`, a cache looks at every file's times again, which is too slow to do in each epoch.
        """
        for split in splits:
            self._sources.pop(split, None)
            self._pipelines.pop(split, None)
        # Training's data gives every split its classes, and may give validation its samples.
        self._jobs = {split: jobs for split, jobs in self._jobs.items() if not splits & {split, "train"}}
        vars(self).pop("catalog", None)
        if check_files:
            self._stamps.clear()

    def use_classes(self, names: list[str]) -> None:
        self.saved_classes, self._jobs = names, {}
        vars(self).pop("catalog", None)

    @functools.cached_property
    def catalog(self) -> Catalog:
        config, hooks, sources = self.config, self._hooks, self._sources
        config.check_together()
        if self._forgoes_hold_out and config.fold is not None:
            raise ValueError("fold cannot go with your own Sampler. Use Sampling(weights=...) instead.")

        def source(split: str) -> Any:
            return sources[split] if split in sources else sources.setdefault(split, hooks.source(split))

        hold_out = dataclasses.replace(config.hold_out, valid_fraction=0) if self._forgoes_hold_out else config.hold_out
        names, owner = config.classes or self.saved_classes, "classes=[...]" if config.classes else "the checkpoint"
        return Catalog(source, self.store, hold_out, ClassMap(names, owner) if names else None)

    def may_change_in_place(self) -> bool:
        """Whether the training samples or their weights are objects that the user can change."""
        parts = (part for samples in self.catalog.samples("train") for part in samples.parts)
        return getattr(self.config.sampling, "weights", None) is not None or any(p.traits.in_memory for p in parts)

    def pipeline(self, split: str) -> Pipeline:
        if split not in self._pipelines:
            config, transform = self.config, self._hooks.transform(split)
            sizes = (config.train_size if split == "train" else None) or {0: config.image_size}
            transform = default_transform(split) if transform is None else transform
            self._pipelines[split] = Pipeline(transform, sizes, config.decode, config.collate_fn is None)
        return self._pipelines[split]

    def jobs(self, split: str) -> list[BatchJob | Stream]:
        """A job for each of the split's sets. This builds the cache, if there is to be one."""
        if split not in self._jobs:
            sets = enumerate(self.catalog.sets(split))
            jobs = [self._job(data, split, number) if isinstance(data, ConcatSource) else data for number, data in sets]
            if split == "valid" and not jobs and self._forgoes_hold_out and self.config.valid_fraction:
                message = "With your own Sampler no samples are held out. Pass valid=..., or valid_fraction=0."
                warnings.warn(message, stacklevel=1)
            self._jobs[split] = jobs
        return self._jobs[split]

    def _job(self, samples: ConcatSource, split: str, number: int) -> BatchJob:
        config, pipeline = self.config, self.pipeline(split)
        if config.cache:
            from lit_loaders.packs.cache import Cache  # pyarrow is slow to import

            new_pool = functools.partial(Pool, config.pool.start_method, config.timeout)
            # The other ranks wait meanwhile, so the one that builds may use the whole machine.
            workers = 0 if config.num_workers[split] == 0 else usable_cores()
            cache = Cache(config.cache, workers, new_pool, config.on_error == "skip", self._stamps)
            held_out = split == "valid" and self.catalog.held_out is not None
            samples, pipeline = cache.apply(samples, pipeline, f"{'train' if held_out else split}/{number}")
        return make_job(samples, pipeline, config.worker_init_fn, config.collate_fn)
