"""The cache: a pack stands in for each source. It is built once on a node, and again when the source changes."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
from lit_loaders.pool.mapping import map_samples
from lit_loaders.pool.pool import Pool
from lit_loaders.sources.base import SourceTraits
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.storage import cache_folder
from lit_loaders.transforms.pipeline import Pipeline

_READER_PROBES = 5


class CachedSource(PackSource):
    """A pack in the cache. A sample that could not be read for the build is read from its source each time."""

    def __init__(self, path: Path, contents: PackContents) -> None:
        super().__init__(path)
        self._contents = contents
        if not contents.stores_labels:
            self.store_targets(contents.samples.stored_targets)

    def __getitem__(self, index: int) -> tuple[memoryview, Any]:
        if self.has_image(index):
            return super().__getitem__(index)
        with preserved_globals():
            image, label, _ = self._contents(index)
        if label.dtype.names or not self._contents.stores_labels:
            return memoryview(image), self.label(index)
        return memoryview(image), label if label.ndim else label.item()


@dataclass(frozen=True)
class Cache:
    """The builder and finder of the packs behind `cache=`.

    Stamping a source asks for the size and times of every file, so the results are kept in `stamps`, whose owner
    decides when to look again.
    """

    options: CacheOptions
    workers: int
    new_pool: Callable[[], Pool]
    skip: bool
    stamps: MutableMapping[SourceTraits, str | None] = field(default_factory=dict)

    def apply(self, samples: ConcatSource, pipeline: Pipeline, label: str) -> tuple[ConcatSource, Pipeline]:
        """The samples and transform that read from packs. `label` tells apart Datasets that share the user's key."""
        encoding = Encoding(dataclasses.replace(self.options, key=None), pipeline.decode)
        if any(part.runs_own_transform for part in samples.parts):  # that comes first, and takes RGB
            encoding = dataclasses.replace(encoding, decode=dataclasses.replace(pipeline.decode, channels=3))
        elif pipeline.crop is not None and pipeline.is_fixed:
            crop = dataclasses.replace(pipeline.crop, size=pipeline.views[0].size(0))
            encoding, pipeline = Encoding(CacheOptions("raw"), pipeline.decode, crop), pipeline.after_cache()
        parts = [self._cached(part, encoding, f"{label}/{number}") for number, part in enumerate(samples.parts)]
        return ConcatSource(parts), pipeline.without_reader()

    def _cached(self, part: SourceSubset, encoding: Encoding, label: str) -> SourceSubset:
        if not len(part):
            return part
        finished = encoding.crop is not None
        # Folds and hold-outs of one source share its pack.
        original = SourceSubset(part.unwrapped, part.rows if finished else None)
        stamp, origin = self.stamp(original, label, encoding.decode), original.origin
        # A source on disk replaces its outdated packs. Others have no lasting name to go by.
        identity: list[object] = [origin, original.fingerprint() if original.rows is not None else None]
        if not (os.path.isabs(origin) or "://" in origin):
            identity += [stamp, original.fingerprint()]
        elif original.traits.variant:
            identity.append(original.traits.variant)
        stem = cache_folder.entry("packs", layout.VERSION, identity, repr(encoding))
        path = stem.with_name(f"{stem.name}-{cache_folder.digest(stamp, original.fingerprint())[:16]}.arrow")
        heads = part.traits.heads
        is_sparse = original.source_targets.is_sparse and not original.runs_user_code
        contents = PackContents(
            ConcatSource([original]), encoding, stamp, part.source_classes, heads, None, {}, origin, not is_sparse
        )
        with contextlib.nullcontext() if path.exists() else cache_folder.locked(stem):
            if not path.exists():
                for outdated in cache_folder.versions(stem):
                    if not outdated.name.startswith(path.name):
                        with contextlib.suppress(OSError):  # Windows keeps a file that a job has mapped
                            outdated.unlink()
                build_pack(contents, path, self.workers, self.new_pool, self.skip, is_cache=True)
        try:
            pack = CachedSource(path, contents)
        except DataError as error:
            Notice.logged("cache-rebuilt", f"{error} It is a cache, so it is built again.").emit()
            with cache_folder.locked(stem):
                build_pack(contents, path, self.workers, self.new_pool, self.skip, is_cache=True)
            pack = CachedSource(path, contents)
        return dataclasses.replace(part, pack=pack, finished=finished)

    def stamp(self, part: SourceSubset, label: str, decode: DecodeOptions) -> str:
        """A text that changes when the bytes of the source's samples may have, or what a reader makes of them."""
        stamp = self._source_stamp(part, label)
        return (
            stamp if decode.reader is None else cache_folder.digest(stamp, _reader_stamp(ConcatSource([part]), decode))
        )

    def _source_stamp(self, part: SourceSubset, label: str) -> str:
        key, own = self.options.key, None if part.runs_user_code else self._content_stamp(part.traits)
        if own or key:
            return cache_folder.digest(own or label, key)
        if part.traits.is_opaque:
            raise UsageError(
                f"Caching the Dataset {part.origin} would freeze any augmentation in it, and changes to it cannot be "
                "noticed. If it has none, pass cache={'key': 'v1'}, and a new key whenever it changes."
            )
        # The fingerprint of one of our sources covers its names and labels alone.
        fingerprint = None if part.traits.reads_labels else part.source_fingerprint()
        if fingerprint:
            return fingerprint
        samples = ConcatSource([part])
        digests = map_samples(_Digest(samples), range(len(samples)), samples.name, self.workers, self.new_pool())
        return cache_folder.digest([None if isinstance(found, Failure) else found for found in digests])

    def _content_stamp(self, traits: SourceTraits) -> str | None:
        if traits.in_memory or traits not in self.stamps:
            self.stamps[traits] = traits.content_stamp()
        return self.stamps[traits]


def _reader_stamp(samples: ConcatSource, decode: DecodeOptions) -> list[object]:
    """A reader's code, and its results for a few samples. Those also show changes to what it calls or refers to."""
    found: list[object] = []
    with contextlib.suppress(OSError, TypeError):  # it has no source file
        found.append(inspect.getsource(decode.reader))  # type: ignore[arg-type]
    for index in np.linspace(0, len(samples) - 1, _READER_PROBES).astype(int).tolist():
        with contextlib.suppress(Exception), preserved_globals():  # the build will tell
            found.append(array_digest(open_image(samples[index][0], decode).whole()))
    return found


@dataclass(frozen=True)
class _Digest:
    """A function from an index to a hash of that sample, for a source that cannot say whether it has changed."""

    samples: ConcatSource

    def __call__(self, index: int) -> int:
        image, label = self.samples[index]
        data = image if isinstance(image, Buffer) else np.asarray(image).tobytes()
        return xxhash.xxh3_64_intdigest(data, seed=xxhash.xxh3_64_intdigest(repr(label).encode()))
