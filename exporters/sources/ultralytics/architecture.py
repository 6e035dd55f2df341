"""Reads a model YAML as data. Ultralytics evaluates some of its text, and looks other text up among its variables."""

import ast
import contextlib
import re
from pathlib import Path
from typing import Any

import torch

from ...data.text import read_yaml
from ...records.errors import InputError

_LAYER_HOMES = ("torch.nn.modules.", "torchvision.ops.", "ultralytics.nn.modules.")
_SETTINGS = {"nc", "kpt_shape", "reg_max", "end2end", "depth", "width", "max_channels", "scale"}
_NOT_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


def read_architecture(path: Path, tasks: Any) -> dict[str, Any]:
    """Returns the YAML once it is known to name only layers and constants. `tasks` is `ultralytics.nn.tasks`."""
    description = read_yaml(path)
    parts = [description.get(key) for key in ("backbone", "head")] if isinstance(description, dict) else [None]
    if not all(isinstance(part, list) for part in parts) or not parts[-1]:
        raise InputError(f"{path} is not a model YAML: it has no backbone and head. Name a .pt or a model YAML.")
    if (activation := description.get("activation")) and not _is_activation(activation):
        raise InputError(
            f"{path}: the activation {activation!r} is not a layer of torch.nn with constant arguments, and a model "
            "YAML runs no code. Write one such as torch.nn.LeakyReLU(0.1), or use model=torch with a factory."
        )
    code = tasks.parse_model.__code__
    variables = {*code.co_varnames, *code.co_cellvars} - _SETTINGS
    for number, row in enumerate([*description["backbone"], *description["head"]]):
        match row:
            case [_, _, str(name), list(arguments)] if _is_layer(_look_up(name, tasks)):
                if odd := [word for word in arguments if isinstance(word, str) and not _is_constant(word, variables)]:
                    raise InputError(f"{path}, layer {number}: {odd[0]!r} is not a constant. Write its value.")
            case [_, _, name, list()]:
                raise InputError(
                    f"{path}, layer {number}: {name!r} is not a layer of Ultralytics, of torch.nn or of "
                    "torchvision.ops. For a layer of your own, use model=torch with a factory."
                )
            case _:
                raise InputError(f"{path}, layer {number}: write it as [from, repeats, layer, [arguments]].")
    return description


def _look_up(name: str, tasks: Any) -> object:
    if name.startswith("torchvision.ops."):
        import torchvision

        return vars(torchvision.ops).get(name.removeprefix("torchvision.ops."))
    return vars(torch.nn if name.startswith("nn.") else tasks).get(name.removeprefix("nn."))


def _is_layer(found: object) -> bool:
    """Whole models are modules too, but they would read and evaluate another YAML."""
    return isinstance(found, type) and issubclass(found, torch.nn.Module) and found.__module__.startswith(_LAYER_HOMES)


def _is_activation(text: Any) -> bool:
    with contextlib.suppress(*_NOT_LITERAL):
        match ast.parse(text, mode="eval").body:
            case ast.Call(ast.Attribute(home, name), arguments, keywords) if ast.unparse(home) in ("nn", "torch.nn"):
                for value in (*arguments, *(keyword.value for keyword in keywords)):
                    ast.literal_eval(value)
                return _is_layer(vars(torch.nn).get(name))
    return False


def _is_constant(text: str, variables: set[str]) -> bool:
    """A literal, or a word such as `nearest` that stands for itself or for one of the YAML's settings."""
    with contextlib.suppress(*_NOT_LITERAL):
        ast.literal_eval(text)
        return True
    return bool(re.fullmatch(r"[A-Za-z][\w-]*", text)) and text not in variables
