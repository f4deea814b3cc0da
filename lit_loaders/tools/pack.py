"""Writes all splits of a data set as one pack file."""

import contextlib
import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lit_loaders._base.errors import UsageError
from lit_loaders._base.options import CacheOptions
from lit_loaders._base.seeding import generator
from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.engine.config import DataConfig
from lit_loaders.packs import layout
from lit_loaders.packs.build import PackContents, build_pack
from lit_loaders.packs.cache import Cache
from lit_loaders.packs.encode import Encoding
from lit_loaders.pool.mapping import SampleMapper
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage import cache_folder
from lit_loaders.tools.whole_data import SplitSamples, loaded_parts, new_pool

_NO_FOLD = -1


@dataclass(frozen=True)
class PackSettings:
    """The settings for writing a pack.

    Attributes:
        storage: The form in which the images are stored.
        config: The DataModule's settings, for decoding, the workers and the groups.
        workers: The number of worker processes.
        skip_bad: Whether to carry on past damaged images.
        shuffle: Whether the training samples are stored in a random order, which is the same each time.
    """

    storage: CacheOptions
    config: DataConfig
    workers: int
    skip_bad: bool
    shuffle: bool = False


class WrittenPack(NamedTuple):
    """The number of samples in a finished pack, and the size of its file."""

    samples: int
    file_bytes: int


def check_destination(out: Path, *, overwrite: bool) -> None:
    """Raises unless a pack may be written to `out`. No file but a pack is ever replaced."""
    draft = out.with_name(out.name + ".partial")
    for path in (out, draft):
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Give the pack's file name, such as {path / 'data.arrow'}.")
        if path.exists() and not _is_empty_or_pack(path, may_be_unfinished=path == draft):
            raise FileExistsError(f"{path} exists and is not a pack, so it is left alone.")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists. Pass --overwrite to replace it.")


def write_pack(catalog: Catalog, root: object, out: Path, settings: PackSettings) -> WrittenPack:
    """Writes every sample of a `whole_catalog` to `out`. That may lie neither within `root` nor within any source."""
    data = SplitSamples({split: loaded_parts(catalog, split) for split in SPLITS})
    parts = data.samples.parts
    _check_outside(out, [root, *(part.origin for part in parts)])
    _check_labels_are_stored(parts)
    contents = PackContents(
        samples=data.samples,
        columns=_extra_columns(data, settings.config.hold_out),
        stamp=_content_stamp(data, settings),
        encoding=Encoding(dataclasses.replace(settings.storage, key=None), settings.config.decode),
        classes=catalog.class_map.names,
        heads=catalog.class_map.heads,
        fingerprint=None if settings.shuffle else _source_fingerprint(parts),
        order=_shuffled_order(data) if settings.shuffle else None,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    mapper = SampleMapper([contents], settings.workers, new_pool(settings.config))
    with cache_folder.exclusive(str(out)), contextlib.closing(mapper):
        build_pack(contents, out, mapper, settings.skip_bad)
    return WrittenPack(len(data.samples), out.stat().st_size)


def _shuffled_order(data: SplitSamples) -> list[int]:
    order = np.arange(len(data.samples))
    is_training = data.split_codes() == SPLITS.index("train")
    order[is_training] = generator(0, "pack").permutation(order[is_training])
    return list(order.tolist())


def _is_empty_or_pack(path: Path, *, may_be_unfinished: bool) -> bool:
    with path.open("rb") as file:
        first_bytes = file.read(len(layout.MAGIC))
    if not first_bytes:
        return True
    if not layout.MAGIC.startswith(first_bytes):
        return False
    return may_be_unfinished or bool(layout.read_header(path))


def _check_outside(out: Path, sources: list[object]) -> None:
    for source in sources:
        if isinstance(source, str) and out.resolve().is_relative_to(Path(source).resolve()):
            raise UsageError(f"{out} is within the source data, which is never written to. Choose another place.")


def _check_labels_are_stored(parts: list[SourceSubset]) -> None:
    for part in parts:
        if part.files is not None and any(target_transform for _, target_transform in part.files.transforms):
            raise UsageError(f"{part.origin} has a target_transform, which a pack cannot hold. Pack it without.")


def _extra_columns(data: SplitSamples, hold_out: HoldOut) -> dict[str, np.ndarray]:
    """Each sample's split, group and fold, as far as the data has these."""
    parts = data.samples.parts
    columns = {}
    if any(split != "train" for split in data.parts_by_split):
        columns["split"] = data.split_codes()
    groups_of_splits = [_groups_of(split, split_parts, hold_out) for split, split_parts in data.parts_by_split.items()]
    known_groups = [groups for groups in groups_of_splits if groups is not None]
    if len(known_groups) == len(groups_of_splits):
        columns["group"] = np.concatenate(known_groups)
    elif hold_out.groups is not None:
        raise UsageError("data.groups gives no groups for some split, and a pack needs one for every sample or none.")
    if any(part.traits.folds is not None for part in parts):
        columns["fold"] = np.concatenate([_folds_of(part) for part in parts]).astype(np.int32)
    return columns


def _groups_of(split: str, parts: list[SourceSubset], hold_out: HoldOut) -> np.ndarray | None:
    if hold_out.groups is None and any(getattr(part.source, "groups", None) is None for part in parts):
        return None
    return hold_out.groups_of(ConcatSource(parts), training=split == "train")


def _folds_of(part: SourceSubset) -> np.ndarray:
    folds = part.of_rows(part.traits.folds)
    if folds is None:
        return np.full(len(part), _NO_FOLD)
    return folds


def _content_stamp(data: SplitSamples, settings: PackSettings) -> str:
    """A digest that changes when the bytes of any source do."""
    cache = Cache(settings.storage, settings.workers, functools.partial(new_pool, settings.config), settings.skip_bad)
    stamps = ["shuffled"] if settings.shuffle else []
    for split, parts in data.parts_by_split.items():
        for part in parts:
            stamps.append(cache.stamp(SourceSubset(part.unwrapped), split, settings.config.decode))
    return cache_folder.digest(stamps)


def _source_fingerprint(parts: list[SourceSubset]) -> str | None:
    """A pack of one whole source takes over its fingerprint, so that a checkpoint resumes on either."""
    if len(parts) == 1 and parts[0].rows is None:
        return parts[0].source_fingerprint()
    return None
