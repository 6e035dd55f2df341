"""Numbers as people read them, the same in the terminal, in tables and in the report."""

from ...records.figures import format_db, format_range, format_share
from ...records.figures import format_metric as format_metric
from ...records.manifest import Artifact
from ...records.verdict import AGREEMENT, Metric, Verdict, VerdictStatus, is_own_metric, judged_parts


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.{2 if unit == 'MB' and size < 10 else 1}f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def format_time(ms: float) -> str:
    return f"{ms:.3g} ms" if ms < 999 else f"{ms / 1000:.3g} s"


def format_interval(name: str, interval: list[float] | None) -> str:
    return format_range(*(format_metric(name, bound) for bound in interval)) if interval else ""


def main_metric(verdict: Verdict) -> tuple[str, Metric] | None:
    """The task's main metric, against labels where there are any."""
    return next(((name, m) for name, m in verdict.metrics.items() if m.value is not None), None)


def own_metrics(verdict: Verdict) -> dict[str, float]:
    return {name: m.value for name, m in verdict.metrics.items() if is_own_metric(name) and m.value is not None}


def headline(verdict: Verdict) -> str:
    if not (found := main_metric(verdict)):
        return ""
    name, metric = found
    value, kept = format_metric(name, metric.value), "" if metric.kept is None else format_share(metric.kept)
    shows_kept = kept and not (name.startswith(AGREEMENT) and kept == value)
    main = f"{name} {value}" + (f" ({kept} of float)" if shows_kept else "")
    return ", ".join([main, *(f"{k} {format_metric(k, v)}" for k, v in own_metrics(verdict).items() if k != name)])


def format_status(verdict: Verdict) -> str:
    """Returns the status, and says so if it is a simulator's."""
    return verdict.status + " (simulator)" * bool(verdict.simulator)


def error_figures(verdict: Verdict) -> list[str]:
    """The largest relative error and the lowest SQNR of any output or channel group."""
    if not (parts := judged_parts(verdict.outputs)):
        return ["", ""]
    return [f"{max(p.relative_error for p in parts):.3g}", format_db(min(p.sqnr_db for p in parts))]


def runtime_needed(artifact: Artifact) -> str:
    if micro := artifact.micro:
        arena = f"an arena of {micro['arena_bytes']:,} bytes" if micro["arena_bytes"] else "an arena"
        return f"In TFLite Micro it needs {micro['flash_bytes']:,} bytes of flash, and {arena}."
    return f"It needs TFLite {release} or later." if (release := oldest_tflite(artifact)) else ""


def oldest_tflite(artifact: Artifact) -> str | None:
    """Returns the oldest TFLite release that runs the file, unless the file is for a microcontroller."""
    return artifact.graph.min_runtime if artifact.graph and artifact.format != "vela" and not artifact.micro else None


def not_checked(name: str, verdict: Verdict) -> list[str]:
    """Lists why a file was not run, the doubts about it, and each check that was skipped for a reason not yet shown."""
    doubts = [doubt.text for doubt in verdict.doubts]
    skipped = [check for check in verdict.skipped if check.reason not in (verdict.reason, *verdict.warnings, *doubts)]
    lines = [f"{name} was not run. {verdict.reason}"] if verdict.status == VerdictStatus.not_run else []
    lines += [f"{name} is unverified. {text}" for text in doubts]
    return lines + [f"{name}: Not checked ({check.name}): {check.reason}" for check in skipped]
