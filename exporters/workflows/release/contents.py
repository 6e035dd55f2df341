"""Gathers the files of one bundle."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from ...engine.graph import Node
from ...engine.scheduler import Scheduler
from ...records.baseline import BaselineComparison
from ...records.errors import InputError
from ...records.files import digest_file, digest_value, json_bytes, plain, read_record
from ...records.manifest import LABELS, MANIFEST, SCRIPT, Golden, Manifest, Released, Spread, read_manifest
from ...records.verdict import LATENCY_GATE, Verdict
from ..output.assembly import assemble
from ..output.folder import Content
from ..output.redaction import map_texts, replaced
from . import layout
from .baseline.changes import flattened
from .card import model_card
from .integrity import format_sums
from .provenance import describe_sources, history, statement
from .recipes import Candidate


@dataclass(frozen=True)
class Contents:
    name: str  # with the version
    destination: Path
    release: Released
    files: dict[str, Content]
    digests: dict[str, str]


def gather(
    candidate: Candidate, built: Manifest, golden: dict[str, Node], commit: tuple[str | None, bool], run: Scheduler
) -> Contents:
    """From the store, since another build may have replaced the output folder by now."""
    plan = candidate.plan
    assembly, sources = assemble(plan, run), describe_sources(plan, run)
    manifest, files = _for_others(assembly.manifest), dict[str, Content]()
    files |= {name: assembly.files[name] for name in (SCRIPT, LABELS) if name in assembly.files}
    for label, artifact in manifest.each_artifact():
        files |= {name: assembly.files[name] for name in artifact.files}
        files[f"contracts/{label}.json"] = json_bytes(artifact.contract)
        if label in golden:
            entry = run.entries[golden[label]]
            artifact.golden = read_record(entry.path("samples.json"), Golden)
            artifact.golden_spread = read_record(entry.path("spread.json"), list[Spread])
            files |= {name: entry.path(name) for name in entry.record.files if name.startswith("golden/")}
    recipe = map_texts(candidate.portable, lambda text: replaced(text, assembly.sample_numbers))
    files[layout.RECIPE] = yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True).encode()
    digests: dict[str, str] = {}

    def digested() -> dict[str, str]:
        digests.update({name: _digest(files[name]) for name in files.keys() - digests.keys()})
        return digests

    attested = statement(digested(), recipe, manifest, sources)
    version = candidate.version or digest_value([attested, _without_timings(manifest)])[:12]
    evaluation = [item for item in sources if item["name"].startswith("evaluation/")]
    release = Released(layout.BUNDLE_VERSION, candidate.name, version, digest_value(evaluation), *commit)
    manifest.status, manifest.baseline = built.status, _without_samples(built.baseline, candidate.portable)
    # To repeat a release changes nothing, even from a later commit, against another baseline or with new timings.
    if (earlier := _published(candidate.destination / f"{candidate.name}-{version}")) and earlier.release:
        release.commit, release.has_uncommitted_changes = (
            earlier.release.commit,
            earlier.release.has_uncommitted_changes,
        )
        manifest.status, manifest.baseline = earlier.status, earlier.baseline
        if plain(_without_timings(earlier).artifacts) == plain(_without_timings(manifest).artifacts):
            manifest.artifacts = earlier.artifacts
    manifest.release = release
    files |= {MANIFEST: json_bytes(manifest), layout.CARD: model_card(manifest, release, SCRIPT in files).encode()}
    files[layout.PROVENANCE] = json_bytes(statement(digested(), recipe, manifest, [*sources, *history(manifest)]))
    files[layout.SUMS] = format_sums(digested())
    return Contents(f"{candidate.name}-{version}", candidate.destination, release, files, digested())


def _published(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except InputError:
        return None


def _without_samples(found: BaselineComparison | None, recipe: Mapping[str, object]) -> BaselineComparison | None:
    """Returns the comparison without single samples, and without settings that the environment gave."""
    if not (found := copy.deepcopy(found)):
        return None
    unresolved = tuple(f"{key}." for key, value in flattened(recipe) if "${" in str(value))
    found.changes = [change for change in found.changes if not f"{change.subject}.".startswith(unresolved)]
    for own in (own for artifact in found.artifacts.values() for own in artifact.sets.values()):
        for difference in (*own.metrics.values(), *own.classes):
            difference.lost_samples, difference.gained_samples = [], []
    return found


def _for_others(built: Manifest) -> Manifest:
    """Without the report, the logs and the output folder's golden sample, or anything about single samples."""
    manifest = copy.deepcopy(built)
    manifest.other_files = []
    for _, artifact in manifest.each_artifact():
        artifact.golden_spread = None
    for verdict in _verdicts(manifest):
        for metrics in (verdict.metrics, *(measured.metrics for measured in verdict.sets.values())):
            for metric in metrics.values():
                metric.worst = []
    return manifest


def _without_timings(built: Manifest) -> Manifest:
    """Returns the manifest without the figures that come out a little different each time that they are measured."""
    manifest = copy.deepcopy(built)
    for verdict in _verdicts(manifest):
        if device := verdict.device:
            device.latency_ms = device.latency_range_ms = device.memory_bytes = None
        for check in (check for check in verdict.checks if check.kind == LATENCY_GATE):
            check.value = check.interval = None
    return manifest


def _verdicts(manifest: Manifest) -> list[Verdict]:
    local = [artifact.verification for _, artifact in manifest.each_artifact()]
    return [*local, *(verdict.device for verdict in local if verdict.device)]


def _digest(content: Content) -> str:
    return digest_file(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
