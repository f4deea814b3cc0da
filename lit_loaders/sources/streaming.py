"""Gives the remote parts of a split the cache that `cache="stream"` asks for."""

import dataclasses
import os
from collections.abc import MutableMapping

from lit_loaders.sources.base import SourceTraits
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.paths import is_url
from lit_loaders.storage.scratch import ScratchFolder
from lit_loaders.storage.stream_cache import StreamCache


def with_stream_caches(
    samples: ConcatSource, max_bytes: int | None, stamps: MutableMapping[SourceTraits, str | None]
) -> ConcatSource:
    """The same samples, of which the remote ones are kept once read. `stamps` keeps each source's content stamp."""
    scratch = ScratchFolder()
    parts = []
    for part in samples.parts:
        if part.reader_traits.remote and not part.runs_user_code:
            if part.traits not in stamps:
                stamps[part.traits] = part.traits.content_stamp()
            part = dataclasses.replace(part, stream=_cache_of(part, stamps[part.traits], max_bytes, scratch))
        parts.append(part)
    return ConcatSource(parts)


def _cache_of(
    part: SourceSubset, content_stamp: str | None, max_bytes: int | None, scratch: ScratchFolder
) -> StreamCache:
    fingerprint = part.source_fingerprint()
    identity = [part.origin, part.traits.variant]
    if not is_url(part.origin) and not os.path.isabs(part.origin):  # all DataFrames have the same origin
        identity.append(fingerprint)
    return StreamCache(part.origin, identity, digest(content_stamp, fingerprint), len(part.source), max_bytes, scratch)
