"""The node `hydra` of a composed config: the keys of it that we follow, and what interpolations find in it."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..records.errors import InputError
from .user_configs import RECIPE_GROUP

_FOLLOWED = ("run.dir", "sweep.dir", "job.name", "searchpath")
_FILLED_BY_HYDRA = ("runtime", "overrides", "job.override_dirname", "job.config_name")
_TRUE_ANYWAY = {"job.chdir": False, "output_subdir": None}
LEAVE_OUT = (
    "If it comes from a `hydra` group in your training config, end your defaults list with `- override hydra: null`."
)


def refuse_ignored(node: dict[str, Any], untouched: dict[str, Any]) -> None:
    for key, value in _changes(node, untouched):
        if (key, value) not in _TRUE_ANYWAY.items():
            followed = ", ".join(f"hydra.{name}" for name in _FOLLOWED)
            raise InputError(
                f"hydra.{key} is set, and edgebake would ignore it. Of Hydra's own settings, it uses only {followed}. "
                f"Remove hydra.{key}. {LEAVE_OUT}"
            )


def _changes(node: Any, untouched: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if key in (*_FOLLOWED, *_FILLED_BY_HYDRA) or node == untouched:
        return
    if not isinstance(node, dict) or not isinstance(untouched, dict):
        yield key, node
        return
    for name in node | untouched:
        yield from _changes(node.get(name, ...), untouched.get(name, ...), f"{key}.{name}".lstrip("."))


def output_folder(node: dict[str, Any], *, sweep: bool) -> str | None:
    return (sweep and node["sweep"]["dir"]) or node["run"]["dir"] or None


def for_interpolation(node: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """With what Hydra fills in only once it runs an application."""
    choices = node["runtime"]["choices"]
    runtime = {"choices": {"recipe": choices.get(RECIPE_GROUP)} | choices, "output_dir": "${out}"}
    typed = ",".join(sorted(word for word in overrides if not word.lstrip("+~").startswith("hydra")))
    filled = {name: node[name] | {"dir": node[name]["dir"] or "${out}"} for name in ("run", "sweep")}
    return node | filled | {"runtime": node["runtime"] | runtime, "job": node["job"] | {"override_dirname": typed}}
