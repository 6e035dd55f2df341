"""The recipes of a release: planned, named, and written down without anything of this machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...config.compose import as_written
from ...config.overrides import parse, quote_literals
from ...config.user_configs import Configs
from ...engine.graph import Graph
from ...planner.plan import Plan, make_plan
from ...records.errors import InputError
from ...records.files import plain
from ..output.portable import portable_recipe
from ..sweeps.points import expand
from .baseline.builds import is_one_build, read_intact
from .layout import RELEASES
from .naming import chosen_recipe, release_name, release_version, with_version_as_text
from .permissions import check_permissions


@dataclass(frozen=True)
class Candidate:
    name: str
    version: str | None
    plan: Plan
    portable: dict[str, object]  # the recipe, as the bundle holds it
    destination: Path


def plan_candidates(overrides: Sequence[str], configs: Configs) -> list[Candidate]:
    graph, candidates = Graph(), list[Candidate]()
    listed = _each_recipe(overrides, configs)
    for own in listed:
        composed = as_written(own, configs)
        recipe, written = composed.recipe(), composed.values
        name = release_name(recipe, chosen_recipe(own, configs), written)
        if name.lower() in (other.name.lower() for other in candidates):
            raise InputError(f"Two recipes are both released as '{name}'. Give each its own release.name.")
        destination = Path(recipe.out) / RELEASES
        if len(listed) > 1:
            recipe.out = str(Path(recipe.out) / "builds" / name)
        plan = make_plan(recipe, graph)
        check_permissions(plan)
        portable = portable_recipe(plain(plan.recipe), written)
        plan.recipe.release.name = name  # by which the build finds its baseline
        candidates.append(Candidate(name, release_version(recipe), plan, portable, destination))
    _keep_to_their_own(candidates)
    return candidates


def _keep_to_their_own(candidates: list[Candidate]) -> None:
    """One bundle as the baseline of a list is that of the recipe with its name, and of no other."""
    for candidate in candidates if len(candidates) > 1 else ():
        if (path := candidate.plan.recipe.baseline) and is_one_build(Path(path)):
            release = read_intact(Path(path)).release
            if release and any(other is not candidate and other.name == release.name for other in candidates):
                candidate.plan.recipe.baseline = None


def _each_recipe(overrides: Sequence[str], configs: Configs) -> list[list[str]]:
    if isinstance(overrides, str):
        raise InputError(f"Give the overrides as a list, such as {overrides.split()}.")
    others = [item for item in with_version_as_text(overrides) if not item.startswith("recipe=")]
    for item in others:
        if parse(quote_literals(item)).is_sweep_override():
            key, _, value = item.partition("=")
            as_list = f" For a list, write {key}=[{value}]." * ("[" not in value)
            raise InputError(
                f"'{item}' names several values, and a release has one for each key. Give each variant a recipe and "
                f"name those, as in recipe=small,large, or release once for each, with its own release.name.{as_list}"
            )
    if not (chosen := [item for item in overrides if item.startswith("recipe=")]):
        return [others]
    points = expand([re.sub(r"^recipe=\[(.*)\]$", r"recipe=\1", chosen[-1])], configs)
    return [[*point.overrides, *others] for point in points]
