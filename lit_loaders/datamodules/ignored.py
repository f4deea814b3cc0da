"""Warnings about things that the user wrote in or on a DataModule, and that its loaders would ignore.

Each rule looks at what the subclass's own methods read, so that a value which they use causes no warning.
"""

import numbers
import reprlib
import types
from collections.abc import Container, Iterator, Mapping
from typing import Any

from torch.utils.data import Dataset

from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.serialization import plain_values
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import format_list
from lit_loaders.datamodules import subclass
from lit_loaders.datamodules.argument_names import argument_meant_by, usage_for
from lit_loaders.sources.base import Source
from lit_loaders.sources.datasets import datasets_within

# These concern loaders alone, so no Dataset or transform of the subclass's can stand in for them.
_LOADER_ARGUMENTS = ("batch_size", "eval_batch_size", "drop_last", "num_workers", "persistent_workers", "pin_memory")
# The DataModule reads these as attributes, so that a subclass's property is obeyed.
_READ_AS_ATTRIBUTES = ("root", "classes", "batch_size", "train_transform", "eval_transform")
# Subclasses keep these for their own use, beside the argument that they have made of them.
_HARMLESS_NAMES = ("data_dir", "num_classes", "dataset", "generator")
_UNUSED_DATA = "holds data that no split uses. To load it, assign it to"
_HOOK_OF_ARGUMENT = {"train_transform": "transform", "eval_transform": "transform", **dict.fromkeys(SPLITS, "source")}


LATE_HOLD_OUT = Notice.warning(
    "hold-out-leaks",
    "Your val_dataloader() seemed not to use the hold-out, so the training loader has those samples too. Pass "
    "valid_fraction= to hold them out from the start.",
)


def in_subclass(datamodule: object, arguments: Mapping[str, Any], own_values: Mapping[str, Any]) -> Iterator[Notice]:
    """The notices that need no hook's result. `own_values` are the subclass's values with the names of arguments."""
    yield from _unused_attributes(datamodule, arguments)
    yield from _hidden_members(datamodule, arguments)
    yield from _not_passed_on(type(datamodule), own_values, arguments)


def _unused_attributes(datamodule: object, arguments: Mapping[str, Any]) -> Iterator[Notice]:
    """Notices of data that no split uses, and of attributes that are named like an argument but are none."""
    own_class = type(datamodule)
    in_class = subclass.names_in_class(own_class)
    in_hooks = subclass.names_in_hooks(own_class)
    attributes = _own_attributes(datamodule, arguments)
    used = [*arguments.values(), *(value for name, value in attributes.items() if in_hooks.may_read(name))]
    used_ids = {id(value) for value in used}
    for value in filter(_is_data, used):
        used_ids |= {id(dataset) for member in _members(value) for dataset in datasets_within(member)}
    # The subclass may make these splits out of an attribute, in ways that leave no reference to it.
    made_splits = {split for split in SPLITS if arguments[split] is not None or split in in_class.assigned}
    makes_later_split = any(arguments[split] is None for split in made_splits)

    for name, value in attributes.items():
        if value is None or id(value) in used_ids or all(id(member) in used_ids for member in _members(value)):
            continue
        meant = argument_meant_by(name)
        is_read = name in in_class.attributes
        subject = f"{own_class.__name__}.{name}"
        if meant in SPLITS:
            if not (is_read and meant in made_splits) and not isinstance(value, int | float):
                yield Notice.warning("unused-data", f"{subject} {_UNUSED_DATA} {meant}.")
        elif _is_data(value):
            has_own_splits = made_splits >= {"train", "valid"} or "source" in subclass.own_members(own_class)
            if not (is_read and (has_own_splits or makes_later_split)):
                yield Notice.warning("unused-data", f"{subject} {_UNUSED_DATA} train, valid, test or predict.")
        elif not is_read and name not in _HARMLESS_NAMES and value is not True:
            usage = usage_for(name)
            if usage is not None and not any(_are_equal(value, given) for given in arguments.values()):
                yield Notice.warning("unused-attribute", f"{subject} is not used. Pass {usage}.")


def _hidden_members(datamodule: object, arguments: Mapping[str, Any]) -> Iterator[Notice]:
    """Notices of methods and properties that have an argument's name, and are not asked for its value."""
    own_class = type(datamodule)
    for name, member in subclass.own_members(own_class).items():
        if name not in arguments:
            continue
        if isinstance(member, types.FunctionType):
            is_ignored = arguments[name] is None and name not in SPLITS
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
    in_class = subclass.names_in_class(own_class)
    read_names = in_class.attributes | in_class.variables | in_class.strings
    for name, value in own_values.items():
        is_flag = name in SPLITS and isinstance(value, bool)  # as torchvision's `train` is
        if value is None or is_flag or _are_equal(value, arguments[name]):
            continue
        if name in _LOADER_ARGUMENTS or name not in read_names:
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
        if id(arguments[name]) not in kept_ids and not subclass.names_in_class(own_class).may_read(name):
            text = (
                f"{name}= is not used, since {own_class.__name__} overrides {hook}(). To obey it there, return "
                f"super().{hook}(split) where self.{name} is not None."
            )
            yield Notice.warning("overruled-by-hook", text)


def stated_classes(datamodule: object, names: list[str] | None) -> Iterator[Notice]:
    """Notices of class attributes `num_classes` and `classes` that the data contradicts. An assigned number raises."""
    if names is None:
        return
    members = subclass.own_members(type(datamodule))
    advice = f"the data has {len(names)} classes: {format_list(names)}. To set them yourself, pass classes=[...]."
    count = vars(datamodule).get("num_classes", members.get("num_classes"))
    if isinstance(count, numbers.Integral) and count != len(names):
        if "num_classes" in vars(datamodule):
            raise UsageError(f"num_classes is {count}, but {advice}")
        yield Notice.warning("classes-differ", f"num_classes is {count}, but {advice}")
    listed = members.get("classes")
    if isinstance(listed, list | tuple) and list(listed) != names and set(listed) & set(names):
        yield Notice.warning("classes-differ", f"The class attribute classes is not used, and {advice}")


def _own_attributes(datamodule: object, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The values that the user has put on a DataModule or its class, other than arguments."""
    members = subclass.own_members(type(datamodule))
    values = {name: value for name, value in members.items() if not hasattr(type(value), "__get__")} | vars(datamodule)
    return {name: value for name, value in values.items() if name not in arguments and name != "_hparams"}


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
