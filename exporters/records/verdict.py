"""What was measured on an artifact, and the verdict on it."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

VerdictStatus = StrEnum("VerdictStatus", "passed failed not_run")
AGREEMENT = "agreement_"  # starts the name of a metric that takes the original's predictions as the truth


class Deviation(Struct, omit_defaults=True):
    """Of an output, which has `groups`, or of one of those, which has a `kind`."""

    name: str
    values: int
    range: float  # of the original's values, with zero included
    max_error: float
    mean_error: float
    relative_error: float
    cosine: float
    sqnr_db: float
    kind: str | None = None
    groups: "list[Deviation] | None" = None


def judged_parts(outputs: Iterable[Deviation]) -> list[Deviation]:
    """Each channel group, or the whole of an output that has none."""
    return [part for output in outputs for part in output.groups or [output]]


class Measurements(Struct):
    runtime: dict[str, str]
    problems: list[str]
    outputs: list[Deviation]
    not_run: str | None = None  # why


class WorstSample(Struct):
    name: str
    value: float
    reference: float


class Metric(Struct):
    value: float | None
    interval: list[float] | None
    reference: float | None
    kept: float | None
    kept_interval: list[float] | None
    support: int
    reason: str | None  # why it has no value
    worst: list[WorstSample]


class Defect(Struct):
    name: str
    problem: str


class Scores(Struct):
    task: str
    samples: int
    metrics: dict[str, Metric]
    defects: list[Defect]
    warnings: list[str]


class SetResult(Struct):
    runtime: dict[str, str]
    outputs: list[Deviation]
    metrics: dict[str, Metric]
    samples: int
    origin: str
    calibration_overlap: int


class Verdict(Struct, kw_only=True, omit_defaults=True):
    status: VerdictStatus
    reason: str | None
    failures: list[str]
    warnings: list[str]
    # The first set's result stands here again, if it was compared.
    runtime: dict[str, str] | None = None
    outputs: list[Deviation] = []
    metrics: dict[str, Metric] = {}
    samples: int | None = None
    origin: str | None = None
    calibration_overlap: int | None = None
    sets: dict[str, SetResult]
    diverged_at: str | None = None

    @property
    def has_failed(self) -> bool:
        return self.status == VerdictStatus.failed
