"""Hydra overrides: checked with suggestions, composed, and instantiated."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_loaders._base.errors import UsageError
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import suggestion

MODULE, NAME = "lit_loaders.conf", "lit_loaders_train"
_GROUPS = ("data", "transform", "workers", "model", "trainer")


def compose(overrides: list[str]) -> DictConfig:
    try:
        with hydra.initialize_config_module(MODULE, version_base="1.3"):
            return hydra.compose(NAME, overrides)
    except HydraException as error:
        raise UsageError(str(error).partition("\nConfig search path")[0].strip()) from None


def prepared(words: list[str]) -> list[str]:
    """The words for Hydra. A mistyped key is an error, and a real argument that the config lacks needs no plus."""
    overrides = [word for word in words if "=" in word and not word.startswith("-")]
    try:
        parsed = dict(zip(overrides, OverridesParser.create().parse_overrides(overrides), strict=True))
    except HydraException as error:
        raise UsageError(f"{error}\nPut a value with special characters in quotes: \"data.root='a (b)'\"") from None
    keys = {override.key_or_group for override in parsed.values()}
    added = ["data=folder"] if "data" not in keys and "data.root" in keys else []
    added = ["data=image_data_module"] if not keys & {"data", "data.root"} and "data.train" in keys else added
    groups = [word.partition(",")[0] for word, override in parsed.items() if override.key_or_group in _GROUPS]
    config: Any = OmegaConf.to_container(compose([*added, *groups]))
    fixed = {}
    for word, override in parsed.items():
        key = override.key_or_group
        if not (key in _GROUPS or key.startswith("hydra") or override.is_delete() or word in groups):
            listed = _check_key(config, key, adding=word.startswith("+"))
            fixed[word] = word if listed or word.startswith("+") else f"++{word}"
    # argparse takes the overrides in one run, so flags such as -m come after them all.
    flags = [word for word in words if word not in parsed and not word.startswith("~")]
    return [*added, *(fixed.get(word, word) for word in words if word not in flags), *flags]


def _check_key(config: Mapping[str, Any], key: str, adding: bool) -> bool:
    """Whether the config lists the key."""
    node: Any = config
    path = key.split(".")
    for depth, name in enumerate(path):
        if isinstance(node, list):
            return True
        if isinstance(node, dict) and name in node:
            node = node[name]
            continue
        known = _known_keys(node, path[:depth])
        if known is None or name in known or (adding and not depth):
            return False
        prefix = "".join(f"{part}." for part in path[:depth])
        choices = [prefix + other for other in [*known, *(() if depth else _GROUPS)] if not other.startswith("_")]
        raise UsageError(f"There is no key {prefix + name!r}. {suggestion(prefix + name, dict.fromkeys(choices))}")
    return True


def _known_keys(node: Any, path: list[str]) -> list[str] | None:
    """None where any key may be right."""
    listed = list(node) if isinstance(node, dict) else []
    if "_target_" in listed:
        return [*listed, *inspect.signature(hydra.utils.get_object(node["_target_"])).parameters]
    if len(path) == 2 and path[0] == "data":
        import lit_loaders

        kinds = {"cache": "CacheOptions", "sampling": "Sampling", "batch_transform": "Mix", "shard": "Shard"}
        if path[1] in kinds:
            return [field.name for field in dataclasses.fields(getattr(lit_loaders, kinds[path[1]]))]
    return listed if listed and "".join(path[-1:]) not in ("storage_options", "options") else None


def instantiate(config: DictConfig, name: str, **arguments: Any) -> Any:
    """Raises the object's own error, not Hydra's wrapping of it."""
    node: Any = OmegaConf.to_container(config[name])
    ours = str(node.get("_target_")).endswith(("lit_loaders.ImageDataModule", "lit_loaders.ImageNetDataModule"))
    given = [node.get(split) for split in SPLITS if node.get(split) is not None]
    if ours and node["root"] is None and (not given or "${..root}" in str(given)):
        raise UsageError("data.root is needed. Add data.root=...")
    for key in _missing(node, name):
        raise UsageError(f"{key} is needed. Add {key}=...")
    try:
        return hydra.utils.instantiate(config[name], **arguments)
    except InstantiationException as error:
        raise (error.__cause__ or ValueError(str(error))) from None
    except OmegaConfBaseException as error:
        raise UsageError(str(error)) from None


def _missing(node: Any, path: str) -> list[str]:
    if isinstance(node, dict):
        return [key for name, member in node.items() for key in _missing(member, f"{path}.{name}")]
    return [path] if node == "???" else []
