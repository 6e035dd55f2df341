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
# The calibration samples that another stage observes: those that weights are rounded on, or the held-out ones too.
Observed = StrEnum("Observed", "none first searched")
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
    """Try methods that make an INT8 file more accurate, and keep those that help on the calibration samples. The search
    decides each quant key that you leave unset. false skips it, which is faster."""
    budget: Annotated[float, Meta(gt=0, le=LARGEST_BUDGET)] = 1.0
    """How much work the search may do, as a multiple of the default amount. More takes longer, and can give a more
    accurate file."""
    plan: str | None = field(default=None, metadata={"path": True, "or_module": False})
    """The model_int8.plan.yaml of an earlier build. Its choices are applied again, and no search runs."""
    method: RangeMethod | None = None
    """How each activation's range is chosen from the calibration samples: by the least squared error (mse), the
    extremes (minmax), a percentile, or the KL divergence (kl). By default the search decides, and without a search it
    is mse."""
    percentile: Annotated[float, Meta(ge=50, le=100)] = 99.99
    """With quant.method=percentile, the percentage of an activation's values that its range covers."""
    io: IoType = IoType.int8
    """The data type of an INT8 file's inputs and outputs."""
    granularity: Granularity = Granularity.channel
    """Whether a layer's weights get one scale for each output channel, which is more accurate, or one for the whole
    tensor, which some hardware needs."""
    input_scale: Annotated[float, Meta(ge=1e-12)] | None = None
    """A fixed quantization scale for the first input, for firmware that has one written into it. By default,
    calibration chooses it."""
    input_zero_point: Annotated[int, Meta(ge=0, le=255)] = 0
    """With quant.input_scale, the first input's zero point. Give it as for uint8: an int8 file stores this number minus
    128."""
    output_scale: Any = None  # OmegaConf has no type for a number or a map
    """A fixed quantization scale for the outputs: one number for all, or a mapping by name, such as
    {scores:0.00390625}. By default, calibration chooses them."""
    output_zero_point: Any = None
    """A fixed zero point for the outputs: one number for all, or a mapping by name. Give it as the file stores it, from
    -128 to 127 for int8, and from 0 to 255 for uint8."""
    consumer_ranges: bool = True
    """End an activation's range where the next op saturates, such as at -3 before a hard-swish. That leaves finer steps
    for the values that matter."""
    rounding: WeightRounding = WeightRounding.adaptive
    """How weights are rounded to integers. adaptive lets other weights make up for each one's rounding error, as GPTQ
    does. nearest is faster and less accurate."""
    equalize: bool | None = None
    """Rescale channels so that their ranges are alike, and undo that in the next layer's weights (equalization). By
    default, the search decides."""
    correct_bias: bool | None = None
    """Refit each layer's bias and weights to make up for the quantization error in its inputs (bias correction). By
    default, the search decides."""
    double_channels: bool | None = None
    """Compute the most sensitive channels more than once, so that the copies round differently. That gives them more
    precision, at some cost in speed and size. By default, the search decides."""
    refine: bool | None = None
    """Try slightly different scales for the activations that cause the most error, and keep the best. By default, the
    search decides."""
    mixed: bool = False
    """Keep the few ops that lose most in 8 bits in float32 (mixed precision). The file is more accurate, but is no
    longer all-integer."""
    float_tail: bool | None = None
    """Keep the ops after the last trained layers, such as a detector's box decoding, in float32 inside the INT8
    file."""
    allow_float: bool = False
    """Keep ops that have no integer kernel in float32. Without it, such an op can stop the build."""
    rules: list[Rule] = field(default_factory=list)
    """Rules that set the precision of chosen ops, as in [{op:ADD,precision:float32},{module:head,precision:int16}].
    module and op are glob patterns for PyTorch module names and TFLite op types. precision is float32 (the default),
    int16 or int8. The last rule that matches an op decides."""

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
    is_bound_by_products: bool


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
