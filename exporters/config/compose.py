"""Composes a recipe with Hydra and checks it against the schema."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..data.text import read_text, read_yaml
from ..patches.shims import hydra_loader
from ..records.errors import InputError, suggest
from .overrides import for_hydra
from .plugins import config_folders, plugins
from .schema import Recipe
from .validation import from_values


def config_loader(config_dir: str | Path | None) -> ConfigLoader:
    folder = None if config_dir is None else Path(config_dir).expanduser().absolute()
    if folder and not folder.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder. Name the folder that holds recipe/NAME.yaml.")
    return hydra_loader.loader(folder, _read_config, config_folders())


def _read_config(path: Path) -> tuple[dict, str]:
    """A user's file, however their editor saved it, and its text for Hydra to find a header in."""
    if not isinstance(values := read_yaml(path), dict | None):
        raise InputError(f"{path} holds no keys. Write a recipe as `key: value` lines.")
    return values or {}, read_text(path)


def compose(overrides: Sequence[str], config_dir: str | Path | None = None) -> Recipe:
    return from_values(as_written(overrides, config_dir))


def as_written(overrides: Sequence[str], config_dir: str | Path | None) -> dict[str, Any]:
    """Composed, with its interpolations left unresolved."""
    if isinstance(overrides, str):
        raise InputError(f"Give the overrides as a list, such as {overrides.split()}.")
    loader = config_loader(config_dir)
    every_target = (
        f"target=[{','.join(name for name in loader.get_group_options('target') if name in plugins('target'))}]"
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # such as a recipe that leaves out _self_
            composed = loader.load_configuration("edgebake", [every_target, *map(for_hydra, overrides)], RunMode.RUN)
        values: Any = OmegaConf.to_container(composed)
    except MissingConfigException as error:
        raise InputError(_missing_config(error, loader)) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        cause = f" {error.__cause__}" if error.__cause__ else ""
        chosen = "".join(f" {item}" for item in overrides if item.startswith("recipe="))
        raise InputError(f"Cannot compose the recipe{chosen}: {' '.join(f'{error}{cause}'.split())}") from error
    del values["hydra"]
    return values


def _missing_config(error: MissingConfigException, loader: ConfigLoader) -> str:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if not (options := loader.get_group_options(group) if group else []):
        return " ".join(str(error).split("Config search path")[0].split())
    return f"There is no {group} '{name}'. {suggest(name, options)} Your own go in DIR/{group}/, with --config-dir DIR."
