"""Checks that all ranks have the same data. Ranks that shard different lists would repeat, miss and leak samples."""

import contextlib
import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list
from lit_loaders.sources import datasets
from lit_loaders.sources.dataset_classes import classes_of
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.storage.cache_folder import digest

# A rank that comes later than this still compares its own data with the others', and raises.
_WAIT_SECONDS = 30.0
_SECONDS_BEFORE_RAISING = 5.0
_POLL_SECONDS = 0.02


class _Summary(NamedTuple):
    """One rank's data. `found` counts the samples of its sources, before any hold-out or selection."""

    rank: int
    fingerprint: str
    samples: int
    found: int
    classes: list[str] | None
    origin: str
    is_waiting: bool = True


class _Comparison:
    """The entries of one split in torch.distributed's store. A collective would hang if a rank never came."""

    def __init__(self, split: str) -> None:
        self._store = dist.distributed_c10d._get_default_store()
        self._split = split

    def publish(self, own: _Summary) -> None:
        self._store.set(self._keys(own.fingerprint)[own.rank], "")
        self._store.set(self._keys("latest")[own.rank], json.dumps(own))

    def is_shared(self, summary: _Summary) -> bool:
        """Whether every rank has had this data."""
        return bool(self._store.check(self._keys(summary.fingerprint)))

    def other_data(self, own: _Summary, waiting_only: bool) -> _Summary | None:
        """The latest data of some rank, if it is not `own`, and not every rank has had it."""
        keys = self._keys("latest")
        if not self._store.check(keys):
            return None
        summaries = [_Summary(*json.loads(text)) for text in self._store.multi_get(keys)]
        others = {one.fingerprint: one for one in summaries if one.is_waiting or not waiting_only}
        others.pop(own.fingerprint, None)
        return next((other for other in others.values() if not self.is_shared(other)), None)

    def unrelated_data(self, own: _Summary) -> _Summary | None:
        """The latest data of a rank that has never had `own`, if this rank has never had that data either."""
        own_keys = self._keys(own.fingerprint)
        for key, own_key in zip(self._keys("latest"), own_keys, strict=True):
            if self._store.check([key]) and not self._store.check([own_key]):
                other = _Summary(*json.loads(self._store.get(key)))
                if not self._store.check([self._keys(other.fingerprint)[own.rank]]):
                    return other
        return None

    def wait_until_all_know(self, own: _Summary) -> None:
        """The store may end with the first rank that raises, so each waits until all have seen the difference."""
        keys = self._keys("known")
        self._store.set(keys[own.rank], "")
        with contextlib.suppress(RuntimeError):
            _wait_until(lambda: self._store.check(keys), _SECONDS_BEFORE_RAISING)

    def _keys(self, name: str) -> list[str]:
        return [f"lit_loaders/{self._split}/{name}/{rank}" for rank in range(dist.get_world_size())]


def compare_with_other_ranks(split: str, samples: ConcatSource, classes: list[str] | None) -> None:
    """Raises a DataError on every rank if any has other samples."""
    found = sum(len(part.source) for part in samples.parts)
    fingerprint = digest(samples.fingerprint, classes)
    own = _Summary(dist.get_rank(), fingerprint, len(samples), found, classes, samples.parts[0].origin)
    comparison = _Comparison(split)
    comparison.publish(own)
    _wait_until(lambda: comparison.is_shared(own) or comparison.other_data(own, waiting_only=True), _WAIT_SECONDS)
    if comparison.is_shared(own):
        return

    other = comparison.other_data(own, waiting_only=False)
    if other is None:
        comparison.publish(own._replace(is_waiting=False))
        text = (
            f"Not all ranks have started their {split} loader, so their data is not compared. For a loader that one "
            "rank uses alone, pass shard=(0, 1)."
        )
        Notice.logged("ranks-not-compared", text).emit()
        return
    comparison.wait_until_all_know(own)
    raise DataError(
        f"The ranks have different {split} data: {_difference(*sorted([own, other]))}. They would repeat and miss "
        "samples, and train on held-out ones. Give each the same files, and add none while they start. If each rank "
        "is meant to have its own data, pass shard=(0, 1)."
    )


def difference_from_earlier_ranks(name: str, dataset: Any) -> Notice | None:
    """A warning if a rank that came earlier has another Dataset under this name. It waits for no rank."""
    classes = classes_of(dataset)
    fingerprint = digest(len(dataset), datasets.targets_of(dataset).digest(), classes)
    own = _Summary(dist.get_rank(), fingerprint, len(dataset), len(dataset), classes, type(dataset).__name__)
    comparison = _Comparison(name)
    comparison.publish(own)
    other = comparison.unrelated_data(own)
    if other is None:
        return None
    return Notice.fault(
        "ranks-differ",
        f"The ranks have different data: {_difference(*sorted([own, other]))}. A DistributedSampler then repeats and "
        "misses samples. Give each rank the same files, and give any random_split a seeded generator.",
    )


def _wait_until(condition: Callable[[], object], seconds: float) -> None:
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(_POLL_SECONDS)


def _difference(first: _Summary, other: _Summary) -> str:
    ranks = f"ranks {first.rank} and {other.rank}"
    if first.found != other.found:
        return f"rank {first.rank} found {first.found} samples in {first.origin}, and rank {other.rank} {other.found}"
    unshared_classes = sorted(set(first.classes or ()) ^ set(other.classes or ()))
    if unshared_classes:
        return f"only one of {ranks} has the classes {format_list(unshared_classes)}"
    if first.samples != other.samples:
        return f"{ranks} use {first.samples} and {other.samples} samples of {first.origin}"
    return f"{ranks} each have {first.samples} samples of {first.origin}, but with other names, labels or hold-outs"
