"""Turns the data that a command is given, as a path, as Hydra overrides or as both, into a DataModule."""

import argparse
import dataclasses
import re
from typing import Any, NamedTuple

from omegaconf import DictConfig

from lit_loaders._base.checks import check_integer
from lit_loaders.cli.config import compose, instantiate, prepared
from lit_loaders.cli.config_keys import GROUPS
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.engine.config import DataConfig
from lit_loaders.pool.cores import usable_cores

_OVERRIDE = re.compile(rf"[+~]*({'|'.join(GROUPS)})(\.[\w.]+)?=")


class DataWords(NamedTuple):
    """The words of a command line that give the data: a path, or None if there is none, and overrides."""

    path: str | None
    overrides: list[str]

    @classmethod
    def of(cls, words: list[str]) -> "DataWords":
        """The first word is the path, unless it is an override."""
        if not words or is_override(words[0]):
            return cls(None, words)
        return cls(words[0], words[1:])

    @property
    def keys(self) -> set[str]:
        """The keys that the overrides set."""
        return {word.lstrip("+").partition("=")[0] for word in self.overrides}


def is_override(word: str) -> bool:
    """Whether a word is a Hydra override. A path may have an equals sign too, so the key has to start with a group."""
    return _OVERRIDE.match(word) is not None


def data_config(words: list[str], path_argument: str = "root") -> DictConfig:
    """The config for a path and overrides. The path becomes `data.<path_argument>`, unless an override sets that."""
    data_words = DataWords.of(words)
    overrides = data_words.overrides
    if "data" not in data_words.keys:
        overrides = ["data=folder", *overrides]
    config = compose(prepared(overrides))
    if data_words.path is not None and f"data.{path_argument}" not in data_words.keys:
        config.data[path_argument] = data_words.path.replace("${", "\\${")  # a path is never an interpolation
    return config


def open_data(words: list[str], path_argument: str = "root") -> ImageDataModule:
    data: ImageDataModule = instantiate(data_config(words, path_argument), "data")
    return data


def apply_decode_flags(data: ImageDataModule, arguments: argparse.Namespace) -> None:
    """Applies --channels, --value-range and --ignore-exif. A flag that is not given leaves the config's value."""
    changes: dict[str, Any] = {}
    if arguments.channels is not None:
        changes["channels"] = arguments.channels
    if arguments.value_range is not None:
        changes["value_range"] = arguments.value_range
    if arguments.ignore_exif:
        changes["exif_orientation"] = False
    data.decode = dataclasses.replace(data.loader_engine.snapshot.config.decode, **changes)


def worker_count(arguments: argparse.Namespace, config: DataConfig) -> int:
    """The value of --workers, or else the config's number for training, or else the number of cores."""
    counts = (arguments.workers, config.num_workers["train"], usable_cores())
    workers: int = next(count for count in counts if count is not None)
    check_integer("--workers", workers, 0)
    return workers
