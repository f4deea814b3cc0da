"""Checks for the user's arguments.

A `Check` takes an argument's name and value. It returns the value in the form that is used, or raises a UsageError or
UsageTypeError that names the argument. The `check_*` functions only raise.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.text import suggestion

Check = Callable[[str, Any], Any]


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    allowed = list(choices)
    if not isinstance(value, str) or value not in allowed:
        raise UsageError(f"{name} cannot be {value!r}. {suggestion(value, allowed)}")


def check_integer(name: str, value: Any, least: int) -> None:
    """Requires a whole number of at least `least`. numpy's integers count, and booleans do not."""
    is_integer = hasattr(value, "__index__") and not isinstance(value, bool)
    if not is_integer or value.__index__() < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """Requires an int or a float from `low` to `high`, both included."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not low <= value <= high:
        raise UsageError(f"{name} must be a number from {low} to {high}, not {value!r}.")


# Checks


def unchecked(name: str, value: object) -> object:
    """Accepts any value."""
    return value


def flag(name: str, value: object) -> bool:
    """Accepts True or False."""
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    return value


def function(name: str, value: object) -> object:
    """Accepts any callable."""
    if not callable(value):
        raise UsageTypeError(f"{name} must be a function, not {value!r}.")
    return value


def texts(name: str, value: object) -> tuple[str, ...]:
    """Accepts a list or tuple of distinct strings, and returns it as a tuple."""
    if not isinstance(value, list | tuple) or not all(isinstance(member, str) for member in value):
        raise UsageTypeError(f"{name} must be a list of names, not {value!r}.")
    if len(set(value)) < len(value):
        raise UsageError(f"{name} must list each name once, not {value!r}.")
    return tuple(value)


def mapping(name: str, value: object) -> object:
    """Accepts any mapping."""
    if not isinstance(value, Mapping):
        raise UsageTypeError(f"{name} must be a mapping, not {value!r}.")
    return value


def path(name: str, value: object) -> str:
    """Accepts a string or a path, and returns it as a string."""
    if not isinstance(value, str | os.PathLike):
        raise UsageTypeError(f"{name} must be a path, not {value!r}.")
    return str(os.fspath(value))


def regular_expression(name: str, value: str) -> re.Pattern[str]:
    """Accepts the text of a regular expression, and returns it compiled."""
    try:
        return re.compile(value)
    except re.error as error:
        raise UsageError(f"{name}={value!r} is not a valid regular expression: {error}.") from None


# Functions that make a Check


def integer(least: int) -> Check:
    """A Check that accepts a whole number of at least `least`, and returns it as an int."""

    def check(name: str, value: Any) -> int:
        check_integer(name, value, least)
        return int(value)

    return check


def number(low: float, high: float) -> Check:
    """A Check that accepts a number from `low` to `high`."""

    def check(name: str, value: object) -> object:
        check_range(name, value, low, high)
        return value

    return check


def one_of(*choices: str) -> Check:
    """A Check that accepts one of some strings."""

    def check(name: str, value: object) -> object:
        check_choice(name, value, choices)
        return value

    return check


def optional(check: Check) -> Check:
    """A Check that accepts None, and passes any other value on to `check`."""

    def check_unless_none(name: str, value: object) -> Any:
        if value is None:
            return None
        return check(name, value)

    return check_unless_none
