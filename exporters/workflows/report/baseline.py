"""A comparison with the baseline, as the lines of a table."""

from msgspec import Struct
from msgspec.structs import replace

from ...records.baseline import Difference, Method, Outcome, SetComparison
from ...records.figures import format_amount, format_metric, metric_name
from ...records.verdict import AGREEMENT

_METHODS = {
    Method.paired: "Both files ran on the same {samples} samples.",
    Method.stored: "These are the stored figures of both builds, from the same data.",
    Method.unrelated: "These are the stored figures of both builds, from data that may differ, so nothing is gated.",
    Method.none: "Their accuracy could not be compared.",
}
_MOST_CLASSES, _MOST_FAILED = 8, 30


class Line(Struct, frozen=True):
    name: str
    old: str
    new: str
    change: str
    interval: str  # of the change
    limit: str
    samples: str  # lost and gained
    outcome: str


def describe_method(compared: SetComparison) -> str:
    return " ".join([_METHODS[compared.method].format(samples=compared.samples), *compared.notes])


def metric_lines(compared: SetComparison) -> list[Line]:
    def title(name: str) -> str:
        is_unmarked = name.startswith(AGREEMENT) and "agreement" not in metric_name(name)
        return metric_name(name) + ", against its original" * is_unmarked

    return [_line(title(name), name, found) for name, found in compared.metrics.items()]


def class_lines(compared: SetComparison) -> list[Line]:
    """Lists the classes that failed, and fills up with those that lost most."""
    failed = [found for found in compared.classes if found.outcome == Outcome.failed][:_MOST_FAILED]
    losing = [found for found in compared.classes if found.change < 0 and found.outcome != Outcome.failed]
    # Recall, AP and IoU are all shares, as top-1 is.
    lines = [_line(found.name, "top1", found) for found in failed + losing[: max(0, _MOST_CLASSES - len(failed))]]
    # Among many classes, some lose much by chance. That leaves the build's comparison decided.
    return [replace(line, outcome="within_chance") if line.outcome == Outcome.undecided else line for line in lines]


def _line(title: str, metric: str, found: Difference) -> Line:
    bounds = [format_amount(metric, bound, "+", unit=False) for bound in found.interval or ()]
    return Line(
        title,
        format_metric(metric, found.old),
        format_metric(metric, found.new),
        format_amount(metric, found.change, "+"),
        " to ".join(bounds),
        "" if found.limit is None else f"at most {format_amount(metric, found.limit)}",
        "" if found.lost is None else f"{found.lost} lost, {found.gained} gained",
        found.outcome or "",
    )
