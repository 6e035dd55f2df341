"""The Python side of `edgebake verify`."""

import os
from pathlib import Path

from ...records.errors import InputError
from ...records.verdict import VerdictStatus
from .checks import Check, Findings, judged
from .integrity import opened, releases_in
from .replay import replay_all


def verify(path: str | os.PathLike[str], *, strict: bool = False) -> Findings:
    """Checks a bundle, its archive, a folder of those, or an output folder.

    With `strict`, an artifact that cannot run here, or that its build never compared, fails.
    """
    if releases := releases_in(Path(path).expanduser()):
        return Findings([check for release in releases for check in _one_of_many(release, strict)])
    subject = Path(path).absolute().name
    with opened(Path(path).expanduser()) as found:
        checks = [judged(subject, "digests", found.problems, f"{found.file_count} files match.")]
        if not (manifest := found.manifest):  # a file that is not the released one is not run
            return Findings(checks)
        faults = [f"{target} was not built." for target in manifest.not_built]
        for target, artifact in manifest.artifacts.items():
            if artifact.verification.has_failed:
                faults.append(f"{target} failed its gate: {artifact.verification.reason}")
        if faults or not manifest.artifacts:
            checks.append(judged(subject, "build", faults or ["It holds no artifact."]))
        verdicts = {label: artifact.verification for label, artifact in manifest.each_artifact()}
        for label, (status, message) in replay_all(found.folder, manifest).items():
            if status == "passed" and verdicts[label].status == VerdictStatus.not_run:
                status, message = "not_run", f"It runs, but its build never compared it. {verdicts[label].reason}"
            checks.append(Check(subject, label, "failed" if strict and status == "not_run" else status, message))
    return Findings(checks)


def _one_of_many(path: Path, strict: bool) -> list[Check]:
    try:
        return verify(path, strict=strict).checks
    except InputError as error:
        return [Check(path.name, "digests", "invalid", str(error))]
