"""Arranges a manifest for the page, so that the templates only place what they are given."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from ...records.figures import format_metric, format_range, format_share
from ...records.manifest import Artifact, Manifest
from ...records.quantization import LayerNoise
from ...records.verdict import SetResult, Verdict, VerdictCheck, VerdictStatus
from .accuracy import Accuracy, kept_interval, value_interval
from .checks import failed_checks
from .classes import Classes, worst_classes
from .decision import Decision, Shipping, listed, refused_targets, standing
from .devices import Fit, device_fit
from .figures import format_interval

_NOT_COMPILED = " As it is, this file runs on the CPU alone. Install the compiler, and build again without that key."
_Content = TypeVar("_Content")


class Note(NamedTuple):
    tone: str
    lead: str
    text: str
    files: list[str]  # that it is about. A warning is about none


class MetricLine(NamedTuple):
    name: str
    original: str
    value: str
    interval: str
    kept: str
    kept_interval: str


class Gauge(NamedTuple):
    """Positions along a bar, in percent of its length."""

    start: float  # the share that the bar's left end stands for
    end: float
    value: float
    low: float
    high: float
    floor: float | None


def shared(artifacts: Mapping[str, Artifact], contents: Mapping[str, _Content | None]) -> list[tuple[str, _Content]]:
    """Takes a content for each target, and returns each distinct one once, with the names of the files that have it."""
    groups: list[tuple[list[str], _Content]] = []
    for target, artifact in artifacts.items():
        if found := contents.get(target):
            if (names := next((names for names, other in groups if other == found), None)) is None:
                groups.append((names := [], found))
            names.append(artifact.path)
    return [(listed(names), found) for names, found in groups]


def fits(artifacts: Mapping[str, Artifact]) -> list[tuple[str, Fit]]:
    return shared(artifacts, {target: device_fit(artifact) for target, artifact in artifacts.items()})


def classes(artifacts: Mapping[str, Artifact]) -> list[tuple[str, Classes]]:
    return shared(artifacts, {target: worst_classes(artifact.verification) for target, artifact in artifacts.items()})


def layers(artifacts: Mapping[str, Artifact]) -> list[tuple[str, list[LayerNoise]]]:
    return shared(artifacts, {target: artifact.layers for target, artifact in artifacts.items()})


def new_failures(artifact: Artifact, identical: Artifact | None) -> list[VerdictCheck]:
    """Returns the failed checks, without those that a file with the same results has shown already."""
    shown = [(c.name, c.value, c.limit) for c in failed_checks(identical.verification)] if identical else []
    return [c for c in failed_checks(artifact.verification) if (c.name, c.value, c.limit) not in shown]


def metrics(verdict: Verdict, measured: SetResult) -> list[MetricLine]:
    lines = []
    for name, metric in measured.metrics.items():
        if metric.value is not None:
            value = format_metric(name, metric.value), format_interval(name, value_interval(verdict, name, metric))
            kept = "" if metric.kept is None else format_share(metric.kept)
            bounds = kept_interval(verdict, name, metric) if kept else None
            interval = format_range(*map(format_share, bounds)) if bounds else ""
            lines.append(MetricLine(name, format_metric(name, metric.reference), *value, kept, interval))
    return lines


def _first_alike(artifacts: Mapping[str, Artifact], target: str, part: Callable[[Artifact], object]) -> str | None:
    """Returns the earlier target that shows the same `part`, if there is one."""
    first = next(name for name, other in artifacts.items() if part(other) == part(artifacts[target]))
    return None if first == target else first


def repeats(artifacts: Mapping[str, Artifact], target: str) -> dict[str, str | None]:
    """Returns, for each part of a file's details, the earlier target whose part is the same."""
    parts: dict[str, Callable[[Artifact], object]] = {
        "bytes": lambda artifact: artifact.sha256,
        "tensors": lambda a: (a.contract.inputs, a.contract.outputs, a.contract.pieces, a.contract.decoder),
        "checks": lambda artifact: [(c.name, c.status, c.value, c.limit) for c in artifact.verification.checks],
        "sets": lambda artifact: [(s.metrics, s.outputs) for s in artifact.verification.sets.values()],
        "quantization": lambda artifact: artifact.quantization,
    }
    return {name: _first_alike(artifacts, target, part) for name, part in parts.items()}


def featured(manifest: Manifest, decision: Decision) -> str | None:
    """Returns the target whose accuracy comes first: the one to try, one that is in the way, or the one to take.

    Without a floor it is the smallest file, since its loss is what the user has to decide on.
    """
    artifacts, refused = manifest.artifacts, refused_targets(manifest)
    if decision.to_try:
        return decision.to_try
    if decision.shipping == Shipping.no_floor:
        return min(artifacts, key=lambda target: artifacts[target].size, default=None)
    failed = [target for target, artifact in artifacts.items() if artifact.verification.has_failed]
    unproven = [target for target, artifact in artifacts.items() if standing(artifact) != VerdictStatus.passed]
    unproven.sort(key=lambda target: artifacts[target].size)  # the smallest has lost most
    return next(iter([*failed, *(target for target in artifacts if target in refused), *unproven]), decision.target)


def notes(manifest: Manifest) -> list[Note]:
    """Lists what was left open, what was not checked, and the warnings. Files that share a note share its entry."""
    found: dict[tuple[str, str, str], list[str]] = {}
    for target, artifact in manifest.artifacts.items():
        verdict = artifact.verification
        doubts = [doubt.text for doubt in verdict.doubts]
        own = []
        if verdict.status == VerdictStatus.not_run:
            remedy = f"Once you have tried it yourself, release it with release.allow_not_run=[{target}]."
            own.append(("unproven", "Not run", f"{verdict.reason} {remedy}"))
        lead = "Undecided" if verdict.status == VerdictStatus.failed else "Unverified"
        own += [("unproven", lead, text) for text in doubts]
        for check in (c for c in verdict.skipped if c.reason not in (verdict.reason, *verdict.warnings, *doubts)):
            tone, remedy = ("unproven", _NOT_COMPILED) if check.kind == "compile" else ("plain", "")
            own.append((tone, f"Not checked ({check.name})", f"{check.reason}{remedy}"))
        for note in own:
            found.setdefault(note, []).append(artifact.path)
    warnings = [Note("plain", "Warning", text, []) for text in manifest.warnings]
    return sorted([*(Note(*note, files) for note, files in found.items()), *warnings], key=_is_plain)


def _is_plain(note: Note) -> bool:
    return note.tone == "plain"


def gauge(found: Accuracy) -> Gauge | None:
    """The bar spans 90 to 100%, and grows in steps of ten points to hold the interval and the floor."""
    if found.kept is None or not found.bounds:
        return None
    shown = [found.kept, *found.bounds, *([] if found.floor is None else [found.floor])]
    start, end = min(0.9, math.floor(10 * min(shown)) / 10), max(1, math.ceil(round(10 * max(shown), 6)) / 10)
    value, low, high, *floor = (round(100 * (share - start) / (end - start), 1) for share in shown)
    return Gauge(start, end, value, low, high, floor[0] if floor else None)
