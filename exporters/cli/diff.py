"""edgebake diff."""

import argparse
import json
import re
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from ..records.baseline import BaselineComparison, Difference, Outcome
from ..workflows.release.baseline.wording import HEADER, change_lines, table_rows
from ..workflows.release.diffing import run_diff
from .findings import add_report_arguments, reported
from .summary import STYLES, print_errors
from .terminal import console

_MOST_CLASSES, _MOST_SAMPLES = 20, 8
_REFUSED = "with {old} as its baseline and the default limits, a release of {new} would be refused."
_OUTCOMES = {
    "passed": "compared with {old}, {new} is within the default limits of a release.",
    "unverified": "no check shows that {new} is worse than {old}, but some could not be decided.",
}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a stranger's class names must not steer the terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="OLD", type=Path, help="the earlier build: an output folder, a bundle or its archive"
    )
    parser.add_argument("new", metavar="NEW", type=Path, help="the build to compare with it")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="eval.path, eval.labels, eval.count and cache"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_report_arguments(parser)


def run(args: argparse.Namespace) -> int:
    result = reported(
        "diff",
        args,
        lambda: run_diff(args.old.expanduser(), args.new.expanduser(), args.overrides),
        lambda done: done.findings,
    )
    if args.json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        _print(result.comparison, result.warnings)
    print_errors([_CONTROL.sub("?", message) for message in result.errors])
    if not args.json:
        outcome = _OUTCOMES.get(result.status, _REFUSED).format(old=args.old, new=args.new)
        console().print(f"{result.status}: {outcome}", style=STYLES[result.status], soft_wrap=True)
    return result.exit_status


def _print(comparison: BaselineComparison, warnings: list[str]) -> None:
    loosened, others = change_lines(comparison)
    changes = [*(f"Loosened: {text}" for text in loosened), *others] or [
        "The two builds record the same model, data, recipe and tools."
    ]
    _print_lines([f"Against {comparison.title}:", *(f"  {line}" for line in (*changes, *comparison.notes))])
    rows = [HEADER, *table_rows(comparison, _MOST_CLASSES)]
    used = [column for column in range(len(HEADER)) if any(row[column] for row in rows[1:])]
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for column in used:
        table.add_column(HEADER[column].lower(), overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(_CONTROL.sub("?", row[column]), STYLES.get(row[column], "")) for column in used))
    console().print(table)
    lines = []
    for target, artifact in comparison.artifacts.items():
        for name, found in artifact.sets.items():
            for metric, difference in list(found.metrics.items())[:1]:
                lines += _samples(f"{target}, {metric} on {name}", difference)
            for own in (own for own in found.classes[:_MOST_CLASSES] if own.outcome == Outcome.failed):
                lines += _samples(f"{target}, {own.name} on {name}", own)
            if len(found.classes) > _MOST_CLASSES:
                lines.append(f"{target} has {len(found.classes)} classes on {name}; --json gives all.")
    lines += [f"{check.name}: {check.message}" for check in comparison.checks if _says_more(check.name, check.status)]
    _print_lines([*lines, *(f"warning: {message}" for message in warnings)])


def _says_more(name: str, status: str) -> bool:
    """The table has the sizes, the list of changes has the contracts, and failures follow as errors."""
    return status != "failed" and name.endswith((" accuracy", " classes"))


def _samples(title: str, difference: Difference) -> list[str]:
    lines = []
    for verb, names, count in (
        ("lost", difference.lost_samples, difference.lost or 0),
        ("gained", difference.gained_samples, difference.gained or 0),
    ):
        if shown := names[:_MOST_SAMPLES]:
            lines.append(
                f"{title}, samples {verb}: {', '.join(shown)}"
                + f" and {count - len(shown)} more" * (count > len(shown))
            )
    return lines


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        console().print(Text(_CONTROL.sub("?", line)), soft_wrap=True)
