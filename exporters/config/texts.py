"""Keeps the user's text as it was typed, where YAML or Hydra would read 1.10, 007 or yes as something else."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ..records.errors import InputError
from .plugins import plugins
from .schema import schema

_VERSIONS = ("release.version", "tflite.oldest_runtime")  # text, though untyped. Their readers refuse a float


@cache
def holds_only_text(key: str) -> bool:
    """Whether all that a dotted key can hold, with any source, is text or lists and maps of it."""
    return key in _VERSIONS or any(map(_is_text, _types_of(key)))


def may_be_null(key: str) -> bool:
    return key in _VERSIONS or any(NoneType in get_args(kind) for kind in _types_of(key))


def _types_of(key: str) -> list[Any]:
    found = [schema(source) for source in plugins("source")]
    for name in key.split("."):
        found = [_member(kind, name) for kind in found]
    return found


def _bare(kind: Any) -> Any:
    """Without its limits, and without `| None`."""
    return _bare(get_args(kind)[0]) if get_origin(kind) in (Annotated, Union, UnionType) else kind


def _member(kind: Any, name: object) -> Any:
    """The type of a section's field, or of the items of a list or a map."""
    if is_dataclass(kind := _bare(kind)):
        return next((item.type for item in fields(kind) if item.name == name), Any)
    return get_args(kind)[-1] if get_origin(kind) in (list, dict) else Any


def _is_text(kind: Any) -> bool:
    if is_dataclass(kind := _bare(kind)):
        return all(_is_text(item.type) or isinstance(item.default, Enum) for item in fields(kind))
    return kind is str or (get_origin(kind) in (list, dict) and _is_text(get_args(kind)[-1]))


def with_text_as_typed(values: dict[str, Any], kind: type, spelled: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """`spelled` gives the same values with every scalar as text. It is slow, and is called only if one is needed."""

    def restore(value: Any, kind: Any, key: str, typed: Callable[[], Any]) -> Any:
        if isinstance(value, list):
            return [restore(item, _member(kind, n), key, _at(typed, n)) for n, item in enumerate(value)]
        if isinstance(value, dict):
            has_names = get_origin(_bare(kind)) is dict and get_args(_bare(kind))[0] is str
            restored = {}
            for name, item in value.items():
                spelling = name
                if has_names and not isinstance(name, str):
                    names = typed() if isinstance(typed(), dict) and len(typed()) == len(value) else value
                    spelling = _require_text(list(names)[list(value).index(name)], key)
                restored[spelling] = restore(
                    item, _member(kind, name), f"{key}.{name}".lstrip("."), _at(typed, spelling)
                )
            return restored
        if isinstance(value, int | float) and (_bare(kind) is str or (key in _VERSIONS and isinstance(value, int))):
            return _require_text(value if typed() is None else typed(), key)
        return value

    return restore(values, kind, "", cache(spelled))


def _at(whole: Callable[[], Any], place: Any) -> Callable[[], Any]:
    def part() -> Any:
        try:
            return whole()[place]
        except (LookupError, TypeError):
            return None

    return part


def _require_text(value: object, key: str) -> str:
    if not isinstance(value, str) and type(value) is not int:
        raise InputError(
            f"{key} takes text, but its value was read as {value}, which may not be what you wrote. Put the value in "
            "quotes."
        )
    return str(value)
