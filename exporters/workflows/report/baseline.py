"""A comparison with the baseline, as the lines of a table."""

from typing import NamedTuple

from ...records.baseline import Difference, Method, Outcome, SetComparison
from ...records.figures import format_metric, format_range, is_share
from ...records.verdict import AGREEMENT
from .accuracy import metric_name

_METHODS = {
    Method.paired: "Both files ran on the same {samples} samples.",
    Method.stored: "These are the stored figures of both builds, from the same data.",
    Method.unrelated: "These are the stored figures of both builds, from data that may differ, so nothing is gated.",
    Method.none: "Their accuracy could not be compared.",
}
_MOST_CLASSES = 8


class Line(NamedTuple):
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
    """Lists every class that did not pass, and fills up with those that lost most."""
    flagged = [found for found in compared.classes if found.outcome in (Outcome.failed, Outcome.undecided)]
    losing = [found for found in compared.classes if found.change < 0 and found not in flagged]
    # Recall, AP and IoU are all shares, as top-1 is.
    return [_line(found.name, "top1", found) for found in flagged + losing[: max(0, _MOST_CLASSES - len(flagged))]]


def _line(title: str, metric: str, found: Difference) -> Line:
    factor, style, unit = (100, ".1f", " points") if is_share(metric) else (1, ".3g", "")
    style, unit = (".1f", " dB") if metric.endswith("_db") else (style, unit)

    def signed(change: float) -> str:
        return format(factor * change, f"+z{style}")

    return Line(
        title,
        format_metric(metric, found.old),
        format_metric(metric, found.new),
        signed(found.change) + unit,
        format_range(*map(signed, found.interval)) if found.interval else "",
        "" if found.limit is None else f"at most {factor * found.limit:{style}}{unit}",
        "" if found.lost is None else f"{found.lost} lost, {found.gained} gained",
        found.outcome or "",
    )
