"""Overrides as people type them, turned into what Hydra's grammar accepts."""

import re
from collections.abc import Collection
from dataclasses import fields
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import get_origin

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from ..records.errors import InputError
from .schema import path_field, schema
from .texts import holds_only_text, may_be_null
from .user_configs import RECIPE_GROUP

GROUPS = ("model", "input", "calibration", "eval", "quant", "gate", "recipe")
_COMMANDS = ("device.python",)  # their brackets, quotes and backslashes are not for Hydra
_PIECES = re.compile(r"""[\[\]{}(),]|(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\\.|[^\[\]{}(),])+""")
_parser = cache(OverridesParser.create)


@lru_cache(4096)  # the points of a sweep have most of theirs in common
def parse(override: str) -> Override:
    try:
        return _parser().parse_override(override)
    except HydraException as error:
        # Hydra's words are of use for a function such as range(), but not for its grammar's tokens.
        reason = f" {str(error).splitlines()[0].rstrip('.')}." * ("evaluating" in str(error))
        raise InputError(
            f"Cannot read the override '{override}'.{reason} Write KEY=VALUE without spaces, with a list as [a,b] and "
            "a mapping as {a:1,b:2}. Put quotes around text in it that has special characters, and around the whole "
            "override if your shell would split or expand it."
        ) from error


def quote_literals(override: str, *, sweep: bool = False) -> str:
    """Paths and commands are taken as they are, whatever they hold, and other text is not read as a number."""
    key, separator, value = override.partition("=")
    if not separator and not key.startswith("~"):
        raise InputError(
            f"'{override}' is not an override. Write each setting as KEY=VALUE with no spaces, such as recipe=demo or "
            "model.path=net.onnx, and put quotes around a setting that has spaces in it."
        )
    field, is_text = path_field(name := key.lstrip("+")), holds_only_text(name)
    if name in _COMMANDS and value != "null":
        parsed = parse(override) if _parses(override) else None
        is_hydras = parsed and (sweep if parsed.is_sweep_override() else value.startswith(("'", '"')))
        return override if is_hydras else f"{key}={quoted(value)}"
    if is_text and not (field and get_origin(field.type) is not list):
        override = as_text(override, keeps_null=may_be_null(name) or name in GROUPS)
    if not separator or value in ("", "null") or value[0] in "'\"":
        return override
    if field and get_origin(field.type) is list:
        if value.startswith("[") and value.endswith("]") and not _parses(override):
            return f"{key}=[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]"
        return override
    if not field and (value[0] in "[{" or "(" in value or _parses(override)):
        return override
    if sweep and not Path(value).exists():
        is_function = value.startswith(("choice(", "sort(", "shuffle(")) and _parses(override)
        return override if is_function else f"{key}={','.join(map(quoted, value.split(',')))}"
    return f"{key}={quoted(value)}"


def as_text(override: str, *, keeps_null: bool = True) -> str:
    """Quotes each scalar in its value that Hydra would not read as text. Functions other than `choice` keep theirs."""
    key, separator, value = override.partition("=")
    if "${" in value or not _parses(override) or re.match(r"(?!choice)\w+\(", value):
        return override
    pieces, brackets = _PIECES.findall(value), list[str]()
    for place, piece in enumerate(pieces):
        if piece in "[{(":
            brackets.append(piece)
        elif piece in "]})":
            del brackets[-1:]
        name, colon, scalar = piece.partition(":") if brackets[-1:] == ["{"] else ("", "", piece)
        is_null = keeps_null and scalar == "null" and brackets in ([], ["("])
        if re.fullmatch(r"[\w.+-]+", scalar := scalar.strip()) and not is_null:
            is_text = isinstance(parse(f"key={scalar}").value(), str)
            pieces[place] = piece if is_text else f"{name}{colon}{quoted(scalar)}"
    return key + separator + "".join(pieces)


def for_hydra(override: str, groups: Collection[str], has_root: bool) -> str:
    """Our plain keys are forced in, since the schema checks them afterwards. Hydra itself checks the user's."""
    override = quote_literals(override)
    parsed = parse(override)
    if parsed.is_sweep_override():
        key, _, value = override.partition("=")
        as_list = f", or write {key}=[{value}] for a list" * ("[" not in value)
        raise InputError(f"'{override}' names several values. Add -m to sweep them{as_list}.")
    if parsed.is_delete():
        return override
    key, _, value = override.lstrip("+").partition("=")
    if key == "recipe":
        return f"{RECIPE_GROUP}={value}"
    if key in GROUPS and not isinstance(parsed.value(), dict):
        return f"{key}={quoted(value) if isinstance(parsed.value(), int | float) else value}"
    if key == "target" and not isinstance(parsed.value(), dict):
        raise InputError(f"To choose the files to build, write targets=[{value.strip('[]')}] in place of '{override}'.")
    ours, top = [item.name for item in fields(schema(None))], key.partition(".")[0]
    chooses = re.split("[@/]", key)[0] in groups and key != "target" and not isinstance(parsed.value(), dict)
    is_theirs = top not in ours and (top in groups or (has_root and not get_close_matches(top, ours, cutoff=0.8)))
    return override if chooses or is_theirs else f"++{key}={value}"


def _parses(override: str) -> bool:
    try:
        parse(override)
    except InputError:
        return False
    return True


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
