"""Keeps composed recipes in the store: loading Hydra would be half the time of a build that has nothing to do."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import msgspec

from ..engine.code import code_digest, tool_version
from ..engine.locations import cache_folder
from ..engine.store import Store
from ..records.errors import EdgebakeError
from ..records.files import digest_value, read_json, write_json
from ..records.stage import Ingredients, StageResult
from .plugins import Kind, config_folders, settings_modules
from .schema import Recipe, schema
from .user_configs import Configs, user_configs


def compose_once(overrides: Sequence[str], configs: Configs = None) -> Recipe:
    """A user's configs and interpolations can read anything, so those are composed every time."""
    packaged = [path.read_text("utf-8") for folder in config_folders() for path in sorted(folder.rglob("*.yaml"))]
    if user_configs(configs).folder or any("${" in text or "hydra." in text for text in (*overrides, *packaged)):
        return _compose(overrides, configs)
    # A default may be any plugin's, and its code says nothing of which others there are.
    plugins = {kind: settings_modules(kind) for kind in get_args(Kind)}
    owners = [module for named in plugins.values() for modules in named.values() for module in modules]
    ingredients = Ingredients(
        code={module: code_digest(module) for module in (__name__, *owners)},
        tools={tool: tool_version(tool) for tool in ("hydra-core", "omegaconf", "msgspec")},
        params=plugins,
        inputs={"recipe": digest_value([packaged, list(overrides), str(Path.cwd()), str(Path.home())])},
        order="",
    )
    named = [word.removeprefix("cache=") for word in overrides if word.startswith("cache=")]
    store, key = Store(cache_folder(named[-1] if named else None)), digest_value(ingredients)
    if entry := store.get(key):
        with contextlib.suppress(OSError):  # pruned just now
            store.touch(entry)
            return _restored(entry.path("recipe.json"))
    recipe = _compose(overrides, configs)
    if cache_folder(recipe.cache) == store.cache and not recipe.quant.plan:  # a plan brings settings of its own
        with contextlib.suppress(OSError, ValueError, TypeError, EdgebakeError), store.in_use():
            _keep(recipe, store, ingredients)
    return recipe


def _keep(recipe: Recipe, store: Store, ingredients: Ingredients) -> None:
    if not (claim := store.claim(key := digest_value(ingredients))):
        return
    with claim:
        workspace = store.workspace(key)
        try:
            write_json(file := workspace / "files" / "recipe.json", recipe)
            if _restored(file) == recipe:  # JSON has no keys but text, for one
                store.put(workspace, "recipe", ingredients, StageResult())
        finally:
            shutil.rmtree(workspace, ignore_errors=True)


def _restored(file: Path) -> Recipe:
    values = read_json(file)
    return msgspec.convert(values, schema(values["model"]["kind"]))


def _compose(overrides: Sequence[str], configs: Configs) -> Recipe:
    from .compose import compose

    return compose(overrides, configs)
