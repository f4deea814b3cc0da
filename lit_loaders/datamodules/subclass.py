"""Reads a user's subclass of ImageDataModule: which members it defines, and which names its methods use."""

import contextlib
import dis
import functools
import itertools
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from lit_loaders._base.splits import SPLITS
from lit_loaders.transforms.native.inspection import with_nested_code

_LIBRARIES = ("lit_loaders", "lightning", "pytorch_lightning", "builtins", "typing", "abc")
_MAX_CACHED = 256


class Names(NamedTuple):
    """The names that some code uses.

    Attributes:
        attributes: The attributes and globals that it reads.
        foreign_attributes: Those attributes that it reads of anything but a variable, such as of `super()` or a class.
        variables: The variables that it reads.
        strings: Its constant strings, which may be keys.
        assigned: The attributes that it assigns to.
    """

    attributes: frozenset[str]
    foreign_attributes: frozenset[str]
    variables: frozenset[str]
    strings: frozenset[str]
    assigned: frozenset[str]

    @classmethod
    def union(cls, parts: Iterable["Names"]) -> "Names":
        listed = list(parts)
        return cls(*(frozenset().union(*(getattr(part, field) for part in listed)) for field in cls._fields))

    def may_read(self, attribute: str) -> bool:
        return attribute in self.attributes or "getattr" in self.attributes


def own_members(datamodule_class: type) -> dict[str, Any]:
    """The members that the class has from the user's classes, as they stand in those."""
    owners = {name: base for base in reversed(datamodule_class.__mro__) for name in vars(base)}
    return {name: vars(base)[name] for name, base in owners.items() if _is_users(base)}


def class_defaults(datamodule_class: type, arguments: Container[str]) -> dict[str, Any]:
    """The values that the user's classes give to arguments, as class attributes."""
    defaults = {}
    for name, member in own_members(datamodule_class).items():
        is_value = isinstance(member, staticmethod) or not hasattr(type(member), "__get__")
        # A class attribute `classes` hides the property, and may hold names for display.
        if name in arguments and is_value and name != "classes":
            defaults[name] = getattr(datamodule_class, name)
    return defaults


def names_in_class(datamodule_class: type) -> Names:
    """The names in all methods of the user's classes."""
    return Names.union(names for _, names in _methods(datamodule_class))


def names_in_hooks(datamodule_class: type) -> Names:
    """The names in the user's methods that give data, transforms or loaders, and in the methods that those call."""
    methods = list(_methods(datamodule_class))
    reached = {name for name, _ in methods if name in ("source", "transform") or "loader" in name}
    while True:
        names = Names.union(names for name, names in methods if name in reached)
        called = {name for name, _ in methods if name in names.attributes} - reached
        if not called:
            return names
        reached |= called


def uses_our_loader(datamodule: object, hook: str, split: str) -> bool:
    """Whether a split's loader may be used: its hook is not overridden, or the user's code calls ours."""
    override = vars(datamodule).get(hook) or own_members(type(datamodule)).get(hook)
    if override is None or not _is_users(getattr(override, "__func__", override)):
        return True
    for _, names in _methods(type(datamodule)):
        calls_base_hook = hook in names.foreign_attributes or names.attributes >= {"super", "getattr"}
        names_other_splits = split not in names.strings and not names.strings.isdisjoint(SPLITS)
        calls_loader = "loader" in names.attributes and not names_other_splits
        if calls_base_hook or (calls_loader and "loader" not in vars(datamodule)):
            return True
    return False


def _is_users(definition: Any) -> bool:
    """Whether a class or a function is the user's. A wrapper may have copied its `__module__` from ours."""
    module = getattr(definition, "__globals__", {}).get("__name__") or getattr(definition, "__module__", "")
    return str(module).partition(".")[0] not in _LIBRARIES


def _methods(datamodule_class: type) -> Iterator[tuple[str, Names]]:
    """Each method and property in the user's classes, overridden ones included, with the names that it uses."""
    for base in filter(_is_users, datamodule_class.__mro__):
        for name, member in vars(base).items():
            for attribute in ("fget", "func", "__func__"):  # of a property, a cached_property or a static method
                member = getattr(member, attribute, member)
            if isinstance(member, types.FunctionType):
                yield name, Names.union(_names_in(function.__code__) for function in _with_decorated(member))


def _with_decorated(function: types.FunctionType, depth_left: int = 4) -> Iterator[types.FunctionType]:
    """A function, and those in its closure, which is where a decorator keeps the method that it wraps."""
    yield function
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            if depth_left and isinstance(cell.cell_contents, types.FunctionType):
                yield from _with_decorated(cell.cell_contents, depth_left - 1)


@functools.lru_cache(maxsize=_MAX_CACHED)
def _names_in(code: types.CodeType) -> Names:
    found: dict[str, set[str]] = {field: set() for field in Names._fields}
    for part in with_nested_code(code):
        for previous, instruction in itertools.pairwise([None, *dis.get_instructions(part)]):
            assert instruction is not None
            values = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
            for field in _fields_for(instruction, previous):
                found[field].update(value for value in values if isinstance(value, str))
    return Names(**{field: frozenset(names) for field, names in found.items()})


def _fields_for(instruction: dis.Instruction, previous: dis.Instruction | None) -> list[str]:
    """The fields of Names that an instruction's argument belongs to."""
    if instruction.opname == "STORE_ATTR":
        return ["assigned"]
    if "LOAD" not in instruction.opname:
        return []
    if instruction.opname == "LOAD_CONST":
        return ["strings"]
    if instruction.opcode not in dis.hasname:
        return ["variables"]
    follows_variable = previous is not None and previous.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
    if follows_variable and instruction.opname != "LOAD_SUPER_ATTR":
        return ["attributes"]
    return ["attributes", "foreign_attributes"]
