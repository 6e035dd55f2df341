"""How figures are spelled, so that a check's message, the terminal and the report show the same text."""

import math

from .verdict import AGREEMENT, MORE_SAMPLES, is_error, is_own_metric

_MOST_TIMES = 100  # the samples. Advice to gather more than that is of no use

_METRIC_NAMES = {
    "top1": "top-1 accuracy",
    "top5": "top-5 accuracy",
    "box_ap": "box AP",
    "keypoint_ap": "keypoint AP",
    "mask_ap": "mask AP",
    "miou": "mean IoU",
    "sdr_db": "signal-to-error ratio",
    "r2": "R²",
    "mae": "mean absolute error",
    "rmse": "RMS error",
    "cosine": "cosine similarity",
    "recall_at_1": "recall at 1",
    "f1": "F1",
    "iou": "IoU",
    "latency_ms": "time of a run, in ms",
    "agreement_top1": "top-1 agreement",
    "agreement_top5": "top-5 agreement",
}


def metric_name(name: str) -> str:
    """Returns what people call a metric. One of the user's own keeps its name."""
    return _METRIC_NAMES.get(name) or _METRIC_NAMES.get(name.removeprefix(AGREEMENT), name)


def describe_metric(name: str) -> str:
    """Returns the metric's name, and says so if the original's outputs stand in for labels."""
    words = metric_name(name)
    if not name.startswith(AGREEMENT):
        return words
    return f"{words} with the original" if "agreement" in words else f"{words} against the original's outputs"


def samples_to_settle(value: float, low: float, high: float, limit: float) -> str:
    """Says how many more samples would take a limit out of the interval around a value, if that value holds.

    An interval shrinks with the root of their number.
    """
    reach, distance = (high - value if limit > value else value - low), abs(value - limit)
    if reach**2 > _MOST_TIMES * distance**2:
        return "The figure is so close to the limit that more samples are unlikely to settle it."
    if reach <= distance:
        return MORE_SAMPLES
    return (
        f"It may take {math.ceil((reach / distance) ** 2)} times as many evaluation samples (eval.path) to settle it."
    )


def format_share(share: float) -> str:
    return f"{share:.1%}"


def format_db(decibels: float) -> str:
    return f"{decibels:.1f} dB"


def is_share(metric: str) -> bool:
    """Whether the metric runs up to 1, and so is shown as a percentage."""
    return not (metric.endswith("_db") or is_own_metric(metric) or is_error(metric))


def format_metric(name: str, value: float | None) -> str:
    """Returns a metric's value. That of a metric whose name ends in _db has no unit, since the name gives it."""
    if value is None:
        return ""
    return format_share(value) if is_share(name) else format(value, ".1f" if name.endswith("_db") else ".4g")


def format_amount(metric: str, amount: float, sign: str = "", unit: bool = True) -> str:
    """Returns a difference in a metric. That of a percentage is in points."""
    if is_share(metric):
        digits = 2 if 0 < abs(amount) < 0.001 else 1
        return f"{100 * amount + 0:{sign}.{digits}f}" + " points" * unit
    return f"{amount:{sign}.2f}" + " dB" * unit if metric.endswith("_db") else f"{amount:{sign}.3g}"


def format_limit(limit: float, as_share: bool = True) -> str:
    """Returns a limit with the digits that it was given with."""
    return f"{100 * limit:.5g}%" if as_share else f"{limit:g}"


def format_range(low: str, high: str) -> str:
    return f"{low.removesuffix('%').removesuffix(' dB')} to {high}"
