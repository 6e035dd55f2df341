"""Hydra's sweep grammar, expanded into points."""

import glob
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from hydra.core.override_parser.types import Override, RangeSweep

from ...config.compose import config_loader
from ...config.overrides import parse, quote_literals, quoted
from ...config.schema import Recipe, path_field
from ...config.sections import Running
from ...config.user_configs import Configs
from ...config.variants import Variants
from ...records.errors import InputError
from ...records.files import below_common_folder

MOST_POINTS = 1000
_LONGEST_FOLDER = 120  # bytes
_TAKE_GLOBS = ("model.weights", "model.path")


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
        matches = _model_files(override)
        parsed = parse(matches or quote_literals(override, sweep=True))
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
    texts = {key: {text: _readable(text) for text in axes[key]} for key in swept}
    labels = {key: _labels(key, own) for key, own in texts.items()}
    words = {key: _words(key, own, swept) for key, own in texts.items()}
    slugs = [_slug([words[key][text] for key, text in own.items()]) for own in varied]
    uses = Counter(slug.casefold() for slug in slugs)  # some file systems ignore case
    return [
        Point(
            list(chosen.values()),
            list(own.values()),
            {key: labels[key][text] for key, text in own.items()},
            slug if uses[slug.casefold()] == 1 else f"{slug}_point-{number}",
        )
        for number, (chosen, own, slug) in enumerate(zip(combinations, varied, slugs, strict=True), 1)
    ]


def compose_each(points: Sequence[Point], configs: Configs) -> list[Recipe]:
    variants = Variants([point.overrides for point in points], configs)
    return [variants.compose(point.overrides) for point in points]


def _choices(parsed: Override, typed: str, configs: Configs) -> list[str]:
    key, value = parsed.key_or_group, parsed.value()
    if key.partition(".")[0] in {"hydra", *(field.name for field in fields(Running))}:
        raise InputError(f"{key} cannot be swept, since all points share it. Give one value; quote a path with commas.")
    if key.partition(".")[0] == "device":  # a swept value is written into folders' names and tables
        raise InputError(f"{key} cannot be swept. Sweep once for each board, and quote a command that has commas.")
    if not parsed.is_discrete_sweep():
        raise InputError(f"'{typed}' names no separate values. List them as A,B, or use range(START,STOP,STEP).")
    if isinstance(value, RangeSweep) and (
        not value.step or len(list(itertools.islice(value.range(), MOST_POINTS + 1))) > MOST_POINTS
    ):
        raise InputError(f"'{typed}' has more values than the limit of {MOST_POINTS:,} points. Use a larger step.")
    parsed = replace(parsed, config_loader=config_loader(configs))
    choices = list(dict.fromkeys(parsed.sweep_string_iterator()))
    if path_field(key):  # Hydra escapes the text in choice(), and a path would be taken with its backslashes
        choices = [
            quoted(_readable(f"{key}={text}")) if text[:1] not in "'\"[" and "\\" in text else text for text in choices
        ]
    if not choices:
        raise InputError(f"'{typed}' matches nothing. Check its bounds; glob() works on groups, such as quant.")
    return choices


def _readable(override: str) -> str:
    value = parse(override).value()
    return value if isinstance(value, str) else override.partition("=")[2]


def _model_files(override: str) -> str | None:
    """Returns the sweep over the files that a pattern such as model.weights=runs/*.pt matches, if it has one."""
    key, _, value = override.partition("=")
    if key.lstrip("+") not in _TAKE_GLOBS or "${" in value or value.startswith(("choice(", "sort(", "shuffle(")):
        return None
    value = re.sub(r"^glob\((.*)\)$", r"\1", value)
    patterns = [value] if os.path.lexists(value) else [part.strip("'\"") for part in value.split(",")]
    if not (open_ones := [part for part in patterns if glob.has_magic(part) and not os.path.lexists(part)]):
        return None
    files = []
    for pattern in patterns:
        found = glob.glob(os.path.expanduser(pattern), recursive=True) if pattern in open_ones else [pattern]  # noqa: PTH111, PTH207
        if not (found := [path for path in found if pattern not in open_ones or Path(path).is_file()]):
            raise InputError(f"{key}: no file matches {pattern}. Check the pattern; ** stands for any folders.")
        files += sorted(found, key=_natural_order)
    return f"{key}=choice({','.join(map(quoted, files))})"


def _natural_order(path: str) -> list[int | str]:
    """Puts epoch2 before epoch10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"([0-9]+)", path))]


def _labels(key: str, values: dict[str, str]) -> dict[str, str]:
    """Cuts off the folders that absolute paths share. The rest tells them apart, and is nothing of this machine."""
    if not path_field(key) or not all(Path(value).is_absolute() for value in values.values()):
        return values
    return dict(zip(values, below_common_folder([*map(Path, values.values())]), strict=True))


def _words(key: str, values: dict[str, str], swept: set[str]) -> dict[str, str]:
    """Returns what stands for each value in a folder's name. Files that share a name get the folders that differ."""
    name = key.rpartition(".")[2]
    name = key if sum(other.rpartition(".")[2] == name for other in swept) > 1 else name
    paths = {text: Path(value) for text, value in values.items()}
    shared = set.intersection(*(set(path.parts[:-1]) for path in paths.values()))
    is_enough = len({path.name for path in paths.values()}) == len(paths)
    words = {}
    for text, path in paths.items():
        folders = [] if is_enough else [part for part in path.parts[:-1] if part not in shared]
        words[text] = re.sub(r"(?:[^\w.]|_)+", "-", "-".join([name, *folders, path.name])).strip("-.")
    return words


def _slug(words: list[str]) -> str:
    return "_".join(words).encode()[:_LONGEST_FOLDER].decode(errors="ignore").rstrip(".") or "point"
