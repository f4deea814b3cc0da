"""The tiles of a preview: a split's first samples, or chosen ones."""

import operator
from collections.abc import Sequence

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError
from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Catalog, Stream
from lit_loaders.diagnostics.pictures import Tile
from lit_loaders.diagnostics.preview import tiles_of_batch
from lit_loaders.engine.engine import AnyLoader, Engine
from lit_loaders.loading.loader import Loader
from lit_loaders.sources.samples import ConcatSource


def split_tiles(engine: Engine, split: str, count: int, chosen: Sequence[int | str] | None) -> list[list[Tile]]:
    """The tiles of each sample of a split's first set. A sample has one for each of its views."""
    catalog = engine.refresh().catalog
    if chosen is None:
        return _tiles(engine, split, engine.loaders(split)[0], catalog.sets(split)[0], count)
    if not isinstance(catalog.sets(split)[0], ConcatSource):
        raise UsageError(f"The {split} data is an IterableDataset, so samples cannot be chosen from it.")
    places, tiles = [_place_of(sample, catalog, split) for sample in chosen], {}
    for own in dict(places):
        samples = catalog.samples(own)[0].at([index for other, index in places if other == own])
        found = _tiles(engine, own, engine.loader_of(samples, own), samples, len(samples))
        note = [] if own == split else [f"(in {own})"]
        tiles[own] = [[tile._replace(caption=[*tile.caption, *note]) for tile in views] for views in found]
    return [tiles[own].pop(0) for own, _ in places if tiles[own]]


def _tiles(
    engine: Engine, split: str, loader: AnyLoader, samples: ConcatSource | Stream, count: int
) -> list[list[Tile]]:
    snapshot = engine.snapshot
    normalization, tiles = snapshot.rules.of_sets(split)[0].look.normalization, list[list[Tile]]()
    for batch in loader:
        is_named = isinstance(loader, Loader) and isinstance(samples, ConcatSource)
        names = list(map(samples.name, loader.last_indices)) if is_named else []  # type: ignore[union-attr]
        tiles += tiles_of_batch(batch, names, snapshot.catalog.class_map.names, normalization)
        if len(tiles) >= count:
            break
    return tiles[:count]


def _place_of(sample: int | str, catalog: Catalog, split: str) -> tuple[str, int]:
    """A sample's split and index. A name is looked for in the other splits too, since the hold-out is random."""
    if not isinstance(sample, str):
        check_integer("Each index in samples", sample, 0)
        if sample >= (size := len(catalog.samples(split)[0])):
            raise UsageError(f"There is no sample {sample}: the {split} split has {size}, counted from 0.")
        return split, operator.index(sample)
    for own in dict.fromkeys([split, *SPLITS]):
        for samples in catalog.samples(own)[:1]:
            if len(found := _named(sample, samples)) > 1:
                both = " and ".join(map(samples.name, found[:2]))
                raise UsageError(f"{sample!r} could be several samples, such as {both}. Give more of its path.")
            if found:
                return own, found[0]
    raise UsageError(f"There is no sample {sample!r}. Give a file's whole name, perhaps with its folder: 'cat/1.jpg'.")


def _named(name: str, samples: ConcatSource) -> list[int]:
    ending = "/" + name.removeprefix("./").lstrip("/")
    return [index for index in range(len(samples)) if f"/{samples.name(index)}".endswith(ending)]
