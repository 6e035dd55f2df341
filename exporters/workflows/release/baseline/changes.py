"""Says what differs between two builds: weights, data, recipe, tools and interface."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import PurePath

from ....config.plugins import plugins
from ....config.schema import path_field, schema
from ....config.sections import Release
from ....records.baseline import BuildChange, ChangeKind
from ....records.files import plain
from .builds import Build
from .interface import interface_changes

# The limits that are easier to meet when they are lower, and when they are higher. Null switches any of them off.
_FLOORS = ("gate.keep", "gate.keep_each", "gate.min.*", "target.*.min_*", "*.min_mapped")
_CEILINGS = ("gate.max.*", "target.*.max_error", "release.max_*")
_NO_CHANGE = ("release.name", "release.version", "report.*", "latency.*", "device.*")
_MAY_BE_PRIVATE = re.compile(r"\$\{")  # it stands for a value of the environment


def describe_changes(old: Build, new: Build) -> list[BuildChange]:
    """Returns the changes, by kind. Where a build does not record something, nothing is said of it."""
    recipe = list(_recipe_changes(old, new))
    return [*_source_changes(old, new), *recipe, *_tool_changes(old, new), *_interface_changes(old, new)]


def is_same_model(old: Build, new: Build, changes: list[BuildChange]) -> bool:
    """Whether both are known to have been converted from the same model."""
    onnx = [build.manifest.artifacts.get("onnx") for build in (old, new)]
    if onnx[0] and onnx[1] and onnx[0].sha256 == onnx[1].sha256:
        return True
    is_changed = any(c.kind == ChangeKind.weights or c.subject.startswith("model.") for c in changes)
    return bool(old.sources and new.sources) and not is_changed


def is_same_data(old: Build, new: Build, changes: list[BuildChange]) -> bool:
    """Whether both are known to have been evaluated on the same files."""
    is_changed = any(c.subject == "evaluation" or c.subject.startswith("eval.") for c in changes)
    return bool(old.sources and new.sources) and not is_changed


def _source_changes(old: Build, new: Build) -> Iterator[BuildChange]:
    if not old.sources or not new.sources:
        return
    # An older bundle does not say which of the files that it was made from are the model's.
    before, now = set(old.sources.model), set(new.sources.model)
    if before != now and not (
        (now < before and not old.manifest.sources) or (before < now and not new.manifest.sources)
    ):
        yield BuildChange(ChangeKind.weights, "model", "The model's weights or code changed.")
    if old.manifest.calibration and new.manifest.calibration and old.sources.calibration != new.sources.calibration:
        yield BuildChange(ChangeKind.data, "calibration", "The calibration data changed.")
    if old.sources.evaluation != new.sources.evaluation:
        yield BuildChange(ChangeKind.data, "evaluation", "The evaluation data or its labels changed.")


def _recipe_changes(old: Build, new: Build) -> Iterator[BuildChange]:
    if new.recipe is None:
        return
    now = dict(flattened(new.recipe))
    kind = now.get("model.kind")
    defaults = dict(flattened(plain(schema(kind if kind in [*plugins("source")] else None)())))
    # Without the baseline's recipe, the limits of a release are at least held against their defaults.
    before = now | dict(flattened({"release": plain(Release())}))
    if old.recipe is not None:
        before = dict(flattened(old.recipe))
    shared = old.manifest.artifacts.keys() & new.manifest.artifacts.keys()
    for key in before | now:
        # A key that one side lacks has its default there. If it has none, it is an entry of a map, or it is retired.
        was, value = (side.get(key, defaults.get(key)) for side in (before, now))
        is_retired = key not in now and not any(key.startswith(f"{name}.") for name in defaults)
        is_unused = key.startswith("target.") and key.split(".")[1] not in shared
        is_path = path_field(key) is not None  # what it leads to has a digest
        if is_retired or is_unused or is_path or _matches(key, _NO_CHANGE) or _MAY_BE_PRIVATE.search(f"{was} {value}"):
            continue
        if _shown(was) != _shown(value) and was != value:
            # An older output folder kept what the environment gave, such as a token among a factory's arguments.
            is_unredacted = not (old.manifest.release or old.manifest.sources or key in defaults)
            shown = "another value" if is_unredacted and isinstance(was, str | list) else _shown(was)
            yield BuildChange(ChangeKind.recipe, key, f"{key}: {shown} -> {_shown(value)}.", _loosens(key, was, value))


def flattened(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yields each dotted key with its value. An empty map counts as null."""
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", None if value == {} else value


def _shown(value: object) -> str:
    """A bundle keeps a relative path, where an output folder has only its last part."""
    if isinstance(value, list):
        return f"[{','.join(map(_shown, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    is_file = isinstance(value, str) and (value.startswith("~") or PurePath(value).anchor or PurePath(value).suffix)
    return (PurePath(str(value)).name if is_file else str(value))[:80]


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _loosens(key: str, was: object, value: object) -> bool:
    if key.startswith("release.allow_"):
        return was is not True and (value is True or (isinstance(value, list) and not _all_in(value, was)))
    if not _matches(key, _FLOORS + _CEILINGS) or not isinstance(was, int | float):
        return False
    return not isinstance(value, int | float) or (value < was if _matches(key, _FLOORS) else value > was)


def _all_in(targets: list[object], allowed: object) -> bool:
    return all(isinstance(allowed, list) and target in allowed for target in targets)


def _tool_changes(old: Build, new: Build) -> Iterator[BuildChange]:
    before, now = (
        build.manifest.tools
        | {
            f"{device}-compiler": report["compiler_version"]
            for _, artifact in build.manifest.each_artifact()
            for device, report in artifact.compilers.items()
        }
        for build in (old, new)
    )
    for tool in sorted(before.keys() & now.keys()):
        if before[tool] != now[tool]:
            yield BuildChange(ChangeKind.tools, tool, f"{tool}: {before[tool]} -> {now[tool]}.")


def _interface_changes(old: Build, new: Build) -> Iterator[BuildChange]:
    before, now = old.manifest.artifacts, new.manifest.artifacts
    for target in before | now:
        if target in before and target in now:
            forms, scales = interface_changes(before[target].contract, now[target].contract)
            yield from (BuildChange(ChangeKind.interface, target, f"{target}: {text}") for text in (*forms, *scales))
        else:
            yield BuildChange(
                ChangeKind.interface, target, f"{target} is {'new' if target in now else 'no longer built'}."
            )
