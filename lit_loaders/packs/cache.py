"""The cache, in which a pack stands in for each source. It is built once on a node, and again if the source changes."""

import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import CacheOptions, DecodeOptions
from lit_loaders._base.seeding import preserved_globals
from lit_loaders.images.lazy import Buffer
from lit_loaders.images.opening import open_image
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.packs import layout
from lit_loaders.packs.build import PackContents, build_pack
from lit_loaders.packs.encode import Encoding
from lit_loaders.packs.reader import PackSource
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.mapping import SampleMapper, map_samples
from lit_loaders.pool.pool import Pool
from lit_loaders.sources.base import SourceTraits
from lit_loaders.sources.files import NamedSource
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage import cache_folder
from lit_loaders.transforms.pipeline import Pipeline

# The number of samples on which a user's reader is run, to notice a change in its results.
_READER_PROBES = 5
# Releases before 0.2 misread some TIFFs, so their caches of any are built again.
_TIFF_REVISION = 2


class CachedSource(PackSource):
    """A pack in the cache. A sample that the build could not read is read from the original source each time."""

    def __init__(self, path: Path, contents: PackContents) -> None:
        super().__init__(path)
        self._contents = contents
        if not contents.stores_labels:
            self.store_targets(contents.samples.stored_targets)

    def __getitem__(self, index: int) -> tuple[memoryview, Any]:
        if self.has_image(index):
            return super().__getitem__(index)
        with preserved_globals():
            sample = self._contents(index)
        image = memoryview(sample.image)
        has_heads = bool(sample.label.dtype.names)
        if has_heads or not self._contents.stores_labels:
            return image, self.label(index)
        if sample.label.ndim == 0:
            return image, sample.label.item()
        return image, sample.label


class _Entry(NamedTuple):
    """The pack of one source: its contents, the stem of its entry in the cache, and its file."""

    contents: PackContents
    stem: Path
    path: Path


@dataclass(frozen=True)
class Cache:
    """Finds or builds the packs behind `cache=`.

    Attributes:
        options: The user's `cache` argument.
        workers: The number of worker processes that build a pack.
        new_pool: Makes a pool for those workers.
        skip: Whether a build skips bad samples.
        stamps: The content stamp of each source. Computing one asks for the size and times of every file, so they
            are kept in this mapping, whose owner decides when to clear it.
    """

    options: CacheOptions
    workers: int
    new_pool: Callable[[], Pool]
    skip: bool
    stamps: MutableMapping[SourceTraits, str | None] = field(default_factory=dict)

    def apply(self, samples: ConcatSource, pipeline: Pipeline, label: str) -> tuple[ConcatSource, Pipeline]:
        """The same samples, read from packs, and the part of the pipeline that still has to run on them.

        `label` names the data set, so that Datasets with the same user's key get different packs.
        """
        options = dataclasses.replace(self.options, key=None)
        if any(part.runs_own_transform for part in samples.parts):
            # A Dataset's own transform runs before the pipeline, and takes RGB.
            encoding = Encoding(options, dataclasses.replace(pipeline.decode, channels=3))
        elif pipeline.crop is not None and pipeline.is_fixed:
            # The crop gives the same pixels in every epoch, so the pack stores those.
            crop = dataclasses.replace(pipeline.crop, size=pipeline.views[0].size(0))
            encoding = Encoding(CacheOptions("raw"), pipeline.decode, crop)
            pipeline = pipeline.after_cache()
        else:
            encoding = Encoding(options, pipeline.decode)
        parts = list(samples.parts)
        entries = {
            number: self._entry(part, encoding, f"{label}/{number}") for number, part in enumerate(parts) if len(part)
        }
        # One pool builds all missing packs. It does not start if none is missing.
        mapper = SampleMapper([entry.contents for entry in entries.values()], self.workers, self.new_pool())
        with contextlib.closing(mapper):
            for number, entry in entries.items():
                pack = self._open_or_build(entry, mapper)
                is_cropped = encoding.crop is not None
                parts[number] = dataclasses.replace(parts[number], pack=pack, pack_is_transformed=is_cropped)
        return ConcatSource(parts), pipeline.for_pack()

    def stamp(self, part: SourceSubset, label: str, decode: DecodeOptions) -> str:
        """A string that changes when the samples' bytes may have, or when the user's reader decodes them otherwise."""
        source_stamp = self._source_stamp(part, label)
        if decode.reader is None:
            return cache_folder.digest(source_stamp, _TIFF_REVISION) if _has_tiffs(part) else source_stamp
        reader_stamp = self._reader_stamp(ConcatSource([part]), decode)
        return cache_folder.digest(source_stamp, reader_stamp)

    def _entry(self, part: SourceSubset, encoding: Encoding, label: str) -> _Entry:
        is_cropped = encoding.crop is not None
        # Without a crop, the pack holds the whole source, so that its folds and hold-outs share one pack.
        packed_rows = part.rows if is_cropped else None
        original = SourceSubset(part.unwrapped, packed_rows)
        stamp = self.stamp(original, label, encoding.decode)
        stem = cache_folder.entry("packs", layout.VERSION, _identity(original, stamp), repr(encoding))
        build_name = cache_folder.digest(stamp, original.fingerprint())[:16]
        path = stem.with_name(f"{stem.name}-{build_name}.arrow")
        keeps_sparse_labels = original.source_targets.is_sparse and not original.runs_user_code
        contents = PackContents(
            samples=ConcatSource([original]),
            encoding=encoding,
            stamp=stamp,
            classes=part.source_classes,
            heads=part.traits.heads,
            fingerprint=None,
            columns={},
            origin=original.origin,
            stores_labels=not keeps_sparse_labels,
        )
        return _Entry(contents, stem, path)

    def _open_or_build(self, entry: _Entry, mapper: SampleMapper) -> CachedSource:
        """Opens an entry's pack. A missing or damaged one is built first."""
        contents, stem, path = entry
        if not path.exists():
            with cache_folder.locked(stem):
                if not path.exists():  # a process that had the lock before this one may have built it
                    _remove_other_builds(stem, path)
                    build_pack(contents, path, mapper, self.skip, is_cache=True)
        try:
            return CachedSource(path, contents)
        except DataError as error:
            Notice.logged("cache-rebuilt", f"{error} It is a cache, so it is built again.").emit()
        # The error has let go of the file by now. Windows cannot replace one that is mapped.
        with cache_folder.locked(stem):
            build_pack(contents, path, mapper, self.skip, is_cache=True)
        return CachedSource(path, contents)

    def _source_stamp(self, part: SourceSubset, label: str) -> str:
        """The cheapest stamp that a source allows: its own or the user's key, a fingerprint, or a hash of its data."""
        content_stamp = None if part.runs_user_code else self._content_stamp(part.traits)
        if content_stamp or self.options.key:
            return cache_folder.digest(content_stamp or label, self.options.key)
        if part.traits.is_opaque:
            raise UsageError(
                f"Caching the Dataset {part.origin} would freeze any augmentation in it, and changes to it cannot be "
                "noticed. If it has none, pass cache={'key': 'v1'}, and a new key whenever it changes."
            )
        # Only a user's fingerprint will do. That of one of our sources covers just its names and labels.
        if not part.traits.reads_labels:
            fingerprint = part.source_fingerprint()
            if fingerprint:
                return fingerprint
        return self._hash_every_sample(ConcatSource([part]))

    def _content_stamp(self, traits: SourceTraits) -> str | None:
        # Samples in memory can change at any time, so their stamp is never reused.
        if traits.in_memory or traits not in self.stamps:
            self.stamps[traits] = traits.content_stamp()
        return self.stamps[traits]

    def _reader_stamp(self, samples: ConcatSource, decode: DecodeOptions) -> list[object]:
        """A reader's code, and digests of its results for a few samples, which also show changes in what it calls."""
        stamp: list[object] = []
        with contextlib.suppress(OSError, TypeError):  # it has no source file
            stamp.append(inspect.getsource(decode.reader))  # type: ignore[arg-type]
        indices = np.linspace(0, len(samples) - 1, _READER_PROBES).astype(int).tolist()
        digest_of = functools.partial(_digest_of_pixels, samples, decode)
        # In a worker, a reader that hangs or crashes does no harm. The build then reports the sample.
        digests = map_samples(digest_of, indices, samples.name, min(self.workers, 1), self.new_pool())
        return stamp + [digest for digest in digests if not isinstance(digest, Failure)]

    def _hash_every_sample(self, samples: ConcatSource) -> str:
        results = map_samples(_SampleHasher(samples), range(len(samples)), samples.name, self.workers, self.new_pool())
        hashes: list[int | None] = []
        for result in results:
            if isinstance(result, Failure):
                hashes.append(None)
            else:
                hashes.append(result)
        return cache_folder.digest(hashes)


def _has_tiffs(part: SourceSubset) -> bool:
    if not isinstance(part.source, NamedSource):
        return False
    return any(True for _ in part.source.names.search(r"\.(?i:tif)", np.arange(len(part.source))))


def _identity(original: SourceSubset, stamp: str) -> list[object]:
    """The part of a cache key that names a source. A new pack replaces the older ones that have the same key.

    A path or URL names a source even after its data changes. Other sources have no such name, so their stamp is
    part of the key, and their older packs stay.
    """
    origin = original.origin
    subset_fingerprint = None if original.rows is None else original.fingerprint()
    identity: list[object] = [origin, subset_fingerprint]
    is_path_or_url = os.path.isabs(origin) or "://" in origin
    if not is_path_or_url:
        identity += [stamp, original.fingerprint()]
    elif original.traits.variant:
        identity.append(original.traits.variant)
    return identity


def _remove_other_builds(stem: Path, path: Path) -> None:
    """Deletes an entry's outdated packs and drafts. The draft of the pack at `path` stays."""
    for data_file in cache_folder.data_files(stem):
        if not data_file.name.startswith(path.name):
            with contextlib.suppress(OSError):  # Windows keeps a file that a job has mapped
                data_file.unlink()


def _digest_of_pixels(samples: ConcatSource, decode: DecodeOptions, index: int) -> str:
    with preserved_globals():
        return array_digest(open_image(samples[index][0], decode).whole())


@dataclass(frozen=True)
class _SampleHasher:
    """A picklable function from an index to a hash of that sample's image and label."""

    samples: ConcatSource

    def __call__(self, index: int) -> int:
        image, label = self.samples[index]
        data = image if isinstance(image, Buffer) else np.asarray(image).tobytes()
        label_hash = xxhash.xxh3_64_intdigest(repr(label).encode())
        return xxhash.xxh3_64_intdigest(data, seed=label_hash)
