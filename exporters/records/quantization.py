"""How a model is to be quantized, and how it was."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, convert

RangeMethod = StrEnum("RangeMethod", "mse minmax percentile kl")
Granularity = StrEnum("Granularity", "channel tensor")
WeightRounding = StrEnum("WeightRounding", "adaptive nearest")
IoType = StrEnum("IoType", "int8 uint8 float32")
Precision = StrEnum("Precision", "float32 int8 int16")
Kernels = StrEnum("Kernels", "xnnpack gpu micro vela edgetpu")  # what will run an integer file
Cutting = StrEnum("Cutting", "never auto always")  # whether the decoding goes into a float file of its own
LARGEST_BUDGET = 1000
_Scale = Annotated[float, Meta(ge=1e-12, le=1e12)]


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
    budget: Annotated[float, Meta(gt=0, le=LARGEST_BUDGET)] = 1.0
    """The search's work, as a multiple of the default's."""
    plan: str | None = field(default=None, metadata={"path": True, "or_module": False})
    """The plan of an earlier build. Its steps are taken, and nothing is searched."""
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
    output_scale: Any = None  # OmegaConf has no type for a number or a map
    """Fixes the outputs' scale: a number, or a map by output name."""
    output_zero_point: Any = None
    """Fixes their zero point in the same way, as the file has it: from -128 for int8, and from 0 for uint8."""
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

    def __post_init__(self) -> None:
        if self.plan == "":
            raise ValueError("plan is empty. Give it a path")
        self.plan = self.plan and str(Path(self.plan).expanduser().absolute())
        self.output_scale, self.output_zero_point = (  # ONNX's outputs are often named by a number
            {str(name): number for name, number in given.items()} or None if isinstance(given, dict) else given
            for given in (self.output_scale, self.output_zero_point)
        )

    @property
    def pins_outputs(self) -> bool:
        return self.output_scale is not None or self.output_zero_point is not None

    @property
    def pinned_scales(self) -> float | dict[str, float] | None:
        """`output_scale`. Raises ValidationError if that is not a positive number or a map of those."""
        return convert(self.output_scale, _Scale | dict[str, _Scale] | None)

    @property
    def pinned_zero_points(self) -> int | dict[str, int] | None:
        """`output_zero_point`. Raises ValidationError if that is not a whole number or a map of those."""
        return convert(self.output_zero_point, int | dict[str, int] | None)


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
    settings: dict[str, Any] = {}  # the keys of `quant` that did not have their defaults
    kernels: Kernels = Kernels.xnnpack


class PinningCost(Struct):
    """The SQNR at the outputs, on calibration samples."""

    sqnr_db: float
    unpinned_sqnr_db: float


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
    pinning: PinningCost | None = None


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
    """The error that this layer's rounding causes at the model's outputs."""

    module: str
    sqnr_db: float
    hurts: str  # the worst part of the outputs that depend on it
    rules: list[dict[str, str]]  # they keep it in float, as a user would type them
    share: float = 0.0  # of the error of all layers
    # The ops that the rules take from integers to float, each with its share of the model's multiply-adds.
    work: dict[str, float] = {}


class Sensitivity(Struct):
    samples: int
    layers: list[LayerCost]  # the worst first
    flags: list[dict[str, str]]


class MeasuredRemedy(Struct):
    """What a build with these overrides gave on the evaluation samples."""

    reason: str
    overrides: list[str]
    is_integer: bool  # it brings no float op into the file
    layers: list[str]  # that it takes to float
    sqnr_db: float  # of the worst part of the outputs
    gain_db: float
    helps: bool
    status: str
    size: int
