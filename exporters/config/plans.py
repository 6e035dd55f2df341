"""Plan files: the choices of a quantization search, as YAML that people read and edit."""

from collections.abc import Collection
from dataclasses import fields
from pathlib import Path

import msgspec

from ..data.text import read_yaml, yaml_text
from ..records.errors import InputError, suggest
from ..records.files import plain
from ..records.quantization import Plan, Quant, Rule, Step

_HEADING = "# How edgebake quantized this model. quant.plan=FILE takes these steps again, with no search.\n"
_KINDS = {"array": "a list", "object": "a mapping", "str": "text", "int": "a whole number", "float": "a number"}


def plan_text(plan: Plan) -> str:
    """The plan as a file has it."""
    given = {"kernels": str(plan.kernels), "settings": plan.settings, "front": plan.front, "tail": plan.tail}
    values = {**{key: value for key, value in given.items() if value}, "steps": plan.steps}
    return _HEADING + yaml_text(msgspec.json.decode(msgspec.json.encode(values)))  # JSON has no tuples


def read_plan(path: Path) -> Plan:
    """Reads a plan, and checks all that needs no model. Raises InputError, which names the entry that is wrong."""
    if path.is_dir():
        raise InputError(
            f"quant.plan: {path} is a folder. Set it to a plan file, such as the model_int8.plan.yaml in an output "
            "folder."
        )
    values = read_yaml(path)
    if not isinstance(values, dict) or not values.keys() & {*Plan.__struct_fields__}:
        raise InputError(
            f"quant.plan: {path} is not a plan. Use the model_int8.plan.yaml that an INT8 build writes to its output "
            "folder."
        )
    values = {key: value for key, value in values.items() if value is not None}  # a heading with nothing left below it
    settings = values.get("settings")
    _require_known(path, [values], "", Plan.__struct_fields__)
    _require_known(path, values.get("steps"), " in a step", Step.__struct_fields__)
    _require_known(path, [settings], " among the settings", [key.name for key in fields(Quant) if key.name != "plan"])
    if isinstance(settings, dict):
        _require_known(path, settings.get("rules"), " in a rule", [key.name for key in fields(Rule)])
    if isinstance(steps := values.get("steps"), list):
        values["steps"] = [{k: v for k, v in s.items() if v is not None} if isinstance(s, dict) else s for s in steps]
    try:
        plan = msgspec.convert(values, Plan)
        msgspec.convert({"settings": plan.settings}, dict[str, Quant])
    except msgspec.ValidationError as error:
        problem, _, place = str(error).replace("$[...]", "$.settings").partition(" - at `$.")
        for kind, words in _KINDS.items():
            problem = problem.replace(f"`{kind}`", words)
        raise InputError(
            f"quant.plan: {path}, at {place.rstrip('`')}: {problem}. Compare that entry with the model_int8.plan.yaml "
            "that a build writes."
        ) from None
    if "steps" not in values and "steps" not in read_yaml(path):
        raise InputError(
            f"quant.plan: {path} has no steps, so it may be cut short. Copy it again, or write `steps: []` if you mean "
            "it to have none."
        )
    return plan


def stated(settings: Quant) -> dict[str, object]:
    """The keys that do not have their defaults, as a plan holds them."""
    defaults = plain(Quant())
    return {key: value for key, value in plain(settings).items() if value != defaults[key] and key != "plan"}


def _require_known(path: Path, entries: object, where: str, known: Collection[str]) -> None:
    for entry in entries if isinstance(entries, list) else ():
        if unknown := [str(key) for key in entry if key not in known] if isinstance(entry, dict) else None:
            raise InputError(
                f"quant.plan: {path} has the unknown key '{unknown[0]}'{where}. {suggest(unknown[0], known)}"
            )
