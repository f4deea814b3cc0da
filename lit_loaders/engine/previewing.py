"""Loads the samples of a preview: the first of a split, or chosen ones."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError
from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Catalog, Stream
from lit_loaders.diagnostics.pictures import Tile
from lit_loaders.diagnostics.preview import tiles_of_batch
from lit_loaders.engine.engine import AnyLoader, Engine
from lit_loaders.loading.loader import Loader
from lit_loaders.sources.samples import ConcatSource

# The tiles of one sample, one for each of its views.
SampleTiles = list[Tile]


class _Location(NamedTuple):
    """A sample's split, and its index in the split's first data set."""

    split: str
    sample: int


def split_tiles(engine: Engine, split: str, count: int, chosen: Sequence[int | str] | None) -> list[SampleTiles]:
    """The tiles of the `chosen` samples, or else of the first `count` samples of the split's first data set."""
    catalog = engine.refresh().catalog
    if chosen is None:
        return _load_tiles(engine, split, engine.loaders(split)[0], catalog.sets(split)[0], count)
    if not isinstance(catalog.sets(split)[0], ConcatSource):
        raise UsageError(f"The {split} data is an IterableDataset, so samples cannot be chosen from it.")
    locations = [_locate(sample, catalog, split) for sample in chosen]

    tiles_by_split = {}
    for source_split in dict.fromkeys(location.split for location in locations):
        indices = [location.sample for location in locations if location.split == source_split]
        samples = catalog.samples(source_split)[0].at(indices)
        tiles = _load_tiles(engine, source_split, engine.loader_of(samples, source_split), samples, len(samples))
        if source_split != split:
            tiles = [_with_caption(views, f"(in {source_split})") for views in tiles]
        tiles_by_split[source_split] = tiles

    in_chosen_order = []
    for location in locations:
        remaining = tiles_by_split[location.split]
        if remaining:  # a sample that was skipped has no tiles
            in_chosen_order.append(remaining.pop(0))
    return in_chosen_order


def _with_caption(views: SampleTiles, line: str) -> SampleTiles:
    return [tile._replace(caption=[*tile.caption, line]) for tile in views]


def _load_tiles(
    engine: Engine, split: str, loader: AnyLoader, samples: ConcatSource | Stream, count: int
) -> list[SampleTiles]:
    snapshot = engine.snapshot
    normalization = snapshot.rules.of_sets(split)[0].output.normalization
    tiles: list[SampleTiles] = []
    for batch in loader:
        names = []
        if isinstance(loader, Loader) and isinstance(samples, ConcatSource):
            names = [samples.name(index) for index in loader.last_indices]
        tiles += tiles_of_batch(batch, names, snapshot.catalog.class_map.names, normalization)
        if len(tiles) >= count:
            break
    return tiles[:count]


def _locate(sample: int | str, catalog: Catalog, split: str) -> _Location:
    """Finds a sample by its index or its name. A name is sought in the other splits too: the hold-out is random."""
    if not isinstance(sample, str):
        check_integer("Each index in samples", sample, 0)
        size = len(catalog.samples(split)[0])
        if sample >= size:
            raise UsageError(f"There is no sample {sample}: the {split} split has {size}, counted from 0.")
        return _Location(split, operator.index(sample))
    for searched_split in dict.fromkeys([split, *SPLITS]):
        sets = catalog.samples(searched_split)
        if not sets:
            continue
        matches = _indices_named(sample, sets[0])
        if len(matches) > 1:
            examples = " and ".join(sets[0].name(index) for index in matches[:2])
            raise UsageError(f"{sample!r} could be several samples, such as {examples}. Give more of its path.")
        if matches:
            return _Location(searched_split, matches[0])
    raise UsageError(f"There is no sample {sample!r}. Give a file's whole name, perhaps with its folder: 'cat/1.jpg'.")


def _indices_named(name: str, samples: ConcatSource) -> list[int]:
    """The samples whose paths end in `name`, in whole path components."""
    ending = "/" + name.removeprefix("./").lstrip("/")
    return [index for index in range(len(samples)) if f"/{samples.name(index)}".endswith(ending)]
