"""What was measured on an artifact, and the verdict on it."""

from collections.abc import Iterable
from enum import StrEnum, auto

from msgspec import Struct

VerdictStatus = StrEnum("VerdictStatus", "passed failed not_run unverified")
CheckResult = StrEnum("CheckResult", "passed failed skipped")
AGREEMENT = "agreement_"  # starts the name of a metric that takes the original's predictions as the truth
MOST_ROUNDING = 2e-3  # of an output's range. A float file that is further off has to match the noise floor
# Each task's metrics, the one that sums it up best first.
METRICS = {
    "classify": ("top1", "top5"),
    "detect": ("box_ap",),
    "pose": ("keypoint_ap", "box_ap"),
    "segment": ("mask_ap", "box_ap"),
    "obb": ("box_ap",),
    "semantic": ("miou",),
    "signal": ("sdr_db",),
    "regress": ("r2", "mae", "rmse"),
    "embed": ("cosine", "recall_at_1"),
}
F1 = "f1"  # of a classifier whose sigmoids decide on each class by itself
LATENCY = "latency_ms"  # no task's metric, but `gate.max` takes it
LATENCY_GATE = f"gate.max.{LATENCY}"
SIMULATOR = "simulator"  # a runtime that only imitates a device gives its name under this key of its description
ON_BOARD = "@board"  # ends the name of a check on the board, among the checks of this machine
FEWEST_IN_CLASS = 10  # samples. With fewer, even the loss of all of them is within chance among a dozen classes
MORE_SAMPLES = "More evaluation samples (eval.path) would settle it."  # ends the reason of an undecided check
ERRORS = ("mae", "rmse")  # of these metrics, lower is better. They are in the outputs' own unit


def is_own_metric(name: str) -> bool:
    """Whether it is one of the user's `eval.metrics`."""
    return not name.startswith(AGREEMENT) and not any(name in names for names in (*METRICS.values(), [F1]))


def is_error(name: str) -> bool:
    return name.removeprefix(AGREEMENT) in ERRORS


class Deviation(Struct, omit_defaults=True):
    """Of an output, which has `groups`, or of one of those. `kind` is as a group's."""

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


class Measure(StrEnum):
    channel_error = auto()  # the largest error in a channel, as a share of that channel's range
    sample_error = auto()  # the same, on every sample
    sample_sqnr = auto()  # of the worst of all samples, in dB
    excerpts = auto()  # the SQNR over the samples whose outputs were too large to keep whole
    dead = auto()  # how many channels are constant, and vary in the original
    # In dB, how far the error lies below what varies from sample to sample:
    variation = auto()
    one_of_many = auto()  # in the worst of many like channels
    background = auto()  # in a table of which only the rows that fire are used
    objects = auto()  # in those rows
    quantity = auto()  # in values that are used as they are, such as coordinates or a depth
    picture = auto()
    # The same two, in an output whose role is not known:
    perhaps_quantity = auto()
    perhaps_picture = auto()  # it resembles the input
    # The share that both have in common:
    scores = auto()  # of the scores, where either fires
    one_score = auto()  # in the worst of a few channels
    one_of_many_scores = auto()
    sequence = auto()  # of the symbols that are read
    boxes = auto()  # as the AP that the boxes alone would have
    classes = auto()  # of class numbers
    perhaps_classes = auto()


class Finding(Struct):
    """One figure about some of an output's channels."""

    measure: Measure
    output: str
    detail: str  # which of its channels, or which sample
    value: float
    margin: float = 0.0  # by how much chance may have moved it, where it is a count of few cases

    @property
    def where(self) -> str:
        return f"{self.output} ({self.detail})" if self.detail else self.output


class Drift(Struct):
    """One output of a model with state, over the first and the last fifth of each sequence."""

    output: str
    steps: int  # of the longest
    start_error: float  # the mean absolute one
    end_error: float
    start_sqnr_db: float
    end_sqnr_db: float


class Bias(Struct):
    """The systematic part of an output's error. Noise averages out of it, so it shows faults below the noise floor."""

    gain: float  # the error's slope against the original's values
    offset: float  # the RMS, over the output's elements, of each one's mean error


class Measurements(Struct):
    runtime: dict[str, str]
    problems: list[str]
    outputs: list[Deviation]
    findings: list[Finding] = []
    not_run: str | None = None  # why
    drift: list[Drift] = []
    responds: bool = True  # the original's outputs differ from sample to sample
    fires: bool = True  # the original finds enough in the samples, if it gives scores
    with_objectness: list[str] = []  # outputs whose class scores mean nothing where no object is
    biases: dict[str, Bias] = {}  # by output
    is_refused: bool = False  # it was not run, and that is a fault


class Timing(Struct):
    """Of the runs that were measured. Other stages ran meanwhile, so only the fastest says much."""

    fastest_ms: float
    runs: int
    threads: int | None  # None where the runtime chooses


class RunTimes(Struct):
    """Of runs that had the machine to themselves. Both are None for a file that cannot run here."""

    median_ms: float | None
    range_ms: list[float] | None  # in which eight of ten runs lay
    memory_bytes: int | None = None
    is_on_board: bool = False


# The largest error is often that of one near tie, and varies fourfold from run to run. A file is one more such run.
JITTERED_RUNS, JITTERED_REACH = 6, 3
JITTER_STEPS = 3  # in last bits: as far as folding a batch norm, or another library's exponential, moves a value


class Rounding(Struct):
    """How far the original lies from itself when it rounds in other ways."""

    runs: list[Measurements]
    reach: float  # a sound file may lie this many times as far from it as the farthest of them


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


class ClassResult(Struct):
    """One class's recall, AP or IoU."""

    number: int
    name: str
    metric: str
    reference: float
    value: float
    support: int
    kept: float | None  # None where the original scores 0
    kept_interval: list[float] | None  # it allows for the number of classes. None with too few samples


class Draws(Struct):
    """A metric on sets that were redrawn from the samples. Files that saw the same samples have the same sets."""

    samples: str  # a digest of their names
    values: list[float | None]
    scores: list[float]  # of each sample


class Defect(Struct):
    name: str
    problem: str


class ClassValues(Struct):
    """A file's recall, AP or IoU for each class, against labels. `diff` falls back on these without the data."""

    metric: str
    numbers: list[int]
    values: list[float]
    supports: list[int]


class Scores(Struct, omit_defaults=True):
    task: str
    samples: int
    metrics: dict[str, Metric]
    defects: list[Defect]
    warnings: list[str]
    classes: list[ClassResult] = []  # only for `gate.keep_each`
    class_values: ClassValues | None = None


class SetResult(Struct, omit_defaults=True):
    runtime: dict[str, str]
    outputs: list[Deviation]
    metrics: dict[str, Metric]
    samples: int
    origin: str
    calibration_overlap: int
    drift: list[Drift] = []
    classes: list[ClassResult] = []
    class_values: ClassValues | None = None


class DoubtCause(StrEnum):
    undecided = auto()  # a check could fall on either side of its limit
    samples = auto()  # there are none, too few, or they are all alike
    sample_photos = auto()  # they are the photos that come with edgebake
    unknown = auto()  # it depends on a fact that is neither known nor stated, such as what an output is for
    random_weights = auto()


class Doubt(Struct):
    """A reason why an artifact that failed no check has not passed either."""

    cause: DoubtCause
    text: str  # says what would settle it


_CEILINGS = (
    *("max_error", "channel_error", "every_sample_error", "dead_channels", "shared_scale"),
    *("arena", "flash", "tflite_micro"),
)


class VerdictCheck(Struct):
    name: str
    status: CheckResult
    value: float | None = None
    limit: float | None = None
    reason: str | None = None  # always given where it failed or was skipped
    doubt: DoubtCause | None = None  # of one that was skipped since it could not be decided
    metric: str | None = None  # the task metric that it is about
    interval: list[float] | None = None  # of the value, as it was held to the limit

    @property
    def kind(self) -> str:
        """Its name, without the evaluation set."""
        return self.name.removesuffix(":rest").partition("@")[0]

    @property
    def is_on_board(self) -> bool:
        return self.name.removesuffix(":rest").endswith(ON_BOARD)

    @property
    def is_ceiling(self) -> bool:
        """Whether the limit is the most that the value may be. Otherwise it is the least."""
        if self.kind in _CEILINGS or self.kind.startswith("gate.max."):
            return True
        if self.value is None or self.limit is None or self.status == CheckResult.skipped:
            return False
        # A plugin's check shows it by the side of the limit on which it passed or failed.
        return self.value > self.limit if self.status == CheckResult.failed else self.value < self.limit


class Verdict(Struct, kw_only=True, omit_defaults=True):
    status: VerdictStatus
    reason: str | None
    failures: list[str]
    warnings: list[str]
    checks: list[VerdictCheck] = []  # edgebake 0.1.0 wrote none
    doubts: list[Doubt] = []  # a file that was not run has those of its CPU twin
    # The first set's result stands here again, if it was compared.
    runtime: dict[str, str] | None = None
    outputs: list[Deviation] = []
    metrics: dict[str, Metric] = {}
    samples: int | None = None
    origin: str | None = None
    calibration_overlap: int | None = None
    drift: list[Drift] = []
    classes: list[ClassResult] = []
    sets: dict[str, SetResult]
    diverged_at: str | None = None
    device: "DeviceVerdict | None" = None  # with `device.python`. The status and the failures above include its own

    @property
    def has_failed(self) -> bool:
        return self.status == VerdictStatus.failed

    @property
    def simulator(self) -> str | None:
        """The name of the simulator that gave its figures, if one did."""
        return (self.runtime or {}).get(SIMULATOR)

    @property
    def skipped(self) -> list[VerdictCheck]:
        """The checks that do not apply. Those that could not be decided are among the doubts."""
        return [check for check in self.checks if check.status == CheckResult.skipped and not check.doubt]


class DeviceVerdict(Verdict, kw_only=True):
    """The same checks on the same samples, with the outputs that the user's board gave."""

    name: str  # of the kind of board
    threads: int
    latency_ms: float | None
    latency_range_ms: list[float] | None
    memory_bytes: int | None  # by which loading and running the file enlarged the process
