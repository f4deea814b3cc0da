"""The settings that a loader reads. Each field is annotated with the function that checks and converts it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import torch

from lit_loaders._base.checks import Check, check_integer, check_range, flag, integer, number, one_of, optional, texts
from lit_loaders._base.errors import UsageError
from lit_loaders._base.options import PoolOptions, Shard, as_options
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import suggestion
from lit_loaders.discovery.vocabulary import exact_split
from lit_loaders.pool.arena import MAX_WORKERS


def by_split(name: str, value: Any, check: Check) -> dict[str, Any]:
    """Checks an argument that is one value for all splits, or a mapping by split. Any split left out gets None."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(SPLITS, check(name, value))
    values = dict.fromkeys(SPLITS)
    for key, member in value.items():
        split = exact_split(str(key))
        if split is None:
            raise UsageError(f"{name} has no split {key!r}. {suggestion(key, SPLITS)}")
        values[split] = check(f"{name} for {split}", member)
    return values


def _worker_counts(name: str, value: Any) -> dict[str, int | None]:
    """The number of workers for each split, with None for "auto"."""
    return by_split(name, value, _worker_count)


def _worker_count(name: str, count: Any) -> int | None:
    if count == "auto":
        return None
    check_integer(f"{name}, unless it is 'auto',", count, 0)
    check_range(name, int(count), 0, MAX_WORKERS)
    return int(count)


def _device(name: str, value: Any) -> torch.device | None:
    if value == "auto":
        return None
    try:
        return torch.device(value)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"{name} must be 'auto' or a torch device, not {value!r}: {error}") from None


def _shard(name: str, value: Any) -> Shard:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return Shard(*value)
    return as_options(Shard, name, value)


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
