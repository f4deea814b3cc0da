"""Checks that all ranks have the same data. Ranks that shard different lists would repeat, miss and leak samples."""

import collections
import contextlib
import datetime
import json
from typing import Any, NamedTuple

import torch.distributed as dist

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list
from lit_loaders.sources.samples import ConcatSource

# A rank that comes later than this still compares its own data with the others', and raises.
_WAIT = datetime.timedelta(seconds=30)
_WAIT_BEFORE_RAISING = datetime.timedelta(seconds=5)

_comparisons: collections.Counter[str] = collections.Counter()


class _Summary(NamedTuple):
    """One rank's data. `found` counts the samples of its sources, before any hold-out or selection."""

    fingerprint: str
    samples: int
    found: int
    classes: list[str] | None
    origin: str


def compare_with_other_ranks(split: str, samples: ConcatSource, classes: list[str] | None) -> None:
    """Raises a DataError on every rank if any has other samples. A collective could hang, so this uses the store."""
    store = dist.distributed_c10d._get_default_store()
    _comparisons[split] += 1
    prefix = f"lit_loaders/data/{split}/{_comparisons[split]}"
    found = sum(len(part.source) for part in samples.parts)
    own = _Summary(samples.fingerprint, len(samples), found, classes, samples.parts[0].origin)
    try:
        summaries = [_Summary(*fields) for fields in _exchange(store, prefix, own, _WAIT)]
    except RuntimeError:
        text = (
            f"Not all ranks have started their {split} loader, so their data is not compared. For a loader that one "
            "rank uses alone, pass shard=(0, 1)."
        )
        Notice.logged("ranks-not-compared", text).emit()
        return

    first = summaries[0]
    for rank, other in enumerate(summaries):
        if (other.fingerprint, other.classes) != (first.fingerprint, first.classes):
            # The store may end with the first rank that raises, so each waits until all have read it.
            with contextlib.suppress(RuntimeError):
                _exchange(store, f"{prefix}/read", None, _WAIT_BEFORE_RAISING)
            raise DataError(
                f"The ranks have different {split} data: {_difference(first, other, rank)}. They would repeat and miss "
                "samples, and train on held-out ones. Give each the same files, and add none while they start. If each "
                "rank is meant to have its own data, pass shard=(0, 1)."
            )


def _exchange(store: Any, prefix: str, value: Any, timeout: datetime.timedelta) -> list[Any]:
    """The value of each rank."""
    keys = [f"{prefix}/{rank}" for rank in range(dist.get_world_size())]
    store.set(keys[dist.get_rank()], json.dumps(value))
    store.wait(keys, timeout)
    return [json.loads(text) for text in store.multi_get(keys)]


def _difference(first: _Summary, other: _Summary, rank: int) -> str:
    if first.found != other.found:
        return f"rank 0 found {first.found} samples in {first.origin}, and rank {rank} found {other.found}"
    unshared_classes = sorted(set(first.classes or ()) ^ set(other.classes or ()))
    if unshared_classes:
        return f"only one of the ranks 0 and {rank} has the classes {format_list(unshared_classes)}"
    if first.samples != other.samples:
        return f"rank 0 uses {first.samples} samples of {first.origin}, and rank {rank} uses {other.samples}"
    return (
        f"ranks 0 and {rank} each have {first.samples} samples of {first.origin}, but with other names, labels or "
        f"hold-outs (fingerprints {first.fingerprint[:12]} and {other.fingerprint[:12]})"
    )
