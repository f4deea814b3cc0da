"""The settings that a loader reads. Each field names the function that checks its argument and converts it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import torch

from lit_loaders._base.checks import check_integer, check_range, flag, integer, number, one_of, optional, texts
from lit_loaders._base.errors import UsageError
from lit_loaders._base.options import PoolOptions, Shard, as_options
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import suggestion
from lit_loaders.discovery.vocabulary import split_named
from lit_loaders.pool.arena import MOST_WORKERS


def _worker_counts(name: str, value: Any) -> dict[str, int | None]:
    counts = dict.fromkeys(SPLITS, "auto" if isinstance(value, Mapping) else value)
    for key, count in value.items() if isinstance(value, Mapping) else ():
        split = split_named(str(key))
        if split is None:
            raise UsageError(f"{name} has no split {key!r}. {suggestion(key, SPLITS)}")
        counts[split] = count
    for split, count in counts.items():
        if count != "auto":
            check_integer(f"{name} for {split}, unless it is 'auto',", count, 0)
            check_range(f"{name} for {split}", int(count), 0, MOST_WORKERS)
    return {split: None if count == "auto" else int(count) for split, count in counts.items()}


def _device(name: str, value: Any) -> torch.device | None:
    try:
        return None if value == "auto" else torch.device(value)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"{name} must be 'auto' or a torch device, not {value!r}: {error}") from None


def _shard(name: str, value: Any) -> Shard:
    is_pair = isinstance(value, Sequence) and not isinstance(value, str)
    return Shard(*value) if is_pair else as_options(Shard, name, value)


def _batch_keys(name: str, value: Any) -> tuple[str, ...]:
    keys = texts(name, value)
    if len(keys) != 2:
        raise UsageError(f"{name} needs two keys, for the images and the labels, as in ('pixel_values', 'labels').")
    return keys


@dataclass(frozen=True, eq=False)
class LoaderConfig:
    """The loaders' part of DataConfig. A worker count, device or shard of None is left to the environment."""

    num_workers: Annotated[dict[str, int | None], _worker_counts]
    persistent_workers: Annotated[bool, flag]
    pin_memory: Annotated[bool, flag]
    device: Annotated[torch.device | None, optional(_device)]
    shard: Annotated[Shard | None, optional(_shard)]
    pool: Annotated[PoolOptions, partial(as_options, PoolOptions)]
    timeout: Annotated[float | None, optional(number(0, math.inf))]
    seed: Annotated[int | None, optional(integer(0))]
    strict_resume: Annotated[bool, flag]
    on_error: Annotated[str, one_of("raise", "skip")]
    skip_budget: Annotated[float, number(0, 1)]
    batch_keys: Annotated[tuple[str, str] | None, optional(_batch_keys)]
