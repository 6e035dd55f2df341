"""Builds side by side: a row for each artifact, the Pareto front, and the winner."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from ...evaluation.ties import Estimate
from ...records.figures import format_db
from ...records.manifest import Artifact
from ...records.verdict import AGREEMENT, Draws, Metric, is_error, judged_parts
from ..output.redaction import without_folders
from .accuracy import value_interval
from .figures import format_interval, format_metric, format_size, format_time, main_metric, own_metrics

# Closer than this counts as a tie: timings scatter, and files differ by a few bytes for no reason that matters.
_SAME_LATENCY, _SAME_SIZE = math.log(1.1), math.log(1.01)
_SOUND = ("passed", "unverified", "not_run")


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
    agreement: float | None = None  # with the original, on `metric`
    sqnr_db: float | None = None  # the lowest of any output
    arena_bytes: int | None = None
    original: Hashable = None  # the same for files that were made from the same model
    estimates: dict[str, Estimate] = field(default_factory=dict)  # by metric
    board: str | None = None  # that its latency is of, where that is not this host
    simulator: str | None = None  # that its figures are from
    ceilings: frozenset[str] = frozenset()  # the metrics of `gate.max`, of which less is better

    def __post_init__(self) -> None:
        self.values = {key: without_folders(value) for key, value in self.values.items()}

    @property
    def label(self) -> str:
        return ", ".join(self.values.values())

    @property
    def is_labelled(self) -> bool:
        """Whether its metric is one against labels."""
        return bool(self.metric) and not str(self.metric).startswith(AGREEMENT)

    def fill(self, artifact: Artifact, draws: dict[str, Draws] | None = None) -> "Row":
        """Takes the figures of its entry in a manifest. Without `draws`, no difference counts as chance."""
        verdict = artifact.verification
        self.size, self.npu_share = artifact.size, artifact.mapping["mapped_share"] if artifact.mapping else None
        self.own_metrics, self.arena_bytes = own_metrics(verdict), _arena_bytes(artifact)
        self.sqnr_db = min((part.sqnr_db for part in judged_parts(verdict.outputs)), default=None)
        values = {name: metric.value for name, metric in verdict.metrics.items() if metric.value is not None}
        self.estimates = {name: Estimate(value, (draws or {}).get(name)) for name, value in values.items()}
        self.simulator = verdict.simulator
        if device := verdict.device:
            self.board, self.latency_ms, self.latency_range_ms = device.name, device.latency_ms, device.latency_range_ms
        if found := main_metric(verdict):
            self.show(*found)
            self.interval = value_interval(verdict, *found)
        return self

    def show(self, metric: str, figures: Metric) -> None:
        """Makes this the metric that the row is ranked by."""
        self.metric, self.value, self.interval, self.kept = metric, figures.value, figures.interval, figures.kept
        agreement = self.estimates.get(AGREEMENT + metric.removeprefix(AGREEMENT))
        self.agreement = agreement.value if agreement else None


@dataclass
class Comparison:
    rows: list[Row]
    host: str  # where the latencies were measured
    title: str = "Points"
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        left = [row for row in self.rows if row.status in _SOUND and row.value is not None]
        self._rivals = max(len({id(row) if row.folder is None else row.folder for row in left}) - 1, 1)
        for row in left:
            row.pareto = False
        # Ties do not chain: many losses within chance add up to a real one. So only a row on the front ousts another.
        while left:
            front = [row for row in left if not any(self._beats(other, row) for other in left)] or left[:1]
            for row in front:
                row.pareto = True
            left = [row for row in left if not row.pareto and not any(self._beats(other, row) for other in front)]

    @property
    def is_on_board(self) -> bool:
        return any(row.board for row in self.rows)

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row.values))

    @property
    def own_metrics(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.own_metrics))

    def choose(self, rows: list[Row]) -> tuple[Row, str]:
        """Marks the winner among these rows and those that tie with it, and returns it with the reason.

        Of the rows that are as accurate as the best, the winner has passed, and is the smallest, then the fastest.
        """
        scored = [row for row in rows if row.value is not None]
        if not scored:
            winner = min(rows, key=lambda row: row.size or 0)
            winner.is_winner = True
            return winner, "No point has a score, and it is the smallest."
        ground = Counter((row.metric, row.evaluated_on) for row in scored).most_common(1)[0][0]
        rivals = [row for row in scored if (row.metric, row.evaluated_on) == ground]
        metric = str(ground[0])
        best = max(rivals, key=lambda row: _direction(row, metric) * (row.value or 0))
        level = [row for row in rivals if self._on(metric, best, row, best.value, row.value) <= 0]
        tied = [row for row in level if not any(self._agreement(one, row) > 0 for one in level)]
        steps: dict[str, Callable[[Row, Row], int]] = {
            "it passed every check": lambda one, other: (one.status == "passed") - (other.status == "passed"),
            "it is the smallest of them": lambda one, other: _saving(one.size, other.size, _SAME_SIZE),
            "it needs the smallest arena for its size": _arena_saving,
            "it is the fastest for its size": _time_saving,
        }
        left, why = tied, "no difference in size or speed is significant"
        for reason, gain in steps.items():
            ahead = [row for row in left if not any(gain(other, row) > 0 for other in left)] or left
            left, why = ahead, reason if len(ahead) < len(left) else why
        winner = max(left, key=lambda row: (_direction(row, metric) * (row.value or 0), row.sqnr_db or 0))
        for row in tied:
            row.is_winner, row.is_tied = row is winner, row is not winner
        winner.pareto = True
        if len(tied) > 1:
            why = f"It ties in accuracy with {_others(tied)}, and {why}."
        elif len(level) > 1:
            why = f"It ties on {metric} with {_others(level)}, and agrees best with the original."
        else:
            why = (
                f"It has the best {metric}, by a significant margin."
                if len(rivals) > 1
                else "No other point competes with it."
            )
        return winner, why + " Points with other samples or metrics do not compete." * (len(rivals) < len(scored))

    def cells(self) -> list[list[str]]:
        """The header, then each row, for people to read. Columns that would be empty are left out."""
        keys, metrics = self.keys, {row.metric for row in self.rows if row.metric}
        named = len(metrics) > 1
        own = [name for name in self.own_metrics if {name} != metrics]  # `tune` may show one as the metric
        header = [*keys, "target", "metric", "value" if named else "".join(metrics), "95% interval", "of float"]
        header += ["agreement", "SQNR", *own, "size", "arena", "latency", "NPU", "Pareto", "verdict"]
        lines = [
            [
                *(row.values.get(key, "") for key in keys),
                row.target,
                (row.metric or "") * named,
                format_metric(row.metric or "", row.value),
                format_interval(row.metric or "", row.interval),
                f"{row.kept:.1%}" if row.is_labelled and row.kept is not None else "",
                format_metric(row.metric or "", row.agreement) if row.is_labelled else "",
                "" if row.sqnr_db is None else format_db(row.sqnr_db),
                *(format_metric(name, row.own_metrics.get(name)) for name in own),
                *("" if size is None else format_size(size) for size in (row.size, row.arena_bytes)),
                "" if row.latency_ms is None else format_time(row.latency_ms),
                "" if row.npu_share is None else f"{row.npu_share:.0%}",
                "yes" * row.pareto,
                row.status,
            ]
            for row in self.rows
        ]
        used = [index for index in range(len(header)) if any(line[index] for line in lines)]
        return [[line[index] for index in used] for line in (header, *lines)]

    def ranked_cells(self) -> list[list[str]]:
        """`cells`, with a column before the verdict that marks the winner and its ties, for a table of plain text."""
        marks = ["rank", *("winner" if row.is_winner else "tie" * row.is_tied for row in self.rows)]
        if not any(marks[1:]):
            return self.cells()
        return [[*line[:-1], mark, line[-1]] for line, mark in zip(self.cells(), marks, strict=True)]

    def footnotes(self) -> list[str]:
        notes = list(self.notes)
        unlabelled = {row.original for row in self.rows if row.metric and not row.is_labelled}
        if len(unlabelled) > 1:
            notes.append(
                "Without labels, each file is compared with its own original, which does not say which model is "
                "better. Give eval.labels for that."
            )
        for target, simulator in {row.target: row.simulator for row in self.rows if row.simulator}.items():
            notes.append(f"The accuracy and verdict of {target} are those of {simulator}.")
        if self.is_on_board:
            notes.append(f"Latency is that of the board, {self.host}.")
        elif any(row.latency_ms is not None for row in self.rows):
            notes.append(
                f"Latency is this host's ({self.host}), not your device's."
                + " For an NPU's file, it is that of the same model on the CPU."
                * any(r.npu_share is not None for r in self.rows)
            )
        if any(row.pareto for row in self.rows):
            notes.append(
                "Pareto marks the best trade-offs: builds that no other marked one beats in accuracy, size or speed "
                "without being worse in another. A difference that may be chance counts as a tie."
            )
        return notes

    def _beats(self, one: Row, other: Row) -> bool:
        if one is other or (one.metric, one.evaluated_on) != (other.metric, other.evaluated_on):
            return False
        gains = [_saving(one.size, other.size, _SAME_SIZE), _arena_saving(one, other), _time_saving(one, other)]
        if min(gains) < 0:
            return False
        gains.append(self._on(str(one.metric), one, other, one.value, other.value) or self._agreement(one, other))
        for name in one.own_metrics.keys() & other.own_metrics.keys():
            gains.append(self._on(name, one, other, one.own_metrics[name], other.own_metrics[name]))
        return min(gains) >= 0 and max(gains) > 0

    def _agreement(self, one: Row, other: Row) -> int:
        """Agreement shows losses that are too small for labels to show, but only among files of one original."""
        if not one.is_labelled or one.original != other.original:
            return 0
        return self._on(f"{AGREEMENT}{one.metric}", one, other, one.agreement, other.agreement)

    def _on(self, metric: str, one: Row, other: Row, ours: float | None, theirs: float | None) -> int:
        """Returns 1 if `one` is better on this metric beyond chance, -1 if `other` is, and otherwise 0."""
        if ours is None or theirs is None:
            return 0
        first, second = one.estimates.get(metric) or Estimate(ours), other.estimates.get(metric) or Estimate(theirs)
        return _direction(one, metric) * first.compared_with(second, self._rivals)


def _others(rows: list[Row]) -> str:
    return f"{len(rows) - 1} other point{'s' * (len(rows) > 2)}"


def _direction(row: Row, metric: str) -> int:
    return -1 if is_error(metric) or (metric in row.ceilings and metric in row.own_metrics) else 1


def _arena_bytes(artifact: Artifact) -> int | None:
    """TFLite Micro's, or else Vela's where that lies in SRAM."""
    if artifact.micro and (arena := artifact.micro["arena_bytes"]):
        return arena
    if artifact.vela and "dedicated" not in artifact.vela["memory_mode"].lower():
        return artifact.vela["memory"].get("sram_bytes")
    return None


def _arena_saving(one: Row, other: Row) -> int:
    return _saving(one.arena_bytes, other.arena_bytes, _SAME_SIZE) if one.arena_bytes and other.arena_bytes else 0


def _time_saving(one: Row, other: Row) -> int:
    if one.latency_range_ms and other.latency_range_ms:
        lows, highs = zip(one.latency_range_ms, other.latency_range_ms, strict=True)
        if max(lows) <= min(highs) or (one.workload is not None and one.workload == other.workload):
            return 0
    return _saving(one.latency_ms, other.latency_ms, _SAME_LATENCY)


def _saving(cost: float | None, other: float | None, tie: float) -> int:
    if not cost or not other:
        return bool(cost) - bool(other)  # what could not be measured counts as the worse
    return (math.log(other / cost) > tie) - (math.log(cost / other) > tie)
