"""`cache=`: a pack stands in for each source, built once per node and again when the source changes."""

import contextlib
import copy
import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xxhash
from filelock import FileLock

from lit_loaders import cache_folder
from lit_loaders.errors import DataError, log
from lit_loaders.images.picture import Buffer
from lit_loaders.options import CacheOptions
from lit_loaders.packs import layout
from lit_loaders.packs.build import Contents, build_pack
from lit_loaders.packs.encode import Encoding
from lit_loaders.packs.reader import PackSource
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.mapping import map_samples
from lit_loaders.pool.pool import Pool
from lit_loaders.sources.base import BuiltInSource
from lit_loaders.sources.samples import Part, Samples
from lit_loaders.transforms.crops import EvalCrop
from lit_loaders.transforms.pipeline import Pipeline


@dataclass(frozen=True)
class Cache:
    options: CacheOptions
    workers: int
    new_pool: Callable[[], Pool]
    skip: bool

    def apply(self, samples: Samples, pipeline: Pipeline, label: str) -> tuple[Samples, Pipeline]:
        """`label` tells apart the Datasets that share the user's key."""
        encoding = Encoding(dataclasses.replace(self.options, key=None), pipeline.decode)
        if type(pipeline.crop) is EvalCrop and len(pipeline.sizes) == 1:
            encoding = Encoding(
                CacheOptions("raw"), pipeline.decode, dataclasses.replace(pipeline.crop, size=pipeline.sizes[0])
            )
            pipeline = copy.copy(pipeline)
            pipeline.crop = EvalCrop(resize=pipeline.sizes[0])
        parts = [self._cached(part, encoding, f"{label}/{number}") for number, part in enumerate(samples.parts)]
        return Samples(parts), pipeline

    def _cached(self, part: Part, encoding: Encoding, label: str) -> Part:
        if not len(part):
            return part
        finished = encoding.crop is not None
        # Folds and hold-outs of one source share its pack.
        original = Part(part.source, part.rows if finished else None)
        stamp = self.stamp(original, label)
        # A source on disk replaces its outdated packs. Others have no lasting name to go by.
        identity = [part.origin, original.fingerprint() if original.rows is not None else None]
        if not (os.path.isabs(part.origin) or "://" in part.origin):
            identity.append(stamp)
        stem = cache_folder.entry("packs", layout.VERSION, identity, repr(encoding))
        path = stem.with_name(f"{stem.name}-{cache_folder.digest(stamp, original.fingerprint())[:16]}.arrow")
        heads = getattr(part.source, "heads", None)
        contents = Contents(Samples([original]), encoding, stamp, part.own_classes, heads, None, {}, part.origin)
        stem.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.nullcontext() if path.exists() else FileLock(stem.with_suffix(".lock")):
            if not path.exists():
                for outdated in cache_folder.versions(stem):
                    if not outdated.name.startswith(path.name):
                        outdated.unlink(missing_ok=True)
                build_pack(contents, path, self.workers, self.new_pool, self.skip)
        try:
            pack = PackSource(path)
        except DataError as error:
            log.warning("%s It is a cache, so it is built again.", error)
            with FileLock(stem.with_suffix(".lock")):
                build_pack(contents, path, self.workers, self.new_pool, self.skip)
            pack = PackSource(path)
        return dataclasses.replace(part, pack=pack, finished=finished)

    def stamp(self, part: Part, label: str) -> str:
        source, key = part.source, self.options.key
        own = source.content_stamp() if isinstance(source, BuiltInSource) and not part.runs_user_code else None
        if own or key:
            return cache_folder.digest(own or label, key)
        if part.opaque:
            raise ValueError(
                f"Caching the Dataset {part.origin} would freeze any augmentation in it, and changes to it cannot be "
                "noticed. If it has none, pass cache={'key': 'v1'}, and a new key whenever it changes."
            )
        fingerprint = None if isinstance(source, BuiltInSource) else part.own_fingerprint()
        if fingerprint:
            return fingerprint
        samples = Samples([part])
        digests = map_samples(_Digest(samples), range(len(samples)), samples.name, self.workers, self.new_pool())
        return cache_folder.digest([None if isinstance(found, Failure) else found for found in digests])


@dataclass(frozen=True)
class _Digest:
    """For a source that cannot say whether it has changed, the only safe stamp is of its contents."""

    samples: Samples

    def __call__(self, index: int) -> int:
        image, label = self.samples[index]
        data = image if isinstance(image, Buffer) else np.asarray(image).tobytes()
        return xxhash.xxh3_64_intdigest(data, seed=xxhash.xxh3_64_intdigest(repr(label).encode()))
