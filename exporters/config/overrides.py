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
from .user_configs import RECIPE_GROUP

GROUPS = ("model", "input", "calibration", "eval", "quant", "gate", "recipe")
_NOT_NUMBERS = ("tflite.oldest_runtime",)  # 2.10 is not 2.1
_parser = cache(OverridesParser.create)


@lru_cache(4096)  # the points of a sweep have most of theirs in common
def parse(override: str) -> Override:
    try:
        return _parser().parse_override(override)
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"Cannot read the override '{override}': {reason}. Write KEY=VALUE, with lists as [a,b], "
            "and put quotes around a value that has special characters."
        ) from error


def quote_literals(override: str, *, sweep: bool = False) -> str:
    """Paths are taken as they are, whatever characters they hold."""
    key, separator, value = override.partition("=")
    if not separator and not key.startswith("~"):
        raise InputError(f"'{override}' is not an override. Write KEY=VALUE, such as recipe=demo.")
    if not separator or value in ("", "null") or value[0] in "'\"":
        return override
    field = path_field(key.lstrip("+"))
    if field and get_origin(field.type) is list:
        if value.startswith("[") and value.endswith("]") and not _parses(override):
            return f"{key}=[{','.join(_quoted(item.strip()) for item in value[1:-1].split(','))}]"
        return override
    if not field and key.lstrip("+") not in _NOT_NUMBERS and (value[0] in "[{" or "(" in value or _parses(override)):
        return override
    if sweep and not Path(value).exists():
        is_function = value.startswith(("choice(", "sort(", "shuffle(")) and _parses(override)
        return override if is_function else f"{key}={','.join(map(_quoted, value.split(',')))}"
    return f"{key}={_quoted(value)}"


def for_hydra(override: str, groups: Collection[str], has_root: bool) -> str:
    """Our plain keys are forced in, since the schema checks them afterwards. Hydra itself checks the user's."""
    override = quote_literals(override)
    parsed = parse(override)
    if parsed.is_sweep_override():
        key, _, value = override.partition("=")
        raise InputError(
            f"'{override}' names several values. Add -m to sweep them, or write {key}=[{value}] for a list."
        )
    if parsed.is_delete():
        return override
    key, _, value = override.lstrip("+").partition("=")
    if key == "recipe":
        return f"{RECIPE_GROUP}={value}"
    if key in GROUPS and not isinstance(parsed.value(), dict):
        return f"{key}={value}"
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


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
