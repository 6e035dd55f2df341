"""Writes a recipe down without anything of this machine."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ...config.schema import path_field
from ...config.sections import Running

_RESOLVER = re.compile(r"\$\{\s*[\w.]+\s*:")
# Those of an absolute path inside an interpolation, as POSIX or Windows spells it.
_FOLDERS = re.compile(r"(?<![\w}./-])(?:(?:[A-Za-z]:|~|\\)[\\/]+(?:[^\\/,{}$'\"]+[\\/]+)*|/(?:[^/,{}$'\"]+/)*)")


def portable_recipe(values: Mapping[str, object], written: Mapping[str, object]) -> dict[str, object]:
    """Returns the resolved values without local folders. `written` has them as they were typed, where that is known."""
    local = {"baseline", "device", *(field.name for field in fields(Running))}
    # Any interpolation may lead to the environment, once one of them calls a resolver.
    reads_environment = bool(_RESOLVER.search(str(written)))

    def portable(key: str, value: Any, typed: Any) -> Any:
        if reads_environment and isinstance(typed, str) and "${" in typed:
            return _FOLDERS.sub("", typed)
        if isinstance(value, dict):
            known = typed if isinstance(typed, dict) else {}
            return {name: portable(f"{key}.{name}", item, known.get(name)) for name, item in value.items()}
        if isinstance(value, list):
            items = typed if isinstance(typed, list) and len(typed) == len(value) else [None] * len(value)
            return [portable(key, item, as_typed) for item, as_typed in zip(value, items, strict=True)]
        if not isinstance(value, str) or not _is_local_path(key, value):
            return value
        is_relative = isinstance(typed, str) and "${" not in typed and not typed.startswith(("~", ".."))
        return typed.replace(os.sep, "/") if is_relative and not Path(typed).anchor else Path(value).name

    return {key: portable(key, value, written.get(key)) for key, value in values.items() if key not in local}


def _is_local_path(key: str, value: str) -> bool:
    """ONNX tensor names start with a slash too, so a key that is not declared a path has to lead somewhere."""
    if not Path(value).anchor and not value.startswith(("~/", f"~{os.sep}")):
        return False
    if path_field(key):
        return True
    path = Path(value).expanduser()
    return any(os.path.exists(place) for place in (path, *path.parents) if len(place.parts) > 2)  # noqa: PTH110
