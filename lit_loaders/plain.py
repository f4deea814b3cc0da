"""Settings as plain values, which a weights-only checkpoint or a logger can hold, and back again."""

import contextlib
import dataclasses
import io
import os
import re
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from omegaconf import ListConfig, OmegaConf

T = TypeVar("T", bound=type)
TARGET = "_target_"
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
    elif OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=True)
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
    value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    if isinstance(value, dict) and isinstance(value.get(TARGET), str) and value[TARGET] in _CLASSES:
        return _CLASSES[value[TARGET]](**{name: member for name, member in value.items() if name != TARGET})
    if type(value) in (list, tuple) and value and isinstance(value[0], dict) and TARGET in value[0]:
        return type(value)(map(from_plain, value))
    return value


def members(
    values: Mapping[str, Any], sequence: type | None = None, fallback: Callable[[Any], Any] | None = None
) -> dict[str, Any]:
    """The plain form of each value that has one, or else what `fallback` makes of it. Credentials are left out."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        try:
            found |= to_plain({name: value}, sequence)
        except NotPlainError:
            if fallback and not _holds_secret(value):
                found[name] = fallback(value)
    return found


def saved(values: Mapping[str, Any], may_pickle: Container[str]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Arguments as a checkpoint holds them, and notes that list the "paths", the "pickled" and the "unsaved" ones.

    Those in `may_pickle` that are not plain are kept as bytes, so that the checkpoint itself still loads weights-only.
    """
    found, pickled = members(values), []
    for name, value in values.items():
        if name not in found and name in may_pickle and not _holds_secret({name: value}):
            with contextlib.suppress(Exception):  # a lambda, or an open file
                torch.save(value, stream := io.BytesIO())
                if SECRET_ARGUMENT.encode() not in stream.getvalue():  # as in a source that has credentials
                    found[name] = stream.getvalue()
                    pickled.append(name)
    paths = [name for name in found if isinstance(values[name], os.PathLike)]
    return found, {"paths": paths, "pickled": pickled, "unsaved": [name for name in values if name not in found]}


def restored(values: Mapping[str, Any], notes: Mapping[str, list[str]], weights_only: bool | None) -> dict[str, Any]:
    """The arguments that `saved` was given. Pickled ones are opened under torch.load's `weights_only`."""
    found = {name: from_plain(value) for name, value in values.items()}
    for name, value in found.items():
        if name in notes["paths"] and isinstance(value, str):
            found[name] = Path(value)
        elif name in notes["pickled"] and isinstance(value, bytes):
            found[name] = torch.load(io.BytesIO(value), "cpu", weights_only=weights_only)
    return found


def without_secrets(value: Any) -> Any:
    """A copy of a config of any depth, without its storage_options and its URLs that hold credentials."""
    if OmegaConf.is_config(value):
        return OmegaConf.create(without_secrets(OmegaConf.to_container(value, resolve=True)))
    if isinstance(value, dict):
        return {key: without_secrets(member) for key, member in value.items() if not _is_secret(key, member)}
    if type(value) in (list, tuple):
        return type(value)(map(without_secrets, value))
    return None if isinstance(value, str) and _CREDENTIALS.search(value) else value


def _is_secret(name: object, value: object) -> bool:
    return name == SECRET_ARGUMENT and bool(value)


def _holds_secret(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(_is_secret(name, member) or _holds_secret(member) for name, member in value.items())
    if isinstance(value, list | tuple | ListConfig):
        return any(map(_holds_secret, value))
    return isinstance(value, str | os.PathLike) and _CREDENTIALS.search(str(value)) is not None
