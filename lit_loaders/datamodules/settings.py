"""The DataModule's arguments, checked and put into their working form."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import OmegaConf

from lit_loaders.catalog.dividing import Division
from lit_loaders.errors import check_choice, check_integer, check_range, listing, suggestion
from lit_loaders.loading.crew import Terms
from lit_loaders.options import CacheOptions, DecodeOptions, PoolOptions, Shard, as_options
from lit_loaders.pool.arena import MOST_WORKERS
from lit_loaders.samplers.orders import Sampling
from lit_loaders.sources.base import composed
from lit_loaders.splits import SPLITS, split_named
from lit_loaders.transforms.crops import Size, as_size
from lit_loaders.transforms.mix import Mix
from lit_loaders.transforms.pipeline import as_schedule
from lit_loaders.transforms.recognise import Statistics

_SAMPLINGS = {"shuffle": Sampling(), "sequential": Sampling(shuffle=False), "balanced": Sampling(balanced=True)}


def plain(value: Any) -> Any:
    """Hydra's containers as Python's, which a weights-only checkpoint can hold."""
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


@dataclass(frozen=True)
class Settings:
    classes: list[str] | None
    drop_last: bool
    image_size: Size
    train_sizes: dict[int, Size]
    statistics: Statistics | None
    pin_memory: bool
    division: Division
    sampling: Any
    skip_budget: float | None
    strict_resume: bool
    cache: CacheOptions | None
    decode: DecodeOptions
    batch_transform: Any
    collate_fn: Any
    worker_init_fn: Any
    terms: Terms

    @classmethod
    def parse(cls, given: Mapping[str, Any], default_seed: int | None) -> "Settings":
        check_integer("batch_size", given["batch_size"], 1)
        check_choice("on_error", given["on_error"], ["raise", "skip"])
        check_range("skip_budget", given["skip_budget"], 0, 1)
        for name in ("drop_last", "normalize", "persistent_workers", "pin_memory", "strict_resume"):
            if not isinstance(given[name], bool):
                raise ValueError(f"{name} must be True or False, not {given[name]!r}.")
        for name in ("collate_fn", "worker_init_fn"):
            if given[name] is not None and not callable(given[name]):
                raise TypeError(f"{name} must be a function, not {given[name]!r}.")
        for name in ("train_transform", "eval_transform"):
            if isinstance(given[name], str | Mapping) or given[name] is True:
                raise TypeError(f"{name} must be a crop, a callable on PIL images, or False, not {given[name]!r}.")
        size = as_size("image_size", given["image_size"])
        return cls(
            classes=_classes(given["classes"]),
            drop_last=given["drop_last"],
            image_size=size,
            train_sizes=as_schedule("train_size", size if given["train_size"] is None else given["train_size"]),
            statistics=_statistics(given["mean"], given["std"]) if given["normalize"] else None,
            pin_memory=given["pin_memory"],
            division=Division(
                *(given[name] for name in ("valid_fraction", "split_seed", "fold", "num_folds", "groups"))
            ),
            sampling=_sampling(given["sampling"]),
            skip_budget=given["skip_budget"] if given["on_error"] == "skip" else None,
            strict_resume=given["strict_resume"],
            cache=_cache(given["cache"]),
            decode=as_options(DecodeOptions, given["decode"], "decode"),
            batch_transform=_batch_transform(given["batch_transform"], given["normalize"]),
            collate_fn=given["collate_fn"],
            worker_init_fn=given["worker_init_fn"],
            terms=_terms(given, default_seed),
        )


def _classes(value: Any) -> list[str] | None:
    if value is None:
        return None
    if isinstance(value, str | os.PathLike | set | Mapping) or not hasattr(value, "__iter__"):
        raise TypeError(f"classes must be a list of names, in order, not {value!r}.")
    names = [composed(str(name)) for name in value]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"classes must list each class once: {listing(names, 20)}.")
    return names


def _statistics(mean: Any, std: Any) -> Statistics:
    try:
        means, deviations = (
            tuple(torch.as_tensor(values, dtype=torch.float64).flatten().tolist()) for values in (mean, std)
        )
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"mean and std must be numbers, one for each channel, not {mean!r} and {std!r}.") from None
    if not {len(means), len(deviations)} <= {1, 3, 4} or min(deviations) <= 0:
        raise ValueError(f"mean and std need one value for each channel, and std above 0: {mean!r} and {std!r}.")
    if max(*means, *deviations) > 2:
        raise ValueError(f"mean and std are on a scale of 0 to 1, so divide {mean!r} and {std!r} by 255.")
    return means, deviations


def _sampling(value: Any) -> Any:
    if isinstance(value, str):
        check_choice("sampling", value, _SAMPLINGS)
        return _SAMPLINGS[value]
    if isinstance(value, Mapping | Sampling):
        return as_options(Sampling, value, "sampling")
    if not hasattr(value, "__iter__"):
        raise TypeError(f"sampling must be {listing(_SAMPLINGS)}, a Sampling or a torch Sampler, not {value!r}.")
    return value


def _cache(value: Any) -> CacheOptions | None:
    if value is None or value is False:
        return None
    return CacheOptions(value) if isinstance(value, str) else as_options(CacheOptions, value, "cache")


def _batch_transform(value: Any, normalize: bool) -> Any:
    if value is None or (callable(value) and not isinstance(value, Mix)):
        return value
    mix = as_options(Mix, value, "batch_transform")
    if mix.mixes and not normalize:
        raise ValueError("Mixup and CutMix need float images, so they cannot go with normalize=False.")
    return mix


def _workers(value: Any) -> dict[str, int | None]:
    counts = dict.fromkeys(SPLITS, "auto" if isinstance(value, Mapping) else value)
    for name, count in value.items() if isinstance(value, Mapping) else ():
        split = split_named(str(name))
        if split is None:
            raise ValueError(f"num_workers has no split {name!r}. {suggestion(name, SPLITS)}")
        counts[split] = count
    for split, count in counts.items():
        if count != "auto":
            check_integer(f"num_workers for {split}, unless it is 'auto',", count, 0)
            check_range(f"num_workers for {split}", int(count), 0, MOST_WORKERS)
    return {split: None if count == "auto" else int(count) for split, count in counts.items()}


def _device(value: Any) -> torch.device | None:
    if value is None or value == "auto":
        return None
    try:
        return torch.device(value)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must be 'auto' or a torch device, not {value!r}: {error}") from None


def _terms(given: Mapping[str, Any], default_seed: int | None) -> Terms:
    if given["timeout"] is not None:
        check_range("timeout", given["timeout"], 0, float("inf"))
    if given["seed"] is not None:
        check_integer("seed", given["seed"], 0)
    shard = given["shard"]
    if isinstance(shard, Sequence) and not isinstance(shard, str):
        shard = Shard(*shard)
    return Terms(
        workers=_workers(given["num_workers"]),
        persistent=given["persistent_workers"],
        pool=as_options(PoolOptions, given["pool"], "pool"),
        timeout=given["timeout"],
        seed=None if given["seed"] is None else int(given["seed"]),
        default_seed=default_seed,
        shard=None if shard is None else as_options(Shard, shard, "shard"),
        device=_device(given["device"]),
    )
