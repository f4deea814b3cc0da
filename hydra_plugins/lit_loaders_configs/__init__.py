"""Offers lit_loaders' config groups to the Hydra apps that use them, and hides them from all others.

Hydra takes `model=x` for the choice of a group whenever a group of that name exists, so ours would break any app that
has a plain key of the same name. Hydra imports this module in every app, so it must stay light.
"""

import contextvars
import importlib.util
import os
import sys
from typing import Any

from hydra._internal import defaults_list
from hydra._internal.core_plugins import file_config_source
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.plugins.search_path_plugin import SearchPathPlugin

_SCHEME = "lit_loaders"
_is_probing = contextvars.ContextVar("is_probing", default=False)


class LitLoadersSearchPath(SearchPathPlugin):
    """The plugin that puts our configs last on every app's search path."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        package = importlib.util.find_spec("lit_loaders")
        if package and package.origin:
            search_path.append("lit_loaders", f"{_SCHEME}://{os.path.join(os.path.dirname(package.origin), 'conf')}")


class LitLoadersConfigSource(file_config_source.FileConfigSource):
    """A source of our config files. An app can always load one by name, but sees a group only if it uses it."""

    @staticmethod
    def scheme() -> str:
        return _SCHEME

    def is_group(self, config_path: str) -> bool:
        if not super().is_group(config_path):
            return False
        app = _calling_app(self) if config_path else None
        if app is None or config_path in app.groups or (app.wants_help and app.uses_ours):
            return True
        # `+transform=finetune` adds a group that the defaults list lacks. In any other app it adds a plain key.
        added = [one.value() for one in app.overrides if one.key_or_group == config_path and _may_add_group(one)]
        return app.uses_ours and any(
            isinstance(name, str) and self.is_config(f"{config_path}/{name}") for name in added
        )

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        app = _calling_app(self)
        if app is None:  # Hydra is expanding a glob, or suggesting choices. It asks each source of a repository in turn
            sources = getattr(sys._getframe(1).f_locals.get("self"), "sources", [])
            has_own = any(one.scheme() != _SCHEME and one.is_group(config_path) for one in sources)
            is_listed = "lit_loaders" in sys.modules or not config_path or not has_own
        else:
            is_listed = app.uses_ours
        return super().list(config_path, results_filter) if is_listed else []


class _App:
    """What the app that Hydra is composing would load, apart from overrides that name a group which only we have."""

    wants_help = False

    def __init__(self, source: LitLoadersConfigSource, repo: Any, name: str | None, overrides: list[Override]) -> None:
        self.overrides = overrides
        theirs = [other for other in repo.get_sources() if other.scheme() != _SCHEME]
        only_ours = [name for name in os.listdir(source.path) if not any(one.is_group(name) for one in theirs)]
        others = [one for one in overrides if one.key_or_group not in only_ours]
        found = defaults_list.create_defaults_list(repo, name, others, prepend_hydra=True, skip_missing=True)
        self.groups = {key.partition("@")[0] for key in found.overrides.known_choices}
        loaded = [default.config_path for default in found.defaults if default.config_path]
        self.uses_ours = (
            name is None
            or "lit_loaders" in sys.modules
            or any(source.is_config(path) and not any(one.is_config(path) for one in theirs) for path in loaded)
            or not self.groups.isdisjoint(only_ours)
        )


def _may_add_group(override: Override) -> bool:
    return override.is_add() and not override.is_force_add() and not override.is_sweep_override()


def _calling_app(source: LitLoadersConfigSource) -> _App | None:
    """The app whose overrides Hydra is sorting, or whose help it is writing. Hydra tells a source neither."""
    frame: Any = None if _is_probing.get() else sys._getframe(1)
    while frame and not (
        frame.f_code.co_name in ("create_defaults_list", "app_help")
        and frame.f_globals["__name__"].startswith("hydra.")
    ):
        frame = frame.f_back
    if frame is None:
        return None
    known, token = frame.f_locals, _is_probing.set(True)
    try:
        if frame.f_code.co_name == "create_defaults_list":
            return _App(source, known["repo"], known["config_name"], known["overrides_list"])
        overrides = OverridesParser.create().parse_overrides(known["args"].overrides)
        app = _App(source, known["self"].config_loader.repository, known["config_name"], overrides)
        app.wants_help = True
        return app
    except Exception:  # the composition itself will fail in the same way, and with Hydra's own message
        return None
    finally:
        _is_probing.reset(token)
