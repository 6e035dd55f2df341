"""The table that ends a build."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from rich import box
from rich.table import Table
from rich.text import Text

from ..records.contract import HeadForm
from ..records.manifest import REPORT, Artifact
from ..workflows.building import BuildResult
from ..workflows.report.board import board_lines, describe_costs
from ..workflows.report.decision import decide
from ..workflows.report.figures import error_figures, format_size, format_status, headline, not_checked, runtime_needed
from ..workflows.report.rows import Comparison
from .terminal import console

if TYPE_CHECKING:
    from ..workflows.sweeps.running import SweepResult

STYLES = {
    "passed": "green",
    **dict.fromkeys(("not_run", "unverified"), "yellow"),
    **dict.fromkeys(("failed", "error", "invalid"), "bold red"),
}


def print_summary(result: BuildResult) -> None:
    if not (manifest := result.record):
        return
    table = Table("artifact", "file", "size", "max error", "SQNR", "task metric", "verdict", box=box.SIMPLE_HEAD)
    for name, artifact in manifest.artifacts.items():
        verdict = artifact.verification
        errors = error_figures(verdict)
        status = Text(format_status(verdict), STYLES[verdict.status])
        table.add_row(name, artifact.path, format_size(artifact.size), *errors, headline(verdict), status)
        if device := verdict.device:
            status = Text(device.status, STYLES[device.status])
            table.add_row("", "on the board", "", *error_figures(device), headline(device), status)
    for name in manifest.not_built:
        table.add_row(name, *[""] * 5, Text("not built", STYLES["error"]))
    out = console()
    out.print(table)
    heads = {
        (a.head.form, a.head.reason)
        for a in manifest.artifacts.values()
        if a.head and (a.contract.coordinates or a.contract.head != HeadForm.original or a.contract.pieces)
    }
    lines = [f"head={form}, because {reason}." for form, reason in sorted(heads)]
    lines += [f"The board is {description}." for description in board_lines(manifest.artifacts)]
    doubted = defaultdict(list)  # most doubts are about the samples or the model, so several files share them
    for name, artifact in manifest.artifacts.items():
        verdict = artifact.verification
        lines += [f"{name}: {note}" for note in _notes(artifact)] + not_checked(name, replace(verdict, doubts=[]))
        for doubt in verdict.doubts:
            doubted[doubt.text].append(name)
    lines += [f"Unverified ({', '.join(names)}): {text}" for text, names in doubted.items()]
    if baseline := manifest.baseline:
        lines += [f"The baseline is {baseline.title}.", *(f"Loosened: {c.text}" for c in baseline.changes if c.loosens)]
        told = [c for c in baseline.checks if c.status != "failed" and c.name.endswith((" accuracy", " classes"))]
        lines += [f"{check.name}: {check.message}" for check in told]
    for line in (*lines, *(f"warning: {message}" for message in result.warnings)):
        out.print(Text(line), soft_wrap=True)
    out.print(Text(decide(manifest).sentence, "bold"), soft_wrap=True)
    _print_status(result)


def print_sweep(result: "SweepResult") -> None:
    print_comparison(result.comparison)
    if result.winner and (manifest := result.winner.build.record):
        console().print(Text(f"The winner: {decide(manifest).sentence}", "bold"), soft_wrap=True)
    if result.command:
        console().print(f"To build the winner again: {result.command}", soft_wrap=True)
    _print_status(result)


def print_comparison(comparison: Comparison) -> None:
    header, *lines = comparison.ranked_cells()
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row, (*cells, status) in zip(comparison.rows, lines, strict=True):
        table.add_row(*map(Text, cells), Text(status, STYLES[row.status]))
    console().print(table)
    console().print(" ".join(comparison.footnotes()), soft_wrap=True)


def _print_status(result: "BuildResult | SweepResult") -> None:
    ran = sum(stage.status != "skipped" and not stage.cached for stage in result.stages)
    cached = sum(stage.cached for stage in result.stages)
    text = f"{result.status}: {result.out} ({ran} stages ran, {cached} cached); see {REPORT} there"
    console().print(text, style=STYLES[result.status], soft_wrap=True)


def print_notices(notices: list[str]) -> None:
    for message in notices:
        print(f"warning: {message}", file=sys.stderr)


def conclude(result: Any, print_table: Callable[[Any], None], as_json: bool) -> int:
    """Prints a command's result and its errors, and returns its exit status."""
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_table(result)
    print_errors(result.errors)
    return int(result.exit_status)


def print_errors(errors: list[str]) -> None:
    for message in errors:
        print(f"error: {message}", file=sys.stderr)


def _notes(artifact: Artifact) -> Iterator[str]:
    yield from artifact.scored.assumptions if artifact.scored else ()
    if report := artifact.mapping:
        where = "on the NPU" if artifact.compilers else "predicted to map; see `edgebake inspect`"
        yield f"{report['ops_mapped']} of {report['ops_total']} ops are {where}."
    if needs := runtime_needed(artifact):
        yield needs
    if (device := artifact.verification.device) and (costs := describe_costs(device)):
        yield costs
    for drift in artifact.verification.drift:
        yield (
            f"over {drift.steps} steps on its own state, {drift.output} is off by {drift.start_error:.2g} at the start "
            f"({drift.start_sqnr_db:.0f} dB) and {drift.end_error:.2g} at the end ({drift.end_sqnr_db:.0f} dB)."
        )
    if artifact.kept_in_float:
        share = f", with {1 - artifact.integer_share:.0%} of the multiply-adds" if artifact.integer_share else ""
        yield f"{artifact.kept_in_float} ops compute in float{share}."
