"""The loaders that one set of settings calls for, on one shared pool."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lit_loaders.catalog.catalog import Catalog
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.kinds import Opener
from lit_loaders.catalog.weighting import ordering_for
from lit_loaders.datamodules.settings import Settings
from lit_loaders.datamodules.streams import stream_loader
from lit_loaders.errors import DataError
from lit_loaders.loading.conveyor import Finish
from lit_loaders.loading.crew import Crew
from lit_loaders.loading.host import Host
from lit_loaders.loading.job import BatchJob
from lit_loaders.loading.loader import Loader
from lit_loaders.loading.meter import Meter
from lit_loaders.loading.report import Report, make_report
from lit_loaders.loading.skips import Skip, Skips
from lit_loaders.pool.cores import auto_workers, usable_cores
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.orders import Sampling
from lit_loaders.samplers.planner import Planner
from lit_loaders.sources.samples import Samples
from lit_loaders.splits import SPLITS
from lit_loaders.transforms.crops import EvalCrop, TrainCrop
from lit_loaders.transforms.mix import Mix
from lit_loaders.transforms.pipeline import Pipeline


def default_transform(split: str) -> Any:
    return TrainCrop() if split == "train" else EvalCrop()


@dataclass
class _Line:
    """One set of one split, with all that outlasts a change of batch size."""

    job: BatchJob
    skips: Skips
    meter: Meter
    loader: Loader | None = None


class Assembly:
    def __init__(
        self,
        settings: Settings,
        source: Callable[[str], Any],
        transform: Callable[[str], Any],
        opener: Opener,
        host: Host,
        fixed_classes: ClassMap | None,
    ) -> None:
        self.settings = settings
        self.crew = Crew(settings.terms, host)
        self._transform = transform
        self._lines: dict[str, list[Any]] = {}
        self._pipelines: dict[str, Pipeline] = {}
        self._looked_ahead = False
        division = settings.division
        # A Sampler's indices are into the whole source, so nothing can be taken out from under it.
        self._forgoes_hold_out = not isinstance(settings.sampling, Sampling) and division.holds_out
        if self._forgoes_hold_out:
            if division.fold is not None:
                raise ValueError("fold cannot go with your own Sampler. Use Sampling(weights=...) instead.")
            division = dataclasses.replace(division, valid_fraction=0)
        self.catalog = Catalog(source, opener, division, fixed_classes)

    def pipeline(self, split: str) -> Pipeline:
        if split not in self._pipelines:
            settings, transform = self.settings, self._transform(split)
            sizes = settings.train_sizes if split == "train" else {0: settings.image_size}
            transform = default_transform(split) if transform is None else transform
            self._pipelines[split] = Pipeline(transform, sizes, settings.decode, settings.collate_fn is None)
        return self._pipelines[split]

    def prepare(self, split: str) -> list[Any]:
        """Opens the split, and builds its cache if there is to be one."""
        if split not in self._lines:
            sets = self.catalog.sets(split)
            self._lines[split] = [self._line(data, split, number) for number, data in enumerate(sets)]
            if split == "valid" and not sets and self._forgoes_hold_out:
                message = "With your own Sampler no samples are held out. Pass valid=..., or valid_fraction=0."
                warnings.warn(message, stacklevel=1)
        return self._lines[split]

    def loaders(self, split: str, batch_size: int) -> list[Any]:
        lines = self.prepare(split)
        self._register_other_splits()
        return [self._loader(line, split, batch_size) for line in lines]

    def existing_loaders(self, split: str | None = None) -> list[Loader]:
        return [line.loader for name, line in self._all_lines() if line.loader is not None and split in (None, name)]

    def skipped(self) -> list[Skip]:
        return [skip for _, line in self._all_lines() for skip in line.skips.listed.values()]

    def report(self) -> Report:
        meters = {
            split: [(line.meter, line.job.samples) for name, line in self._all_lines() if name == split]
            for split in SPLITS
        }
        workers = {split: self.crew.workers(split) for split in SPLITS}
        cache = self.settings.cache
        return make_report(meters, workers, auto_workers(self.crew.cores()), cache.mode if cache else None)

    def close(self) -> None:
        for loader in self.existing_loaders():
            loader.close()
        self.crew.pool.stop()

    def _all_lines(self) -> list[tuple[str, _Line]]:
        return [(split, line) for split, lines in self._lines.items() for line in lines if isinstance(line, _Line)]

    def _register_other_splits(self) -> None:
        """A pool that is forked knowing every split never has to restart. It also finds a bad test set early."""
        if self._looked_ahead:
            return
        self._looked_ahead = True
        for split in SPLITS:
            try:
                self.catalog.sets(split) if self.settings.cache else self.prepare(split)
            except (DataError, FileNotFoundError) as error:
                warnings.warn(f"The {split} split cannot be used: {error}", stacklevel=1)
            except Exception:  # the same is raised if that split is ever asked for
                continue

    def _line(self, data: Any, split: str, number: int) -> Any:
        if not isinstance(data, Samples):
            return data
        settings, pipeline = self.settings, self.pipeline(split)
        if settings.cache:
            from lit_loaders.packs.cache import Cache

            new_pool = functools.partial(Pool, settings.terms.pool.start_method, settings.terms.timeout)
            # The other ranks wait meanwhile, so the builder may use the whole machine.
            workers = 0 if self.settings.terms.workers[split] == 0 else usable_cores()
            cache = Cache(settings.cache, workers, new_pool, skip=settings.skip_budget is not None)
            held_out = split == "valid" and self.catalog.held_out is not None
            data, pipeline = cache.apply(data, pipeline, f"{'train' if held_out else split}/{number}")
        job = BatchJob(data, pipeline, settings.collate_fn, settings.worker_init_fn)
        self.crew.pool.register(job)
        return _Line(job, Skips(split, data, settings.skip_budget), Meter())

    def _loader(self, line: Any, split: str, batch_size: int) -> Any:
        settings = self.settings
        if not isinstance(line, _Line):
            self.crew.place = self.crew.find_place()
            return stream_loader(line, self.pipeline(split), settings, batch_size, self.crew.workers(split))
        earlier, job = line.loader, line.job
        if earlier is not None and earlier.batch_size == batch_size:
            return earlier
        training = split == "train"
        ordering = ordering_for(settings.sampling, job.samples, self.catalog.held_out) if training else None
        varies = job.user_code.present or not isinstance(job.pipeline.crop, EvalCrop | None)
        planner = Planner(split, len(job.samples), batch_size, ordering, settings.drop_last, varies)
        statistics = job.pipeline.statistics or settings.statistics
        finish = Finish(statistics, settings.pin_memory, self._batch_transform() if training else None)
        line.loader = Loader(self.crew, planner, job, finish, line.skips, line.meter, settings.strict_resume)
        if earlier is not None:
            line.loader.follow(earlier)
        return line.loader

    def _batch_transform(self) -> Any:
        transform = self.settings.batch_transform
        if not isinstance(transform, Mix) or not transform.mixes:
            return transform
        names = self.catalog.class_map.names
        if names is None:
            raise ValueError("Mixup and CutMix need the number of classes. Pass classes=[...].")
        return functools.partial(transform, num_classes=len(names))
