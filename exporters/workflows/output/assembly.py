"""Gathers what a run produced for one plan: the manifest, and the files that it lists."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ...config.plans import plan_text
from ...engine.code import tool_version
from ...engine.graph import Node, lineage
from ...engine.scheduler import Scheduler
from ...inference.options import harmless
from ...planner.consumer import find_consumer
from ...planner.plan import Deliverable, Plan
from ...planner.target import Built, find_target
from ...records.contract import TOKENIZER, Contract
from ...records.files import plain, read_record
from ...records.manifest import (
    FORMAT_VERSION,
    LABELS,
    REPORT,
    TWIN_SUFFIX,
    Artifact,
    CalibrationData,
    Details,
    HeadChoice,
    Manifest,
    Spread,
    Status,
)
from ...records.samples import SAMPLE_PHOTOS, SampleIndex
from ...records.verdict import Verdict, VerdictStatus
from ..handoff import SPREADS, format_labels, plan_handoff
from ..release.provenance import digest_sources
from .board_verdict import whole_verdict
from .folder import RECIPE_COPY, Content
from .portable import portable_recipe
from .recipes import keep_recipe
from .redaction import map_texts, redact_verdict, redactor, replaced, sample_numbers


class Assembly(Struct):
    manifest: Manifest
    files: dict[str, Content] = field(default_factory=dict)
    extras: list[str] = field(default_factory=list)  # of those, the ones that a build can do without
    sample_numbers: dict[str, str] = field(default_factory=dict)  # what is said in the place of each sample's name
    numbers_by_set: dict[str, dict[str, str]] = field(default_factory=dict)  # the same, where sets share names

    def leave_out(self, name: str) -> None:
        del self.files[name]
        self.manifest.other_files.remove(name)


def log_name(node: Node) -> str:
    return f"logs/{re.sub(r'[^A-Za-z0-9_@.-]+', '-', node.name).strip('-')}.log"


def assemble(plan: Plan, run: Scheduler, logged: Iterable[Node] = ()) -> Assembly:
    entries = [run.entries[node] for node in lineage(plan.goals) if node in run.entries]
    numbers, hide = _sample_numbers(plan, run), redactor(plain(plan.recipe))
    of_all_sets = {name: number for own in reversed(numbers.values()) for name, number in own.items()}

    def redact(text: str) -> str:
        return replaced(hide(text), of_all_sets)

    files = _logs(logged, run, hide)
    files[RECIPE_COPY] = json.dumps(portable_recipe(map_texts(plain(plan.recipe), hide), {}), indent=2).encode()
    finished = [item for item in plan.deliverables if all(node in run.entries for node in item.goals)]
    artifacts = {item.target: _deliverable(item, run, files) for item in finished}
    handoff = plan_handoff(plan, run)
    for artifact in (own for main in artifacts.values() for own in (main, main.twin) if own):
        redact_verdict(artifact.verification, numbers, redact)
    extras = _for_devices(artifacts, handoff, run) | _plans(artifacts)
    is_whole = all(node in run.entries for node in plan.goals) and not any(
        n in run.outcomes and run.outcomes[n].error for n in handoff
    )
    verdicts = {artifact.verification.status for artifact in artifacts.values()}
    warnings = [redact(message) for entry in entries for message in entry.record.warnings]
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
        sources=digest_sources(plan, run) if is_whole else None,
    )
    if artifacts:
        keep_recipe(plan.recipe, manifest)
    return Assembly(manifest, files | extras, list(extras), of_all_sets, numbers)


def _sample_numbers(plan: Plan, run: Scheduler) -> dict[str, dict[str, str]]:
    """By set: those for evaluation, and last the one for calibration."""
    originals = plan.deliverables[0].pipeline.originals
    nodes = {name: originals.samples(name, samples) for name, samples in originals.sets.items()}
    return {
        name: sample_numbers(run.read(node / "index.json", SampleIndex).samples) if node and node in run.entries else {}
        for name, node in (nodes | {"/calibration": plan.calibration}).items()
    }


def _logs(nodes: Iterable[Node], run: Scheduler, hide: Callable[[str], str]) -> dict[str, Content]:
    """What each stage printed, and the files that it left as evidence of a fault."""
    files: dict[str, Content] = {}
    for node in nodes:
        entry, outcome = run.entries.get(node), run.outcomes[node]
        if entry and entry.log.is_file():
            files[log_name(node)] = hide(entry.log.read_text("utf-8", "replace")).encode()
        elif outcome.status == "failed":
            files[log_name(node)] = hide(outcome.log).encode(errors="backslashreplace")
        files |= {f"logs/{name}": content for name, content in outcome.evidence.items()}
        if entry:
            files |= {f"logs/{path.name}": path for path in entry.path("evidence").glob("*")}
    return files


def _for_devices(artifacts: dict[str, Artifact], handoff: list[Node], run: Scheduler) -> dict[str, Content]:
    entries = [run.entries[node] for node in handoff if node in run.entries]
    files: dict[str, Content] = {name: entry.path(name) for entry in entries for name in sorted(entry.record.files)}
    if isinstance(path := files.pop(SPREADS, None), Path):
        spreads = read_record(path, dict[str, list[Spread]])
        for target, artifact in artifacts.items():
            (artifact.twin or artifact).golden_spread = spreads.get(target + TWIN_SUFFIX * bool(artifact.twin))
    labels = next((artifact.contract.labels for artifact in artifacts.values() if artifact.contract.labels), None)
    return files | ({LABELS: format_labels(labels)} if labels else {})


def _plans(artifacts: dict[str, Artifact]) -> dict[str, Content]:
    """An NPU's file has a search of its own. All other INT8 files come from one."""
    return {
        f"model_{target if find_target(target).npu else 'int8'}.plan.yaml": plan_text(chosen.plan).encode()
        for target, artifact in artifacts.items()
        if (chosen := artifact.quantization) and chosen.plan
    }


def _deliverable(item: Deliverable, run: Scheduler, files: dict[str, Content]) -> Artifact:
    artifact = _artifact(item.built, whole_verdict(item, run), run, files)
    head, form = item.pipeline.head, artifact.contract.head
    if not artifact.scored:
        artifact.head = HeadChoice(form, head.reason if form == head.form else "this model needs no patch")
    if artifact.head and artifact.quantization and artifact.quantization.cut:
        artifact.head.reason = artifact.quantization.cut
    if artifact.quantization and artifact.quantization.plan:  # kernels whose forms are equal share one search
        consumer = find_consumer(item.pipeline.recipe.consumer)
        artifact.quantization.plan.kernels = find_target(item.target).npu or consumer.kernels
    artifact.runtime_options = options = item.runtime_options
    if "session_options" in options:  # the others may name local files, and `load` would not take them
        options["session_options"] = harmless(options)[0]["session_options"]
    if item.built.twin and item.twin_verdict:
        artifact.twin = _artifact(item.built.twin, run.read(item.twin_verdict / "verdict.json", Verdict), run, files)
    if text := artifact.contract.text:
        files[TOKENIZER] = run.entries[item.pipeline.originals.source].path(TOKENIZER)
        for own in filter(None, (artifact, artifact.twin)):
            own.files[TOKENIZER] = text.tokenizer_sha256
    if artifact.verification.has_failed:
        traced = {p.step: p.verdict for p in item.checkpoints if p.verdict in run.entries and not p.is_excused}
        failed = (step for step, node in traced.items() if run.read(node / "verdict.json", Verdict).has_failed)
        artifact.verification.diverged_at = next(failed, item.target)
    return artifact


def _artifact(built: Built, verdict: Verdict, run: Scheduler, files: dict[str, Content]) -> Artifact:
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
        verification=verdict,
        contract=Contract.read(entry.path("contract.json")),
        **msgspec.structs.asdict(details),
    )
