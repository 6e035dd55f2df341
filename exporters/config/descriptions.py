"""What each key and each member of a group is for. A key's description is the string below its field."""

import ast
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_origin

from .compose import config_loader
from .overrides import GROUPS
from .plugins import plugins
from .schema import schema
from .user_configs import Configs


def groups(configs: Configs) -> dict[str, list[str]]:
    """Ours, then the user's."""
    loader = config_loader(configs)
    names = dict.fromkeys([*GROUPS, *(name for name in loader.list_groups("") if name not in ("hydra", "target"))])
    return {name: members for name in names if (members := loader.get_group_options(name))}


def descriptions() -> dict[str, str]:
    """By dotted key. It is empty where a key has none."""
    by_source = {name: dict(_described(source.settings, "model.")) for name, source in plugins("source").items()}
    found: dict[str, str] = {}
    for key in dict.fromkeys(key for own in by_source.values() for key in own):
        texts: dict[str, list[str]] = {}
        for name, own in by_source.items():
            if key in own:
                texts.setdefault(own[key], []).append(name)
        found[key] = " ".join(
            text if len(names) == len(by_source) else f"({', '.join(names)}) {text}"
            for text, names in texts.items()
            if text
        )
    return found | {key: text for key, text in _described(schema(None), "") if key not in found}


def _described(kind: Any, prefix: str) -> Iterator[tuple[str, str]]:
    texts = {name: text for owner in reversed(kind.__mro__) for name, text in _field_strings(owner).items()}
    for item in fields(kind):
        inner, dot = (get_args(item.type)[1], ".NAME.") if get_origin(item.type) is dict else (item.type, ".")
        if is_dataclass(inner):
            yield from _described(inner, prefix + item.name + dot)
        else:
            yield prefix + item.name, texts.get(item.name, "")


@cache
def _field_strings(owner: type) -> dict[str, str]:
    if owner.__module__ in ("builtins", "types") or owner is schema(None):  # neither has a source
        return {}
    definition: Any = ast.parse(inspect.cleandoc("\n" + inspect.getsource(owner))).body[0]
    return {
        ast.unparse(field.target): " ".join(str(below.value.value).split())
        for field, below in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
    }
