"""The classes that a file serves worst, as the lines of a table."""

from typing import NamedTuple

from ...records.figures import format_range, format_share
from ...records.verdict import CheckResult, ClassResult, Verdict

_USUAL_LINES, _MOST_LINES = 8, 30


class Line(NamedTuple):
    name: str
    support: int
    original: str
    value: str
    kept: str
    interval: str
    status: str


class Classes(NamedTuple):
    metric: str
    total: int
    lines: list[Line]


def worst_classes(verdict: Verdict) -> Classes | None:
    """Lists the classes that failed or are undecided first. Returns None for a file that passed and lost nothing."""
    checks = [check for check in verdict.checks if check.kind == "gate.keep_each"]
    is_open = any(check.status == CheckResult.failed or check.doubt for check in checks)
    if not checks or not (is_open or any(own.kept not in (None, 1) for own in verdict.classes)):
        return None
    floor = checks[0].limit or 0
    ranks = ("failed", "undecided", "passed", "skipped")
    judged = [(_status(own, floor), own) for own in verdict.classes if own.kept is not None]
    judged.sort(key=lambda pair: (ranks.index(pair[0]), pair[1].kept))
    count = min(max(_USUAL_LINES, sum(status in ranks[:2] for status, _ in judged)), _MOST_LINES)
    lines = [_line(status, own) for status, own in judged[:count]]
    return Classes(verdict.classes[0].metric, len(verdict.classes), lines) if lines else None


def _status(own: ClassResult, floor: float) -> str:
    if not own.kept_interval:
        return "skipped"
    low, high = own.kept_interval
    return "failed" if high < floor else "undecided" if low < floor else "passed"


def _line(status: str, own: ClassResult) -> Line:
    interval = format_range(*map(format_share, own.kept_interval)) if own.kept_interval else ""
    original, value, kept = map(format_share, (own.reference, own.value, own.kept or 0))
    return Line(own.name, own.support, original, value, kept, interval, status)
