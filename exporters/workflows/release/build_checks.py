"""Turns the results of builds into checks."""

from collections.abc import Mapping

from ...config.sections import Release
from ...records.manifest import Status
from ..building import BuildResult
from ..report.decision import decide
from .checks import Check, CheckStatus, Findings
from .permissions import verdict_check, verdict_gate


def of_builds(results: Mapping[str, BuildResult], settings: Mapping[str, Release] | None = None) -> Findings:
    """Returns the checks of builds, by name. With their `settings`, what a release does not permit fails."""
    findings = Findings([])
    for name, result in results.items():
        if result.status in (Status.error, Status.invalid):
            status: CheckStatus = "error" if result.status == Status.error else "invalid"
            findings.checks.append(Check(name, "build", status, " ".join(result.errors)))
        findings.warnings.extend(f"{name}: {message}" for message in result.warnings)
        if not (manifest := result.record):
            continue
        findings.decisions[name] = decide(manifest).sentence
        for target, artifact in manifest.artifacts.items():
            own = verdict_gate(name, target, artifact, settings[name]) if settings else None
            findings.checks.append(own or verdict_check(name, target, artifact))
        if manifest.baseline:
            findings.baselines[name] = manifest.baseline
            findings.checks.extend(Check(name, c.name, c.status, c.message) for c in manifest.baseline.checks)
    return findings
