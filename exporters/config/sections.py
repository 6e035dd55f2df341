"""The sections of a recipe that belong to no one target or source, with their types and defaults."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta

from ..records.contract import Layout, Resize
from ..records.quantization import RangeMethod
from .fields import MISSING, Amount, Count, Natural, Section, Share, absolute, location, locations

Interpolation = StrEnum("Interpolation", "nearest linear bilinear bicubic lanczos")
Exporter = StrEnum("Exporter", "torchscript dynamo")
ConvertMethod = StrEnum("ConvertMethod", "auto direct onnx2tf pinned onnx2tf_strict")  # pinned is direct
Objective = StrEnum("Objective", "size latency")
EvalPart = StrEnum("EvalPart", "all search held_back")
Executor = StrEnum("Executor", "local ray")
StatedTask = StrEnum("StatedTask", "classify semantic signal")
DECODERS = ("yolov5", "yolov8", "yolox")
Parallel = Annotated[int, Meta(ge=1, le=256)]


@dataclass
class ModelSettings(Section):
    """Each source adds its own."""

    kind: str = MISSING
    labels: str | None = location()
    decoder: str | None = location(or_module=True)

    @property
    def has_own_decoder(self) -> bool:
        return self.decoder not in (None, *DECODERS)


@dataclass
class Input:
    """A null leaves the choice to the model's source."""

    size: list[int] | None = None
    channels: Count | None = None
    layout: Layout = Layout.nchw
    resize: Resize | None = None
    interpolation: Interpolation | None = None
    crop_fraction: Annotated[float, Meta(ge=0.01, le=1)] | None = None
    pad_value: Annotated[int, Meta(ge=0, le=255)] | None = None
    bgr: bool | None = None
    divisor: Annotated[float, Meta(ge=1e-6)] | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    fold_normalization: bool = False


@dataclass
class Onnx(Section):
    exporter: Exporter = Exporter.torchscript
    opset: Annotated[int, Meta(ge=11, le=23)] | None = None
    slim: bool = True
    rewrites: list[str] = locations(or_module=True)
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class Convert(Section):
    method: ConvertMethod = ConvertMethod.auto
    skip_rewrites: list[str] = field(default_factory=list)
    replacements: str | None = location()
    python: str | None = location()


@dataclass
class Tflite:
    allow_flex: bool = False
    oldest_runtime: Any = None  # not `str`, which would quietly turn the YAML number 2.10 into "2.1"


@dataclass
class Calibration(Section):
    path: str | None = location()
    function: str | None = location(or_module=True)
    count: Count = 300
    sample_data: bool = False

    @property
    def has_samples(self) -> bool:
        return bool(self.path or self.function or self.sample_data)


@dataclass
class EvalSet(Section):
    path: str | None = location()
    labels: str | None = location()
    count: Count | None = None


@dataclass
class Eval(EvalSet):
    sets: dict[str, EvalSet] = field(default_factory=dict)
    metrics: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.metrics = {name: absolute(f"metrics.{name}", place, True) for name, place in self.metrics.items()}


@dataclass
class Verify:
    count: Count = 32
    noise: bool = False


@dataclass
class Tolerance:
    """What one target has to meet. A null switches that check off."""

    max_error: Amount | None = None
    min_sqnr_db: float | None = None
    min_agreement: Share | None = None


@dataclass
class Gate:
    keep: Share | None = None
    metric: str | None = None
    min: dict[str, float] = field(default_factory=dict)


@dataclass
class Limits:
    """All that one artifact is held to."""

    tolerance: Tolerance
    key: str  # where the recipe keeps that
    gate: Gate = field(default_factory=Gate)
    min_mapped: dict[str, float] = field(default_factory=dict)  # by the section of the recipe that sets it
    is_float: bool = True  # so no single sample may disagree


@dataclass
class Runtime:
    providers: list[str] = field(default_factory=lambda: ["CPUExecutionProvider"])
    session_options: dict[str, Any] = field(default_factory=dict)
    tensorflow_gpu: bool = False


@dataclass
class Report:
    samples: Annotated[int, Meta(ge=0, le=5)] = 4


@dataclass
class Latency:
    runs: Natural = 30
    seconds: Amount = 0.2
    threads: Parallel = 1


@dataclass
class Tune:
    """What `edgebake tune` searches for. Its floor is the recipe's gate."""

    objective: Objective = Objective.size
    max_size: Count | None = None
    max_latency_ms: Amount | None = None
    trials: Annotated[int, Meta(ge=1, le=1000)] = 20
    seconds: Amount | None = None
    methods: list[RangeMethod] = field(default_factory=lambda: list(RangeMethod))
    float_layers: Natural = 32
    margin: Amount = 1.0
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    held_back: Annotated[float, Meta(ge=0.05, le=0.95)] = 0.5
    part: EvalPart = EvalPart.all  # of the evaluation data, that task metrics are taken on


@dataclass
class Release:
    """What a release is called, what it may be published with, and how far it may fall behind its baseline."""

    name: str | None = None
    version: Any = None  # not `str`, which would quietly turn the YAML number 1.10 into "1.1"
    golden: Annotated[int, Meta(ge=0, le=100)] = 3
    allow_not_run: Any = False  # true, or a list of targets
    allow_sample_data: bool = False
    allow_local_paths: bool = False
    max_accuracy_loss: Share = 0.005
    max_db_loss: Amount = 0.5
    max_size_growth: Amount = 0.01
    allow_new_scales: bool = False
    allow_contract_change: bool = False


@dataclass
class Ray:
    address: str | None = None  # without one, a Ray is started on this machine for the build
    shards: Parallel = 4


@dataclass
class Running(Section):
    """Where and how stages run. None of it changes an artifact."""

    out: str = location("dist")
    cache: str | None = location()
    executor: Executor = Executor.local
    workers: Parallel | None = None
    stage_timeout: Annotated[float, Meta(ge=0.1)] = 7200.0
    ray: Ray = field(default_factory=Ray)
