"""What the hooks last returned, and the samples, transforms and jobs that follow from it."""

import dataclasses
import functools
import weakref
from typing import Any, NamedTuple, Protocol

from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders.catalog.catalog import Catalog, Stream
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.catalog.store import SourceStore
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.preprocessing import Preprocessing, PreprocessingRules
from lit_loaders.engine.preprocessor import Preprocessor
from lit_loaders.engine.saved_preprocessing import described, warn_of_changes
from lit_loaders.loading.worker.job import BatchJob
from lit_loaders.loading.worker.modes import make_job
from lit_loaders.pool.cores import usable_cores
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.orders import Sampling
from lit_loaders.sources.base import SourceTraits
from lit_loaders.sources.samples import ConcatSource


class Hooks(Protocol):
    """The two methods through which a DataModule gives its data and transforms."""

    def source(self, split: str) -> Any: ...

    def transform(self, split: str) -> Any: ...


class FromCheckpoint(NamedTuple):
    """What a loaded checkpoint says of the data: its classes, and the fingerprint of its training samples.

    `preprocessing` is the saved one, until that of a DataModule from `load_from_checkpoint` has been compared with it.
    """

    classes: list[str] | None = None
    fingerprint: str | None = None
    preprocessing: dict[str, Any] | None = None


class DataSnapshot:
    """The user's data and transforms under one config. Each hook is asked once for a split, until that is forgotten.

    The `saved` classes outrank the data's own, unless the config lists or selects classes.
    """

    def __init__(
        self, hooks: Hooks, config: DataConfig, store: SourceStore, notifier: Notifier, saved: FromCheckpoint
    ) -> None:
        self.config, self.store, self.saved = config, store, saved
        # The DataModule holds this, and a cycle would keep its workers alive until a garbage collection.
        self._hooks: Hooks = weakref.proxy(hooks)
        self._sources: dict[str, Any] = {}
        self._transforms: dict[str, Any] = {}
        self.notifier = notifier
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
            self._transforms.pop(split, None)
        # Training's data gives every split its classes, and may give validation its samples.
        self._jobs = {split: jobs for split, jobs in self._jobs.items() if not splits & {split, "train"}}
        self._drop_catalog()
        if check_files:
            self._stamps.clear()

    def use_classes(self, names: list[str]) -> None:
        self.saved, self._jobs = self.saved._replace(classes=names), {}
        self._drop_catalog()

    def use_fingerprint(self, fingerprint: str) -> bool:
        """Returns whether the samples have to be worked out again, as they may for the first release's hold-out."""
        is_new, self.saved = fingerprint != self.saved.fingerprint, self.saved._replace(fingerprint=fingerprint)
        if not is_new or "catalog" not in vars(self) or not self.catalog.has_earlier_hold_out:
            return False
        self._jobs = {}
        self._drop_catalog()
        return True

    def _drop_catalog(self) -> None:
        for name in ("catalog", "rules", "preprocessor"):
            vars(self).pop(name, None)

    @functools.cached_property
    def catalog(self) -> Catalog:
        config, hooks, sources = self.config, self._hooks, self._sources
        config.check_together()
        if self._forgoes_hold_out and config.fold is not None:
            raise UsageError("fold cannot go with your own Sampler. Use Sampling(weights=...) instead.")

        def source(split: str) -> Any:
            return sources[split] if split in sources else sources.setdefault(split, hooks.source(split))

        hold_out = dataclasses.replace(config.hold_out, valid_fraction=0) if self._forgoes_hold_out else config.hold_out
        saved = None if config.select.classes else self.saved.classes
        names, owner = config.classes or saved, "classes=[...]" if config.classes else "the checkpoint"
        fixed = ClassMap(names, owner) if names else None
        has_reader = config.decode.reader is not None
        return Catalog(
            source, self.store, self.notifier, hold_out, fixed, True, config.select, self.saved.fingerprint, has_reader
        )

    @functools.cached_property
    def rules(self) -> PreprocessingRules:
        return self._rules_for(self.catalog)

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        if self.config.collate_fn is not None:
            raise UsageError("preprocess cannot go with collate_fn, which finishes the images itself.")
        try:
            self.catalog.given("train")
            rules = self.rules
        except (OSError, DataError):  # a model is served where its training data is not
            rules = self._rules_for(Catalog(lambda _: None, self.store, self.notifier, HoldOut()))
        self._compare_with_checkpoint(rules)
        return Preprocessor(rules.of_evaluation(), self.config.storage_options)

    def expect_preprocessing(self, saved: dict[str, Any] | None) -> None:
        self.saved = self.saved._replace(preprocessing=saved)

    def _compare_with_checkpoint(self, rules: PreprocessingRules) -> None:
        """The arguments alone do not restore what a subclass's hook made of them."""
        if (saved := self.saved.preprocessing) is not None:
            self.expect_preprocessing(None)
            advice = " For the pixels of training's validation, use ImageDataModule(**preprocessing_from(CHECKPOINT))."
            warn_of_changes(saved, described(rules.of_evaluation()), advice)

    def _rules_for(self, catalog: Catalog) -> PreprocessingRules:
        hooks, known = self._hooks, self._transforms

        def transform(split: str) -> Any:
            return known[split] if split in known else known.setdefault(split, hooks.transform(split))

        return PreprocessingRules(self.config, catalog, transform)

    def may_change_in_place(self) -> bool:
        """Whether the training samples or their weights are objects that the user can change."""
        parts = (part for samples in self.catalog.samples("train") for part in samples.parts)
        return getattr(self.config.sampling, "weights", None) is not None or any(p.traits.in_memory for p in parts)

    def jobs(self, split: str) -> list[BatchJob | Stream]:
        """A job for each of the split's sets. This builds the cache, if there is to be one."""
        if split not in self._jobs:
            sets = enumerate(zip(self.catalog.sets(split), self.rules.of_sets(split), strict=False))
            jobs: list[BatchJob | Stream] = []
            for number, (data, preprocessing) in sets:
                for notice in filter(None, [preprocessing.warning, preprocessing.note]):
                    self.notifier.show(notice)
                jobs.append(self.job(data, preprocessing, split, number) if isinstance(data, ConcatSource) else data)
            if jobs and split != "train":
                self._compare_with_checkpoint(self.rules)
            if split == "valid" and not jobs and self._forgoes_hold_out and self.config.valid_fraction:
                message = "With your own Sampler no samples are held out. Pass valid=..., or valid_fraction=0."
                self.notifier.show(Notice.warning("no-hold-out-under-sampler", message))
            self._jobs[split] = jobs
        return self._jobs[split]

    def job(self, data: ConcatSource, preprocessing: Preprocessing, split: str, number: int) -> BatchJob:
        config, samples, pipeline = self.config, preprocessing.applied_to(data), preprocessing.pipeline
        if all(part.traits.is_pack for part in samples.parts):
            pipeline = pipeline.without_reader()
        if config.cache:
            from lit_loaders.packs.cache import Cache  # pyarrow is slow to import

            new_pool = functools.partial(Pool, config.pool.start_method, config.timeout)
            # The other ranks wait meanwhile, so the one that builds may use the whole machine.
            workers = 0 if config.num_workers[split] == 0 else usable_cores()
            cache = Cache(config.cache, workers, new_pool, config.on_error == "skip", self._stamps)
            held_out = split == "valid" and self.catalog.held_out is not None
            samples, pipeline = cache.apply(samples, pipeline, f"{'train' if held_out else split}/{number}")
        return make_job(samples, pipeline, config.worker_init_fn, config.collate_fn)
