"""Compares a build with the previous release."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from ...config.sections import Release
from ...records.contract import Contract
from ...records.errors import InputError
from ...records.files import plain
from ...records.manifest import MANIFEST, Manifest
from ...records.verdict import Verdict, is_error, is_own_metric
from .checks import Check, judged
from .integrity import opened
from .layout import ARCHIVE_SUFFIX, SUMS

_MEANING = ("task", "preprocessing", "labels", "head", "coordinates", "restore", "decoder", "state")
_FORM = ("name", "node", "shape", "dtype", "layout", "permutation")
_SCALES = ("scale", "zero_point")
_INAUDIBLE_DB = 80.0  # above it, a ratio measures only float rounding


def read_baseline(path: Path, name: str, version: str | None) -> Manifest:
    """The manifest of `path`, or of the latest other release of this name that the folder `path` holds."""
    if not path.is_dir() or (path / MANIFEST).exists() or (path / SUMS).exists():
        return _intact(path)
    places = [p for p in sorted(path.glob(f"{name}-*")) if p.name.endswith(ARCHIVE_SUFFIX) or (p / MANIFEST).is_file()]
    one_each = {place.name.removesuffix(ARCHIVE_SUFFIX): place for place in reversed(places)}
    manifests = map(_intact, one_each.values())
    found = {m.release.version: m for m in manifests if m.release and m.release.name == name}
    if not (versions := [other for other in found if other != version] or list(found)):
        raise InputError(f"baseline: {path} holds no release of {name}. Make its first one without baseline=.")
    try:
        return found[max(versions, key=Version) if len(versions) > 1 else versions[0]]
    except InvalidVersion as error:
        raise InputError(
            f"baseline: the versions of {name} in {path} have no order: {', '.join(versions)}. Name one bundle."
        ) from error


def _intact(path: Path) -> Manifest:
    try:
        with opened(path) as found:
            if not found.manifest or not found.manifest.artifacts:
                raise InputError(f"{path}: {(found.problems or ['It holds no artifact.'])[0]} Name an intact release.")
            return found.manifest
    except InputError as error:
        raise InputError(f"baseline: {error}") from error


def compare(name: str, before: Manifest, now: Manifest, limits: Release) -> Iterator[Check]:
    for target, old in before.artifacts.items():
        new = now.artifacts.get(target)
        changes = _contract_changes(old.contract, new.contract, limits) if new else ["It is no longer built."]
        if changes and limits.allow_contract_change:
            yield Check(name, f"{target} contract", "passed", f"Changed, with permission: {' '.join(changes)}")
        else:
            remedy = ["If that is meant, set release.allow_contract_change=true."] * bool(changes)
            yield judged(name, f"{target} contract", changes + remedy, "It fits the baseline's.")
        if new:
            yield _size(name, target, old.size, new.size, limits.max_size_growth)
            yield _accuracy(name, target, old.verification, new.verification, limits)


def _size(name: str, target: str, old: int, new: int, most: float) -> Check:
    stated = f"{old:,} -> {new:,} bytes ({new / old - 1:+.2%})"
    problems = [f"{stated}; release.max_size_growth allows {most:g}."] * (new > old * (1 + most))
    return judged(name, f"{target} size", problems, f"{stated}.")


def _accuracy(name: str, target: str, old: Verdict, new: Verdict, limits: Release) -> Check:
    problems, notes = [], []
    for sample_set, verdict in old.sets.items():
        # An error has the outputs' unit, in which no limit is stated. R² stands for it.
        values = {key: m.value for key, m in verdict.metrics.items() if m.value is not None and not is_error(key)}
        # Agreement is with each release's own source model, so it only stands in where there are no labels.
        labelled = {key: value for key, value in values.items() if not key.startswith("agreement_")}
        for metric, was in (values if all(map(is_own_metric, labelled)) else labelled).items():
            measured = new.sets[sample_set].metrics.get(metric) if sample_set in new.sets else None
            if (value := measured.value if measured else None) is None:
                problems.append(f"The baseline has {metric} on {sample_set}, and this build has not. Evaluate it too.")
                continue
            key = "max_db_loss" if metric.endswith("_db") else "max_accuracy_loss"
            notes.append(f"{metric} on {sample_set}: {was:.4g} -> {value:.4g}")
            if min(was, _INAUDIBLE_DB) - value > getattr(limits, key) + 1e-12:
                problems.append(f"{notes[-1]}; release.{key} allows a loss of {getattr(limits, key):g}.")
    if not notes and not problems:
        return Check(name, f"{target} accuracy", "not_run", "The baseline has no metric to compare with.")
    return judged(name, f"{target} accuracy", problems, f"{'; '.join(notes)}.")


def _contract_changes(old: Contract, new: Contract, limits: Release) -> list[str]:
    before, now, rescaled = plain(old), plain(new), []
    if not new.preprocessing:  # it was built from arrays, which says nothing against the baseline's
        before["preprocessing"] = None
    elif old.preprocessing:  # how a resize rounds changes nothing for the program that feeds the file
        before["preprocessing"]["as_transformers"] = new.preprocessing.as_transformers
    changes = [change for key in _MEANING for change in _differences(key, before[key], now[key])]
    for side in ("inputs", "outputs"):
        if len(before[side]) != len(now[side]):
            changes.append(f"The number of {side}: {len(before[side])} -> {len(now[side])}.")
            continue
        for was, tensor in zip(before[side], now[side], strict=True):
            changes += [c for key in _FORM for c in _differences(f"{was['name']} {key}", was[key], tensor[key])]
            rescaled += [c for key in _SCALES for c in _differences(f"{was['name']} {key}", was[key], tensor[key])]
    if rescaled and not limits.allow_new_scales:
        changes += [*rescaled, "(release.allow_new_scales=true permits new scales and zero points alone.)"]
    return changes


def _differences(key: str, old: Any, new: Any) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [c for name in old | new for c in _differences(f"{key}.{name}", old.get(name), new.get(name))]
    if key == "labels" and old and new and old != new:
        index = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
        return [f"The labels differ from class {index} on."]
    return [f"{key}: {old!s:.80} -> {new!s:.80}."] * (old != new)
