"""Spells differences the same way in checks, in the terminal and in a job's summary."""

from collections.abc import Iterator

from ....records.baseline import ArtifactComparison, BaselineComparison, Difference, Method, Outcome
from ....records.figures import format_amount, format_metric, is_share
from ...markdown import bullets, escaped, table
from ...report.figures import format_size, format_time

HEADER = (
    "Target",
    "Set",
    "Measure",
    "Baseline",
    "New",
    "Change",
    "95% interval",
    "Lost",
    "Gained",
    "Allowed loss",
    "Outcome",
)
_MOST_CHANGES = 40
_OUTCOMES = {Outcome.passed: "passed", Outcome.undecided: "too few to tell", Outcome.failed: "failed", None: ""}


def _interval(metric: str, difference: Difference) -> str:
    return " to ".join(format_amount(metric, bound, "+", unit=False) for bound in difference.interval or ())


def describe(metric: str, difference: Difference) -> str:
    """Returns such as `91.0% -> 88.0% (-3.0 points, 95% interval -5.1 to -0.9; samples: 21 lost, 9 gained)`."""
    values = f"{format_metric(metric, difference.old)} -> {format_metric(metric, difference.new)}"
    interval = f", 95% interval {_interval(metric, difference)}" if difference.interval else ""
    counts = "" if difference.lost is None else f"; samples: {difference.lost} lost, {difference.gained} gained"
    return f"{values} ({format_amount(metric, difference.change, '+')}{interval}{counts})"


def as_metric(class_metric: str) -> str:
    """Returns the name under which a class's figure is spelled. Each is a share, as top-1 is."""
    return class_metric if is_share(class_metric) else "top1"


def table_rows(comparison: BaselineComparison, most_classes: int) -> Iterator[list[str]]:
    """Yields the rows under `HEADER`. Of each set's classes, it shows all that failed and then those that lost most."""
    statuses = {check.name: check.status for check in comparison.checks}
    for target, artifact in comparison.artifacts.items():
        yield from _cost_rows(target, artifact, statuses.get(f"{target} size", ""))
        for name, found in artifact.sets.items():
            where = [target, name + " (stored figures)" * (found.method in (Method.stored, Method.unrelated))]
            for metric, difference in found.metrics.items():
                yield [*where, metric, *_cells(metric, difference)]
            changed = [own for own in found.classes if own.change or own.lost or own.gained]
            for number, own in enumerate(changed):
                if number < most_classes or (own.outcome == Outcome.failed and number < 5 * most_classes):
                    metric = found.class_metric or ""
                    yield [*where, f"{metric} of {own.name}", *_cells(as_metric(metric), own)]


def _cost_rows(target: str, artifact: ArtifactComparison, size_status: str) -> Iterator[list[str]]:
    size = "size", artifact.old_size, artifact.new_size, format_size, size_status
    for what, old, new, spell, status in (size, ("latency here", artifact.old_ms, artifact.new_ms, format_time, "")):
        if old and new:
            yield [target, "", what, spell(old), spell(new), f"{new / old - 1:+.1%}", *[""] * 4, status]


def _cells(metric: str, difference: Difference) -> list[str]:
    return [
        format_metric(metric, difference.old),
        format_metric(metric, difference.new),
        format_amount(metric, difference.change, "+"),
        _interval(metric, difference),
        *("" if count is None else str(count) for count in (difference.lost, difference.gained)),
        "" if difference.limit is None else format_amount(metric, difference.limit),
        _OUTCOMES[difference.outcome],
    ]


def as_markdown(comparison: BaselineComparison, most_classes: int = 3) -> str:
    """Returns what a reviewer needs: the baseline, the limits that were loosened, the changes and the differences."""
    loosened, others = change_lines(comparison)
    commit = f", from commit {comparison.commit[:12]}" if comparison.commit else ""
    parts = [escaped(f"The baseline is {comparison.title}{commit}.")]
    parts += ["**Limits that were loosened**", bullets(loosened)] * bool(loosened)
    shown = [*others[:_MOST_CHANGES], *[f"And {len(others) - _MOST_CHANGES} more."] * (len(others) > _MOST_CHANGES)]
    parts += ["**What changed**", bullets([*shown, *comparison.notes]) or f"Nothing{' else' * bool(loosened)}."]
    return "\n\n".join([*parts, table(HEADER, table_rows(comparison, most_classes))])


def change_lines(comparison: BaselineComparison) -> tuple[list[str], list[str]]:
    """Returns the limits that were loosened, and all other changes with their kind."""
    others = [f"{change.kind.capitalize()}: {change.text}" for change in comparison.changes if not change.loosens]
    return [change.text for change in comparison.changes if change.loosens], others
