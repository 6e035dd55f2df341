"""How a model is to be quantized, and how it was."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

RangeMethod = StrEnum("RangeMethod", "mse minmax percentile kl")
Granularity = StrEnum("Granularity", "channel tensor")
WeightRounding = StrEnum("WeightRounding", "adaptive nearest")
IoType = StrEnum("IoType", "int8 uint8 float32")
Precision = StrEnum("Precision", "float32 int8 int16")
Kernels = StrEnum("Kernels", "xnnpack gpu micro vela edgetpu")  # what will run an integer file
Cutting = StrEnum("Cutting", "never auto always")  # whether the decoding goes into a float file of its own


@dataclass
class Rule:
    module: str = "*"
    """A pattern for a module's path, or for a node's name where the model has no modules."""
    op: str = "*"
    """A pattern for a TFLite op's type."""
    precision: Precision = Precision.float32
    """float32, int16 or int8."""


@dataclass
class Quant:
    """The recipe's section `quant`."""

    search: bool = True
    """Try the settings below that are null, and keep those that help. false takes none of them."""
    budget: Annotated[float, Meta(gt=0, le=1000)] = 1.0
    """The search's work, as a multiple of the default's."""
    method: RangeMethod | None = None
    """How ranges are chosen: mse, minmax, percentile or kl. Without a search, null is mse."""
    percentile: Annotated[float, Meta(ge=50, le=100)] = 99.99
    """For method=percentile."""
    io: IoType = IoType.int8
    """The type of the file's inputs and outputs: int8, uint8 or float32."""
    granularity: Granularity = Granularity.channel
    """A weight scale for each channel, or for each tensor."""
    input_scale: Annotated[float, Meta(ge=1e-12)] | None = None
    """Fixes the first input's scale."""
    input_zero_point: Annotated[int, Meta(ge=0, le=255)] = 0
    """Its zero point then, counted from 0."""
    consumer_ranges: bool = True
    """Leave out of a range what the next op cannot tell apart."""
    rounding: WeightRounding = WeightRounding.adaptive
    """How weights are rounded: adaptive or nearest."""
    equalize: bool | None = None
    """Even out the channels' ranges."""
    correct_bias: bool | None = None
    """Put each layer's mean result back where the float model has it."""
    double_channels: bool | None = None
    """Write a few early channels twice, which gives them a ninth bit for some more work."""
    refine: bool | None = None
    """Nudge the first tensors' scales."""
    mixed: bool = False
    """Keep in float the few ops that gain most for their cost."""
    float_tail: bool | None = None
    """Keep what follows the last trained layers in float, inside the file."""
    allow_float: bool = False
    """Keep ops that have no integer kernel in float, where the build would otherwise stop."""
    rules: list[Rule] = field(default_factory=list)
    """[{module:…,op:…,precision:…}]: the last rule that matches an op decides."""


class Attempt(Struct):
    """One thing that the search tried."""

    name: str
    sqnr_db: float  # at the outputs, on the calibration samples that were held aside
    kept: bool


class Step(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One use of a transform."""

    transform: str
    setting: str | float | None = None
    tensors: tuple[str, ...] = ()  # by name, so that it also fits the same model with other weights

    def __str__(self) -> str:
        details = [] if self.setting is None else [str(self.setting)]
        details += [f"{len(self.tensors)} tensors"] if self.tensors else []
        return f"{self.transform} ({', '.join(details)})" if details else self.transform


class Plan(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The search's choices. Applying them needs no search, and gives the same file."""

    front: list[str] = []  # the last tensors that the float front computes
    tail: list[str] = []  # the first ones of the float tail
    steps: list[Step] = []


class Quantization(Struct, omit_defaults=True):
    method: RangeMethod
    granularity: Granularity
    rounding: WeightRounding
    refine: bool
    float_tail: bool
    rules: list[Rule]
    equalize: bool = False
    correct_bias: bool = False
    doubled_tensors: int = 0
    mixed: list[str] = []  # what got more than 8 bits
    cut: str | None = None  # why the file has a front or a tail
    attempts: list[Attempt] = []
    plan: Plan | None = None


class Adaptation(Struct):
    """What has been decided about a model before its ranges are. An op is named by the id of its first result."""

    plan: Plan
    front: list[int]
    tail: list[int]
    in_float: list[int]
    cut: str | None
    attempts: list[Attempt]
    budget_left: float


class LayerNoise(Struct):
    module: str
    sqnr_db: float


class LayerCost(Struct):
    """The error at the model's outputs when only this layer is quantized."""

    module: str
    sqnr_db: float
    hurts: str
    rules: list[dict[str, str]]  # they keep it in float, as a user would type them
    share: float = 0.0  # of the error of all layers
    # The ops that the rules take from integers to float, each with its share of the model's multiply-adds.
    work: dict[str, float] = {}


class Sensitivity(Struct):
    samples: int
    layers: list[LayerCost]  # the worst first
    flags: list[dict[str, str]]
