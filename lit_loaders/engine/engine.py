"""The Engine, which makes the loaders of all splits and keeps them up to date."""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Stream
from lit_loaders.catalog.store import SourceStore
from lit_loaders.catalog.weighting import ordering_for
from lit_loaders.diagnostics.report import Report, make_report
from lit_loaders.diagnostics.stats import LoaderStats
from lit_loaders.engine import preprocessing_notices
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.description import why_not_fused
from lit_loaders.engine.snapshot import DataSnapshot, FromCheckpoint, Hooks
from lit_loaders.engine.streams import stream_loader
from lit_loaders.loading.environment import Environment
from lit_loaders.loading.fetcher import Fetcher
from lit_loaders.loading.group import LoaderGroup
from lit_loaders.loading.loader import Loader
from lit_loaders.loading.runner import LoaderRunner
from lit_loaders.loading.spec import LoaderSpec
from lit_loaders.loading.state import LoaderState, Seed, global_seed
from lit_loaders.loading.worker.job import BatchJob
from lit_loaders.pool.cores import core_share
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.planner import Planner
from lit_loaders.sources.extras import Extras
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.mix import Mix
from lit_loaders.transforms.output import describe_size

AnyLoader = Loader | DataLoader[Any]
# A split, and the number of one of its data sets.
SetKey = tuple[str, int]
# In place of a hold-out's fingerprint, where training has all its samples.
_NO_HOLD_OUT = ""
# Training has only one data set, so this key is free for the statistics of `unaugmented_loader`.
_UNAUGMENTED: SetKey = ("train", 1)


class _LoaderEntry(NamedTuple):
    """A loader that has been handed out, its runner, and the job that it was last given."""

    loader: Loader
    runner: LoaderRunner
    job: BatchJob


class _Unaugmented(NamedTuple):
    """The loader of the training samples without augmentation, and the samples that it was made for."""

    samples: ConcatSource
    loader: Loader


class Engine:
    """Makes loaders from settings and from two hooks, which give each split's data and transform.

    A split's loader stays the same object until a setting changes. After `invalidate`, the hooks are called again on
    the split's next use, and its loader is updated with their results.

    Args:
        hooks: The owner of the Engine. It is held weakly, so the caller has to keep it.
        arguments: Any of the settings in DataConfig. The others have their defaults.
        environment: The source of the rank and the device. By default it is a plain loop's.
        seed: For a copy of another Engine, that one's seed.
        saved: For a copy, the facts from a checkpoint that the other has loaded.
        store: For a copy, the sources that the other has opened.
        notifier: For a copy, the other's Notifier, so that no notice is repeated.

    Attributes:
        snapshot: The hooks' latest results. Use `refresh()` to get them without the invalidated splits.
        seed: The seed that all loaders share.
        group: The owner of the worker pool that all loaders share.
        stats: The statistics of each loader.
        training: The runner of the latest training loader. The next one continues from its position.
    """

    def __init__(
        self,
        hooks: Hooks,
        arguments: Mapping[str, Any],
        environment: Environment | None = None,
        *,
        seed: Seed | None = None,
        saved: FromCheckpoint | None = None,
        store: SourceStore | None = None,
        notifier: Notifier | None = None,
    ) -> None:
        config = DataConfig.of(arguments)
        store = store or SourceStore(config.storage_options)
        self.snapshot = DataSnapshot(hooks, config, store, notifier or Notifier(), saved or FromCheckpoint())
        self.seed = seed or Seed(config.seed, global_seed())
        pool = Pool(config.pool.start_method, config.timeout)
        self.group = LoaderGroup(environment or Environment(), pool, self.notifier)
        self.stats: dict[SetKey, LoaderStats] = {}
        self.training: LoaderRunner | None = None
        self._hooks = weakref.ref(hooks)
        self._entries: dict[SetKey, _LoaderEntry] = {}
        self._unaugmented: _Unaugmented | None = None
        self._invalid_splits: set[str] = set()
        self._has_registered_all = False
        # The fingerprint of the held-out samples when the training loader was last made.
        self._trained_hold_out: str | None = None

    @property
    def notifier(self) -> Notifier:
        return self.snapshot.notifier

    def configure(self, arguments: Mapping[str, Any]) -> None:
        """Applies any arguments that have changed. Loaders that were made before keep their settings."""
        old = self.snapshot
        changed = old.config.changed(arguments)
        hooks = self._hooks()
        if not changed or hooks is None:
            return
        config = DataConfig.of(arguments)
        for entry in self._entries.values():
            entry.runner.detach()
        self._entries = {}
        self._has_registered_all = False
        self._trained_hold_out = None

        store = old.store
        if "storage_options" in changed:
            store = SourceStore(config.storage_options)
        self.snapshot = DataSnapshot(hooks, config, store, old.notifier, old.saved)
        if config.seed != old.config.seed:
            self.seed = self.seed.replaced(config.seed)
        # A search for the batch size, such as Lightning's Tuner makes, keeps its workers.
        if changed != {"batch_size"}:
            self.stats = {}
            self.group.pool.configure(config.pool.start_method, config.timeout)

    def invalidate(self, *splits: str) -> None:
        """Has the hooks called again before these splits are next used."""
        self._invalid_splits.update(splits)

    def keep(self, split: str) -> None:
        """Undoes `invalidate` for a split."""
        self._invalid_splits.discard(split)

    def refresh(self) -> DataSnapshot:
        """The snapshot, after it has forgotten the invalidated splits."""
        if self._invalid_splits:
            self.snapshot.forget(self._invalid_splits, check_files=True)
            self._invalid_splits.clear()
            self._has_registered_all = False
        return self.snapshot

    def reload(self, split: str) -> None:
        """Has the hooks called again for one split, without checking every file of a cache."""
        self.refresh().forget({split}, check_files=False)

    def use_fingerprint(self, fingerprint: str) -> None:
        """Records the fingerprint of a checkpoint's training samples, and updates the loaders if that affects them."""
        if self.snapshot.use_fingerprint(fingerprint):
            for split in {split for split, _ in self._entries}:
                self.loaders(split)

    def close(self) -> None:
        """Ends the workers, and invalidates every split."""
        self.group.close()
        self.invalidate(*SPLITS)

    def loaders(self, split: str) -> list[AnyLoader]:
        """A loader for each data set of a split. The list is empty if the split has no data."""
        jobs = self.refresh().jobs(split)
        if any(isinstance(job, BatchJob) and job.samples.is_changed for job in jobs):
            self.invalidate(split)
            jobs = self.refresh().jobs(split)
        loaders: list[AnyLoader] = []
        for set_number, job in enumerate(jobs):
            if isinstance(job, BatchJob):
                loaders.append(self._updated_loader(job, split, set_number))
            else:
                loaders.append(self._stream_loader(job, split, set_number))
        return loaders

    def unaugmented_loader(self) -> Loader:
        """A loader of the training samples that works as validation's does. It is kept while they stay the same."""
        snapshot = self.refresh()
        sets = snapshot.catalog.samples("train")
        if not sets:
            raise UsageError("There is no train split with random access.")
        if self._unaugmented is not None and self._unaugmented.samples is sets[0]:
            return self._unaugmented.loader

        samples = sets[0]
        config = snapshot.config
        preprocessing = snapshot.rules.of_unaugmented(samples.parts)
        notice = preprocessing_notices.of_kept_augmentation(preprocessing) or preprocessing.warning
        if notice is not None:
            self.notifier.show(notice)
        job = snapshot.job(samples, preprocessing, "valid", snapshot.cache_slot("train", 0))
        stats = self.stats.setdefault(_UNAUGMENTED, LoaderStats("train", is_in_order=True))
        spec = LoaderSpec(
            config=config,
            planner=Planner("train", len(samples), config.batch_size_of("valid"), None, drop_last=False, varies=False),
            fetcher=Fetcher(job, self.group.pool, config, stats, self.notifier),
            output=preprocessing.output,
            batch_transform=None,
            extras=Extras(job.samples, config.extras) if config.extras else None,
            classes=snapshot.catalog.class_map.names,
        )
        self._unaugmented = _Unaugmented(samples, Loader(LoaderRunner(self.group, spec, LoaderState(self.seed))))
        return self._unaugmented.loader

    def loader_of(self, samples: ConcatSource, split: str) -> Loader:
        """A loader that returns some of a split's samples as one batch, with that split's transforms."""
        config = self.snapshot.config
        preprocessing = self.snapshot.rules.of_sets(split)[0]
        job = self.snapshot.job(samples, preprocessing, split, self.snapshot.cache_slot(split, 0))
        batch_transform = self._batch_transform(job) if split == "train" else None
        spec = LoaderSpec(
            config=config,
            planner=Planner(split, len(samples), len(samples), ordering=None, drop_last=False, varies=True),
            fetcher=Fetcher(job, self.group.pool, config, LoaderStats(split), self.notifier),
            output=preprocessing.output,
            batch_transform=batch_transform,
        )
        return Loader(LoaderRunner(self.group, spec, LoaderState(self.seed)))

    def report(self) -> Report:
        """The report on the loaders. It uses their last ranks and devices, since the Trainer may have finished."""
        config = self.snapshot.config
        placements = [entry.runner.last_placement for entry in self._entries.values()]
        local_ranks = max((placement.local_ranks for placement in placements), default=1)
        on_cpu = all(placement.device.type == "cpu" for placement in placements)
        cache_mode = config.cache.mode if config.cache else None
        self.group.idle_timer.collect()
        return make_report(self.stats.values(), config.num_workers, core_share(local_ranks), cache_mode, on_cpu)

    def register_all_splits(self) -> None:
        """Gives the pool every split's job, so that it need not restart later. This also finds a bad test set early."""
        if self._has_registered_all:
            return
        self._has_registered_all = True
        for split in SPLITS:
            try:
                self._register(split)
            except (DataError, FileNotFoundError) as error:
                self.notifier.show(Notice.warning("split-unusable", f"The {split} split cannot be used: {error}"))
            except Exception:  # it is raised again if the split is ever used
                continue

    def _register(self, split: str) -> None:
        self.snapshot.catalog.sets(split)
        if self.snapshot.config.cache:  # making the jobs would build a pack that may never be needed
            return
        for job in self.snapshot.jobs(split):
            if isinstance(job, BatchJob):
                self.group.pool.register(job)

    def _stream_loader(self, dataset: Stream, split: str, set_number: int) -> DataLoader[Any]:
        preprocessing = self.snapshot.rules.of_sets(split)[set_number]
        sizes = preprocessing.pipeline.views[0].sizes
        if len(sizes) > 1:
            text = f"An IterableDataset is not told the epoch, so train_size stays at {describe_size(sizes[0])}."
            self.notifier.show(Notice.warning("size-schedule-ignored", text))
        return stream_loader(dataset, self.snapshot.config, preprocessing, split, self.group.environment.placement())

    def _updated_loader(self, job: BatchJob, split: str, set_number: int) -> Loader:
        """The loader of one data set, which is made or else updated to load this job."""
        entry = self._entries.get((split, set_number))
        if entry is None:
            runner = self._new_runner(self._spec(job, split, set_number))
            entry = _LoaderEntry(Loader(runner), runner, job)
        elif entry.job is job:
            entry.runner.update(entry.runner.spec)  # this reopens a loader that was closed
        else:
            entry.runner.update(self._spec(job, split, set_number))
        self._entries[split, set_number] = entry._replace(job=job)
        return entry.loader

    def _new_runner(self, spec: LoaderSpec) -> LoaderRunner:
        runner = LoaderRunner(self.group, spec, LoaderState(self.seed), owner=self)
        if runner.training:
            if self.training:
                _continue_from(runner, self.training.state)
            self.training = runner
        return runner

    def _spec(self, job: BatchJob, split: str, set_number: int) -> LoaderSpec:
        self._check_hold_out(split)
        snapshot = self.snapshot
        config = snapshot.config
        preprocessing = snapshot.rules.of_sets(split)[set_number]
        planner = self._planner(job, split)
        stats = self.stats.setdefault((split, set_number), LoaderStats(split))
        stats.is_opaque = any(part.reader_traits.is_opaque for part in job.samples.parts)
        stats.is_remote = job.is_remote
        stats.could_read_runs = split == "train" and job.could_read_runs
        stats.why_not_fused = why_not_fused(job.samples, preprocessing)
        fetcher = Fetcher(job, self.group.pool, config, stats, self.notifier)

        batch_transform = None
        evaluation_output = None
        if split == "train":
            batch_transform = self._batch_transform(job)
            evaluation_output = snapshot.rules.output_to_check_against()
        extras = Extras(job.samples, config.extras) if config.extras else None
        classes = snapshot.catalog.class_map.names
        return LoaderSpec(
            config, planner, fetcher, preprocessing.output, batch_transform, extras, evaluation_output, classes
        )

    def _planner(self, job: BatchJob, split: str) -> Planner:
        config = self.snapshot.config
        batch_size = config.batch_size_of(split)
        ordering = None
        if split == "train":
            ordering = ordering_for(config.sampling, job.samples, self.snapshot.catalog.train_mask, batch_size)
        may_be_random = job.user_code.present or any(crop.is_random for crop in job.pipeline.crops)
        return Planner(split, len(job.samples), batch_size, ordering, config.drop_last, may_be_random)

    def _check_hold_out(self, split: str) -> None:
        """Warns if the model may have trained on samples that are held out now."""
        catalog = self.snapshot.catalog
        if split not in ("train", "valid"):
            return
        if catalog.hold_out_mask is None:
            if split == "train":
                self._trained_hold_out = _NO_HOLD_OUT
            return
        if split == "valid" and not self.snapshot.config.uses_train_loader:
            text = (
                "Validation is held out of the training data, but your train_dataloader() may load those samples too. "
                "Pass valid=... with other samples, or let that method return super().train_dataloader()."
            )
            self.notifier.show(Notice.warning("hold-out-leaks", text))
        hold_out = catalog.samples("valid")[0].fingerprint
        is_changed = self._trained_hold_out not in (None, hold_out)
        if is_changed and split == "valid":  # the training job may still hold the samples that are now held out
            self.snapshot.forget_jobs("train")
        train_stats = self.stats.get(("train", 0))
        has_trained = train_stats is not None and train_stats.batches > 0
        if has_trained and is_changed:
            text = (
                "The data or its order has changed, so other samples are now held out, and a model that was "
                "trained before has seen some of them. Let source() return the same each time, or pass valid=..."
            )
            self.notifier.show(Notice.warning("hold-out-changed", text))
        if split == "train":
            self._trained_hold_out = hold_out

    def _batch_transform(self, job: BatchJob) -> Callable[..., Any] | None:
        """The `batch_transform`. Mixup and CutMix are given the number of classes."""
        transform = self.snapshot.config.batch_transform
        if not isinstance(transform, Mix) or not transform.mixes:
            return transform
        if job.pipeline.has_views:
            raise UsageError(
                "Mixup and CutMix in batch_transform cannot go with Views in train_transform, since each view would "
                "get other labels. Pass a function of (views, labels) that mixes the ones you mean."
            )
        classes = self.snapshot.catalog.class_map.names
        if classes is None:
            raise UsageError("Mixup and CutMix need the number of classes. Pass classes=[...].")
        return functools.partial(transform, num_classes=len(classes))


def _continue_from(runner: LoaderRunner, earlier: LoaderState) -> None:
    """Starts a loader where the one with the earlier settings stopped, so that no epoch is repeated."""
    runner.state.set_epoch(earlier.next_start.epoch)
    if earlier.resuming and earlier.saved and earlier.seed is runner.state.seed:
        runner.restore(earlier.saved)
