"""Reads a user's subclass of ImageDataModule: which attributes it defines, and which names its methods read."""

import dis
import functools
import inspect
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any

from lit_loaders.transforms.native.inspection import with_nested_code

_LIBRARIES = ("lit_loaders", "lightning", "pytorch_lightning", "builtins", "typing", "abc")
_MAX_CACHED = 256
# These prepare a DataModule's data. An attribute that only they read may still never reach a loader.
SETUP_METHODS = ("__init__", "prepare_data", "setup")


def own_members(datamodule_class: type) -> dict[str, Any]:
    """The members that the user's classes define, as they stand in those classes."""
    members: dict[str, Any] = {}
    for base in reversed(_own_classes(datamodule_class)):
        members.update(vars(base))
    return members


def class_defaults(datamodule_class: type, arguments: Container[str]) -> dict[str, Any]:
    """The values that the user's classes give to arguments, as class attributes."""
    defaults = {}
    for name, member in own_members(datamodule_class).items():
        if name in arguments and (isinstance(member, staticmethod) or not hasattr(type(member), "__get__")):
            defaults[name] = getattr(datamodule_class, name)
    return defaults


def reads_value(datamodule_class: type, name: str) -> bool:
    """Whether a method of the user's reads an attribute, a variable or a key of this name."""
    return any(name in _names_read(code) for _, code in _own_code(datamodule_class))


def reads_attribute(datamodule_class: type, name: str, besides: Container[str] = ()) -> bool:
    """Whether a method of the user's may read an attribute of this name. Those in `besides` are left out."""
    for method_name, code in _own_code(datamodule_class):
        if method_name not in besides and not _names_read(code, attributes_only=True).isdisjoint((name, "getattr")):
            return True
    return False


def uses_our_loader(datamodule_class: type, hook: str, split: str) -> bool:
    """Whether a split's loader may be used: its hook is not overridden, or the user's code calls ours."""
    if hook not in own_members(datamodule_class):
        return True
    ways_to_base = {"super", *(base.__name__ for base in datamodule_class.__mro__)}
    for _, code in _own_code(datamodule_class):
        names = _names_read(code)
        calls_base_hook = hook in names and not names.isdisjoint(ways_to_base)
        if calls_base_hook or names >= {"loader", split}:
            return True
    return False


def _own_classes(datamodule_class: type) -> list[type]:
    return [base for base in datamodule_class.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES]


def _own_code(datamodule_class: type) -> Iterator[tuple[str, types.CodeType]]:
    """The name and the code of each method and property in the user's classes, overridden ones included."""
    for base in _own_classes(datamodule_class):
        for name, member in vars(base).items():
            for attribute in ("fget", "func", "__func__"):  # of a property, a cached_property or a static method
                member = getattr(member, attribute, member)
            if isinstance(member, types.FunctionType):
                yield name, inspect.unwrap(member).__code__


@functools.lru_cache(maxsize=_MAX_CACHED)
def _names_read(code: types.CodeType, attributes_only: bool = False) -> frozenset[str]:
    """The attributes and globals that some code loads, and also its variables and strings."""
    names: set[str] = set()
    for part in with_nested_code(code):
        for instruction in dis.get_instructions(part):
            is_attribute = instruction.opcode in dis.hasname
            if "LOAD" in instruction.opname and (is_attribute or not attributes_only):
                names.update(_strings_in(instruction.argval))
    return frozenset(names)


def _strings_in(value: object) -> Iterable[str]:
    members = value if isinstance(value, tuple) else [value]
    return [member for member in members if isinstance(member, str)]
