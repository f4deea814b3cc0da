"""Prepares Hydra overrides, composes the config from them, and instantiates its parts."""

import inspect
from typing import Any, NoReturn

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_loaders._base.errors import USER_ERRORS, UsageError
from lit_loaders._base.splits import SPLITS
from lit_loaders.cli.config_keys import GROUPS, is_listed_key
from lit_loaders.cli.typed_values import with_paths_quoted
from lit_loaders.tools.library_errors import as_usage_error, is_within_libraries

CONFIG_MODULE = "lit_loaders.conf"
CONFIG_NAME = "lit_loaders_train"
HYDRA_VERSION_BASE = "1.3"
# These have no data of their own, so they need a root or a split.
_GENERAL_DATAMODULES = ("lit_loaders.ImageDataModule", "lit_loaders.ImageNetDataModule")


def compose(overrides: list[str]) -> DictConfig:
    try:
        with hydra.initialize_config_module(CONFIG_MODULE, version_base=HYDRA_VERSION_BASE):
            return hydra.compose(CONFIG_NAME, overrides)
    except HydraException as error:
        message, _, _ = str(error).partition("\nConfig search path")
        raise UsageError(message.strip()) from None


def prepared(words: list[str]) -> list[str]:
    """Rewrites a command line for Hydra. A mistyped key raises, and an argument that the config lacks needs no plus."""
    words = with_paths_quoted(words)
    overrides = _parse_overrides([word for word in words if "=" in word and not word.startswith("-")])
    implied_choices = _implied_data_choice({override.key_or_group for override in overrides.values()})
    # Of a sweep over a group, the first choice stands for all.
    group_choices = [word.partition(",")[0] for word, override in overrides.items() if override.key_or_group in GROUPS]
    config: Any = OmegaConf.to_container(compose([*implied_choices, *group_choices]))

    override_words = []
    flags = []
    for word in words:
        if word in overrides:
            override_words.append(_checked_override(word, overrides[word], config))
        elif word.startswith("~"):
            override_words.append(word)
        else:
            flags.append(word)
    # Hydra's argparse takes the overrides in one run, so flags such as -m come after them all.
    return [*implied_choices, *override_words, *flags]


def _parse_overrides(words: list[str]) -> dict[str, Override]:
    try:
        overrides = OverridesParser.create().parse_overrides(words)
    except HydraException as error:
        raise UsageError(f"{error}\nPut a value with special characters in quotes: \"data.root='a (b)'\"") from None
    return dict(zip(words, overrides, strict=True))


def _implied_data_choice(keys: set[str]) -> list[str]:
    """The choice that replaces the demo data, where the user gives data without choosing a config for it."""
    if "data" in keys:
        return []
    if "data.root" in keys:
        return ["data=folder"]
    if "data.train" in keys:
        return ["data=image_data_module"]
    return []


def _checked_override(word: str, override: Override, config: dict[str, Any]) -> str:
    """Checks an override's key, and gives the word "++" if Hydra has to add that key."""
    key = override.key_or_group
    if key in GROUPS or key.startswith("hydra") or override.is_delete():
        return word
    is_added = word.startswith("+")
    if is_listed_key(config, key, is_added=is_added) or is_added:
        return word
    return f"++{word}"


def instantiate(config: DictConfig, name: str, **arguments: Any) -> Any:
    """Makes the object that `config[name]` describes.

    A mistake in the config raises a UsageError. Any other exception is raised as it is, without Hydra's wrapping.
    """
    try:
        _check_complete(name, OmegaConf.to_container(config[name]))
        return hydra.utils.instantiate(config[name], **arguments)
    except InstantiationException as error:
        _raise_cause(error, name, config[name])
    except OmegaConfBaseException as error:
        raise UsageError(str(error)) from None


def _check_complete(name: str, node: Any) -> None:
    if str(node.get("_target_")).endswith(_GENERAL_DATAMODULES) and node.get("root") is None:
        splits = [node[split] for split in SPLITS if node.get(split) is not None]
        if not splits or "${..root}" in str(splits):
            raise UsageError("data.root is needed. Add data.root=...")
    _check_no_missing_value(name, node)


def _check_no_missing_value(key: str, node: Any) -> None:
    if node == "???":
        raise UsageError(f"{key} is needed. Add {key}=...")
    if isinstance(node, dict):
        for name, member in node.items():
            _check_no_missing_value(f"{key}.{name}", member)


def _raise_cause(error: InstantiationException, name: str, node: DictConfig) -> NoReturn:
    """Raises the exception that Hydra wrapped, or a UsageError if only Hydra or another library refused the config."""
    cause = error.__cause__
    while cause is not None:
        if isinstance(cause, USER_ERRORS):
            raise cause from None
        if not is_within_libraries(cause.__traceback__):
            if isinstance(cause, TypeError):
                _check_keywords(name, node)
            raise cause from cause.__cause__
        cause = cause.__cause__
    raise as_usage_error(f"the config of {name}", error.__cause__ or error) from error


def _check_keywords(name: str, node: DictConfig) -> None:
    """Raises for a key that the node's target does not take. A decorated constructor refuses it within our own code."""
    keywords = [str(key) for key in node if not str(key).startswith("_")]
    try:
        signature = inspect.signature(hydra.utils.get_object(node["_target_"]))
    except ImportError:  # the TypeError came from importing the target
        return
    try:
        signature.bind_partial(**dict.fromkeys(keywords))
    except TypeError as error:
        raise as_usage_error(f"the config of {name}", error) from None
