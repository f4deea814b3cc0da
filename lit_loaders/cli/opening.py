"""How the commands open the data that they are given: as a path, as Hydra overrides, or both."""

import argparse
import dataclasses
import functools
import re
import warnings
from typing import Any

from omegaconf import DictConfig

from lit_loaders._base.checks import check_integer
from lit_loaders._base.options import DecodeOptions
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.cli.config import compose, instantiate, prepared
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.pool.cores import usable_cores
from lit_loaders.pool.pool import Pool

new_pool = functools.partial(Pool, None, 120)
_OVERRIDE = re.compile(r"[+~]*(data|transform|workers|model|trainer)(\.[\w.]+)?=")


def is_override(word: str) -> bool:
    return _OVERRIDE.match(word) is not None


def path_and_overrides(words: list[str]) -> tuple[str | None, list[str]]:
    """The first word, unless it is an override, and the others."""
    return (None, words) if not words or is_override(words[0]) else (words[0], words[1:])


def keys_in(words: list[str]) -> set[str]:
    return {word.lstrip("+").partition("=")[0] for word in path_and_overrides(words)[1]}


def data_config(words: list[str], role: str = "root") -> DictConfig:
    """The config for overrides, and a path that becomes the argument `role` unless an override sets that."""
    (path, overrides), keys = path_and_overrides(words), keys_in(words)
    config = compose(prepared([*([] if "data" in keys else ["data=folder"]), *overrides]))
    if path is not None and f"data.{role}" not in keys:
        config.data[role] = path.replace("${", "\\${")
    return config


def open_data(words: list[str], arguments: argparse.Namespace) -> ImageDataModule:
    """The DataModule of check and pack, with their flags for decoding."""
    data: ImageDataModule = instantiate(data_config(words), "data")
    flags: dict[str, Any] = {
        "channels": None if arguments.channels == 3 else arguments.channels,
        "value_range": arguments.value_range,
        "exif_orientation": False if arguments.ignore_exif else None,
    }
    given = {name: flag for name, flag in flags.items() if flag is not None}
    data.decode = dataclasses.replace(decode_of(data), **given)
    return data


def description_of(data: ImageDataModule, split: str) -> str:
    """What `describe` says, without a second warning of the same. A split that is refused raises its error instead."""
    with warnings.catch_warnings(record=True) as caught:
        data.loader_engine.refresh().catalog.given(split)
        text = data.describe()
    for one in caught:
        if str(one.message) not in text:
            warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
    return text


def decode_of(data: ImageDataModule) -> DecodeOptions:
    return data.loader_engine.snapshot.config.decode


def whole_catalog(data: ImageDataModule, owner: str = "classes=[...]") -> Catalog:
    """Every split as it is, with no hold-out, and whether or not it has labels. `owner` gave the classes."""
    snapshot = data.loader_engine.refresh()
    fixed = ClassMap(snapshot.config.classes, owner) if snapshot.config.classes else None
    has_reader = snapshot.config.decode.reader is not None
    return Catalog(
        data.source,
        snapshot.store,
        snapshot.notifier,
        HoldOut(),
        fixed,
        False,
        snapshot.config.select,
        None,
        has_reader,
    )


def worker_count(arguments: argparse.Namespace) -> int:
    workers: int = usable_cores() if arguments.workers is None else arguments.workers
    check_integer("--workers", workers, 0)
    return workers
