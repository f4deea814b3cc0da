"""Checks for arguments. Each takes an argument's name and value, and returns the value as it is used, or raises."""

from collections.abc import Callable, Iterable
from typing import Any

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.text import suggestion

Check = Callable[[str, Any], Any]


def unchecked(name: str, value: object) -> object:
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    return value


def function(name: str, value: object) -> object:
    if not callable(value):
        raise UsageTypeError(f"{name} must be a function, not {value!r}.")
    return value


def texts(name: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(member, str) for member in value):
        raise UsageTypeError(f"{name} must be a list of names, not {value!r}.")
    if len(set(value)) < len(value):
        raise UsageError(f"{name} must list each name once, not {value!r}.")
    return tuple(value)


def integer(least: int) -> Check:
    def check(name: str, value: Any) -> int:
        check_integer(name, value, least)
        return int(value)

    return check


def number(low: float, high: float) -> Check:
    def check(name: str, value: object) -> object:
        check_range(name, value, low, high)
        return value

    return check


def one_of(*choices: str) -> Check:
    def check(name: str, value: object) -> object:
        check_choice(name, value, choices)
        return value

    return check


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    known = list(choices)
    if not isinstance(value, str) or value not in known:
        raise UsageError(f"{name} cannot be {value!r}. {suggestion(value, known)}")


def check_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_range(name: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise UsageError(f"{name} must be a number from {low} to {high}, not {value!r}.")
