"""Builds side by side: a row for each artifact, and the Pareto front."""

import math
from dataclasses import dataclass, field

from ...records.manifest import Artifact
from ...records.verdict import Metric
from ..output.redaction import without_folders
from .figures import format_interval, format_metric, format_size, format_time, main_metric, own_metrics

# Closer than this counts as a tie: timings scatter, and files differ by a few bytes for no reason that matters.
_SAME_LATENCY, _SAME_SIZE = math.log(1.1), math.log(1.01)


@dataclass
class Row:
    values: dict[str, str]  # the settings that set it apart
    status: str
    target: str = ""
    folder: str | None = None
    evaluated_on: str = ""  # rows compete only on the same samples
    metric: str | None = None
    value: float | None = None
    interval: list[float] | None = None
    kept: float | None = None
    size: int | None = None
    latency_ms: float | None = None
    npu_share: float | None = None
    pareto: bool = False
    own_metrics: dict[str, float] = field(default_factory=dict)
    latency_range_ms: list[float] | None = None  # in which eight of ten runs lay
    workload: str | None = None  # the same for files that differ only in their weights and scales
    is_winner: bool = False
    is_tied: bool = False  # with the winner
    recipe: str | None = None  # its point's, in the sweep's folder

    def __post_init__(self) -> None:
        self.values = {key: without_folders(value) for key, value in self.values.items()}

    @property
    def label(self) -> str:
        return ", ".join(self.values.values())

    def fill(self, artifact: Artifact) -> "Row":
        """From its entry in a manifest."""
        self.size, self.npu_share = artifact.size, artifact.mapping["mapped_share"] if artifact.mapping else None
        self.own_metrics = own_metrics(artifact.verification)
        if found := main_metric(artifact.verification):
            self.show(*found)
        return self

    def show(self, metric: str, figures: Metric) -> None:
        self.metric, self.value, self.interval, self.kept = metric, figures.value, figures.interval, figures.kept


@dataclass
class Comparison:
    rows: list[Row]
    host: str  # where the latencies were measured
    title: str = "Points"
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        sound = [
            row for row in self.rows if row.status in ("passed", "unverified", "not_run") and row.value is not None
        ]
        for row in sound:
            row.pareto = not any(_beats(other, row) for other in sound)

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row.values))

    @property
    def own_metrics(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.own_metrics))

    def cells(self) -> list[list[str]]:
        """The header, then each row, for people to read. Columns that would be empty are left out."""
        keys, metrics = self.keys, {row.metric for row in self.rows if row.metric}
        named = len(metrics) > 1
        own = [name for name in self.own_metrics if {name} != metrics]  # `tune` may show one as the metric
        header = [*keys, "target", "metric", "value" if named else "".join(metrics), "95% interval", "of float"]
        header += [*own, "size", "latency", "NPU", "Pareto", "verdict"]
        lines = [
            [
                *(row.values.get(key, "") for key in keys),
                row.target,
                (row.metric or "") * named,
                format_metric(row.metric or "", row.value),
                format_interval(row.metric or "", row.interval),
                "" if row.kept is None or str(row.metric).startswith("agreement_") else f"{row.kept:.1%}",
                *(format_metric(name, row.own_metrics.get(name)) for name in own),
                "" if row.size is None else format_size(row.size),
                "" if row.latency_ms is None else format_time(row.latency_ms),
                "" if row.npu_share is None else f"{row.npu_share:.0%}",
                "yes" * row.pareto,
                row.status,
            ]
            for row in self.rows
        ]
        used = [index for index in range(len(header)) if any(line[index] for line in lines)]
        return [[line[index] for index in used] for line in (header, *lines)]

    def footnotes(self) -> list[str]:
        notes = list(self.notes)
        if any(row.latency_ms is not None for row in self.rows):
            notes.append(f"Latency is this host's ({self.host}), not your device's; NPU files are timed by CPU twin.")
        if any(row.pareto for row in self.rows):
            notes.append(
                "Pareto: no other sound build is at least as accurate, small and fast, and better in one. "
                "Latencies that differ by less than their noise count as equal."
            )
        return notes


def _beats(one: Row, other: Row) -> bool:
    if (one.metric, one.evaluated_on) != (other.metric, other.evaluated_on):
        return False
    assert one.value is not None and other.value is not None
    shared = one.own_metrics.keys() & other.own_metrics.keys()
    scores = [(one.value, other.value), *((one.own_metrics[name], other.own_metrics[name]) for name in shared)]
    gains = [
        *((ours > theirs) - (ours < theirs) for ours, theirs in scores),
        _saving(one.size, other.size, _SAME_SIZE),
        0 if _differ_by_noise(one, other) else _saving(one.latency_ms, other.latency_ms, _SAME_LATENCY),
    ]
    return min(gains) >= 0 and max(gains) > 0


def _differ_by_noise(one: Row, other: Row) -> bool:
    if not (one.latency_range_ms and other.latency_range_ms):
        return False
    lows, highs = zip(one.latency_range_ms, other.latency_range_ms, strict=True)
    return max(lows) <= min(highs) or (one.workload is not None and one.workload == other.workload)


def _saving(cost: float | None, other: float | None, tie: float) -> int:
    if not cost or not other:
        return bool(cost) - bool(other)  # what could not be measured counts as the worse
    return (math.log(other / cost) > tie) - (math.log(cost / other) > tie)
