"""What `build`, `release`, `verify` and `diff` found, as a list of checks."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...records.baseline import BaselineComparison
from ...records.baseline import CheckStatus as CheckStatus
from ...records.files import plain

# The worst first, each with the exit status that it gives.
_EXIT_STATUSES = {"invalid": 2, "error": 1, "failed": 3}


@dataclass(frozen=True)
class Check:
    subject: str  # a release, or the path that was verified
    name: str
    status: CheckStatus
    message: str = ""

    @property
    def blocks(self) -> bool:
        return self.status in _EXIT_STATUSES


@dataclass(frozen=True)
class Bundle:
    folder: Path
    archive: Path
    sha256: str  # of the archive


@dataclass(frozen=True)
class Findings:
    checks: list[Check]
    bundles: list[Bundle] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    baselines: dict[str, BaselineComparison] = field(default_factory=dict)  # by the subject of its checks
    decisions: dict[str, str] = field(default_factory=dict)  # likewise: whether to ship, in a sentence

    @property
    def status(self) -> str:
        found = {check.status for check in self.checks}
        return next((s for s in _EXIT_STATUSES if s in found), "unverified" if found - {"passed"} else "passed")

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUSES.get(self.status, 0)

    @property
    def ok(self) -> bool:
        return self.exit_status == 0

    @property
    def errors(self) -> list[str]:
        return [f"{check.subject}: {check.name}: {check.message}" for check in self.checks if check.blocks]

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "checks": [asdict(check) for check in self.checks],
            "bundles": [{key: str(value) for key, value in vars(bundle).items()} for bundle in self.bundles],
            "baselines": plain(self.baselines),
            "errors": self.errors,
            "warnings": self.warnings,
        }


def judged(subject: str, name: str, problems: list[str], otherwise: str = "") -> Check:
    return Check(subject, name, "failed" if problems else "passed", " ".join(problems) or otherwise)
