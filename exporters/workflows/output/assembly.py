"""Gathers what a run produced for one plan: the manifest, and the files that it lists."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from ...engine.code import tool_version
from ...engine.graph import Node, lineage
from ...engine.scheduler import Scheduler
from ...planner.plan import Deliverable, Plan
from ...planner.target import Built
from ...records.contract import Contract
from ...records.files import plain, read_record
from ...records.manifest import (
    FORMAT_VERSION,
    LABELS,
    REPORT,
    Artifact,
    CalibrationData,
    Details,
    HeadChoice,
    Manifest,
    Status,
)
from ...records.samples import SAMPLE_PHOTOS, SampleIndex
from ...records.verdict import Verdict, VerdictStatus
from ..handoff import format_labels, plan_handoff
from .folder import PRIVATE, Content

RECIPE = f"{PRIVATE}/recipe.json"


@dataclass
class Assembly:
    manifest: Manifest
    files: dict[str, Content] = field(default_factory=dict)
    extras: list[str] = field(default_factory=list)  # of those, the ones that a build can do without

    def leave_out(self, name: str) -> None:
        del self.files[name]
        self.manifest.other_files.remove(name)


def log_name(node: Node) -> str:
    return f"logs/{re.sub(r'[^A-Za-z0-9_@.-]+', '-', node.name).strip('-')}.log"


def assemble(plan: Plan, run: Scheduler, logged: Iterable[Node] = ()) -> Assembly:
    entries = [run.entries[node] for node in lineage(plan.goals) if node in run.entries]
    files: dict[str, Content] = {RECIPE: json.dumps(plain(plan.recipe), indent=2).encode()}
    for node in logged:
        if node in run.entries and run.entries[node].log.is_file():
            files[log_name(node)] = run.entries[node].log
        elif run.outcomes[node].status == "failed":
            files[log_name(node)] = run.outcomes[node].log.encode(errors="backslashreplace")
        files |= {f"logs/{name}": content for name, content in run.outcomes[node].evidence.items()}
        if node in run.entries:
            files |= {f"logs/{path.name}": path for path in run.entries[node].path("evidence").glob("*")}
    finished = [item for item in plan.deliverables if all(node in run.entries for node in item.goals)]
    artifacts = {item.target: _deliverable(item, run, files) for item in finished}
    handoff = plan_handoff(plan, run)
    extras = _for_devices(artifacts, handoff, run)
    is_whole = len(finished) == len(plan.deliverables) and not any(
        n in run.outcomes and run.outcomes[n].error for n in handoff
    )
    verdicts = {artifact.verification.status for artifact in artifacts.values()}
    warnings = [message for entry in entries for message in entry.record.warnings]
    calibration = None
    if plan.calibration in run.entries:
        index = run.read(plan.calibration / "index.json", SampleIndex)
        calibration = CalibrationData(len(index.samples), index.origin == SAMPLE_PHOTOS)
    warnings += [message for artifact in artifacts.values() for message in artifact.verification.warnings]
    status = Status.unverified if verdicts - {VerdictStatus.passed} else Status.passed
    status = Status.failed if VerdictStatus.failed in verdicts else status
    tools = {
        tool: version for entry in entries for tool, version in entry.record.ingredients["tools"].items() if version
    }
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        status=status if is_whole else Status.error,
        consumer=plan.recipe.consumer,
        artifacts=artifacts,
        not_built=[item.target for item in plan.deliverables if item.target not in artifacts],
        calibration=calibration,
        other_files=[REPORT, *extras, *sorted(name for name in files if name.startswith("logs/"))],
        warnings=list(dict.fromkeys(warnings)),
        shims=sorted({shim for entry in entries for shim in entry.record.shims}),
        tools=dict(sorted((tools | {"edgebake": tool_version("edgebake")}).items())),
    )
    return Assembly(manifest, files | extras, list(extras))


def _for_devices(artifacts: dict[str, Artifact], handoff: list[Node], run: Scheduler) -> dict[str, Content]:
    entries = [run.entries[node] for node in handoff if node in run.entries]
    files: dict[str, Content] = {name: entry.path(name) for entry in entries for name in sorted(entry.record.files)}
    labels = next((artifact.contract.labels for artifact in artifacts.values() if artifact.contract.labels), None)
    return files | ({LABELS: format_labels(labels)} if labels else {})


def _deliverable(item: Deliverable, run: Scheduler, files: dict[str, Content]) -> Artifact:
    artifact = _artifact(item.built, item.verdict, run, files)
    head, form = item.pipeline.head, artifact.contract.head
    artifact.head = HeadChoice(form, head.reason if form == head.form else "this model needs no patch")
    if artifact.quantization and artifact.quantization.cut:
        artifact.head.reason = artifact.quantization.cut
    artifact.runtime_options = item.runtime_options
    if item.built.twin and item.twin_verdict:
        artifact.twin = _artifact(item.built.twin, item.twin_verdict, run, files)
    if artifact.verification.has_failed:
        traced = {point.step: point.verdict for point in item.checkpoints if point.verdict in run.entries}
        failed = (step for step, node in traced.items() if run.read(node / "verdict.json", Verdict).has_failed)
        artifact.verification.diverged_at = next(failed, item.target)
    return artifact


def _artifact(built: Built, verdict: Node, run: Scheduler, files: dict[str, Content]) -> Artifact:
    entry, own = run.entries[built.node], {}
    for name, digest in entry.record.files.items():
        top, separator, rest = name.partition("/")
        if top in (built.model_name, "beside"):
            published = rest if top == "beside" else built.file + separator + rest
            own[published], files[published] = digest, entry.path(name)
    model = [entry.path(name) for name in entry.record.files if name.partition("/")[0] == built.model_name]
    details = read_record(entry.path("details.json"), Details) if "details.json" in entry.record.files else Details()
    return Artifact(
        path=built.file,
        format=built.format,
        sha256=entry.digest(built.model_name),
        size=sum(path.stat().st_size for path in model),
        files=own,
        verification=run.read(verdict / "verdict.json", Verdict),
        contract=Contract.read(entry.path("contract.json")),
        **msgspec.structs.asdict(details),
    )
