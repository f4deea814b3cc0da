"""Converts settings to plain values and back, and keeps credentials out of them.

A plain value is None, a bool, a number, a string, or a list, tuple or dict of plain values. A weights-only checkpoint
or a logger can hold it. One of our dataclasses becomes a dict of its fields, with its name under Hydra's `_target_`.
"""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch

T = TypeVar("T", bound=type)

# Hydra's keys for a class's name and for its positional arguments.
TARGET = "_target_"
ARGUMENTS = "_args_"
# The argument that holds the credentials for remote storage.
SECRET_ARGUMENT = "storage_options"

# Anything larger is data and not a setting.
_MAX_MEMBERS = 10_000
_ARRAY_BYTES_LIMIT = 1 << 20
# Shorter storage options, such as "r" or "s3v4", would be found in any text.
_SHORTEST_SECRET = 6
_URL_WITH_CREDENTIALS = re.compile(
    r"""
    ://[^/\s]*:[^/\s]*@     # a password before the host
    | ://[^?\s]*\?[^\s]*=   # the query of a signed URL
    | https?://[^/\s]*@     # a token before the host
    """,
    re.VERBOSE,
)
# The classes that `savable` has registered, by their `_target_`.
_SAVABLE_CLASSES: dict[str, type] = {}


class NotPlainError(TypeError):
    """An error for a value that has no plain form, or that holds credentials."""


def savable(cls: T) -> T:
    """A decorator that registers one of our dataclasses, so that its instances have a plain form."""
    if not is_users_class(cls):
        _SAVABLE_CLASSES[_target_name(cls)] = cls
    return cls


def is_users_class(cls: type) -> bool:
    """Whether a class is defined outside this package. Even a subclass of one of ours may then do anything."""
    return not cls.__module__.startswith("lit_loaders.")


def _target_name(cls: type) -> str:
    return f"lit_loaders.{cls.__name__}"


# To plain values


def to_plain(value: object, sequence: type | None = None, whole_setting: bool = True) -> Any:
    """Returns the plain form of a value, without any storage_options in it, or raises NotPlainError.

    Args:
        value: A setting, or a part of one.
        sequence: The type that all lists and tuples get. By default each keeps its type.
        whole_setting: False within a list. A small array is plain only as a whole setting, such as `mean`, since
            within a list it may be a sample.
    """
    value = _as_builtin(value, whole_setting)
    if isinstance(value, str) and _has_credentials(value):
        raise NotPlainError("This URL holds credentials.")
    # A subclass of these types, such as an enum or a named tuple, is not plain.
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple) and len(value) <= _MAX_MEMBERS:
        sequence_type = sequence or type(value)
        return sequence_type(to_plain(member, sequence, whole_setting=False) for member in value)
    if isinstance(value, dict) and len(value) <= _MAX_MEMBERS:
        entries = _without_storage_options(value).items()
        return {to_plain(key): to_plain(member, sequence, whole_setting) for key, member in entries}
    if _is_savable(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return to_plain({TARGET: _target_name(type(value)), **fields}, sequence)
    raise NotPlainError(f"This {type(value).__name__} has no plain form.")


def plain_values(
    values: Mapping[str, Any],
    sequence: type | None = None,
    secrets: object = None,
    fallback: Callable[[Any], Any] | None = None,
) -> dict[str, Any]:
    """Returns the plain form of each named value, and leaves out those that hold credentials.

    Args:
        values: The values, by name.
        sequence: As in `to_plain`.
        secrets: The storage_options. A value that holds any of their strings is left out too.
        fallback: A function that converts a value that has no plain form. Without it, such a value is left out.
    """
    converted: dict[str, Any] = {}
    for name, value in values.items():
        try:
            # The name is converted too, so that storage_options itself is left out.
            converted.update(to_plain({name: value}, sequence))
        except NotPlainError:
            if fallback is not None:
                converted[name] = fallback(value)
    return {name: value for name, value in converted.items() if not reveals_secret(repr(value), secrets)}


def _as_builtin(value: object, whole_setting: bool) -> Any:
    """Converts a path, device, numpy scalar, Hydra config or small array to Python's types. Others stay as they are."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if _is_config(value):
        return _config_to_container(value)
    if whole_setting and isinstance(value, np.ndarray | torch.Tensor):
        is_small_vector = value.ndim < 2 and value.nbytes < _ARRAY_BYTES_LIMIT
        if is_small_vector:
            return value.tolist()
    return value


def _is_savable(value: object) -> bool:
    registered_class = _SAVABLE_CLASSES.get(_target_name(type(value)))
    return registered_class is type(value) and dataclasses.is_dataclass(value)


# From plain values


def from_plain(value: Any) -> Any:
    """Turns Hydra's containers into Python's, and the plain forms of our own classes into objects.

    Only registered classes are ever constructed. Any other value is returned as it is, and is not copied.
    """
    if _is_config(value):
        value = _config_to_container(value)
    if _names_savable_class(value):
        cls = _SAVABLE_CLASSES[value[TARGET]]
        arguments = [from_plain(argument) for argument in value.get(ARGUMENTS, ())]
        fields = {name: member for name, member in value.items() if name not in (TARGET, ARGUMENTS)}
        return cls(*arguments, **fields)
    if _is_list_of_targets(value):
        return type(value)(from_plain(member) for member in value)
    return value


def _names_savable_class(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    target = value.get(TARGET)
    return isinstance(target, str) and target in _SAVABLE_CLASSES


def _is_list_of_targets(value: Any) -> bool:
    """Whether a list or tuple starts with a dict that has a `_target_`. The rest is not read, as it may be data."""
    if type(value) not in (list, tuple) or not value:
        return False
    first = value[0]
    return isinstance(first, dict) and TARGET in first


# Hydra's configs


def _is_config(value: object) -> bool:
    """Whether a value is a Hydra config. No config exists before OmegaConf is imported, so this never imports it."""
    omegaconf = sys.modules.get("omegaconf")
    return omegaconf is not None and omegaconf.OmegaConf.is_config(value)


def _config_to_container(config: object) -> Any:
    omegaconf = sys.modules["omegaconf"]
    return omegaconf.OmegaConf.to_container(config, resolve=True)


# Credentials


def without_secrets(value: Any, secrets: object) -> Any:
    """A copy of a config of any depth, without its storage_options. Other values that reveal a secret become None."""
    if _is_config(value):
        cleaned = without_secrets(_config_to_container(value), secrets)
        return type(value)(cleaned)
    if isinstance(value, dict):
        return {key: without_secrets(member, secrets) for key, member in _without_storage_options(value).items()}
    if type(value) in (list, tuple):
        return type(value)(without_secrets(member, secrets) for member in value)
    if reveals_secret(repr(value), secrets):
        return None
    return value


def reveals_secret(text: str, secrets: object) -> bool:
    """Whether a text has a URL with credentials in it, or any of the strings in `secrets`, the storage_options."""
    if isinstance(secrets, str) and len(secrets) >= _SHORTEST_SECRET:
        return secrets in text
    if _has_credentials(text):
        return True
    if isinstance(secrets, Mapping):
        return any(reveals_secret(text, option) for option in secrets.values())
    return False


def _has_credentials(text: str) -> bool:
    return _URL_WITH_CREDENTIALS.search(text) is not None


def _without_storage_options(settings: dict[Any, Any]) -> dict[Any, Any]:
    """A copy of a dict without its storage_options. Empty ones hold no secret, and stay."""
    return {key: value for key, value in settings.items() if not (key == SECRET_ARGUMENT and value)}
