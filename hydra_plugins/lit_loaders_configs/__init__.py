"""Makes lit_loaders' config groups visible to every Hydra app. Hydra imports this always, so it must stay light."""

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class LitLoadersSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append(provider="lit_loaders", path="pkg://lit_loaders.conf")
