"""Which arguments the user left at their defaults, where that means something else than passing the same value.

The size and the statistics follow the training transform unless they are given, and 224 may well be given on purpose.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from hydra.core.hydra_config import HydraConfig

from lit_loaders import _compat
from lit_loaders._base.serialization import plain_values

F = TypeVar("F", bound=Callable[..., None])
TRACKED = frozenset({"image_size", "mean", "std", "channels_last"})
# Nobody writes this many arguments at their defaults by hand.
_SIGN_OF_A_CONFIG = 15


def left_at_default(passed: Mapping[str, Any], defaults: Mapping[str, Any]) -> frozenset[str]:
    """The tracked arguments that a call leaves to their defaults.

    Hydra and LightningCLI pass every argument. There, a default value counts as given only on the command line.
    """
    plain, usual = plain_values(passed, list), plain_values(defaults, list)
    repeated = {name for name, value in plain.items() if name in usual and value == usual[name]}
    if len(repeated) < _SIGN_OF_A_CONFIG:
        return TRACKED.difference(passed)
    words = [*sys.argv[1:], *(HydraConfig.get().overrides.task if HydraConfig.initialized() else ())]
    overridden = {found[1] for word in words if (found := re.match(r"[-+]*(?:\w+\.)*(\w+)(?:=|$)", word))}
    return TRACKED.difference(passed.keys() - repeated, overridden) | {_compat.FROM_OLD_CONFIG}


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {name: one.default for name, one in parameters.items() if one.default is not one.empty}


def notes_defaults(constructor: F) -> F:
    """Makes a constructor set `_defaulted` first. Its own code cannot tell a default from the same value passed."""
    defaults = defaults_of(constructor)

    @functools.wraps(constructor)
    def noting(self: Any, *arguments: Any, **settings: Any) -> None:
        vars(self)["_defaulted"] = left_at_default(settings, defaults)
        constructor(self, *arguments, **settings)

    noting.__signature__ = inspect.signature(constructor)  # type: ignore[attr-defined]
    return cast(F, noting)
