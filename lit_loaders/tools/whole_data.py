"""Opens data as it is stored, for the commands that visit every sample."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.engine import Engine
from lit_loaders.pool.pool import Pool
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset


def whole_catalog(engine: Engine, source: Callable[[str], Any], classes_owner: str = "classes=[...]") -> Catalog:
    """A Catalog of every split, with no hold-out, and whether or not the samples have labels.

    Args:
        engine: The Engine whose settings and opened sources are used.
        source: The hook that gives a split's data, such as a DataModule's `source`.
        classes_owner: The origin of the configured classes, as messages name it.
    """
    snapshot = engine.refresh()
    config = snapshot.config
    fixed_classes = ClassMap(config.classes, classes_owner) if config.classes else None
    return Catalog(
        source,
        snapshot.store,
        snapshot.notifier,
        HoldOut(),
        fixed_classes,
        needs_labels=False,
        selection=config.select,
        has_reader=config.decode.reader is not None,
    )


def given_parts(catalog: Catalog, split: str) -> list[SourceSubset]:
    """The parts of all sets of a split, with the labels as they are stored. An IterableDataset has no parts."""
    parts: list[SourceSubset] = []
    for data in catalog.given_sets(split):
        if isinstance(data, list):
            parts += data
    return parts


def loaded_parts(catalog: Catalog, split: str) -> list[SourceSubset]:
    """The parts of all sets of a split, with the selection made and the labels renumbered."""
    parts: list[SourceSubset] = []
    for samples in catalog.samples(split):
        parts += samples.parts
    return parts


class SplitSamples:
    """The samples of several splits, end to end.

    Attributes:
        parts_by_split: The parts of each split that has any.
        samples: All of those parts as one source.
    """

    def __init__(self, parts_by_split: Mapping[str, list[SourceSubset]]) -> None:
        self.parts_by_split = {split: parts for split, parts in parts_by_split.items() if parts}
        self.samples = ConcatSource(list(itertools.chain(*self.parts_by_split.values())))

    def split_codes(self) -> np.ndarray:
        """Each sample's split, as an index into SPLITS."""
        codes = [SPLITS.index(split) for split in self.parts_by_split]
        lengths = [sum(map(len, parts)) for parts in self.parts_by_split.values()]
        return np.repeat(np.array(codes, np.int8), lengths)


def new_pool(config: DataConfig) -> Pool:
    """A worker pool with the start method and the timeout of training."""
    return Pool(config.pool.start_method, config.timeout)
