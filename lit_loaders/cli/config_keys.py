"""Checks the key of an override against the config, and suggests the right key for a mistyped one."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import hydra

import lit_loaders
from lit_loaders._base.errors import UsageError
from lit_loaders._base.text import suggestion

GROUPS = ("data", "transform", "workers", "model", "trainer")
# The DataModule's arguments that take the fields of an options class, which the config does not list.
_OPTIONS_CLASSES = {"cache": "CacheOptions", "sampling": "Sampling", "batch_transform": "Mix", "shard": "Shard"}
# The mappings that take any key.
_OPEN_MAPPINGS = ("storage_options", "options")


def is_listed_key(config: Mapping[str, Any], key: str, *, is_added: bool) -> bool:
    """Whether the config lists a dotted key. Raises for a key that is neither listed nor an argument of its object.

    `is_added` says that the override has a plus, with which the user may add any key at the top level.
    """
    node: Any = config
    parents: list[str] = []
    for name in key.split("."):
        if isinstance(node, list):
            return True  # Hydra checks the index
        if not isinstance(node, dict) or name not in node:
            is_new_top_level_key = is_added and not parents
            if not is_new_top_level_key:
                _check_unlisted_name(name, node, parents)
            return False
        node = node[name]
        parents.append(name)
    return True


def _check_unlisted_name(name: str, node: Any, parents: list[str]) -> None:
    valid_names = _valid_names(node, parents)
    if valid_names is None or name in valid_names:
        return
    if not parents:
        valid_names += GROUPS
    prefix = "".join(f"{parent}." for parent in parents)
    choices = dict.fromkeys(prefix + choice for choice in valid_names if not choice.startswith("_"))
    key = prefix + name
    raise UsageError(f"There is no key {key!r}. {suggestion(key, choices)}")


def _valid_names(node: Any, path: list[str]) -> list[str] | None:
    """The names that the node at `path` accepts, or None if any name may be right."""
    listed_names = list(node) if isinstance(node, dict) else []
    if "_target_" in listed_names:
        target = hydra.utils.get_object(node["_target_"])
        return [*listed_names, *inspect.signature(target).parameters]
    match path:
        case ["data", argument] if argument in _OPTIONS_CLASSES:
            options_class = getattr(lit_loaders, _OPTIONS_CLASSES[argument])
            return [field.name for field in dataclasses.fields(options_class)]
        case [*_, name] if name in _OPEN_MAPPINGS:
            return None
    return listed_names or None
