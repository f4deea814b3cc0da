"""Offers lit_loaders' config groups to the Hydra apps that use them, and hides them from all others.

Hydra takes `model=x` for the choice of a group whenever a group of that name exists, so ours would break any app that
has a plain key of the same name. Hydra imports this module in every app, so it must stay light.
"""

import contextvars
import importlib.util
import os
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from hydra._internal import defaults_list
from hydra._internal.core_plugins import file_config_source
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.plugins.search_path_plugin import SearchPathPlugin

_SCHEME = "lit_loaders"
# The functions in which Hydra sorts an app's overrides, and writes its help.
_COMPOSING_FUNCTION = "create_defaults_list"
_HELP_FUNCTION = "app_help"
# True while an _App is being made. That has Hydra ask our source again, which must not make another.
_is_probing = contextvars.ContextVar("is_probing", default=False)


class LitLoadersSearchPath(SearchPathPlugin):
    """The plugin that puts our configs last on every app's search path."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        package = importlib.util.find_spec("lit_loaders")
        if package and package.origin:
            folder = os.path.join(os.path.dirname(package.origin), "conf")
            search_path.append("lit_loaders", f"{_SCHEME}://{folder}")


class LitLoadersConfigSource(file_config_source.FileConfigSource):
    """A source of our config files. An app can always load one by name, but sees a group only if it uses it."""

    @staticmethod
    def scheme() -> str:
        return _SCHEME

    def is_group(self, config_path: str) -> bool:
        if not super().is_group(config_path):
            return False
        if not config_path:  # the root
            return True
        app = _calling_app(self)
        if app is None or config_path in app.groups:
            return True
        if not app.uses_our_configs:
            return False
        # `+transform=finetune` adds a group that the defaults list lacks. In any other app it adds a plain key.
        return app.wants_help or any(self._adds_our_config(override, config_path) for override in app.overrides)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        app = _calling_app(self)
        if app is not None:
            is_listed = app.uses_our_configs
        else:
            # Hydra is expanding a glob, or suggesting choices. The caller is a repository, which asks each source.
            repository = sys._getframe(1).f_locals.get("self")
            app_sources = _other_sources(getattr(repository, "sources", []))
            app_has_group = any(source.is_group(config_path) for source in app_sources)
            is_listed = _is_package_imported() or not config_path or not app_has_group
        if not is_listed:
            return []
        return super().list(config_path, results_filter)

    def _adds_our_config(self, override: Override, group: str) -> bool:
        """Whether an override is `+GROUP=NAME`, where NAME is one of our configs in that group."""
        if override.key_or_group != group:
            return False
        if not override.is_add() or override.is_force_add() or override.is_sweep_override():
            return False
        name = override.value()
        return isinstance(name, str) and self.is_config(f"{group}/{name}")


class _App:
    """The Hydra app that is being composed, as it would be without overrides of groups that only we have.

    Attributes:
        overrides: All of the app's overrides.
        wants_help: Whether Hydra is writing the app's help.
        groups: The config groups in the app's defaults list.
        uses_our_configs: Whether the app has no config of its own, has imported lit_loaders, or loads one of our
            configs or groups.
    """

    def __init__(
        self,
        our_source: LitLoadersConfigSource,
        repository: Any,
        config_name: str | None,
        overrides: list[Override],
        wants_help: bool = False,
    ) -> None:
        self.overrides = overrides
        self.wants_help = wants_help

        app_sources = _other_sources(repository.get_sources())
        only_ours = _groups_only_in(our_source, app_sources)
        app_overrides = [override for override in overrides if override.key_or_group not in only_ours]
        composition = defaults_list.create_defaults_list(
            repository, config_name, app_overrides, prepend_hydra=True, skip_missing=True
        )
        # A key is GROUP or GROUP@PACKAGE.
        self.groups = {key.partition("@")[0] for key in composition.overrides.known_choices}

        loaded_paths = [default.config_path for default in composition.defaults if default.config_path]
        self.uses_our_configs = (
            config_name is None
            or _is_package_imported()
            or any(_is_config_only_in(our_source, app_sources, path) for path in loaded_paths)
            or not self.groups.isdisjoint(only_ours)
        )


def _is_package_imported() -> bool:
    return "lit_loaders" in sys.modules


def _other_sources(sources: Iterable[Any]) -> list[Any]:
    return [source for source in sources if source.scheme() != _SCHEME]


def _groups_only_in(our_source: LitLoadersConfigSource, app_sources: list[Any]) -> set[str]:
    """The names at the top of our config folder that are no group in any of the app's sources."""
    names = set()
    for name in os.listdir(our_source.path):
        if not any(source.is_group(name) for source in app_sources):
            names.add(name)
    return names


def _is_config_only_in(our_source: LitLoadersConfigSource, app_sources: list[Any], path: str) -> bool:
    return our_source.is_config(path) and not any(source.is_config(path) for source in app_sources)


def _calling_app(our_source: LitLoadersConfigSource) -> _App | None:
    """The app whose overrides Hydra is sorting, or whose help it is writing.

    Hydra passes a source neither the app's config name nor its overrides, so they are read from the stack.
    """
    if _is_probing.get():
        return None
    frame = _find_hydra_frame()
    if frame is None:
        return None

    token = _is_probing.set(True)
    try:
        return _app_in_frame(our_source, frame)
    except Exception:  # the composition itself will fail in the same way, and with Hydra's own message
        return None
    finally:
        _is_probing.reset(token)


def _find_hydra_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        has_wanted_name = frame.f_code.co_name in (_COMPOSING_FUNCTION, _HELP_FUNCTION)
        if has_wanted_name and frame.f_globals["__name__"].startswith("hydra."):
            return frame
        frame = frame.f_back
    return None


def _app_in_frame(our_source: LitLoadersConfigSource, frame: FrameType) -> _App:
    variables = frame.f_locals
    if frame.f_code.co_name == _COMPOSING_FUNCTION:
        return _App(our_source, variables["repo"], variables["config_name"], variables["overrides_list"])
    overrides = OverridesParser.create().parse_overrides(variables["args"].overrides)
    repository = variables["self"].config_loader.repository
    return _App(our_source, repository, variables["config_name"], overrides, wants_help=True)
