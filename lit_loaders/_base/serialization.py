"""Settings as plain values, which a weights-only checkpoint or a logger can hold, and back again."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch

T = TypeVar("T", bound=type)
TARGET, ARGUMENTS = "_target_", "_args_"
SECRET_ARGUMENT = "storage_options"
# Anything longer is data and not a setting.
_LONGEST = 10_000
# A password before the host, or the query of a signed URL.
_CREDENTIALS = re.compile(r"://([^/\s]*:[^/\s]*@|[^?\s]*\?[^\s]*=)|https?://[^/\s]*@")
_CLASSES: dict[str, type] = {}


class NotPlainError(TypeError):
    """An error for a value that has no plain form, or that holds credentials."""


def savable(kind: T) -> T:
    """Registers one of our dataclasses, so that its instances are saved as its name and their fields."""
    if not is_users_class(kind):
        _CLASSES[f"lit_loaders.{kind.__name__}"] = kind
    return kind


def is_users_class(kind: type) -> bool:
    """Whether a class is defined outside this package. Even a subclass of one of ours may then do anything."""
    return not kind.__module__.startswith("lit_loaders.")


def to_plain(value: object, sequence: type | None = None, whole_setting: bool = True) -> Any:
    """A value as numbers, text, lists, tuples and dicts, without any storage_options in it.

    With `sequence=list`, tuples become lists too. An array is plain only as a `whole_setting`, such as `mean`:
    within a list it may be a sample.
    """
    if isinstance(value, os.PathLike | torch.device):
        value = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    elif isinstance(value, np.generic):
        value = value.item()
    elif _is_config(value):
        value = _from_config(value)
    elif isinstance(value, np.ndarray | torch.Tensor) and whole_setting and value.ndim < 2 and value.nbytes < 1 << 20:
        value = value.tolist()
    if isinstance(value, str) and _CREDENTIALS.search(value):
        raise NotPlainError("This URL holds credentials.")
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple) and type(value) in (list, tuple) and len(value) <= _LONGEST:
        return (sequence or type(value))(to_plain(member, sequence, False) for member in value)
    if isinstance(value, dict) and len(value) <= _LONGEST:
        kept = {key: member for key, member in value.items() if not _is_secret(key, member)}
        return {to_plain(key): to_plain(member, sequence, whole_setting) for key, member in kept.items()}
    if _CLASSES.get(name := f"lit_loaders.{type(value).__name__}") is type(value) and dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return to_plain({TARGET: name} | fields, sequence)
    raise NotPlainError(f"This {type(value).__name__} has no plain form.")


def from_plain(value: Any) -> Any:
    """Turns Hydra's containers into Python's, and the plain forms of our own classes into objects.

    Only registered classes are ever constructed. Any other value is returned as it is, and is not copied.
    """
    if _is_config(value):
        value = _from_config(value)
    if isinstance(value, dict) and isinstance(value.get(TARGET), str) and value[TARGET] in _CLASSES:
        fields = {name: member for name, member in value.items() if name not in (TARGET, ARGUMENTS)}
        return _CLASSES[value[TARGET]](*map(from_plain, value.get(ARGUMENTS, ())), **fields)
    if type(value) in (list, tuple) and value and isinstance(value[0], dict) and TARGET in value[0]:
        return type(value)(map(from_plain, value))
    return value


def _is_config(value: object) -> bool:
    """Whether a value is a Hydra config. None can exist before OmegaConf is imported, so this does not import it."""
    omegaconf = sys.modules.get("omegaconf")
    return omegaconf is not None and omegaconf.OmegaConf.is_config(value)


def _from_config(config: object) -> Any:
    return sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=True)


def _is_secret(name: object, value: object) -> bool:
    return name == SECRET_ARGUMENT and bool(value)


def plain_values(
    values: Mapping[str, Any],
    sequence: type | None = None,
    secrets: object = None,
    fallback: Callable[[Any], Any] | None = None,
) -> dict[str, Any]:
    """The plain form of each value that has one, or else what `fallback` makes of it.

    Values that hold credentials, or any text of `secrets`, are left out.
    """
    found: dict[str, Any] = {}
    for name, value in values.items():
        try:
            found |= to_plain({name: value}, sequence)
        except NotPlainError:
            found |= {name: fallback(value)} if fallback else {}
    return {name: value for name, value in found.items() if not reveals_secret(repr(value), secrets)}


def without_secrets(value: Any, secrets: object) -> Any:
    """A copy of a config of any depth, without its storage_options and any other text that holds credentials."""
    if _is_config(value):
        return type(value)(without_secrets(_from_config(value), secrets))
    if isinstance(value, dict):
        return {key: without_secrets(member, secrets) for key, member in value.items() if not _is_secret(key, member)}
    if type(value) in (list, tuple):
        return type(value)(without_secrets(member, secrets) for member in value)
    return None if reveals_secret(repr(value), secrets) else value


def reveals_secret(text: str, secrets: object) -> bool:
    """Whether a text has a URL with credentials in it, or any of the texts in `secrets`, which are storage_options."""
    if isinstance(secrets, Mapping):
        return any(reveals_secret(text, member) for member in [None, *secrets.values()])
    # Short options, such as "r" or "s3v4", would be found in anything.
    return secrets in text if isinstance(secrets, str) and len(secrets) > 5 else _CREDENTIALS.search(text) is not None
