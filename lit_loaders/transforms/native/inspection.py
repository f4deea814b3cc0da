"""Finds the names that a transform's code reads, and whether that code can be given twins."""

import abc
import dis
import functools
import itertools
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

# These libraries ask for the type of their inputs alone, and their hooks on subclasses do no harm.
_KNOWN_LIBRARIES = ("builtins", "typing", "torch", "torchvision")
# Through these built-in functions, code can tell a twin from its original, or reads globals that it does not name.
_REVEALING_NAMES = frozenset({"type", "id", "globals", "eval", "exec"})
_MAX_CACHED = 1024


class UsedMembers(NamedTuple):
    """The attribute names that some methods of a class use, and the methods among those names."""

    names: frozenset[str]
    methods: dict[str, types.FunctionType]


def with_nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of the comprehensions and functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_nested_code(constant)


def names_in(code: types.CodeType) -> frozenset[str]:
    """The names of all globals and attributes that some code uses."""
    return frozenset(name for part in with_nested_code(code) for name in part.co_names)


def assigns_outside(code: types.CodeType, closure_names: set[str]) -> bool:
    """Whether code assigns to a global, or to one of these variables of its closure. A twin would hide that."""
    for part in with_nested_code(code):
        for instruction in dis.get_instructions(part):
            if instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                return True
            if instruction.opname in ("STORE_DEREF", "DELETE_DEREF") and instruction.argval in closure_names:
                return True
    return False


def would_notice_twins(function: types.FunctionType) -> bool:
    """Whether a function may behave differently with twins, as with `type(step) is ColorJitter`."""
    if _is_from_known_library(function):
        return False
    code = function.__code__
    return not _REVEALING_NAMES.isdisjoint(names_in(code)) or _compares_identities(code)


@functools.lru_cache(maxsize=_MAX_CACHED)
def _compares_identities(code: types.CodeType) -> bool:
    """Whether code uses `is` on anything but a constant such as None."""
    for part in with_nested_code(code):
        for operand, instruction in itertools.pairwise(dis.get_instructions(part)):
            if instruction.opname == "IS_OP" and operand.opname != "LOAD_CONST":
                return True
    return False


def _is_from_known_library(definition: Any) -> bool:
    return (definition.__module__ or "").partition(".")[0] in _KNOWN_LIBRARIES


def module_members(module: types.ModuleType, names: frozenset[str]) -> Iterator[Any]:
    """A module's members of these names, and those of its submodules, as in `PIL.ImageEnhance.Color`."""
    members = vars(module)
    for name in names & members.keys():
        yield members[name]
        if isinstance(members[name], types.ModuleType):
            yield from module_members(members[name], names - {name})


def can_share_state(instance: Any) -> bool:
    """Whether all of an object's state is in its `__dict__`, and a subclass of its class has no side effect."""
    if type(type(instance)) not in (type, abc.ABCMeta) or not hasattr(instance, "__dict__"):
        return False
    for base in type(instance).__mro__:
        has_hook = "__init_subclass__" in vars(base) and not _is_from_known_library(base)
        if has_hook or vars(base).get("__slots__"):
            return False
    return True


@functools.lru_cache(maxsize=_MAX_CACHED)
def used_members(instance_class: type, entry_names: frozenset[str]) -> UsedMembers:
    """The members that can be reached from those with `entry_names`, through the methods' code."""
    names = set(entry_names)
    methods = {}
    unread = list(entry_names)
    while unread:
        name = unread.pop()
        definitions = [vars(base)[name] for base in instance_class.__mro__ if name in vars(base)]
        if definitions and isinstance(definitions[0], types.FunctionType):
            methods[name] = definitions[0]
        # A method may call the one that it overrides.
        for definition in definitions:
            if isinstance(definition, types.FunctionType):
                new_names = names_in(definition.__code__) - names
                names |= new_names
                unread += new_names
    return UsedMembers(frozenset(names), methods)


def attributes_of(instance: Any, names: frozenset[str]) -> dict[str, Any]:
    """An object's attributes of these names, without its methods and properties. None of its code is run."""
    attributes: dict[str, Any] = {}
    for base in reversed(type(instance).__mro__):
        for name in names & vars(base).keys():
            attributes[name] = vars(base)[name]
    attributes = {name: value for name, value in attributes.items() if not hasattr(type(value), "__get__")}
    own = vars(instance)
    if isinstance(instance, torch.nn.Module):
        own = own | own["_modules"]
    return attributes | {name: own[name] for name in names & own.keys()}
