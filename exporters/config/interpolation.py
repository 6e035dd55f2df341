"""Resolves a recipe's interpolations in the whole tree that it was composed with."""

import re
from datetime import datetime
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException, UnsupportedInterpolationType

from ..records.errors import InputError


def resolve(values: dict[str, Any], *trees: dict[str, Any]) -> dict[str, Any]:
    """Later `trees` win. Only what `values` refers to is looked at: a training config may need its own application."""
    if not OmegaConf.has_resolver("now"):
        OmegaConf.register_new_resolver("now", lambda pattern: datetime.now().strftime(pattern), use_cache=True)
    try:
        return _filled(values, OmegaConf.create(_without_hydra_resolver(_merged(*trees, values))))
    except OmegaConfBaseException as error:
        problem = str(error).splitlines()[0].rstrip(".")
        is_resolver = isinstance(error, UnsupportedInterpolationType)
        remedy = "Write the value out, or register the resolver and build from Python." * is_resolver
        raise InputError(f"{error.full_key or 'The recipe'} is not valid: {problem}. {remedy}".strip()) from error


def _merged(*trees: Any) -> Any:
    if not isinstance(trees[-1], dict):
        return trees[-1]
    trees = tuple(tree for tree in trees if isinstance(tree, dict))
    keys = dict.fromkeys(key for tree in trees for key in tree)
    return {key: _merged(*(tree[key] for tree in trees if key in tree)) for key in keys}


def _without_hydra_resolver(value: Any) -> Any:
    """That resolver reads process-wide state, which belongs to the caller's own Hydra application."""
    return _each_text(value, lambda text: re.sub(r"\$\{\s*hydra\s*:\s*", "${hydra.", text))


def _filled(value: Any, node: Any) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, node[key]) if "${" in str(item) else item for key, item in value.items()}
    found = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
    return _each_text(found, lambda text: text.replace("${", "\\${"))  # the schema's check would resolve it again


def _each_text(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
