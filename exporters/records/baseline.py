"""How a build compares with its baseline, as a manifest and `edgebake diff --json` give it."""

from enum import StrEnum, auto
from typing import Literal

from msgspec import Struct

CheckStatus = Literal["passed", "unverified", "not_run", "failed", "error", "invalid"]


class Outcome(StrEnum):
    passed = auto()  # the measured loss is within the limit
    undecided = auto()  # it is beyond the limit, and chance could explain it
    failed = auto()  # it is beyond the limit and beyond chance


class Difference(Struct, kw_only=True, omit_defaults=True):
    """One metric of the baseline's artifact and of the new one."""

    old: float
    new: float
    interval: list[float] | None  # of new - old: 95%, or for classes 95% for all of them together
    support: int  # the samples or objects behind it
    limit: float | None = None  # the loss that is allowed, in the metric's unit. None where it is not gated
    outcome: Outcome | None = None  # likewise
    lost: int | None = None  # the samples that went worse. None for stored figures
    gained: int | None = None
    # The largest changes first. A manifest has a few, by their position, and a bundle has none.
    lost_samples: list[str] = []
    gained_samples: list[str] = []

    @property
    def change(self) -> float:
        return self.new - self.old


class ClassDifference(Difference, kw_only=True):
    number: int
    name: str


class Method(StrEnum):
    paired = auto()  # both artifacts ran on the same samples
    stored = auto()  # these are the figures of the two builds, which were evaluated on the same data
    unrelated = auto()  # these are the figures of the two builds, on data that may differ. Nothing is gated
    none = auto()


class SetComparison(Struct, kw_only=True, omit_defaults=True):
    """Two artifacts on one evaluation set."""

    method: Method
    samples: int = 0
    metrics: dict[str, Difference] = {}  # the main one first
    class_metric: str | None = None  # "recall", "box_ap", "iou" and so on, prefixed agreement_ without labels
    classes: list[ClassDifference] = []  # those that failed first, those with too few samples last, and by loss
    likeness: dict[str, float] = {}  # without labels: agreement metrics that take the baseline's answers as the truth
    notes: list[str] = []


class ArtifactComparison(Struct, kw_only=True, omit_defaults=True):
    old_sha256: str
    new_sha256: str
    old_size: int
    new_size: int
    by_twin: bool = False  # the baseline's CPU twin stood in for it
    old_ms: float | None = None  # only `diff` times them, so that builds stay reproducible
    new_ms: float | None = None
    sets: dict[str, SetComparison] = {}


ChangeKind = StrEnum("ChangeKind", "weights data recipe tools interface")


class BuildChange(Struct, omit_defaults=True):
    """One thing that differs between the two builds."""

    kind: ChangeKind
    subject: str  # a key of the recipe, a tool, a target, or a kind of data
    text: str  # a whole sentence
    loosens: bool = False  # it makes a limit easier to meet


class BaselineCheck(Struct):
    name: str  # "TARGET contract", "TARGET size", "TARGET accuracy" or "TARGET classes"
    status: CheckStatus
    message: str


class BaselineComparison(Struct, kw_only=True, omit_defaults=True):
    """A build against its baseline. An output folder that served as one has no name and no version."""

    name: str | None
    version: str | None
    commit: str | None = None
    sha256: str  # of the baseline's manifest
    changes: list[BuildChange]
    artifacts: dict[str, ArtifactComparison]  # the targets that both have
    checks: list[BaselineCheck]
    notes: list[str] = []

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}" if self.name else "an earlier build"

    @property
    def refusals(self) -> list[BaselineCheck]:
        return [check for check in self.checks if check.status == "failed"]

    @property
    def doubts(self) -> list[BaselineCheck]:
        """The checks that could not be decided. They refuse nothing."""
        return [check for check in self.checks if check.status in ("unverified", "not_run")]
