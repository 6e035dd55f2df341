"""Lets Hydra read a user's config files however their editor saved them."""

from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from edgebake.data.text import read_text, read_yaml
from edgebake.errors import InputError


class UserConfigs(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "edgebake"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        if not isinstance(read_yaml(path), dict | None):  # also refuses what is too large, or sets a key twice
            raise InputError(f"{path} holds no keys. Write a recipe as `key: value` lines.")
        # OmegaConf parses it again, since it reads 1e-4 as a number where plain YAML sees text.
        lines = [line.rstrip(" \t") for line in read_text(path).split("\n")]
        text = "\n".join(lines).replace(":\u00a0", ": ")
        return ConfigResult(
            config=OmegaConf.create(text),
            path=f"file://{self.path}",
            provider=self.provider,
            header=self._get_header_dict(text[:512]),
        )
