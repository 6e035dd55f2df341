"""The options --junit and --summary, and how the commands `release` and `verify` end."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..records.errors import EdgebakeError, InputError
from ..workflows.release.checks import Check, Findings

_Result = TypeVar("_Result")


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--junit", metavar="FILE", type=Path, help="write the checks as JUnit XML")
    parser.add_argument(
        "--summary", metavar="FILE", type=Path, help="append the checks as Markdown, for a CI job's summary"
    )


def reported(
    command: str, args: argparse.Namespace, work: Callable[[], _Result], findings_of: Callable[[_Result], Findings]
) -> _Result:
    """Does the work, and writes its reports: after bad input too, so that CI never shows an earlier run's."""
    for path in filter(None, (args.junit, args.summary)):
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write the report {path}. Name a file in a writable folder.")
    _require_reports_only(args.junit, args.summary)
    try:
        result = work()
    except (EdgebakeError, OSError) as error:
        check = Check("edgebake", command, "invalid" if isinstance(error, InputError) else "error", str(error))
        _write(command, args, Findings([check]))
        raise
    if args.junit or args.summary:
        _write(command, args, findings_of(result))
    return result


def report(command: str, args: argparse.Namespace, work: Callable[[], Findings]) -> int:
    findings = reported(command, args, work, lambda found: found)
    if args.json:
        print(json.dumps(findings.to_dict(), indent=2))
    else:
        _print(findings)
    sys.stdout.flush()
    for message in findings.errors:
        print(f"error: {message}", file=sys.stderr)
    if not args.json:
        print(_last_line(command, findings))
    return findings.exit_status


def _require_reports_only(junit: Path | None, summary: Path | None) -> None:
    """A slip in either flag must not replace a file of the user's, or add text to a model or a manifest."""
    if junit and junit.is_file():
        with junit.open("rb") as file:
            start = file.read(100)
        if start and b'<testsuites name="edgebake ' not in start:
            raise InputError(
                f"{junit} would be replaced, and is not a report that edgebake wrote. Give --junit another file."
            )
    if summary and summary.is_file() and summary.suffix.lower() not in ("", ".md", ".markdown", ".txt", ".log"):
        with summary.open("rb") as file:
            start = file.read(100)
        if start and not start.startswith(b"## edgebake "):
            raise InputError(
                f"{summary} is not a Markdown file, and the summary would be appended to it. Give --summary a .md file."
            )


def _write(command: str, args: argparse.Namespace, findings: Findings) -> None:
    from ..workflows.release.ci import job_summary, junit_xml  # most builds write neither, and start sooner

    for path, mode, render in ((args.junit, "wb", junit_xml), (args.summary, "ab", job_summary)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode) as file:
                file.write(render(command, findings))


def _print(findings: Findings) -> None:
    titles = [f"{check.subject}: {check.name}" for check in findings.checks]
    for title, check in zip(titles, findings.checks, strict=True):
        print(f"{check.status:11}{title:{max(map(len, titles))}}  {'' if check.blocks else check.message}".rstrip())
    for name, comparison in findings.baselines.items():
        print(f"{name}: The baseline is {comparison.title}.")
        for change in (change for change in comparison.changes if change.loosens):
            print(f"{name}: Loosened since the baseline: {change.text}")
    for message in findings.warnings:
        print(f"warning: {message}")
    for bundle in findings.bundles:
        print(f"{bundle.sha256}  {bundle.archive}")


def _last_line(command: str, findings: Findings) -> str:
    """Returns the status, with what it means."""
    total, blocking = len(findings.checks), sum(check.blocks for check in findings.checks)
    if blocking:
        outcome = f"{blocking} of {total} checks did not pass"
    elif open_ones := sum(check.status != "passed" for check in findings.checks):
        outcome = f"no check failed, but {open_ones} of {total} could not be run or decided"
    else:
        outcome = "every check passed"
    if command == "release":
        folders = ", ".join(str(bundle.folder) for bundle in findings.bundles)
        outcome += f". Published {folders}" if folders else ", so nothing was published"
    return f"{findings.status}: {outcome}."
