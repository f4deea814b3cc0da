"""The tiles of a preview: a split's first samples, or chosen ones."""

import operator
from collections.abc import Sequence

from lit_loaders.datamodules.builder import LoaderBuilder
from lit_loaders.diagnostics.pictures import Tile
from lit_loaders.diagnostics.preview import tiles_of_batch
from lit_loaders.errors import check_integer
from lit_loaders.loading.loader import Loader
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.splits import SPLITS


def split_tiles(builder: LoaderBuilder, split: str, count: int, chosen: Sequence[int | str] | None) -> list[list[Tile]]:
    """The tiles of each sample of a split's first set. A sample has one for each of its views."""
    snapshot = builder.refresh()
    loader = builder.loaders(split)[0]
    samples = snapshot.catalog.sets(split)[0]
    if chosen is not None:
        if not isinstance(samples, ConcatSource):
            raise ValueError(f"The {split} data is an IterableDataset, so samples cannot be chosen from it.")
        samples = samples.at([_index_of(sample, builder, split) for sample in chosen])
        loader, count = builder.loader_of(samples, split), len(samples)
    normalization, tiles = snapshot.rules.of_sets(split)[0].look.normalization, list[list[Tile]]()
    for batch in loader:
        is_named = isinstance(loader, Loader) and isinstance(samples, ConcatSource)
        names = list(map(samples.name, loader.last_indices)) if is_named else []  # type: ignore[union-attr]
        tiles += tiles_of_batch(batch, names, snapshot.catalog.class_map.names, normalization)
        if len(tiles) >= count:
            break
    return tiles[:count]


def _index_of(sample: int | str, builder: LoaderBuilder, split: str) -> int:
    samples = builder.snapshot.catalog.samples(split)[0]
    if not isinstance(sample, str):
        check_integer("Each index in samples", sample, 0)
        if sample >= len(samples):
            raise ValueError(f"There is no sample {sample}: the {split} split has {len(samples)}, counted from 0.")
        return operator.index(sample)
    found = _named(sample, samples)
    if len(found) > 1:
        both = " and ".join(map(samples.name, found[:2]))
        raise ValueError(f"{sample!r} could be several samples, such as {both}. Give more of its path.")
    if not found:
        sets = ((other, one) for other in SPLITS for one in builder.snapshot.catalog.samples(other))
        other = next((other for other, one in sets if _named(sample, one)), None)
        advice = f"It is in the {other} split." if other else "Give the end of its path, as in 'cat/1.jpg'."
        raise ValueError(f"The {split} split has no sample {sample!r}. {advice}")
    return found[0]


def _named(name: str, samples: ConcatSource) -> list[int]:
    ending = "/" + name.removeprefix("./").lstrip("/")
    return [index for index in range(len(samples)) if f"/{samples.name(index)}".endswith(ending)]
