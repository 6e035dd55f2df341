"""The Python side of `edgebake verify`."""

import os
from dataclasses import replace
from pathlib import Path

from ...records.errors import InputError
from ...records.verdict import Verdict, VerdictStatus
from .checks import Check, Findings, judged
from .integrity import opened, releases_in
from .replay import replay_all


def verify(path: str | os.PathLike[str], *, strict: bool = False) -> Findings:
    """Checks a bundle, its archive, a folder of those, or an output folder.

    With `strict`, an artifact that cannot run here, or that its build did not pass, fails. If none can run here,
    that fails in any case.
    """
    if releases := releases_in(Path(path).expanduser()):
        return Findings([check for release in releases for check in _one_of_many(release, strict)])
    subject = Path(path).absolute().name
    with opened(Path(path).expanduser()) as found:
        matching = "1 file matches." if found.file_count == 1 else f"{found.file_count} files match."
        checks = [judged(subject, "digests", found.problems, matching)]
        if not (manifest := found.manifest):  # a file that is not the released one is not run
            return Findings(checks)
        faults = [f"{target} was not built." for target in manifest.not_built]
        for target, artifact in manifest.artifacts.items():
            if artifact.verification.has_failed:
                faults.append(f"{target} failed its checks when it was built: {artifact.verification.reason}")
        faults += [f"{c.name}: {c.message}" for c in (manifest.baseline.refusals if manifest.baseline else ())]
        if faults or not manifest.artifacts:
            checks.append(judged(subject, "build", faults or ["It holds no artifact."]))
        results = replay_all(found.folder, manifest)
        for label, artifact in manifest.each_artifact():
            check = _with_verdict(Check(subject, label, *results[label]), artifact.verification)
            checks.append(replace(check, status="failed") if strict and check.status != "passed" else check)
        if results and all(status == "not_run" for status, _ in results.values()):
            reasons = " ".join(dict.fromkeys(message for _, message in results.values()))
            checks.append(Check(subject, "replay", "failed", f"No artifact could be run here. {reasons}"))
    return Findings(checks)


def _with_verdict(replayed: Check, verdict: Verdict) -> Check:
    """Adds what the build left open. A replay shows that a file runs as it did, and not that it was right then."""
    check = replayed
    if check.status == "passed" and verdict.status == VerdictStatus.not_run:
        check = replace(
            check,
            status="not_run",
            message=f"It runs, but its build never compared it with the original. {verdict.reason}",
        )
    if not verdict.doubts:
        return check
    message = f"{check.message} Its build left it unverified. {' '.join(doubt.text for doubt in verdict.doubts)}"
    return replace(check, status="unverified" if check.status == "passed" else check.status, message=message)


def _one_of_many(path: Path, strict: bool) -> list[Check]:
    try:
        return verify(path, strict=strict).checks
    except InputError as error:
        return [Check(path.name, "digests", "invalid", str(error))]
