"""Hydra's config loader, for a search path of our own. This is the only use of Hydra's internals.

The public Compose API drives the same loader through process-wide state, which would clash with a caller's own Hydra
application, and it ranks a user's folder below the packaged configs. Delete this once Hydra offers a loader by itself.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from .probe import source_of

LIBRARY = "hydra-core"


def fits() -> bool:
    return "class ConfigLoaderImpl(" in source_of("hydra", "_internal/config_loader_impl.py")


class Folder(Protocol):
    """The user's configs, and the name of their root config if they have one."""

    def __init__(self, folder: Path | None, root: str | None) -> None: ...
    @property
    def folder(self) -> Path | None: ...
    @property
    def root(self) -> str | None: ...
    def file_name(self, name: str) -> str: ...
    def read(self, path: Path) -> tuple[dict, str]: ...


def loader(own: Folder, packaged: Sequence[Path]) -> ConfigLoader:
    from hydra._internal.config_loader_impl import ConfigLoaderImpl
    from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
    from hydra._internal.core_plugins.file_config_source import FileConfigSource
    from hydra._internal.sources_registry import SourcesRegistry

    class UserConfigs(FileConfigSource):
        """Hydra keeps the first class of a scheme for good, so all that varies travels in the provider and the path."""

        @property
        def own(self) -> Folder:
            return type(own)(Path(self.path), self.provider.removeprefix("user:") or None)

        @staticmethod
        def scheme() -> str:
            return "edgebake"

        def _normalize_file_name(self, filename: str) -> str:  # type: ignore[override]
            return self.own.file_name(filename)

        def load_config(self, config_path: str) -> ConfigResult:
            values, text = self.own.read(Path(self.path, self._normalize_file_name(config_path)))
            header = self._get_header_dict(text[:512])
            return ConfigResult(self.provider, f"file://{self.path}", OmegaConf.create(values), header)

    Plugins.instance()  # registers the file and package config sources
    SourcesRegistry.instance().register(UserConfigs)
    search = ConfigSearchPathImpl()
    if own.folder:
        search.append(f"user:{own.root or ''}", f"{UserConfigs.scheme()}://{own.folder}")
    for folder in packaged:
        search.append("edgebake", f"file://{folder}")
    search.append("hydra", "pkg://hydra.conf")
    search.append("schema", "structured://")
    return ConfigLoaderImpl(search)
