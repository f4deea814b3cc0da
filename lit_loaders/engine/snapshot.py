"""The results of the user's hooks, and the samples, transforms and worker jobs that are built from them."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders.catalog.catalog import Catalog, Stream
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.catalog.store import SourceStore
from lit_loaders.engine import saved_preprocessing
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.engine.preprocessing_rules import PreprocessingRules
from lit_loaders.engine.preprocessor import Preprocessor
from lit_loaders.loading.worker.job import BatchJob
from lit_loaders.loading.worker.modes import make_job
from lit_loaders.pool.cores import usable_cores
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.orders import Sampling
from lit_loaders.sources.base import SourceTraits
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.streaming import with_stream_caches
from lit_loaders.transforms.pipeline import Pipeline

_NOTHING_TO_STREAM = Notice.logged(
    "nothing-to-stream", "cache='stream' keeps only images that this package reads from a URL, and train has none."
)


class Hooks(Protocol):
    """The two methods through which an Engine gets its data and transforms. ImageDataModule documents them."""

    def source(self, split: str) -> Any: ...

    def transform(self, split: str) -> Any: ...


class FromCheckpoint(NamedTuple):
    """The facts about the data that were loaded from a checkpoint.

    Attributes:
        classes: The class names. They take precedence over the data's, unless the config lists or selects classes.
        fingerprint: The fingerprint of the training samples.
        preprocessing: The saved preprocessing, until it has been compared with the present one.
    """

    classes: list[str] | None = None
    fingerprint: str | None = None
    preprocessing: dict[str, Any] | None = None


class _CachedHook:
    """A hook that is called once for each split, until its result is removed from `results`."""

    def __init__(self, call: Callable[[str], Any]) -> None:
        self._call = call
        self.results: dict[str, Any] = {}

    def __call__(self, split: str) -> Any:
        if split not in self.results:
            self.results[split] = self._call(split)
        return self.results[split]


class DataSnapshot:
    """The user's data and transforms under one config. Everything in it is built on first use, and kept until `forget`.

    Attributes:
        config: The settings.
        store: The opened sources, which outlive the snapshot.
        notifier: The Engine's Notifier.
        saved: The facts from a checkpoint that was loaded.
    """

    def __init__(
        self, hooks: Hooks, config: DataConfig, store: SourceStore, notifier: Notifier, saved: FromCheckpoint
    ) -> None:
        self.config = config
        self.store = store
        self.notifier = notifier
        self.saved = saved
        # The hooks' owner holds this object, and a cycle would keep the workers alive until a garbage collection.
        weak_hooks: Hooks = weakref.proxy(hooks)
        self._source = _CachedHook(lambda split: weak_hooks.source(split))
        self._transform = _CachedHook(lambda split: weak_hooks.transform(split))
        self._catalog: Catalog | None = None
        self._rules: PreprocessingRules | None = None
        self._preprocessor: Preprocessor | None = None
        self._jobs: dict[str, list[BatchJob | Stream]] = {}
        self._content_stamps: weakref.WeakKeyDictionary[SourceTraits, str | None] = weakref.WeakKeyDictionary()

    @property
    def catalog(self) -> Catalog:
        """The samples of each split."""
        if self._catalog is None:
            self._catalog = self._make_catalog()
        return self._catalog

    @property
    def rules(self) -> PreprocessingRules:
        """The transforms of each split."""
        if self._rules is None:
            self._rules = PreprocessingRules(self.config, self.catalog, self._transform)
        return self._rules

    @property
    def preprocessor(self) -> Preprocessor:
        """The evaluation transform, as a function of one image."""
        if self._preprocessor is None:
            self._preprocessor = self._make_preprocessor()
        return self._preprocessor

    def jobs(self, split: str) -> list[BatchJob | Stream]:
        """The workers' job for each data set of a split, or an IterableDataset unchanged. This builds any cache."""
        if split not in self._jobs:
            self._jobs[split] = self._make_jobs(split)
        return self._jobs[split]

    def job(self, data: ConcatSource, preprocessing: Preprocessing, split: str, cache_slot: str) -> BatchJob:
        """A new job that loads these samples with a split's settings. `cache_slot` names their source in a cache."""
        samples = preprocessing.applied_to(data)
        pipeline = preprocessing.pipeline
        if all(part.traits.is_pack for part in samples.parts):  # a pack holds what `decode.reader` has decoded
            pipeline = pipeline.for_pack()
        cache = self.config.cache
        if cache and cache.mode == "stream":
            samples = with_stream_caches(samples, cache.max_bytes, self._content_stamps)
            if split == "train" and all(part.stream is None for part in samples.parts):
                self.notifier.show(_NOTHING_TO_STREAM)
        elif cache:
            samples, pipeline = self._through_cache(samples, pipeline, split, cache_slot)
        return make_job(samples, pipeline, self.config.worker_init_fn, self.config.collate_fn[split])

    def cache_slot(self, split: str, set_number: int) -> str:
        is_held_out = split == "valid" and self.catalog.hold_out_mask is not None
        source_split = "train" if is_held_out else split
        return f"{source_split}/{set_number}"

    def may_change_in_place(self) -> bool:
        """Whether the training samples or their weights are objects that the user can change."""
        sets = self.catalog.samples("train")
        if getattr(self.config.sampling, "weights", None) is not None:
            return True
        return any(part.traits.in_memory for samples in sets for part in samples.parts)

    def forget(self, splits: set[str], check_files: bool) -> None:
        """Drops the hooks' results for these splits, and everything that was built from them.

        With `check_files`, the pack cache stats every file again, which is too slow to do in each epoch.
        """
        for split in splits:
            self._source.results.pop(split, None)
            self._transform.results.pop(split, None)
            self._jobs.pop(split, None)
        # The training data gives every split its classes, and may give validation its samples.
        if "train" in splits:
            self._jobs = {}
        self._drop_catalog()
        if check_files:
            self._content_stamps.clear()

    def forget_jobs(self, split: str) -> None:
        """Drops a split's jobs, but keeps the hooks' results."""
        self._jobs.pop(split, None)

    def use_classes(self, names: list[str]) -> None:
        """Numbers the classes as a checkpoint does."""
        self.saved = self.saved._replace(classes=names)
        self._jobs = {}
        self._drop_catalog()

    def use_fingerprint(self, fingerprint: str) -> bool:
        """Records the fingerprint of a checkpoint's training samples. Returns True if that may change the hold-out."""
        is_new = fingerprint != self.saved.fingerprint
        self.saved = self.saved._replace(fingerprint=fingerprint)
        if not is_new or self._catalog is None or not self._catalog.hold_out_depends_on_checkpoint:
            return False
        self._jobs = {}
        self._drop_catalog()
        return True

    def expect_preprocessing(self, saved: dict[str, Any] | None) -> None:
        """Has the evaluation transform compared with a checkpoint's, when it is first used."""
        self.saved = self.saved._replace(preprocessing=saved)

    def _drop_catalog(self) -> None:
        self._catalog = None
        self._rules = None
        self._preprocessor = None

    def _make_catalog(self) -> Catalog:
        config = self.config
        config.check_together()
        hold_out = config.hold_out
        if config.has_user_sampler:
            # A Sampler's indices are into the whole source, so no sample can be held out.
            if config.fold is not None:
                raise UsageError("fold cannot go with your own Sampler. Use Sampling(weights=...) instead.")
            hold_out = dataclasses.replace(hold_out, valid_fraction=0)
        return Catalog(
            self._source,
            self.store,
            self.notifier,
            hold_out,
            fixed=self._fixed_classes(),
            selection=config.select,
            trained_on=self.saved.fingerprint,
            has_reader=config.decode.reader is not None,
        )

    def _fixed_classes(self) -> ClassMap | None:
        if self.config.classes:
            return ClassMap(self.config.classes, "classes=[...]")
        if self.saved.classes and not self.config.select.classes:
            return ClassMap(self.saved.classes, "the checkpoint")
        return None

    def _make_preprocessor(self) -> Preprocessor:
        if self.config.collate_fn["valid"] is not None:
            raise UsageError("preprocess cannot go with collate_fn, which finishes the images itself.")
        try:
            self.catalog.given_sets("train")  # raises if the training data is missing
            rules = self.rules
        except (OSError, DataError):  # a model is often served on a machine without its training data
            no_data = Catalog(lambda _: None, self.store, self.notifier, HoldOut())
            rules = PreprocessingRules(self.config, no_data, self._transform)
        self._compare_with_checkpoint(rules)
        return Preprocessor(rules.of_evaluation(), self.config.storage_options)

    def _compare_with_checkpoint(self, rules: PreprocessingRules) -> None:
        """Warns if the evaluation transform is not the checkpoint's, as when a subclass's hook returns another."""
        saved = self.saved.preprocessing
        if saved is None:
            return
        self.expect_preprocessing(None)
        present = saved_preprocessing.to_state(rules.of_evaluation())
        advice = " To get the checkpoint's pixels, use ImageDataModule(**preprocessing_from(CHECKPOINT))."
        saved_preprocessing.warn_of_changes(saved, present, advice)

    def _make_jobs(self, split: str) -> list[BatchJob | Stream]:
        jobs: list[BatchJob | Stream] = []
        # A hold-out that comes out empty has a Preprocessing, but no data set.
        sets = zip(self.catalog.sets(split), self.rules.of_sets(split), strict=False)
        for set_number, (data, preprocessing) in enumerate(sets):
            for notice in (preprocessing.warning, preprocessing.log_line):
                if notice is not None:
                    self.notifier.show(notice)
            if isinstance(data, ConcatSource):
                job = self.job(data, preprocessing, split, self.cache_slot(split, set_number))
                sampling = self.config.sampling
                if split == "train" and isinstance(sampling, Sampling) and sampling.blocks:
                    job.read_in_runs(sampling.run_length)
                jobs.append(job)
            else:
                jobs.append(data)
        for notice in self._hold_out_notices(split):
            self.notifier.show(notice)
        if jobs and split != "train":
            self._compare_with_checkpoint(self.rules)
        return jobs

    def _hold_out_notices(self, split: str) -> Iterator[Notice]:
        """Warnings about a hold-out that is not made, is not used, or is trained on."""
        config = self.config
        if split == "valid" and config.has_user_sampler and config.valid_fraction and not self.catalog.sets(split):
            text = "With your own Sampler no samples are held out. Pass valid=..., or valid_fraction=0."
            yield Notice.warning("no-hold-out-under-sampler", text)
        if split == "train" and not config.uses_valid_loader and self.catalog.hold_out_mask is not None:
            text = (
                f"{self.catalog.hold_out_mask.sum()} samples are held out of training, but your val_dataloader() does "
                "not load them. Return super().val_dataloader() too, or pass valid_fraction=0 and no fold."
            )
            yield Notice.warning("hold-out-unused", text)

    def _through_cache(
        self, samples: ConcatSource, pipeline: Pipeline, split: str, cache_slot: str
    ) -> tuple[ConcatSource, Pipeline]:
        """The samples and the pipeline that read from cached packs, which are built first if need be."""
        from lit_loaders.packs.cache import Cache  # pyarrow is slow to import

        config = self.config
        assert config.cache is not None
        new_pool = functools.partial(Pool, config.pool.start_method, config.timeout)
        # The other ranks wait meanwhile, so the rank that builds the pack may use the whole machine.
        workers = 0 if config.num_workers[split] == 0 else usable_cores()
        skips_bad_samples = config.on_error == "skip"
        cache = Cache(config.cache, workers, new_pool, skips_bad_samples, self._content_stamps)
        return cache.apply(samples, pipeline, cache_slot)
