"""The table that ends a build."""

import sys
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from edgebake.building import BuildResult
from edgebake.cli.terminal import console, format_size

STYLES = {"passed": "green", "failed": "bold red", "not_run": "yellow", "error": "bold red", "unverified": "yellow"}


def print_summary(result: BuildResult) -> None:
    if not result.manifest:
        return
    table = Table("artifact", "file", "size", "max error", "SQNR", "task metric", "verdict", box=box.SIMPLE_HEAD)
    for name, artifact in result.artifacts.items():
        verdict = artifact["verification"]
        parts = [part for output in verdict.get("outputs", []) for part in output["groups"] or [output]]
        errors = (
            [f"{max(p['relative_error'] for p in parts):.1e}", f"{min(p['sqnr_db'] for p in parts):.0f} dB"]
            if parts
            else ["", ""]
        )
        status = Text(verdict["status"], STYLES[verdict["status"]])
        table.add_row(name, artifact["path"], format_size(artifact["size"]), *errors, headline(verdict), status)
    for name in result.manifest["not_built"]:
        table.add_row(name, *[""] * 5, Text("not built", STYLES["error"]))
    out = console()
    out.print(table)
    heads = {
        (a["head"]["form"], a["head"]["reason"])
        for a in result.artifacts.values()
        if a["contract"]["coordinates"] or a["contract"]["head"] != "original"
    }
    lines = [f"head={form}, because {reason}." for form, reason in sorted(heads)]
    for name, artifact in result.artifacts.items():
        lines += [f"{name}: {note}" for note in _notes(artifact)]
    ran = sum(stage.status != "skipped" and not stage.cached for stage in result.stages)
    cached = sum(stage.cached for stage in result.stages)
    for line in (*lines, *(f"warning: {message}" for message in result.warnings)):
        out.print(line, soft_wrap=True)
    out.print(
        f"{result.status}: {result.out} ({ran} stages ran, {cached} cached)",
        style=STYLES[result.status],
        soft_wrap=True,
    )


def print_errors(errors: list[str]) -> None:
    for message in errors:
        print(f"error: {message}", file=sys.stderr)


def headline(verdict: dict[str, Any]) -> str:
    """The task's main metric, against labels where there are any."""
    for name, metric in verdict.get("metrics", {}).items():
        if metric["value"] is not None:
            value = f"{metric['value']:.1f}" if name.endswith("_db") else f"{metric['value']:.1%}"
            shows_kept = metric["kept"] is not None and not name.startswith("agreement_")
            return f"{name} {value}" + (f" ({metric['kept']:.1%} of float)" if shows_kept else "")
    return ""


def _notes(artifact: dict[str, Any]) -> list[str]:
    notes = []
    for device in ("edgetpu", "vela"):
        if report := artifact.get(device):
            notes.append(f"{report['ops_mapped']} of {report['ops_total']} ops are on the NPU.")
    if "analysis" in artifact and "edgetpu" not in artifact:
        report = artifact["analysis"]
        notes.append(
            f"{report['ops_mapped']} of {report['ops_total']} ops are predicted to map; see `edgebake inspect`."
        )
    if artifact.get("kept_in_float"):
        notes.append(f"{artifact['kept_in_float']} ops compute in float.")
    if artifact["verification"]["status"] == "not_run":
        notes.append(artifact["verification"]["reason"])
    return notes
