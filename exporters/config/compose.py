"""Composes a recipe with Hydra and checks it against the schema."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

# The public Compose API drives this same loader through process-wide state, which would clash with a caller's own
# Hydra application, and it ranks a user's folder below the packaged configs.
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

import edgebake.conf
from edgebake.config.checks import check_keys, check_values
from edgebake.config.models import MODEL_SCHEMAS
from edgebake.config.overrides import for_hydra
from edgebake.config.schema import Recipe
from edgebake.config.user_configs import UserConfigs
from edgebake.errors import InputError, suggest


def config_loader(config_dir: str | Path | None) -> ConfigLoaderImpl:
    Plugins.instance()  # registers the file and package config sources
    search = ConfigSearchPathImpl()
    if config_dir is not None:
        folder = Path(config_dir).expanduser().absolute()
        if not folder.is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder. Name the folder that holds recipe/NAME.yaml.")
        SourcesRegistry.instance().register(UserConfigs)
        search.append("user", f"{UserConfigs.scheme()}://{folder}")
    search.append("edgebake", f"file://{edgebake.conf.__path__[0]}")
    search.append("hydra", "pkg://hydra.conf")
    search.append("schema", "structured://")
    return ConfigLoaderImpl(search)


def compose(overrides: Sequence[str], config_dir: str | Path | None = None) -> Recipe:
    if isinstance(overrides, str):
        raise InputError(f"Give the overrides as a list, such as {overrides.split()}.")
    loader = config_loader(config_dir)
    try:
        with warnings.catch_warnings(action="ignore"):  # such as a recipe that leaves out _self_
            composed = loader.load_configuration("edgebake", [for_hydra(item) for item in overrides], RunMode.RUN)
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
    return from_values(values)


def from_values(values: dict[str, Any]) -> Recipe:
    model = values.get("model")
    kind = model.get("kind") if isinstance(model, dict) else None
    if kind not in MODEL_SCHEMAS:
        check_keys(values | {"model": {}}, Recipe, MODEL_SCHEMAS["onnx"])
        raise InputError(
            f"No model is chosen. Add model=KIND, one of {', '.join(MODEL_SCHEMAS)}, or try recipe=demo. "
            "In a recipe, set model.kind."
        )
    check_keys(values, Recipe, MODEL_SCHEMAS[kind])
    try:
        schema = OmegaConf.structured(Recipe(model=MODEL_SCHEMAS[kind]()))
        recipe: Any = OmegaConf.to_object(OmegaConf.merge(schema, values))
    except MissingMandatoryValue as error:
        raise InputError(f"model={kind} needs {error.full_key}. Add {error.full_key}=VALUE.") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key or 'The recipe'} is not valid: {str(error).splitlines()[0]}.") from error
    check_values(recipe)
    return recipe


def _missing_config(error: MissingConfigException, loader: ConfigLoaderImpl) -> str:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if not (options := loader.get_group_options(group) if group else []):
        return " ".join(str(error).split("Config search path")[0].split())
    return f"There is no {group} '{name}'. {suggest(name, options)} Your own go in DIR/{group}/, with --config-dir DIR."
