"""How a model is to be quantized, and how it was."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

RangeMethod = StrEnum("RangeMethod", "mse minmax percentile kl")
Granularity = StrEnum("Granularity", "channel tensor")
WeightRounding = StrEnum("WeightRounding", "adaptive nearest")
IoType = StrEnum("IoType", "int8 uint8 float32")
Precision = StrEnum("Precision", "float32 int8")


@dataclass
class Rule:
    module: str = "*"
    op: str = "*"
    precision: Precision = Precision.float32


@dataclass
class Quant:
    """The recipe's section `quant`."""

    method: RangeMethod = RangeMethod.mse
    percentile: Annotated[float, Meta(ge=50, le=100)] = 99.99
    io: IoType = IoType.int8
    granularity: Granularity = Granularity.channel
    input_scale: Annotated[float, Meta(ge=1e-12)] | None = None
    input_zero_point: Annotated[int, Meta(ge=0, le=255)] = 0
    consumer_ranges: bool = True
    rounding: WeightRounding = WeightRounding.adaptive
    equalize: bool | None = None
    refine: bool | None = None
    float_tail: bool | None = None
    allow_float: bool = False
    rules: list[Rule] = field(default_factory=list)


class Quantization(Struct):
    method: RangeMethod
    granularity: Granularity
    rounding: WeightRounding
    refine: bool
    float_tail: bool
    rules: list[Rule]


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
