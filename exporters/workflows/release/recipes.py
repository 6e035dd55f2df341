"""The recipes of a release: planned, named, and written down without anything of this machine."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...config.compose import as_written
from ...config.schema import Recipe
from ...config.user_configs import Configs, user_configs
from ...engine.graph import Graph
from ...planner.plan import Plan, make_plan
from ...records.errors import InputError
from ...records.files import plain
from ..output.portable import portable_recipe
from ..sweeps.points import expand
from .layout import RELEASES
from .permissions import check_permissions

_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,79}")


@dataclass(frozen=True)
class Candidate:
    name: str
    version: str | None
    plan: Plan
    portable: dict[str, object]  # the recipe, as the bundle holds it
    destination: Path


def plan_candidates(overrides: Sequence[str], configs: Configs) -> list[Candidate]:
    graph, candidates = Graph(), list[Candidate]()
    listed, root = _each_recipe(overrides, configs), Path(user_configs(configs).root or "").stem
    for recipe_name, own in listed:
        composed = as_written(own, configs)
        recipe, written = composed.recipe(), composed.values
        name = _checked(
            "release.name",
            recipe.release.name
            or _default_name(
                recipe_name or root, recipe, written["model"] if isinstance(written["model"], dict) else {}
            ),
        )
        if name.lower() in (other.name.lower() for other in candidates):
            raise InputError(f"Two recipes are both released as '{name}'. Give each its own release.name.")
        destination = Path(recipe.out) / RELEASES
        if len(listed) > 1:
            recipe.out = str(Path(recipe.out) / "builds" / name)
        plan = make_plan(recipe, graph)
        check_permissions(plan)
        candidates.append(
            Candidate(name, _version(recipe), plan, portable_recipe(plain(plan.recipe), written), destination)
        )
    return candidates


def _each_recipe(overrides: Sequence[str], configs: Configs) -> list[tuple[str | None, list[str]]]:
    if isinstance(overrides, str):
        raise InputError(f"Give the overrides as a list, such as {overrides.split()}.")
    # Hydra would read the version 1.10 as a number.
    others = [re.sub(r"^(\+*release\.version=)(\d[\w.+-]*)$", r"\1'\2'", item) for item in overrides]
    others = [item for item in others if not item.startswith("recipe=")]
    if not (chosen := [item for item in overrides if item.startswith("recipe=")]):
        return [(None, others)]
    points = expand([re.sub(r"^recipe=\[(.*)\]$", r"recipe=\1", chosen[-1])], configs)
    return [(point.overrides[0].partition("=")[2], [*point.overrides, *others]) for point in points]


def _default_name(recipe_name: str | None, recipe: Recipe, model: Mapping[str, object]) -> str:
    source = next((str(model[key]) for key in ("name", "path", "weights", "factory") if model.get(key)), "")
    title = "" if "${" in source else re.sub(r"\.(onnx|pt|pth|ckpt|safetensors|ya?ml|py)\b", "", Path(source).name)
    return re.sub(r"[^A-Za-z0-9._]+", "-", recipe_name or title).strip("-._")[:80] or recipe.model.kind


def _version(recipe: Recipe) -> str | None:
    version = recipe.release.version
    if isinstance(version, float):
        raise InputError(f"release.version is the number {version}, which cannot tell 1.1 from 1.10. Put it in quotes.")
    return None if version is None else _checked("release.version", str(version))


def _checked(key: str, value: str) -> str:
    if not _SAFE_NAME.fullmatch(value):
        raise InputError(f"{key} is '{value}', which cannot name a file. Use up to 80 letters, digits and . _ + -")
    return value
