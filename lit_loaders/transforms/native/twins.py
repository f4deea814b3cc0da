"""Twins of a transform and of the objects within it.

A twin runs its original's code on its original's state. The one difference is that, where the code reads a name that
leads to one of a few library functions, it gets a stand-in. So every random draw is the library's own, and neither the
user's objects nor the libraries are changed. Anything that cannot be twinned is used as it is, which only costs time.
"""

import contextlib
import functools
import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from torch.utils.data import Dataset

from lit_loaders.transforms.native import inspection

_CONTAINERS = (list, tuple, dict, OrderedDict)
# A longer container holds data, and not steps.
_MAX_MEMBERS = 128
# Code that keeps making new steps must not fill the memory with their twins.
_MAX_KNOWN = 4096
# The methods through which an object is used as a step, as a container of steps, or as a Dataset.
_ENTRY_METHODS = frozenset({"__call__", "__iter__", "__getitem__", "__getitems__"})


class FunctionTwin:
    """A callable that has a function's attributes and equals it, so that tables of functions still find it."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        vars(self).update(_original=original, _call=call)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        original_class: type = self._original.__class__
        return original_class

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._call.__get__(instance, owner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self._original,)


def _itself(value: Any) -> Any:
    return value


class _ModuleTwin:
    """A module whose attributes pass through `translate` as they are read."""

    def __init__(self, module: types.ModuleType, translate: Callable[[Any], Any]) -> None:
        vars(self).update(_module=module, _translate=translate)

    def __getattr__(self, name: str) -> Any:
        return self._translate(getattr(self._module, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)


class _Globals(dict[str, Any]):
    """A function's globals, of which those in `names` pass through `translate` as they are read."""

    def __init__(self, original: dict[str, Any], names: set[str], translate: Callable[[Any], Any]) -> None:
        # The interpreter reads such entries as `__name__` without calling `__missing__`.
        super().__init__({name: value for name, value in original.items() if name.startswith("__")})
        self._original = original
        self._names = names
        self._translate = translate

    def __missing__(self, name: str) -> Any:
        value = self._original[name]
        if name in self._names:
            return self._translate(value)
        return value


class _Known(NamedTuple):
    """An object and its twin. The object is held so that its id stays its own, and so are a container's `contents`."""

    original: Any
    twin: Any
    contents: Sequence[Any] = ()


def _are_identical(first: Collection[Any], second: Collection[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _may_hold_steps(member: Any) -> bool:
    return callable(member) or isinstance(member, Dataset | None) or type(member) in _CONTAINERS


def _mapped(container: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of a container with the function applied to each member, or the container itself if that changes none."""
    is_mapping = isinstance(container, dict)
    members = container.values() if is_mapping else container
    results = [function(member) for member in members]
    if _are_identical(results, members):
        return container
    return type(container)(zip(container, results, strict=True) if is_mapping else results)


class Twins:
    """Makes and keeps the twins for one thread. `stand_ins` pairs each library function or class with its stand-in."""

    def __init__(self, stand_ins: Sequence[tuple[Any, Any]]) -> None:
        self._stand_ins = {id(original): stand_in for original, stand_in in stand_ins}
        self._known: dict[int, _Known] = {}
        # By the id of each twin and stand-in. They must never get into the user's own objects.
        self._originals = {id(stand_in): _Known(original, stand_in) for original, stand_in in stand_ins}
        self._originals_of_stand_ins = self._originals.copy()
        # Each variable of a closure that holds a twin, after the original's variable.
        self._cells: list[tuple[types.CellType, types.CellType]] = []

    def of(self, value: Any) -> Any:
        """The twin of a value, or the value itself if no stand-in can be reached through it."""
        if type(value) in _CONTAINERS:
            return self._of_container(value)
        if not callable(value) and not isinstance(value, Dataset):
            return value
        key = id(value)
        if key in self._stand_ins:
            return self._stand_ins[key]
        if key in self._originals:
            return value
        if key not in self._known:
            self._known[key] = _Known(value, value)  # an object may lead back to itself
            with contextlib.suppress(Exception):  # such as a class that cannot be subclassed
                known = _Known(value, self._of_callable(value))
                self._known[key] = self._originals[id(known.twin)] = known
        return self._known[key].twin

    def refresh(self) -> None:
        """Follows assignments to the variables of closures. Attributes and globals are read afresh in any case."""
        if len(self._known) > _MAX_KNOWN:
            self._known = {}
            self._originals = self._originals_of_stand_ins.copy()
            self._cells = []
        for cell, twin_cell in self._cells:
            twin_cell.cell_contents = self._of_variable(cell.cell_contents)

    def _of_callable(self, value: Any) -> Any:
        if isinstance(value, type):
            return value
        if type(value) is types.FunctionType:
            return self._of_function(value)
        if type(value) is types.MethodType:
            owner = self._of_object(value.__self__, inspection.names_in(value.__func__.__code__))
            function = self.of(value.__func__)
            if owner is value.__self__ and function is value.__func__:
                return value
            return FunctionTwin(value, types.MethodType(function, owner))
        if type(value) is functools.partial:
            function = self.of(value.func)
            args = self._of_arguments(value.args)
            keywords = self._of_arguments(value.keywords)
            if function is value.func and args is value.args and keywords is value.keywords:
                return value
            return FunctionTwin(value, functools.partial(function, *args, **keywords))
        return self._of_object(value, _ENTRY_METHODS)

    def _original_of(self, value: Any) -> Any:
        """A value that a twin's code is storing, with the originals in place of any twins."""
        if type(value) in _CONTAINERS and len(value) <= _MAX_MEMBERS:
            return _mapped(value, self._original_of)
        known = self._originals.get(id(value))
        return value if known is None else known.original

    def _of_arguments(self, arguments: Any) -> Any:
        """The twin of bound or default arguments. They are read once, so a list or dict among them stays itself."""
        if arguments is None:
            return None
        return _mapped(arguments, lambda value: value if type(value) in _CONTAINERS else self.of(value))

    def _of_container(self, container: Any) -> Any:
        """A copy with twins as members. It is kept while the original stays the same, since code may reorder it."""
        if len(container) > _MAX_MEMBERS:
            return container
        is_mapping = isinstance(container, dict)
        members = container.values() if is_mapping else container
        if type(container) is not tuple and not all(map(_may_hold_steps, members)):
            return container  # it has settings or counters too, which a copy would cut off from the original
        keys = list(container) if is_mapping else []
        # A list within a list may have changed in place, which only its own twin shows.
        contents = [self.of(member) if type(member) in _CONTAINERS else member for member in members]
        known = self._known.get(id(container))
        if known is not None and _are_identical(known.contents, keys + contents):
            return known.twin

        twin = _mapped(container, self.of)
        if twin is not container:
            self._known[id(container)] = _Known(container, twin, keys + contents)
        return twin

    def _of_function(self, function: types.FunctionType) -> Any:
        """The same code, with other globals, closure and default arguments."""
        code = function.__code__
        names = inspection.names_in(code)
        global_values = {name: function.__globals__[name] for name in names if name in function.__globals__}
        twinned_globals = {name for name, value in global_values.items() if self._leads_to_stand_in(value, names)}
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        twinned_cells = {name for name, cell in cells.items() if self._leads_to_stand_in(cell.cell_contents, names)}
        defaults = self._of_arguments(function.__defaults__)
        keyword_defaults = self._of_arguments(function.__kwdefaults__)
        has_same_defaults = defaults is function.__defaults__ and keyword_defaults is function.__kwdefaults__
        if has_same_defaults and not twinned_globals and not twinned_cells:
            return function
        if inspection.would_notice_twins(function) or inspection.assigns_outside(code, twinned_cells):
            return function
        helpers = [cell.cell_contents for cell in cells.values() if type(cell.cell_contents) is types.FunctionType]
        if any(inspection.assigns_outside(helper.__code__, twinned_cells) for helper in helpers):
            return function

        for name in twinned_cells:
            twin_cell = types.CellType(self._of_variable(cells[name].cell_contents))
            self._cells.append((cells[name], twin_cell))
            cells[name] = twin_cell
        twin_globals = _Globals(function.__globals__, twinned_globals, self._of_variable)
        twin = types.FunctionType(code, twin_globals, function.__name__, defaults, tuple(cells.values()))
        twin.__kwdefaults__ = keyword_defaults
        return FunctionTwin(function, twin)

    def _leads_to_stand_in(self, value: Any, names: frozenset[str]) -> bool:
        """Whether code that uses these attribute names needs a twin of a variable's value."""
        if isinstance(value, types.ModuleType):
            return any(id(member) in self._stand_ins for member in inspection.module_members(value, names))
        return self.of(value) is not value

    def _of_variable(self, value: Any) -> Any:
        if not isinstance(value, types.ModuleType):
            return self.of(value)
        if id(value) not in self._known:
            self._known[id(value)] = _Known(value, _ModuleTwin(value, self._of_module_member))
        return self._known[id(value)].twin

    def _of_module_member(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return self._of_variable(value)
        return self._stand_ins.get(id(value), value)

    def _of_object(self, original: Any, entry_names: frozenset[str]) -> Any:
        """An instance of a subclass that shares the original's `__dict__`, and has twins of its members."""
        original_class: type = type(original)
        if not inspection.can_share_state(original):
            return original
        used = inspection.used_members(original_class, entry_names)
        if any(inspection.would_notice_twins(method) for method in used.methods.values()):
            return original
        members: dict[str, Any] = {}
        for name, value in inspection.attributes_of(original, used.names).items():
            if self.of(value) is not value:
                members[name] = self._twinned_attribute(original, name)
        for name, method in used.methods.items():
            if name not in vars(original) and self.of(method) is not method:
                members[name] = self.of(method)
        if not members:
            return original

        members |= _members_for_identity(original)
        members["__setattr__"] = lambda _, name, value: setattr(original, name, self._original_of(value))
        twin: object = object.__new__(type(original_class.__name__, (original_class,), members))
        object.__setattr__(twin, "__dict__", vars(original))
        return twin

    def _twinned_attribute(self, original: Any, name: str) -> property:
        return property(
            fget=lambda _: self.of(getattr(original, name)),
            fset=lambda _, value: setattr(original, name, self._original_of(value)),
            fdel=lambda _: delattr(original, name),
        )


def _members_for_identity(original: Any) -> dict[str, Any]:
    """The class members with which a twin passes for its original in comparisons, tables, copies and pickles."""
    original_class = type(original)
    return {
        "__module__": original_class.__module__,
        "__class__": property(lambda _: original_class),
        "__eq__": lambda twin, other: other is twin or original == other,
        "__hash__": lambda _: hash(original),
        "__reduce_ex__": lambda _, protocol: (_itself, (original,)),
        "__del__": lambda _: None,  # the state is the original's to clean up
    }
