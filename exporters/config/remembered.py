"""Keeps composed recipes in the store: loading Hydra would be half the time of a build that has nothing to do."""

import contextlib
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import edgebake.conf
from edgebake.config.checks import restored
from edgebake.config.schema import Recipe
from edgebake.engine.code import code_digest, tool_version
from edgebake.engine.store import Store
from edgebake.errors import EdgebakeError
from edgebake.files import digest_value, read_json, write_json
from edgebake.locations import cache_folder


def compose_once(overrides: Sequence[str], config_dir: str | Path | None = None) -> Recipe:
    """A user's configs and interpolations can read anything, so those are composed every time."""
    configs = [path.read_text() for path in sorted(Path(edgebake.conf.__path__[0]).rglob("*.yaml"))]
    if config_dir is not None or any("${" in text or "hydra." in text for text in (*overrides, *configs)):
        return _compose(overrides, config_dir)
    ingredients = {
        "code": code_digest(__name__),
        "tools": [tool_version("hydra-core"), tool_version("omegaconf")],
        "recipe": digest_value([configs, list(overrides), str(Path.cwd()), str(Path.home())]),
    }
    named = [word.removeprefix("cache=") for word in overrides if word.startswith("cache=")]
    store, key = Store(cache_folder(named[-1] if named else None)), digest_value(ingredients)
    if entry := store.get(key):
        with contextlib.suppress(OSError):  # pruned just now
            store.touch(entry)
            return restored(read_json(entry.path("recipe.json")))
    recipe = _compose(overrides, config_dir)
    if cache_folder(recipe.cache) == store.cache:
        with contextlib.suppress(OSError, ValueError, TypeError, EdgebakeError), store.in_use():
            _keep(recipe, store, ingredients)
    return recipe


def _keep(recipe: Recipe, store: Store, ingredients: dict[str, Any]) -> None:
    if not (claim := store.claim(key := digest_value(ingredients))):
        return
    with claim:
        workspace = store.workspace(key)
        try:
            write_json(file := workspace / "files" / "recipe.json", asdict(recipe))
            if restored(read_json(file)) == recipe:  # JSON has no keys but text, for one
                store.put(workspace, "recipe", ingredients)
        finally:
            shutil.rmtree(workspace, ignore_errors=True)


def _compose(overrides: Sequence[str], config_dir: str | Path | None) -> Recipe:
    from edgebake.config.compose import compose

    return compose(overrides, config_dir)
