"""Finds the arguments of a DataModule that were not given, and gives them a subclass's own values.

`image_size`, `mean`, `std` and `channels_last` follow the training transform unless they are given. Their default is
None, which means "not given", because a usual value such as 224 may well be given on purpose.
"""

import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from lit_loaders import _compat
from lit_loaders._base.notices import Notice
from lit_loaders._base.serialization import from_plain, plain_values
from lit_loaders.datamodules import subclass
from lit_loaders.datamodules.argument_names import check_keywords
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.trainer import is_within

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


def _with_subclass_values(datamodule: Any, keywords: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords, with class attributes and with attributes assigned so far for any argument that is not given."""
    from_class = subclass.class_defaults(type(datamodule), defaults)
    assigned = {name: value for name, value in vars(datamodule).items() if name in defaults}
    completed = dict(keywords)
    is_from_config = _compat.is_whole_config(keywords) and not is_within("_load_state")
    for name, value in (from_class | assigned).items():
        is_given = name in keywords and (keywords[name] is not None or defaults[name] is not None)
        setting = f"{type(datamodule).__name__} sets {name}={reprlib.repr(value)}"
        if not is_given:
            try:
                DataConfig.check(name, from_plain(value))
            except (ValueError, TypeError) as error:  # the attribute may mean something else
                Notice.warning("attribute-not-usable", f"{setting}, which is not used: {error}").emit()
            else:
                completed[name] = value
        elif is_from_config and _is_default(keywords[name], defaults[name]) and not _is_default(value, defaults[name]):
            text = f"{setting}, but the config's {keywords[name]!r} is used. Set it in the config instead."
            Notice.warning("overruled-by-config", text).emit()
    return completed


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def completes_arguments(constructor: ConstructorT) -> ConstructorT:
    """Makes a DataModule's constructor check and complete its keywords, and first set `_defaulted` and `_given`.

    The constructor's own code cannot see which keywords were passed.
    """
    signature = inspect.signature(constructor)
    defaults = defaults_of(constructor)

    @functools.wraps(constructor)
    def record_and_construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        check_keywords(keywords, defaults)
        passed = signature.bind(self, *arguments, **keywords).arguments
        del passed["self"]
        keywords = _with_subclass_values(self, passed, defaults)
        self._defaulted = names_not_given(keywords, self._usual_values)
        self._given = frozenset(keywords)
        constructor(self, **keywords)

    # Lightning reads the parameters with getfullargspec, which does not look through functools.wraps.
    record_and_construct.__signature__ = signature  # type: ignore[attr-defined]
    return cast(ConstructorT, record_and_construct)
