"""The name and the version that a recipe is released under, which also say which baseline is its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...config.schema import Recipe
from ...config.user_configs import Configs, user_configs
from ...records.errors import InputError
from ...records.files import is_forbidden, plain

_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,79}")


def with_version_as_text(overrides: Sequence[str]) -> list[str]:
    """Hydra would read the version 1.10 as a number."""
    return [re.sub(r"^(\+*release\.version=)(\d[\w.+-]*)$", r"\1'\2'", item) for item in overrides]


def named_for_baseline(recipe: Recipe, overrides: Sequence[str], configs: Configs) -> Recipe:
    """Returns the recipe. If it has a baseline, it gets the name and the version that `release` would give it."""
    if recipe.baseline:
        from ...config.compose import as_written  # a remembered recipe does without Hydra

        composed = as_written(with_version_as_text(overrides), configs)
        name = release_name(recipe, chosen_recipe(overrides, configs), composed.values)
        return replace(recipe, release=replace(recipe.release, name=name, version=composed.recipe().release.version))
    return recipe


def chosen_recipe(overrides: Sequence[str], configs: Configs) -> str:
    """Returns the name of the recipe or of the root config that these overrides build, or an empty one."""
    chosen = [item.partition("=")[2] for item in overrides if item.startswith("recipe=")]
    return chosen[-1] if chosen else Path(user_configs(configs).root or "").stem


def release_name(recipe: Recipe, chosen: str = "", written: Mapping[str, object] | None = None) -> str:
    """Returns `release.name`, or else the name of the `chosen` recipe, or else the model's as it was `written`."""
    if recipe.release.name:
        return _checked("release.name", recipe.release.name)
    model = plain(recipe.model) if written is None else written["model"]
    model = model if isinstance(model, dict) else {}
    source = next((str(model[key]) for key in ("name", "path", "weights", "factory") if model.get(key)), "")
    title = (
        ""
        if "${" in source
        else re.sub(r"\.(onnx|keras|h5|tflite|pt|pth|ckpt|safetensors|ya?ml|py)\b", "", Path(source).name)
    )
    name = re.sub(r"[^A-Za-z0-9._]+", "-", chosen or title).strip("-._")[:80] or recipe.model.kind
    return _checked("release.name", name)


def release_version(recipe: Recipe) -> str | None:
    version = recipe.release.version_text()
    return None if version is None else _checked("release.version", version)


def _checked(key: str, value: str) -> str:
    if not _SAFE_NAME.fullmatch(value):
        raise InputError(f"{key} is '{value}', which cannot name a file. Use up to 80 letters, digits and . _ + -")
    if is_forbidden(value):
        raise InputError(f"{key} is '{value}', which Windows does not allow as the name of a file. Choose another.")
    return value
