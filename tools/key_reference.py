"""Writes docs/keys.md from the schema. Run it after changing a key; a test fails until then."""

import json
import re
import types
from dataclasses import MISSING, Field, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Union, get_args, get_origin

import yaml

from edgebake.config import fields
from edgebake.config.descriptions import descriptions
from edgebake.config.plugins import plugins
from edgebake.config.schema import keys, schema
from edgebake.records.files import plain

FILE = Path(__file__).resolve().parent.parent / "docs" / "keys.md"
INTRODUCTION = """# Keys

These are all the keys that a [recipe](recipes.md) can set, in YAML or as `KEY=VALUE` on the command line. To see the
values that a build would use, add `--cfg` to its command. A config group such as `quant=fast`, or a consumer, can
change the defaults that are listed here.

Where the default is blank, the key is unset or empty. `NAME` stands for a name that you choose, or under `target` for a
target such as `tflite_int8`. Under `model`, the names in brackets are the kinds of [model](models.md) that have the
key. `tools/key_reference.py` generates this page.
"""
_LIMITS = ("max_error", "min_sqnr_db", "min_agreement")
_WORDS = {bool: "true or false", int: "integer", float: "number", str: "text"}


def page() -> str:
    every = [pair for source in plugins("source") for pair in keys(schema(source))]
    every.sort(key=lambda pair: pair[1].default != fields.MISSING)  # required only if every source requires it
    known = {key.replace("*", "NAME"): item for key, item in every}
    sections: dict[str, list[str]] = {"General": []}
    for key, text in descriptions().items():
        meaning = re.sub(r"[|*<]|\b_|_\b", r"\\\g<0>", text)
        row = " | ".join((f"`{key}`", _takes(known[key].type, known[key]), _default(known[key]), meaning))
        sections.setdefault(key.partition(".")[0] if "." in key else "General", []).append(f"| {row} |\n")
    head = "| Key | Takes | Default | Meaning |\n|---|---|---|---|\n"
    sections["target"].append(_target_limits())
    return INTRODUCTION + "".join(f"\n## {name}\n\n{head}{''.join(rows)}" for name, rows in sections.items())


def _target_limits() -> str:
    """A table of the limits that conf/target gives each target."""
    targets: dict[str, list[str]] = {}
    for file in sorted((FILE.parent.parent / "conf" / "target").glob("*.yaml")):
        limits = yaml.safe_load(file.read_text())[file.stem]
        cells = " | ".join(f"`{limits[name]:g}`" if name in limits else "" for name in _LIMITS)
        targets.setdefault(cells, []).append(f"`{file.stem}`")
    head = f"\nThe defaults depend on the target:\n\n| Target | {' | '.join(_LIMITS)} |\n|---|---|---|---|\n"
    return head + "".join(f"| {', '.join(names)} | {cells} |\n" for cells, names in targets.items())


def _takes(kind: Any, item: Field) -> str:
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return " or ".join(_takes(choice, item) for choice in inner if choice is not types.NoneType)
    if origin is Annotated:
        low, high = inner[1].ge, inner[1].le
        return _takes(inner[0], item) + (f" from {low:g}" if low is not None else "") + (f" to {high}" if high else "")
    if origin in (list, dict):
        return origin.__name__.replace("dict", "mapping")
    if isinstance(kind, type) and issubclass(kind, Enum):
        return ", ".join(f"`{choice.value}`" for choice in kind)
    if item.metadata.get("path") and not item.metadata["or_module"]:
        return "path"
    return "mapping" if is_dataclass(kind) else _WORDS.get(kind, "see the meaning")


def _default(item: Field) -> str:
    value = item.default if item.default_factory is MISSING else item.default_factory()
    if value in (None, [], {}):
        return ""
    return (
        "required"
        if value == fields.MISSING
        else f"`{json.dumps(plain(value), separators=(',', ':'))}`".replace('"', "")
    )


if __name__ == "__main__":
    FILE.write_bytes(page().encode())
