"""Finds the arguments of a DataModule that were not given.

`image_size`, `mean`, `std` and `channels_last` follow the training transform unless they are given. Their default is
None, which means "not given", because a usual value such as 224 may well be given on purpose.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from lit_loaders import _compat
from lit_loaders._base.serialization import plain_values

ConstructorT = TypeVar("ConstructorT", bound=Callable[..., None])


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The default value of each parameter that has one."""
    defaults = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is not parameter.empty:
            defaults[name] = parameter.default
    return defaults


def names_not_given(keywords: Mapping[str, Any], usual_values: Mapping[str, Any]) -> frozenset[str]:
    """The names in `usual_values` for which a call with these keyword arguments gives no value."""
    passed = {name: keywords[name] for name in usual_values if keywords.get(name) is not None}
    not_given = usual_values.keys() - passed.keys()

    if _compat.is_old_config(keywords, frozenset(usual_values)):
        # Such a config has the usual value in place of None. It has lists in place of tuples.
        usual = plain_values(usual_values, list)
        for name, value in plain_values(passed, list).items():
            if value == usual[name]:
                not_given.add(name)
        not_given.add(_compat.FROM_OLD_CONFIG)
    return frozenset(not_given)


def records_names_not_given(constructor: ConstructorT) -> ConstructorT:
    """Makes a DataModule's constructor set `_defaulted` first.

    An old config is recognised by the keywords that it passes, which the constructor's own code cannot see.
    """

    @functools.wraps(constructor)
    def record_and_construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        self._defaulted = names_not_given(keywords, self._usual_values)
        constructor(self, *arguments, **keywords)

    # Lightning reads the parameters with getfullargspec, which does not look through functools.wraps.
    record_and_construct.__signature__ = inspect.signature(constructor)  # type: ignore[attr-defined]
    return cast(ConstructorT, record_and_construct)
