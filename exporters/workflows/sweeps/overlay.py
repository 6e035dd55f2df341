"""The recipes that a sweep and `tune` write: what was set or chosen, in a form that can be committed."""

import os
import re
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ...config.compose import Composed, as_written
from ...config.interpolation import each_text, merged
from ...config.schema import Recipe, path_field
from ...config.sections import Running
from ...records.files import plain

_CALL = re.compile(r"(?<!\\)\$\{(?=\s*[\w.]+\s*:)")
_HELD = "\ue000"  # stands for the ${ of a resolver that has to stay in the file
_WITHOUT_BOARD = "# It was judged on a board, whose command is left out. Add device.python=COMMAND to do so again.\n"


def overlay(composed: Composed, given: Recipe, tuned: Recipe, command: str = "tune") -> bytes:
    """`given` is what `composed` resolves to. Keys that have their default are left out, and so is how stages run."""
    held = replace(composed, values=each_text(composed.values, _hold), tree=each_text(composed.tree, _hold))
    values = merged(held.resolved(), _changes(plain(given), plain(tuned)))
    left_out = {"tune", "device", *(field.name for field in fields(Running))}
    defaults = merged(plain(type(given)()), _packaged_values())
    values = _relative(_changes(defaults, {key: value for key, value in values.items() if key not in left_out}), "")
    text = OmegaConf.to_yaml(each_text(values, lambda text: text.replace(_HELD, "${")))
    head = f"# Written by `edgebake {command}`. Paths are relative to the folder that it ran in.\n"
    return (head + _WITHOUT_BOARD * bool(given.device.python) + text).encode()


@cache
def _packaged_values() -> dict[str, Any]:
    return as_written([], None).values


def _hold(text: str) -> str:
    """Keeps a look at the environment from being resolved."""
    return _CALL.sub(_HELD, text) if "oc.env" in text else text


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    changed = {key: value for key, value in new.items() if key not in old or old[key] != value}
    inner = {
        key: _changes(old[key], value)
        for key, value in changed.items()
        if isinstance(value, dict) and isinstance(old.get(key), dict)
    }
    return {key: value for key, value in (changed | inner).items() if key not in inner or value}


def _relative(value: Any, key: str) -> Any:
    """A path that shares no folder with the project, such as a mounted data set's, is the same from any checkout."""
    if isinstance(value, dict):
        return {name: _relative(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [_relative(item, key) for item in value]
    if not isinstance(value, str) or not (path := Path(value)).is_absolute():
        return value
    # Under another key it may be a tensor's name, which starts with a slash too.
    is_near = path.parts[:2] == Path.cwd().parts[:2] if path_field(key) else Path.cwd() in path.parents
    return Path(os.path.relpath(value)).as_posix() if is_near and Path.cwd().name else value
