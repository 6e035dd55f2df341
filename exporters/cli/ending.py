"""The last lines of a build: the verdict, what to do next, the accuracy kept and the file to take.

They give the same answers as the top of the report, and take them from the same functions.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from ..records.manifest import REPORT, Manifest
from ..records.shells import join_command
from ..workflows.building import StageRun
from ..workflows.report import arrangement
from ..workflows.report.accuracy import accuracy
from ..workflows.report.decision import Decision, Shipping, decide, listed
from ..workflows.report.failures import EXPLAIN, diagnose
from ..workflows.report.figures import format_size
from .terminal import console

_STYLES = {Shipping.yes: "green", Shipping.no_floor: "green", Shipping.unproven: "yellow", Shipping.no: "red"}


class Answer(NamedTuple):
    label: str
    lines: Sequence[str]
    style: str = ""  # of the first line


def print_answers(answers: Iterable[Answer]) -> None:
    """Prints the answers beside their labels. Lines are never broken, so that a path or a command can be copied."""
    shown, out = [answer for answer in answers if answer.lines], console()
    width = max(len(answer.label) for answer in shown) + 2
    for label, (first, *others), style in shown:
        out.print(Text.assemble((f"{label}:".ljust(width), "bold"), (first, style)), soft_wrap=True)
        for line in others:
            out.print(Text(" " * width + line), soft_wrap=True)


def report_answer(out: Path, stages: Sequence[StageRun]) -> Answer:
    ran = sum(stage.status != "skipped" and not stage.cached for stage in stages)
    cached = sum(stage.cached for stage in stages)
    return Answer("Report", [f"{out / REPORT} ({ran} stage{'s' * (ran != 1)} ran, {cached} cached)"])


def choice_answer(label: str, notes: Sequence[str]) -> Answer:
    """Shows a comparison's notes on its winner, without the words that the label repeats."""
    return Answer(label, [note.removeprefix(f"The {label.lower()} is ") for note in notes])


def verdict_answer(decision: Decision) -> Answer:
    return Answer("Verdict", [f"{decision.headline}. {decision.reason}"], f"bold {_STYLES[decision.shipping]}")


def build_answers(manifest: Manifest, out: Path) -> list[Answer]:
    """Returns the verdict on the build in `out`, what to do next, the accuracy kept and the file to take."""
    decision = decide(manifest)
    featured = arrangement.featured(manifest, decision)
    return [
        verdict_answer(decision),
        _next_step(manifest, decision, featured, out),
        *([_accuracy(manifest, featured)] if featured else []),
        _file_to_take(manifest, decision, featured, out),
    ]


def open_questions(manifest: Manifest) -> list[arrangement.Note]:
    """Returns the notes that stand between this build and a pass. The ending shows those, below its verdict."""
    is_unproven = decide(manifest).shipping == Shipping.unproven
    return [note for note in arrangement.notes(manifest) if is_unproven and note.tone == "unproven"]


def about_files(manifest: Manifest, files: Sequence[str], text: str) -> str:
    """Puts the names of the files that a note is about before it, unless the build has only one."""
    if len(manifest.artifacts) == 1 or not files:
        return text
    return f"{'All files' if len(files) == len(manifest.artifacts) else listed(files)}: {text}"


def _next_step(manifest: Manifest, decision: Decision, featured: str | None, out: Path) -> Answer:
    if decision.shipping == Shipping.unproven:
        lines = [
            about_files(manifest, note.files, f"{note.lead}. " * (note.lead != "Unverified") + note.text)
            for note in open_questions(manifest)
        ]
        baseline = manifest.baseline
        return Answer("To prove it", lines + [f"{c.name}: {c.message}" for c in (baseline.doubts if baseline else [])])
    if manifest.status == "error":
        return Answer("Try next", ["Fix the error above, and build again. The stages that finished are cached."])
    if not (featured and manifest.artifacts[featured].verification.has_failed):
        return Answer("Try next", [])
    cause, _, steps = diagnose(manifest, featured)
    if not steps:
        return Answer("Cause", [cause])
    text, code = steps[0]
    code = join_command(["edgebake", "explain", str(out)]) if code == EXPLAIN else code
    return Answer("Try next", [f"{cause} {text}:", f"  {code}"] if code else [f"{cause} {text}."])


def _accuracy(manifest: Manifest, target: str) -> Answer:
    found = accuracy((artifact := manifest.artifacts[target]).verification)
    if not found.basis:
        return Answer("Accuracy", [f"It was not measured for {artifact.path}."])
    is_exact = found.bounds and min(found.bounds) == max(found.bounds)
    interval = f" (95% interval: {found.interval})" if found.interval and not is_exact else ""
    lines = [f"{found.figure} for {artifact.path}{interval}", f"Measured: {found.basis.removesuffix('.')}."]
    return Answer("Accuracy" if found.kept is None else "Accuracy kept", lines)


def _file_to_take(manifest: Manifest, decision: Decision, featured: str | None, out: Path) -> Answer:
    if not (target := decision.offered):
        return Answer(decision.file_label, [f"None yet. {decision.choice}"])
    artifact = manifest.artifacts[target]
    remarks = [decision.choice] * (len(manifest.artifacts) > 1)
    remarks += [f"Its accuracy: {accuracy(artifact.verification).figure}."] * (target != featured)
    if pieces := [piece.file for piece in artifact.contract.pieces]:
        remarks.append(f"It needs {listed(pieces)} beside it.")
    lines = [f"{out / artifact.path} ({format_size(artifact.size)})", " ".join(remarks)]
    return Answer(decision.file_label, list(filter(None, lines)), "bold")
