"""Walks the schema: plain values to sections, unknown keys, choices, bounds and paths."""

import types
from collections.abc import Iterator
from dataclasses import Field, fields, is_dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from edgebake.config.models import MODEL_SCHEMAS
from edgebake.config.schema import Recipe
from edgebake.errors import InputError, suggest


def field_of(key: str) -> Field | None:
    """The field that a dotted key names, in the schema of any model."""
    top, _, rest = key.partition(".")
    roots: list[tuple[Any, str]] = [(s, rest) for s in MODEL_SCHEMAS.values()] if top == "model" else [(Recipe, key)]
    for kind, remainder in roots:
        found = None
        for part in remainder.split("."):
            if is_dataclass(kind):
                found = next((field for field in fields(kind) if field.name == part), None)
                kind = _required(found.type) if found else None
            else:
                found, kind = None, (get_args(kind) or [None])[-1]
        if found:
            return found
    return None


def check_keys(values: Any, kind: Any, model: type, prefix: str = "") -> None:
    kind = _required(kind)
    if is_dataclass(kind):
        if isinstance(values, str) and "${" in values:
            return
        known = {field.name: field.type for field in fields(kind)} | ({"model": model} if kind is Recipe else {})
        if not isinstance(values, dict):
            raise InputError(f"{prefix[:-1]} holds keys, not the value {values!r}. Set one of: {', '.join(known)}.")
        for name, value in values.items():
            if name not in known:
                raise InputError(_unknown_key(prefix, str(name), value, list(known), model))
            check_keys(value, known[name], model, f"{prefix}{name}.")
    elif get_origin(kind) is dict and isinstance(values, dict):
        for name, value in values.items():
            check_keys(value, get_args(kind)[1], model, f"{prefix}{name}.")
    elif get_origin(kind) is list and isinstance(values, list):
        for index, value in enumerate(values):
            check_keys(value, get_args(kind)[0], model, f"{prefix}{index}.")
    elif get_origin(kind) in (list, dict) and values is not None and "${" not in str(values):
        key, example = prefix[:-1], f"[{values}]" if get_origin(kind) is list else "{name:value}"
        raise InputError(f"{key} takes a {get_origin(kind).__name__}, not {values!r}. Write it as {key}={example}.")


def check_values(section: Any, prefix: str = "") -> None:
    """Also makes paths absolute, in place."""
    if isinstance(section, list | dict):
        for name, item in section.items() if isinstance(section, dict) else enumerate(section):
            check_values(item, f"{prefix}{name}.")
    if not is_dataclass(section):
        return
    for field in fields(section):
        key, value = prefix + field.name, getattr(section, field.name)
        if value is None:
            continue
        if (choices := field.metadata.get("choices")) and value not in choices:
            raise InputError(f"{key} cannot be '{value}'. Choose from: {', '.join(choices)}.")
        if (bounds := field.metadata.get("bounds")) and not bounds[0] <= value <= bounds[1]:
            limit = f"at least {bounds[0]:g}" if value < bounds[0] else f"at most {bounds[1]:g}"
            raise InputError(f"{key} cannot be {value}. It must be {limit}.")
        if field.metadata.get("path"):
            absolute = [_absolute(key, item) for item in value] if isinstance(value, list) else _absolute(key, value)
            setattr(section, field.name, absolute)
        check_values(value, f"{key}.")


def restored(values: dict[str, Any]) -> Recipe:
    """The inverse of `asdict`, for values that have been checked before."""

    def build(value: Any, kind: Any) -> Any:
        kind = _required(kind)
        if value is not None and isinstance(kind, type) and is_dataclass(kind):
            return kind(**{field.name: build(value[field.name], field.type) for field in fields(kind)})
        if isinstance(value, dict) and get_origin(kind) is dict:
            return {name: build(item, get_args(kind)[1]) for name, item in value.items()}
        if isinstance(value, list) and get_origin(kind) is list:
            return [build(item, get_args(kind)[0]) for item in value]
        return value

    return replace(build(values, Recipe), model=build(values["model"], MODEL_SCHEMAS[values["model"]["kind"]]))


def _absolute(key: str, value: str) -> str:
    if not value:
        raise InputError(f"{key} is empty. Give it a path.")
    names_a_module = key in ("model.factory", "onnx.rewrites", "calibration.function") and not value.rpartition(":")[
        0
    ].endswith(".py")
    return value if names_a_module else str(Path(value).expanduser().absolute())


def _unknown_key(prefix: str, name: str, value: Any, siblings: list[str], model: type) -> str:
    typed, rest = prefix + name, ""
    while isinstance(value, dict) and len(value) == 1:
        ((inner, value),) = value.items()
        rest += f".{inner}"
    everywhere = [*_keys(Recipe), *_keys(model, "model.")]
    if close := get_close_matches(name, siblings, n=1):
        remedy = f"Did you mean '{prefix}{close[0]}{rest}'?"
    elif close := [key for key in everywhere if key.endswith(f".{name}")]:
        remedy = f"Did you mean {' or '.join(map(repr, close))}?"
    else:
        remedy = suggest(name, siblings)
    return f"There is no key '{typed}{rest}'. {remedy}"


def _keys(kind: Any, prefix: str = "") -> Iterator[str]:
    for field in fields(kind):
        yield from _keys(field.type, f"{prefix}{field.name}.") if is_dataclass(field.type) else [prefix + field.name]


def _required(kind: Any) -> Any:
    return get_args(kind)[0] if isinstance(kind, types.UnionType) else kind
