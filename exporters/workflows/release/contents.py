"""Gathers the files of one bundle."""

import copy
import hashlib
from dataclasses import dataclass
from pathlib import Path

import yaml

from ...engine.graph import Node
from ...engine.scheduler import Scheduler
from ...planner.plan import Plan
from ...planner.verification import run_artifact, runtime_options
from ...records.files import digest_file, digest_value, json_bytes, read_record
from ...records.manifest import LABELS, MANIFEST, SCRIPT, TWIN_SUFFIX, Golden, Manifest, Released
from ...records.verdict import VerdictStatus
from ..output.assembly import assemble
from ..output.folder import Content
from . import layout
from .card import model_card
from .golden import record_golden
from .integrity import format_sums
from .local_paths import without_folders
from .provenance import describe_sources, statement
from .recipes import Candidate

_COMPARED = (VerdictStatus.passed, VerdictStatus.unverified)
_FILE_OPTIONS = ("filepath", "file_path", "file_prefix", "file_name", "folder_path")


@dataclass(frozen=True)
class Contents:
    name: str  # with the version
    destination: Path
    release: Released
    files: dict[str, Content]
    digests: dict[str, str]


def plan_golden(plan: Plan, manifest: Manifest) -> dict[str, Node]:
    """A stage for each artifact that was run and compared. Outputs that a consumer changed have no measured error."""
    nodes, artifacts = {}, dict(manifest.each_artifact())
    for item in plan.deliverables if plan.recipe.release.golden else []:
        originals = item.pipeline.originals
        for label, built in ((item.target, item.built), (item.target + TWIN_SUFFIX, item.built.twin)):
            if built and not built.core and artifacts[label].verification.status in _COMPARED:
                stage = record_golden(
                    built.format, runtime_options(item.pipeline, built), label, plan.recipe.release.golden
                )
                samples = originals.evaluation_inputs(next(iter(originals.sets)))
                nodes[label] = run_artifact(item.pipeline, f"golden:{label}", stage, built, **samples)
    return nodes


def gather(candidate: Candidate, golden: dict[str, Node], run: Scheduler) -> Contents:
    """From the store, since another build may have replaced the output folder by now."""
    plan = candidate.plan
    assembly, sources = assemble(plan, run), describe_sources(plan, run)
    manifest, files = _for_others(assembly.manifest, plan), dict[str, Content]()
    files |= {name: assembly.files[name] for name in (SCRIPT, LABELS) if name in assembly.files}
    for label, artifact in manifest.each_artifact():
        files |= {name: assembly.files[name] for name in artifact.files}
        files[f"contracts/{label}.json"] = json_bytes(artifact.contract)
        if label in golden:
            entry = run.entries[golden[label]]
            artifact.golden = read_record(entry.path("samples.json"), Golden)
            files |= {name: entry.path(name) for name in entry.record.files if name.startswith("golden/")}
    files[layout.RECIPE] = yaml.safe_dump(candidate.portable, sort_keys=False, allow_unicode=True).encode()
    digests: dict[str, str] = {}

    def digested() -> dict[str, str]:
        digests.update({name: _digest(files[name]) for name in files.keys() - digests.keys()})
        return digests

    attested = statement(digested(), candidate.portable, manifest, sources)
    version = candidate.version or digest_value([attested, manifest])[:12]
    evaluation = [item for item in sources if item["name"].startswith("evaluation/")]
    release = manifest.release = Released(layout.BUNDLE_VERSION, candidate.name, version, digest_value(evaluation))
    files |= {MANIFEST: json_bytes(manifest), layout.CARD: model_card(manifest, release, SCRIPT in files).encode()}
    files[layout.PROVENANCE] = json_bytes(statement(digested(), candidate.portable, manifest, sources))
    files[layout.SUMS] = format_sums(digested())
    return Contents(f"{candidate.name}-{version}", candidate.destination, release, files, digested())


def _for_others(built: Manifest, plan: Plan) -> Manifest:
    """Without the report, the logs, the names of samples, or folders of this machine."""
    manifest = copy.deepcopy(built)
    manifest.other_files, manifest.warnings = [], without_folders(manifest.warnings, plan)
    for _, artifact in manifest.each_artifact():
        verdict = artifact.verification
        verdict.warnings = without_folders(verdict.warnings, plan)
        for metrics in (verdict.metrics, *(measured.metrics for measured in verdict.sets.values())):
            for metric in metrics.values():
                metric.worst = []
        options = (artifact.runtime_options or {}).get("session_options", {})
        for key in [key for key in options if key.endswith(_FILE_OPTIONS)]:
            del options[key]
    return manifest


def _digest(content: Content) -> str:
    return digest_file(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
