"""What a build, a sweep and a search print when they are done: a table, notes, errors, and then the ending."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table
from rich.text import Text

from ..records.contract import HeadForm
from ..records.manifest import Artifact, Manifest
from ..workflows.building import BuildResult
from ..workflows.report import arrangement
from ..workflows.report.board import board_lines, describe_costs
from ..workflows.report.decision import listed, without_build
from ..workflows.report.figures import (
    error_figures,
    format_size,
    format_status,
    headline,
    oldest_tflite,
    runtime_needed,
)
from ..workflows.report.rows import Comparison
from .ending import (
    Answer,
    about_files,
    build_answers,
    choice_answer,
    open_questions,
    print_answers,
    report_answer,
    verdict_answer,
)
from .terminal import console

if TYPE_CHECKING:
    from ..workflows.sweeps.running import SweepResult

STYLES = {
    "passed": "green",
    **dict.fromkeys(("not_run", "unverified"), "yellow"),
    **dict.fromkeys(("failed", "error", "invalid"), "bold red"),
}
_COLUMNS = ("target", "file", "size", "max error", "SQNR", "task metric", "verdict")


def conclude(result: Any, print_result: Callable[[Any], None], as_json: bool) -> int:
    """Prints a command's result and its errors, and returns its exit status."""
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
        print_errors(result.errors)
    else:
        print_result(result)
    return int(result.exit_status)


def print_summary(result: BuildResult, more: Sequence[Answer] = ()) -> None:
    """Prints the table of files, the notes and the errors. It ends with `more` and the build's own answers."""
    if not (manifest := result.record):
        print_errors(result.errors)
        return
    _print_files(manifest)
    _print_remarks([*_notes(manifest), *(f"warning: {message}" for message in result.warnings)], result.errors)
    print_answers([report_answer(result.out, result.stages), *more, *build_answers(manifest, result.out)])


def print_sweep(result: "SweepResult") -> None:
    print_comparison(result.comparison, result.errors)
    answers = [report_answer(result.out, result.stages)]
    if failed := sum(not point.build.ok for point in result.points):
        line = f"{failed} of {len(result.points)} failed, so the exit status is {result.exit_status}."
        answers.append(Answer("Points", [line]))
    if (winner := result.winner) and (manifest := winner.build.record):
        answers += [
            choice_answer("Winner", result.comparison.notes),
            Answer("Build it again", [*filter(None, [result.command])]),
        ]
        answers += build_answers(manifest, winner.build.out)
    else:
        answers.append(verdict_answer(without_build(result.status)))
    print_answers(answers)


def print_comparison(comparison: Comparison, errors: Sequence[str] = ()) -> None:
    """Prints builds side by side, how to read that table, and the errors."""
    header, *lines = comparison.ranked_cells()
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row, (*cells, status) in zip(comparison.rows, lines, strict=True):
        table.add_row(*map(Text, cells), Text(status, STYLES[row.status]))
    console().print(table)
    _print_remarks([note for note in comparison.footnotes() if note not in comparison.notes], errors)


def print_notices(notices: Sequence[str]) -> None:
    for message in notices:
        print(f"warning: {message}", file=sys.stderr)


def print_errors(errors: Sequence[str]) -> None:
    for message in errors:
        print(f"error: {message}", file=sys.stderr, flush=True)


def _print_remarks(lines: Sequence[str], errors: Sequence[str]) -> None:
    out = console()
    for line in lines:
        out.print(Text(line), soft_wrap=True)
    print_errors(errors)
    if lines or errors:
        out.print()


def _print_files(manifest: Manifest) -> None:
    rows = []
    for name, artifact in manifest.artifacts.items():
        verdict = artifact.verification
        cells = name, artifact.path, format_size(artifact.size), *error_figures(verdict), headline(verdict)
        rows.append([*map(Text, cells), Text(format_status(verdict), STYLES[verdict.status])])
        if device := verdict.device:
            cells = "", "on the board", "", *error_figures(device), headline(device)
            rows.append([*map(Text, cells), Text(device.status, STYLES[device.status])])
    for name in manifest.not_built:
        rows.append([Text(name), *[Text()] * 5, Text("not built", STYLES["error"])])
    columns = {title: own for title, *own in zip(_COLUMNS, *rows, strict=True) if any(own)}
    widths = {title: max(len(title), *map(len, own)) + 2 for title, own in columns.items()}
    out = console()
    for title in ("max error", *["target"] * (not manifest.not_built)):  # rather than break the files' names
        if sum(widths[kept] for kept in columns) > out.width:
            columns.pop(title, None)
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for title in columns:
        table.add_column(title, overflow="fold", no_wrap=title == "file")
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    out.print(table)


def _notes(manifest: Manifest) -> Iterator[str]:
    """Yields each note once, with the files that share it. Those that the ending shows are left out."""
    shared, releases = defaultdict(list), defaultdict(list)
    for artifact in manifest.artifacts.values():
        for text in _facts(artifact):
            shared[text].append(artifact.path)
        if release := oldest_tflite(artifact):
            releases[release].append(artifact.path)
    yield from (f"The board is {description}." for description in board_lines(manifest.artifacts))
    yield from (about_files(manifest, files, text) for text, files in shared.items())
    if releases:
        needs = ", ".join(f"{release} for {listed(files)}" for release, files in releases.items())
        yield f"Oldest TFLite runtime: {needs}."
    in_ending = open_questions(manifest)
    for note in arrangement.notes(manifest):
        if note.files and note not in in_ending:
            yield about_files(manifest, note.files, f"{note.lead}. {note.text}")
    if baseline := manifest.baseline:
        yield f"The baseline is {baseline.title}."
        yield from (f"Loosened since the baseline: {change.text}" for change in baseline.changes if change.loosens)
        told = [c for c in baseline.checks if c.status == "passed" and c.name.endswith((" accuracy", " classes"))]
        yield from (f"{check.name}: {check.message}" for check in told)


def _facts(artifact: Artifact) -> Iterator[str]:
    """Yields what someone who deploys this file has to know about it."""
    contract = artifact.contract
    if artifact.head and (contract.coordinates or contract.head != HeadForm.original or contract.pieces):
        yield f"Built with head={artifact.head.form}, because {artifact.head.reason}."
    yield from artifact.scored.assumptions if artifact.scored else ()
    if report := artifact.mapping:
        where = "run on the NPU" if artifact.compilers else "are predicted to run on the NPU. See `edgebake inspect`"
        yield f"{report['ops_mapped']} of {report['ops_total']} ops {where}."
    if artifact.micro:
        yield runtime_needed(artifact)
    if (device := artifact.verification.device) and (costs := describe_costs(device)):
        yield costs
    for drift in artifact.verification.drift:
        yield (
            f"When the file runs on its own state for {drift.steps} steps, the mean error in {drift.output} goes from "
            f"{drift.start_error:.2g} (SQNR {drift.start_sqnr_db:.0f} dB) to {drift.end_error:.2g} "
            f"({drift.end_sqnr_db:.0f} dB)."
        )
    if count := artifact.kept_in_float:
        share = f", with {1 - artifact.integer_share:.0%} of the multiply-adds" if artifact.integer_share else ""
        yield f"{count} {'op computes' if count == 1 else 'ops compute'} in float{share}."
