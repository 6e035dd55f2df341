"""Hydra's sweep grammar, expanded into points."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from hydra.core.override_parser.types import Override, RangeSweep

from ...config.compose import config_loader
from ...config.overrides import parse, quote_literals
from ...config.schema import Recipe
from ...config.sections import Running
from ...config.user_configs import Configs
from ...config.variants import Variants
from ...records.errors import InputError
from ...records.files import digest_value

MOST_POINTS = 1000
_LONGEST_FOLDER = 80


@dataclass(frozen=True)
class Point:
    overrides: list[str]  # all of them, as a plain build takes them
    swept: list[str]  # those that set it apart
    values: dict[str, str]  # the same, for people to read
    folder: str


def expand(overrides: Sequence[str], configs: Configs = None) -> list[Point]:
    """The last key varies fastest. Of two overrides of one key, the later counts."""
    axes: dict[str, list[str]] = {}
    swept = set()
    for override in overrides:
        parsed = parse(quote_literals(override, sweep=True))
        key = parsed.get_key_element().lstrip("+~")
        axes.pop(key, None)
        swept.discard(key)
        if parsed.is_sweep_override():
            axes[key] = [f"{override.partition('=')[0]}={value}" for value in _choices(parsed, override, configs)]
            swept.add(key)
        else:
            axes[key] = [override]
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"This sweep has {count:,} points, and the limit is {MOST_POINTS:,}. Sweep fewer values.")
    combinations = [dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*axes.values())]
    varied = [{key: text for key, text in chosen.items() if key in swept} for chosen in combinations]
    readable = [{key: _readable(text) for key, text in own.items()} for own in varied]
    slugs = [_slug(values) for values in readable]
    uses = Counter(slug.lower() for slug in slugs)  # some file systems ignore case
    points = []
    for chosen, own, values, slug in zip(combinations, varied, readable, slugs, strict=True):
        if uses[slug.lower()] > 1 or len(slug) > _LONGEST_FOLDER:
            slug = f"{slug[:_LONGEST_FOLDER]}-{digest_value(own)[:8]}"
        points.append(Point(list(chosen.values()), list(own.values()), values, slug))
    return points


def compose_each(points: Sequence[Point], configs: Configs) -> list[Recipe]:
    variants = Variants([point.overrides for point in points], configs)
    return [variants.compose(point.overrides) for point in points]


def _choices(parsed: Override, typed: str, configs: Configs) -> list[str]:
    key, value = parsed.key_or_group, parsed.value()
    if key.partition(".")[0] in {"hydra", *(field.name for field in fields(Running))}:
        raise InputError(f"{key} cannot be swept, since all points share it. Give one value; quote a path with commas.")
    if not parsed.is_discrete_sweep():
        raise InputError(f"'{typed}' names no separate values. List them as A,B, or use range(START,STOP,STEP).")
    if isinstance(value, RangeSweep) and (
        not value.step or len(list(itertools.islice(value.range(), MOST_POINTS + 1))) > MOST_POINTS
    ):
        raise InputError(f"'{typed}' has more values than the limit of {MOST_POINTS:,} points. Use a larger step.")
    parsed = replace(parsed, config_loader=config_loader(configs))
    if not (choices := list(dict.fromkeys(parsed.sweep_string_iterator()))):
        raise InputError(f"'{typed}' matches nothing. Check its bounds; glob() works on groups, such as quant.")
    return choices


def _readable(override: str) -> str:
    value = parse(override).value()
    return value if isinstance(value, str) else override.partition("=")[2]


def _slug(values: dict[str, str]) -> str:
    words = [f"{key.rpartition('.')[2]}-{Path(value).name}" for key, value in values.items()]
    return "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", word).strip("-.") for word in words) or "point"
