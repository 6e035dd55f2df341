"""A check in words: what it measures, which way its limit points, and by how much it was missed."""

from typing import NamedTuple

from ...records.figures import format_db, format_limit, format_metric, format_range, format_share, is_share, metric_name
from ...records.verdict import CheckResult, Verdict, VerdictCheck

_SHARE, _DECIBELS, _BYTES, _NUMBER = "%", "dB", "bytes", ""
_CAUSES = ("outputs", "shared_scale", "dead_channels")
_MEASURES = {
    "outputs": ("Outputs are well formed", _NUMBER),
    "max_error": ("Largest error, as a share of the range", _NUMBER),
    "channel_error": ("Largest error in one channel", _NUMBER),
    "every_sample_error": ("Largest error on any sample", _NUMBER),
    "every_sample_sqnr": ("Signal to noise, on the worst sample", _DECIBELS),
    "sqnr": ("Signal to noise (SQNR)", _DECIBELS),
    "dead_channels": ("Channels that became constant", _NUMBER),
    "variation": ("Ratio of the differences between samples to the error", _DECIBELS),
    "role": ("Error in an output whose role is unknown", _DECIBELS),
    "scores": ("Overlap of the scores", _SHARE),
    "boxes": ("AP of the boxes alone", _SHARE),
    "classes": ("Classes that stay the same", _SHARE),
    "sequence": ("Symbols that are read the same", _SHARE),
    "agreement": ("Agreement with the original", _SHARE),
    "labels": ("The original's own score", _SHARE),
    "stream_start": ("Signal to noise, at the stream's start", _DECIBELS),
    "stream_end": ("Signal to noise, at the stream's end", _DECIBELS),
    "shared_scale": ("Quantization step of the scores", _NUMBER),
    "integer_share": ("Multiply-adds in integers", _SHARE),
    "mapped_share": ("Ops on the NPU", _SHARE),
    "compile": ("Compiled for the NPU", _NUMBER),
    "board": ("Run on the board", _NUMBER),
    "loads": ("Loads in the runtime", _NUMBER),
    "device": ("Run on the device", _NUMBER),
    "arena": ("Arena in TFLite Micro", _BYTES),
    "flash": ("Flash for the model", _BYTES),
    "tflite_micro": ("Difference between TFLite Micro and LiteRT", _NUMBER),
    "postprocessing": ("Objects that MediaPipe finds too", _SHARE),
    "gate.keep": ("Accuracy kept", _SHARE),
    "gate.keep_each": ("Accuracy kept by the worst class", _SHARE),
}


class Reading(NamedTuple):
    name: str
    title: str
    status: str  # as the check's, or "undecided"
    value: str
    interval: str
    limit: str  # with "at least" or "at most"
    miss: str  # how far a check that failed is from its limit
    reason: str


def failed_checks(verdict: Verdict) -> list[VerdictCheck]:
    """Lists a fault that explains the others first, then the user's own gates, and then the rest."""
    failed = [check for check in verdict.checks if check.status == CheckResult.failed]
    return sorted(failed, key=lambda check: (check.kind not in _CAUSES, not check.kind.startswith("gate.")))


def read_check(check: VerdictCheck) -> Reading:
    title, unit = _measure(check)
    title, own = title + ", on the board" * check.is_on_board, _own_metric(check)

    def spell(value: float) -> str:
        if unit == _NUMBER:
            return format_metric(own, value) if own else f"{value:.3g}"
        if unit == _BYTES:
            return f"{value:,.0f} bytes"
        return format_share(value) if unit == _SHARE else format_db(value)

    limit = miss = ""
    if check.limit is not None:
        exact = (
            spell(check.limit) if unit in (_NUMBER, _BYTES) and not own else format_limit(check.limit, unit == _SHARE)
        )
        limit = f"at {'most' if check.is_ceiling else 'least'} {exact}{' dB' * (unit == _DECIBELS)}"
    if check.status == CheckResult.failed and check.value is not None and check.limit is not None:
        gap = check.value - check.limit if check.is_ceiling else check.limit - check.value
        miss = _format_gap(gap, unit) * (gap > 0)
    value = "" if check.value is None else spell(check.value)
    interval = format_range(*map(spell, check.interval)) if check.interval else ""
    status = "undecided" if check.doubt else check.status
    return Reading(check.name, title, status, value, interval, limit, miss, check.reason or "")


def _format_gap(gap: float, unit: str) -> str:
    """A gap that would round to 0.0 gets more digits, since the value and its limit then look the same."""
    if unit == _BYTES:
        return f"{gap:,.0f} bytes"
    gap *= 100 if unit == _SHARE else 1
    number = f"{gap:.3g}" if unit == _NUMBER else f"{gap:.1f}" if gap >= 0.05 else f"{gap:.1g}"
    return f"{number} {'points' if unit == _SHARE else unit}".strip()


def _own_metric(check: VerdictCheck) -> str:
    return check.kind.split(".", 2)[2] if check.kind.startswith(("gate.min.", "gate.max.")) else ""


def _measure(check: VerdictCheck) -> tuple[str, str]:
    if own := _own_metric(check):
        unit = _DECIBELS if own.endswith("_db") else _SHARE if is_share(own) else _NUMBER
        name = metric_name(own)
        return name if name == own else name[0].upper() + name[1:], unit
    title, unit = _MEASURES.get(check.kind, (check.kind.replace("_", " ").capitalize(), _NUMBER))
    is_class_share = check.kind == "role" and 0 <= (check.limit or 0) < 1
    return title + (f" ({metric_name(check.metric)})" if check.metric else ""), _SHARE if is_class_share else unit
