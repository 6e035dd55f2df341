"""Resolves a recipe's interpolations in the whole tree that it was composed with."""

import re
from datetime import datetime
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException, UnsupportedInterpolationType

from ..records.errors import InputError
from ..records.escaping import escaped

_HYDRA_RESOLVER = re.compile(r"\$\{\s*hydra\s*:\s*")


class Resolver:
    """It keeps OmegaConf's tree, which is slow to make, and changes only what differs for the next recipe."""

    def __init__(self) -> None:
        self._tree: dict[str, Any] = {}
        self._node: Any = None

    def resolve(self, values: dict[str, Any], *trees: dict[str, Any]) -> dict[str, Any]:
        """Later `trees` win. Only what `values` refers to is looked at: the rest may need the user's application."""
        if not OmegaConf.has_resolver("now"):
            OmegaConf.register_new_resolver("now", lambda pattern: datetime.now().strftime(pattern), use_cache=True)
        old, self._tree, new = self._tree, {}, _without_hydra_resolver(merged(*trees, values))
        try:
            if not _update(self._node, old, new):
                self._node = OmegaConf.create(new)
            self._tree = new
            return _filled(values, self._node)
        except OmegaConfBaseException as error:
            problem = str(error).splitlines()[0].rstrip(".")
            is_resolver = isinstance(error, UnsupportedInterpolationType)
            remedy = (
                "Replace the interpolation with its value, or register your resolver with OmegaConf and call "
                "edgebake.build from Python." * is_resolver
            )
            raise InputError(f"{error.full_key or 'The recipe'} is not valid: {problem}. {remedy}".strip()) from error


def _update(node: Any, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """False if their keys differ, and the node has to be replaced."""
    if list(old) != list(new):
        return False
    for key, value in new.items():
        are_sections = isinstance(value, dict) and isinstance(old[key], dict)
        if repr(value) != repr(old[key]) and not (are_sections and _update(node[key], old[key], value)):
            node[key] = value
    return True


def merged(*trees: Any) -> Any:
    if not isinstance(trees[-1], dict):
        return trees[-1]
    if len(trees) == 1:
        return trees[0]
    trees = tuple(tree for tree in trees if isinstance(tree, dict))
    keys = dict.fromkeys(key for tree in trees for key in tree)
    return {key: merged(*(tree[key] for tree in trees if key in tree)) for key in keys}


def _without_hydra_resolver(value: Any) -> Any:
    """That resolver reads process-wide state, which belongs to the caller's own Hydra application."""
    return each_text(value, lambda text: _HYDRA_RESOLVER.sub("${hydra.", text))


def _filled(value: Any, node: Any) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, node[key]) if "${" in str(item) else item for key, item in value.items()}
    found = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
    return each_text(found, escaped)  # the schema's check would resolve it again


def each_text(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
