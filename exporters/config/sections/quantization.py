"""How a model is quantized."""

from dataclasses import dataclass, field

from edgebake.config.fields import choice, number


@dataclass
class Rule:
    module: str = "*"
    op: str = "*"
    precision: str = choice("float32", "int8")


@dataclass
class Quant:
    method: str = choice("mse", "minmax", "percentile", "kl")
    percentile: float = number(99.99, 50, 100)
    io: str = choice("int8", "uint8", "float32")
    granularity: str = choice("channel", "tensor")
    input_scale: float | None = number(None, 1e-12)
    input_zero_point: int = number(0, 0, 255)
    consumer_ranges: bool = True
    rounding: str = choice("adaptive", "nearest")
    equalize: bool | None = None
    refine: bool | None = None
    float_tail: bool | None = None
    allow_float: bool = False
    rules: list[Rule] = field(default_factory=list)
