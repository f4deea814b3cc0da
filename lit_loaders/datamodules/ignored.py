"""Warnings about things that the user wrote in or on a DataModule, and that its loaders would ignore.

Each rule looks at what the subclass's own methods read, so that a value which they use causes no warning.
"""

import reprlib
import types
from collections.abc import Container, Iterator, Mapping
from typing import Any

from torch.utils.data import Dataset

from lit_loaders._base.notices import Notice
from lit_loaders._base.serialization import plain_values
from lit_loaders._base.splits import SPLITS
from lit_loaders.datamodules import subclass
from lit_loaders.datamodules.argument_names import argument_meant_by
from lit_loaders.sources.base import Source
from lit_loaders.sources.datasets import datasets_within

# These concern loaders alone, so no Dataset or transform of the subclass's can stand in for them.
_LOADER_ARGUMENTS = ("batch_size", "eval_batch_size", "drop_last", "num_workers", "persistent_workers", "pin_memory")
# The DataModule reads these as attributes, so that a subclass's property is obeyed.
_READ_AS_ATTRIBUTES = ("root", "classes", "batch_size", "train_transform", "eval_transform")
_LOADER_HOOKS = ("train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader")
_HOOK_OF_ARGUMENT = {"train_transform": "transform", "eval_transform": "transform", **dict.fromkeys(SPLITS, "source")}


def in_subclass(datamodule: object, arguments: Mapping[str, Any], own_values: Mapping[str, Any]) -> Iterator[Notice]:
    """The notices that need no hook's result. `own_values` are the subclass's values with the names of arguments."""
    yield from _unused_attributes(datamodule, arguments)
    yield from _hidden_members(datamodule, arguments)
    yield from _not_passed_on(type(datamodule), own_values, arguments)


def _unused_attributes(datamodule: object, arguments: Mapping[str, Any]) -> Iterator[Notice]:
    """Notices of Datasets that no split uses, and of attributes that are named like an argument but are none."""
    own_class = type(datamodule)
    used_ids = {id(value) for value in arguments.values()}
    for name in ("root", *SPLITS):
        used_ids |= {id(member) for data in _members(arguments[name]) for member in (data, *datasets_within(data))}
    has_both_splits = arguments["train"] is not None and arguments["valid"] is not None

    attributes = _own_attributes(datamodule, arguments)
    for name, value in attributes.items():
        if _is_data(value) and subclass.reads_attribute(own_class, name, besides=subclass.SETUP_METHODS):
            used_ids |= {id(member) for data in _members(value) for member in datasets_within(data)}
    for name, value in attributes.items():
        meant = argument_meant_by(name)
        if value is None or id(value) in used_ids:
            continue
        is_read = subclass.reads_attribute(own_class, name)
        if _is_data(value):
            # Splits may be made out of a Dataset in ways that leave no reference to it.
            is_raw_material = is_read and (has_both_splits or "source" in subclass.own_members(own_class))
            if not is_raw_material and not all(id(data) in used_ids for data in _members(value)):
                target = meant if meant in SPLITS else "train, valid, test or predict"
                text = f"{own_class.__name__}.{name} holds data that no split uses. To load it, assign it to {target}."
                yield Notice.warning("unused-data", text)
        elif meant is not None and not is_read and not _are_equal(value, arguments[meant]):
            text = f"{own_class.__name__}.{name} is not used. The argument is called {meant}."
            yield Notice.warning("unused-attribute", text)


def _hidden_members(datamodule: object, arguments: Mapping[str, Any]) -> Iterator[Notice]:
    """Notices of methods and properties that have an argument's name, and are not asked for its value."""
    own_class = type(datamodule)
    for name, member in subclass.own_members(own_class).items():
        if name not in arguments:
            continue
        if isinstance(member, types.FunctionType):
            is_ignored = arguments[name] is None
        elif isinstance(member, property) and name not in _READ_AS_ATTRIBUTES:
            is_ignored = not _are_equal(getattr(datamodule, name, arguments[name]), arguments[name])
        else:
            is_ignored = False
        if is_ignored:
            text = (
                f"{own_class.__name__} defines {name} as a method or a property, which the loaders do not use. "
                f"Give it another name, and pass {name}= to super().__init__()."
            )
            yield Notice.warning("hidden-member", text)


def _not_passed_on(own_class: type, own_values: Mapping[str, Any], arguments: Mapping[str, Any]) -> Iterator[Notice]:
    """Notices of a subclass's own parameters and hparams that have the name of an argument which it never set."""
    has_own_loader = not subclass.own_members(own_class).keys().isdisjoint(_LOADER_HOOKS)
    for name, value in own_values.items():
        if value is None or _are_equal(value, arguments[name]):
            continue
        may_use_it_itself = has_own_loader or name not in _LOADER_ARGUMENTS
        if not (may_use_it_itself and subclass.reads_value(own_class, name)):
            text = (
                f"{own_class.__name__} has {name}={reprlib.repr(value)}, but its loaders use "
                f"{reprlib.repr(arguments[name])}. Pass {name} on to super().__init__(), or assign self.{name}."
            )
            yield Notice.warning("argument-not-passed-on", text)


def overruled_by_hooks(
    datamodule: object, arguments: Mapping[str, Any], split: str, read_by_our_hooks: Container[str]
) -> Iterator[Notice]:
    """Notices of a split's arguments that an overridden `source` or `transform` has not asked for."""
    own_class = type(datamodule)
    kept_ids = {id(value) for value in _own_attributes(datamodule, arguments).values()}
    for name in (split, "train_transform" if split == "train" else "eval_transform"):
        hook = _HOOK_OF_ARGUMENT[name]
        if arguments[name] is None or hook not in subclass.own_members(own_class) or name in read_by_our_hooks:
            continue
        if id(arguments[name]) not in kept_ids and not subclass.reads_attribute(own_class, name):
            text = (
                f"{name}= is not used, since {own_class.__name__} overrides {hook}(). To obey it there, return "
                f"super().{hook}(split) where self.{name} is not None."
            )
            yield Notice.warning("overruled-by-hook", text)


def _own_attributes(datamodule: object, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in vars(datamodule).items() if name not in arguments and name != "_hparams"}


def _members(value: Any) -> list[Any]:
    """The members of a list or mapping of data sets, or else the value itself."""
    members = list(value.values()) if isinstance(value, dict) else value
    if isinstance(members, list | tuple) and members and isinstance(members[0], Dataset | Source):
        return list(members)
    return [value]


def _is_data(value: Any) -> bool:
    return isinstance(_members(value)[0], Dataset | Source)


def _are_equal(first: Any, second: Any) -> bool:
    plain = plain_values({"first": first, "second": second}, list)
    return first is second or (len(plain) == 2 and plain["first"] == plain["second"])
