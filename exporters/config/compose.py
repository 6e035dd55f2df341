"""Composes a recipe with Hydra and checks it against the schema."""

import contextlib
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache
from typing import Any

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..patches.shims import hydra_loader
from ..records.errors import InputError, suggest
from ..records.files import plain
from . import hydra_node
from .interpolation import Resolver
from .overrides import GROUPS, as_text, for_hydra, quote_literals
from .plugins import config_folders, plugins
from .schema import Recipe, schema
from .texts import with_text_as_typed
from .user_configs import OUR_ROOT, Configs, UserConfigs, read_literally, user_configs
from .validation import from_values

_MODULE, _TARGET = "module", "_target_"
# What people mean when they give a group a path or a number.
_MEANT = {
    "model": "model= takes only the kind of model. Another key names the model itself, as in "
    "`model=onnx model.path=FILE`, `model=ultralytics model.weights=FILE` or `model=timm model.name=NAME`.",
    "input": "To set the size of a picture, write input.size=[H,W].",
    "calibration": "To calibrate on your own samples, write calibration.path=DIR.",
    "eval": "To evaluate on your own samples, write eval.path=DIR.",
    "quant": "To choose the data type of a file, name a target, as in targets=[tflite_int8].",
    "gate": "To set the accuracy to keep, write it as in gate.keep=0.98.",
}


@dataclass(frozen=True)
class Composed:
    """Its interpolations are not yet resolved."""

    values: dict[str, Any]  # the recipe
    tree: dict[str, Any]  # all that was composed, the user's own keys and `hydra` too
    overrides: Sequence[str]
    configs: UserConfigs

    def recipe(self, resolver: Resolver | None = None) -> Recipe:
        return from_values(self.resolved(resolver))

    def resolved(self, resolver: Resolver | None = None) -> dict[str, Any]:
        """The keys that were set, not yet checked. A `${` that is meant as text is still escaped."""
        model = (values := _interpolated(self.values, self.tree, resolver)).get("model")
        return with_text_as_typed(values, _schema_for(model), self._spelled)

    def _spelled(self) -> dict[str, Any]:
        """Composed again, with every scalar as text. Empty if that cannot be done, as when a resolver needs numbers."""
        with read_literally(), contextlib.suppress(InputError):
            tree, _ = load([as_text(quote_literals(word)) for word in self.overrides], self.configs)
            tree["hydra"] = self.tree["hydra"]
            values = {key: tree.get(key, value) for key, value in self.values.items()}
            if isinstance(model := values.get("model"), dict):
                values["model"] = {key: model.get(key) for key in self.values["model"]}
            return _interpolated(values, tree)
        return {}


def _interpolated(values: dict[str, Any], tree: dict[str, Any], resolver: Resolver | None = None) -> dict[str, Any]:
    if "${" in str(values):
        values = (resolver or Resolver()).resolve(values, plain(_schema_for(values.get("model"))()), tree)
    return values | ({"model": _with_module(values["model"])} if "model" in values else {})


def _schema_for(model: Any) -> type[Recipe]:
    kind = model.get("kind") if isinstance(model, dict) else None
    return schema(kind if kind in [*plugins("source")] else None)


def config_loader(configs: Configs) -> ConfigLoader:
    return hydra_loader.loader(user_configs(configs), config_folders())


def compose(overrides: Sequence[str], configs: Configs = None, *, sweep: bool = False) -> Recipe:
    return as_written(overrides, configs, sweep=sweep).recipe()


def as_written(overrides: Sequence[str], configs: Configs, *, sweep: bool = False) -> Composed:
    if isinstance(overrides, str):
        raise InputError(f"The overrides are one string. Pass them as a list of strings, such as {overrides.split()}.")
    return from_tree(*load(overrides, own := user_configs(configs)), overrides, own, sweep=sweep)


def from_tree(
    tree: dict[str, Any], groups: list[str], overrides: Sequence[str], own: UserConfigs, *, sweep: bool
) -> Composed:
    node = tree.pop("hydra")
    if own.folder or any("hydra" in word for word in overrides):
        hydra_node.refuse_ignored(node, _untouched_hydra())
    values = _ours(tree, [item.name for item in fields(schema(None))], str([tree, node]), groups, bool(own.root))
    if own.root and isinstance(model := values.get("model"), dict) and model.get(_MODULE):
        values["model"] = _ours(model, _module_source()[1], str(tree), [], True)
    if folder := hydra_node.output_folder(node, sweep=sweep):
        values.setdefault("out", folder)
    return Composed(values, tree | {"hydra": hydra_node.for_interpolation(node, overrides)}, overrides, own)


def load(overrides: Sequence[str], own: UserConfigs) -> tuple[dict[str, Any], list[str]]:
    """The tree, and the groups that there are."""
    loader = config_loader(own)
    groups, targets = loader.list_groups(""), [t for t in loader.get_group_options("target") if t in plugins("target")]
    words = [f"target=[{','.join(targets)}]", *(for_hydra(word, groups, bool(own.root)) for word in overrides)]
    try:
        with warnings.catch_warnings(action="ignore"):  # such as a recipe that leaves out _self_
            tree: Any = OmegaConf.to_container(loader.load_configuration(own.root or OUR_ROOT, words, RunMode.RUN))
    except MissingConfigException as error:
        raise InputError(_missing_config(error, loader)) from error
    except RecursionError as error:
        raise InputError("A config includes itself through its `defaults`. Remove that entry.") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        cause = f" {error.__cause__}" if error.__cause__ else ""
        chosen = "".join(f" {item}" for item in overrides if item.startswith("recipe="))
        raise InputError(f"Cannot compose the recipe{chosen}: {' '.join(f'{error}{cause}'.split())}") from error
    return tree, groups


@cache
def _untouched_hydra() -> dict[str, Any]:
    return load([], UserConfigs())[0]["hydra"]


def _ours(tree: dict[str, Any], known: list[str], text: str, groups: Collection[str], has_root: bool) -> dict[str, Any]:
    """Leaves out the user's own keys. One that looks like a slip stays, for the schema to refuse."""

    def is_theirs(key: str) -> bool:
        is_used = key in groups or re.search(rf"\$\{{\s*(model)?\.*{re.escape(key)}[.\[}}]", text)
        return bool(is_used) or (has_root and not get_close_matches(key, known, cutoff=0.8))

    return {key: value for key, value in tree.items() if key in known or not is_theirs(str(key))}


def _module_source() -> tuple[str, list[str]]:
    """The source that builds a model from a `_target_` node, and its keys."""
    keys = {name: [item.name for item in fields(source.settings)] for name, source in plugins("source").items()}
    return next((name, own) for name, own in keys.items() if _MODULE in own)


def _with_module(model: Any) -> Any:
    """A training config's `model` is itself the node that builds it, with our keys beside its arguments."""
    if not isinstance(model, dict) or not model.keys() & {_MODULE, _TARGET}:
        return model
    kind, known = _module_source()
    if _TARGET in model:
        arguments = {key: value for key, value in model.items() if key not in known}
        model = {_MODULE: arguments} | {key: value for key, value in model.items() if key in known}
    return {"kind": kind} | model


def _missing_config(error: MissingConfigException, loader: ConfigLoader) -> str:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if group.startswith("hydra/"):
        return (
            f"Your config sets {group}={name}, which edgebake does not use. Remove that setting. {hydra_node.LEAVE_OUT}"
        )
    if (top := group.partition("/")[0]) in GROUPS and not loader.get_group_options(group):  # a path was given
        group, _, name = (error.missing_cfg_file or "").partition("/")
    if not (options := loader.get_group_options(group) if group else []):
        return " ".join(str(error).split("Config search path")[0].split())
    meant = f" {_MEANT[top]}" if top in _MEANT else ""
    return (
        f"There is no {group} config '{name}'. {suggest(name, options)}{meant} For a config of your own in "
        f"DIR/{group}/NAME.yaml, write {group}=NAME --config-dir DIR."
    )
