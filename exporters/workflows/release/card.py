"""The model card: a bundle's manifest, for people to read."""

from ...records.contract import Preprocessing
from ...records.files import plain
from ...records.manifest import LABELS, SCRIPT, Artifact, Manifest, Released
from ...records.verdict import CheckResult, Verdict
from ..markdown import bullets, escaped, table
from ..report.accuracy import value_interval
from ..report.board import board_lines
from ..report.decision import decide
from ..report.figures import (
    error_figures,
    format_interval,
    format_metric,
    format_size,
    format_status,
    not_checked,
    runtime_needed,
)
from ..report.tensors import described_tensors
from ..report.usage import ways_to_run
from .baseline.wording import as_markdown
from .layout import PROVENANCE, RECIPE


def model_card(manifest: Manifest, release: Released, has_script: bool) -> str:
    artifacts = dict(manifest.each_artifact())
    contract, calibration = next(iter(artifacts.values())).contract, manifest.calibration
    facts = [decide(manifest).sentence, f"Task: {contract.task}."]
    facts += [f"Classes: {len(contract.labels)}, in {LABELS}."] if contract.labels else []
    facts += [f"Calibrated on {calibration.samples} samples."] if calibration else []
    dirty = ", with changes that were not committed" * release.has_uncommitted_changes
    facts += [f"Made from commit {release.commit}{dirty}."] if release.commit else []
    facts += [f"The settings are in {RECIPE}, and the sources and tools in {PROVENANCE}."]
    limits = [line for label, item in artifacts.items() for line in not_checked(label, item.verification)]
    sections = {
        "Artifacts": _artifacts(artifacts),
        "Measured accuracy": _accuracy(artifacts),
        "On the board": _on_board(artifacts),
        "Against the baseline": as_markdown(manifest.baseline) if manifest.baseline else "",
        "Inputs and outputs": _tensors(artifacts),
        "Preprocessing": _preprocessing(contract.preprocessing),
        "Limits": bullets([*limits, *manifest.warnings]),
        "Use": _use(manifest, f"{release.name}-{release.version}", has_script),
    }
    parts = [f"# {escaped(release.name)} {escaped(release.version)}", bullets(facts)]
    return "\n\n".join([*parts, *(f"## {title}\n\n{body}" for title, body in sections.items() if body)]) + "\n"


def _use(manifest: Manifest, folder: str, has_script: bool) -> str:
    target = decide(manifest).target or next(iter(manifest.artifacts))
    ways = ways_to_run(manifest, target, folder, has_script)
    parts = [escaped(sentence) + f"\n\n```\n{code}\n```" * bool(code) for sentence, code in ways]
    on_device = f" On the device, `python {SCRIPT} MODEL.tflite --check` replays its golden samples." * has_script
    return "\n\n".join([*parts, f"`edgebake verify` checks this folder, or its archive.{on_device}"])


def _artifacts(artifacts: dict[str, Artifact]) -> str:
    rows = [
        [label, a.path, format_size(a.size), *error_figures(a.verification), format_status(a.verification)]
        for label, a in artifacts.items()
    ]
    note = "Errors are against the source model, for the worst output, as a share of its range."
    needs = bullets(f"{a.path}: {runtime_needed(a)}" for a in artifacts.values() if runtime_needed(a))
    return f"{table(['Target', 'File', 'Size', 'Max error', 'SQNR', 'Verdict'], rows)}\n\n{note}\n\n{needs}".strip()


def _accuracy(artifacts: dict[str, Artifact]) -> str:
    rows = [
        [
            label,
            f"{sample_set}: {verdict.samples} from {verdict.origin}",
            name,
            format_metric(name, metric.value),
            format_interval(name, value_interval(artifact.verification, name, metric)),
            format_metric(name, metric.reference),
        ]
        for label, artifact in artifacts.items()
        for sample_set, verdict in artifact.verification.sets.items()
        for name, metric in verdict.metrics.items()
        if metric.value is not None
    ]
    header = ["Target", "Samples", "Metric", "Value", "95% interval", "Source model"]
    note = "An agreement metric scores the artifact against the source model's predictions, not against labels."
    return f"{table(header, rows)}\n\n{note}" if rows else "No task metric was measured."


def _on_board(artifacts: dict[str, Artifact]) -> str:
    header, parts = ["File", "Task metric", "SQNR", "Time of a run", "Memory", "Checks", "Verdict"], []
    for description, lines in board_lines(artifacts).items():
        rows = [[n.file, n.metric, n.sqnr, n.latency, n.memory, _checks(n.verdict), n.verdict.status] for n in lines]
        parts += [f"{escaped(description)}.", table(header, rows)]
    return "\n\n".join(parts)


def _checks(verdict: Verdict) -> str:
    statuses = {status: [check.name for check in verdict.checks if check.status == status] for status in CheckResult}
    return "; ".join(f"{status}: {', '.join(names)}" for status, names in statuses.items() if names)


def _tensors(artifacts: dict[str, Artifact]) -> str:
    rows = [
        [
            file,
            side,
            tensor.node or tensor.name,
            " x ".join(map(str, tensor.shape)),
            tensor.dtype,
            *("" if value is None else value for value in (tensor.layout, tensor.scale, tensor.zero_point)),
            meaning,
        ]
        for artifact in artifacts.values()
        for file, side, tensor, meaning in described_tensors(artifact.contract, artifact.path)
    ]
    header = ["File", "Side", "Name", "Shape", "Type", "Layout", "Scale", "Zero point", "What it is"]
    note = "Where there is a scale, a value is (stored - zero point) * scale. Each whole contract is in contracts/."
    return f"{table(header, rows)}\n\n{note}"


def _preprocessing(how: Preprocessing | None) -> str:
    if not how:
        return ""
    note = "Resize, order the channels, then compute (pixel / divisor - mean) / std. If folded, stop after dividing."
    return f"{note}\n\n{table(['Setting', 'Value'], plain(how).items())}"
