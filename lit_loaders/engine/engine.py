"""Makes a DataModule's loaders from its config and hooks, and decides when they are made afresh."""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import DataLoader

from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Stream
from lit_loaders.catalog.store import SourceStore
from lit_loaders.catalog.weighting import ordering_for
from lit_loaders.diagnostics.report import Report, make_report
from lit_loaders.diagnostics.stats import LoaderStats
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.description import why_not_fused
from lit_loaders.engine.snapshot import DataSnapshot, Hooks
from lit_loaders.engine.streams import stream_loader
from lit_loaders.loading.environment import Environment
from lit_loaders.loading.fetcher import Fetcher
from lit_loaders.loading.group import LoaderGroup
from lit_loaders.loading.loader import Loader
from lit_loaders.loading.runner import LoaderRunner, LoaderSpec
from lit_loaders.loading.state import LoaderState, Seed
from lit_loaders.loading.worker.job import BatchJob
from lit_loaders.pool.cores import core_share
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.planner import Planner
from lit_loaders.sources.extras import Extras
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.mix import Mix

AnyLoader = Loader | DataLoader[Any]


class Engine:
    """The owner of a DataModule's snapshot, seed, loaders and statistics.

    A loader stays the same object until a setting changes. When its split has been invalidated, the hooks are asked
    again, and the loader is given what they return.
    """

    def __init__(self, hooks: Hooks, snapshot: DataSnapshot, environment: Environment, seed: Seed) -> None:
        self.snapshot, self.seed = snapshot, seed
        self.group = LoaderGroup(
            environment, Pool(snapshot.config.pool.start_method, snapshot.config.timeout), snapshot.notifier
        )
        self.stats: dict[tuple[str, int], LoaderStats] = {}
        # The latest training loader, even of earlier settings: the next one goes on from its position.
        self.training: LoaderRunner | None = None
        self._hooks = weakref.ref(hooks)
        self._loaders: dict[tuple[str, int], tuple[Loader, LoaderRunner, BatchJob]] = {}
        self._invalid: set[str] = set()
        self._registered_all = False
        self._trained_hold_out: str | None = None

    @property
    def notifier(self) -> Notifier:
        return self.snapshot.notifier

    def configure(self, arguments: Mapping[str, Any]) -> None:
        """Takes the arguments as they are now. Loaders that were made under other settings keep those."""
        old, hooks = self.snapshot, self._hooks()
        if not (changed := old.config.changed(arguments)) or hooks is None:
            return
        config = DataConfig.of(arguments)
        for _, runner, _ in self._loaders.values():
            runner.detach()
        store = SourceStore(config.storage_options) if "storage_options" in changed else old.store
        self.snapshot, self._loaders = DataSnapshot(hooks, config, store, old.notifier, old.saved), {}
        self._registered_all, self._trained_hold_out = False, None
        self.seed = self.seed if config.seed == old.config.seed else self.seed.replaced(config.seed)
        if changed != {"batch_size"}:
            self.stats = {}
            self.group.pool.configure(config.pool.start_method, config.timeout)

    def invalidate(self, *splits: str) -> None:
        self._invalid.update(splits)

    def keep(self, split: str) -> None:
        self._invalid.discard(split)

    def refresh(self) -> DataSnapshot:
        """The snapshot, without whatever has been invalidated."""
        if self._invalid:
            self.snapshot.forget(self._invalid, check_files=True)
            self._invalid.clear()
            self._registered_all = False
        return self.snapshot

    def reload(self, split: str) -> None:
        self.refresh().forget({split}, check_files=False)

    def use_fingerprint(self, fingerprint: str) -> None:
        """Takes note of the training samples that a checkpoint was made with, which may decide the hold-out."""
        if self.snapshot.use_fingerprint(fingerprint):
            for split in {split for split, _ in self._loaders}:
                self.loaders(split)

    def close(self) -> None:
        self.group.close()
        self.invalidate(*SPLITS)

    def loaders(self, split: str) -> list[AnyLoader]:
        if any(isinstance(job, BatchJob) and job.samples.is_changed for job in self.refresh().jobs(split)):
            self.invalidate(split)
        return [self._loader(job, split, number) for number, job in enumerate(self.refresh().jobs(split))]

    def loader_of(self, samples: ConcatSource, split: str) -> Loader:
        """A loader that gives some of a split's samples as one batch, transformed as in that split."""
        config, preprocessing = self.snapshot.config, self.snapshot.rules.of_sets(split)[0]
        job = self.snapshot.job(samples, preprocessing, split, 0)
        spec = LoaderSpec(
            config,
            Planner(split, len(samples), len(samples), ordering=None, drop_last=False, varies=True),
            Fetcher(job, self.group.pool, config, LoaderStats(split), self.notifier),
            preprocessing.pixel_format,
            self._batch_transform(job) if split == "train" else None,
        )
        return Loader(LoaderRunner(self.group, spec, LoaderState(self.seed)))

    def report(self) -> Report:
        """The report on the loaders as they last ran, since the Trainer that placed them may have finished."""
        config, placements = self.snapshot.config, [runner.last_placement for _, runner, _ in self._loaders.values()]
        share = core_share(max((placement.local_ranks for placement in placements), default=1))
        on_cpu = all(placement.device.type == "cpu" for placement in placements)
        cache = config.cache.mode if config.cache else None
        self.group.idle_timer.collect()
        return make_report(self.stats.values(), config.num_workers, share, cache, on_cpu)

    def register_all_splits(self) -> None:
        """A pool that starts with every split's job need not restart for one. This also finds a bad test set early."""
        splits, self._registered_all = () if self._registered_all else SPLITS, True
        for split in splits:
            try:
                self.snapshot.catalog.sets(split)
                for job in () if self.snapshot.config.cache else self.snapshot.jobs(split):
                    if isinstance(job, BatchJob):
                        self.group.pool.register(job)
            except (DataError, FileNotFoundError) as error:
                self.notifier.show(Notice.warning("split-unusable", f"The {split} split cannot be used: {error}"))
            except Exception:  # the same is raised if that split is ever asked for
                continue

    def _loader(self, job: BatchJob | Stream, split: str, number: int) -> AnyLoader:
        if not isinstance(job, BatchJob):
            config, preprocessing = self.snapshot.config, self.snapshot.rules.of_sets(split)[number]
            return stream_loader(job, config, preprocessing, split, self.group.environment.placement())
        if (split, number) in self._loaders:
            loader, runner, known = self._loaders[split, number]
            runner.update(runner.spec if job is known else self._spec(job, split, number))
        else:
            runner = LoaderRunner(self.group, self._spec(job, split, number), LoaderState(self.seed), self)
            loader = Loader(runner)
            if runner.training:
                if self.training:
                    _continue(runner, self.training.state)
                self.training = runner
        self._loaders[split, number] = loader, runner, job
        return loader

    def _spec(self, job: BatchJob, split: str, number: int) -> LoaderSpec:
        self._check_hold_out(split)
        snapshot, training = self.snapshot, split == "train"
        config, catalog, preprocessing = snapshot.config, snapshot.catalog, snapshot.rules.of_sets(split)[number]
        batch_size = config.batch_size_of(split)
        ordering = ordering_for(config.sampling, job.samples, catalog.trained, batch_size) if training else None
        varies = job.user_code.present or any(crop.is_random for crop in job.pipeline.crops)
        planner = Planner(split, len(job.samples), batch_size, ordering, config.drop_last, varies)
        stats = self.stats.setdefault((split, number), LoaderStats(split))
        stats.is_opaque = any(part.reader_traits.is_opaque for part in job.samples.parts)
        stats.why_not_fused = why_not_fused(job.samples, preprocessing)
        return LoaderSpec(
            config,
            planner,
            Fetcher(job, self.group.pool, config, stats, self.notifier),
            preprocessing.pixel_format,
            self._batch_transform(job) if training else None,
            Extras(job.samples, config.extras) if config.extras else None,
            snapshot.rules.expectation() if training else None,
        )

    def _check_hold_out(self, split: str) -> None:
        catalog = self.snapshot.catalog
        if split not in ("train", "valid") or catalog.held_out is None:
            return
        now, trained = catalog.samples("valid")[0].fingerprint, self.stats.get(("train", 0))
        if trained and trained.batches and self._trained_hold_out not in (None, now):
            self.notifier.show(
                Notice.warning(
                    "hold-out-changed",
                    "The training data or its order has changed, so other samples are now held out, and a model that "
                    "was trained before has seen some of them. Let source() return the same each time, or pass "
                    "valid=...",
                )
            )
        self._trained_hold_out = now if split == "train" else self._trained_hold_out

    def _batch_transform(self, job: BatchJob) -> Callable[..., Any] | None:
        transform = self.snapshot.config.batch_transform
        if not isinstance(transform, Mix) or not transform.mixes:
            return transform
        if job.pipeline.has_views:
            raise UsageError(
                "Mixup and CutMix in batch_transform cannot go with Views in train_transform, since each view would "
                "get other labels. Pass a function of (views, labels) that mixes the ones you mean."
            )
        names = self.snapshot.catalog.class_map.names
        if names is None:
            raise UsageError("Mixup and CutMix need the number of classes. Pass classes=[...].")
        return functools.partial(transform, num_classes=len(names))


def _continue(runner: LoaderRunner, earlier: LoaderState) -> None:
    """Starts a loader where the one with the earlier settings stopped, so that no epoch is repeated."""
    runner.set_epoch(earlier.next_start[0])
    if earlier.resuming and earlier.saved and earlier.seed is runner.state.seed:
        runner.restore(earlier.saved)
