"""Ops that compute each element of the result from the elements at the same place."""

import math
from typing import ClassVar

from ..dims import Shape, broadcast, is_same_shape
from ..op import Activation, Channels, Op, Operand, Tie
from ..values import DType, Range


class Elementwise(Op):
    """An op whose operands broadcast against each other, as in NumPy."""

    def result_shape(self) -> Shape:
        return broadcast(*(value.dims for value in self.inputs))


class Clip(Elementwise):
    """A function that clamps x to its `bounds`."""

    bounds: ClassVar[Range]


class Relu(Clip, name="RELU", uint8=2, int8=2, int16=3):
    """max(x, 0)"""

    bounds, channels = (0, math.inf), Channels.keeps


class Relu6(Clip, name="RELU6", int8=2, int16=3):
    """x, clamped to [0, 6]. It keeps a channel's factor as long as that takes no value past 6."""

    bounds, channels = (0, 6), Channels.keeps


class ReluN1To1(Clip, name="RELU_N1_TO_1", int8=1):
    """x, clamped to [-1, 1]."""

    bounds = -1, 1


class Relu0To1(Clip, name="RELU_0_TO_1", int8=1):
    """x, clamped to [0, 1]."""

    bounds = 0, 1


# The fused activations that only clamp, each with the op that does the same.
CLIPS: dict[Activation, type[Clip]] = {
    Activation.relu: Relu,
    Activation.relu6: Relu6,
    Activation.relu_n1_to_1: ReluN1To1,
}


class LeakyRelu(Elementwise, name="LEAKY_RELU", int8=1, int16=2):
    """x where it is positive, and alpha * x elsewhere."""

    alpha: float = 0.0
    channels = Channels.keeps


class Abs(Elementwise, name="ABS", uint8=2, int8=2, int16=3, int32=5):
    """|x|"""

    channels = Channels.keeps


class Gelu(Elementwise, name="GELU", uint8=2, int8=2):
    """x times the normal distribution function of x, or its approximation by tanh."""

    approximate: bool = False


class Logistic(Elementwise, name="LOGISTIC", int8=2, int16=3):
    """The sigmoid, 1 / (1 + exp(-x))."""

    result_range = 0, 255 / 256


class Tanh(Elementwise, name="TANH", int8=2, int16=3):
    """The hyperbolic tangent."""

    result_range = -1, 127 / 128


class HardSwish(Elementwise, name="HARD_SWISH", int8=1):
    """x * relu6(x + 3) / 6"""


class Elu(Elementwise, name="ELU", int8=1):
    """x where it is positive, and exp(x) - 1 elsewhere."""


class Exp(Elementwise, name="EXP", int8=2, int16=2):
    """e to the power of x."""


class Log(Elementwise, name="LOG", int8=2, int16=2):
    """The natural logarithm."""


class Sqrt(Elementwise, name="SQRT", int8=2, int16=2):
    """The square root."""


class Rsqrt(Elementwise, name="RSQRT", int8=2, int16=3):
    """1 / sqrt(x)"""


class Square(Elementwise, name="SQUARE"):
    """x * x"""


class Neg(Elementwise, name="NEG"):
    """-x"""


class Sign(Elementwise, name="SIGN", int32=2):
    """-1, 0 or 1, by the sign of x."""


class Sin(Elementwise, name="SIN"):
    """The sine."""


class Cos(Elementwise, name="COS"):
    """The cosine."""


class Floor(Elementwise, name="FLOOR"):
    """Rounds down."""


class Ceil(Elementwise, name="CEIL"):
    """Rounds up."""


class Round(Elementwise, name="ROUND"):
    """Rounds to the nearest integer, and a half to the even one."""


class LogicalNot(Elementwise, name="LOGICAL_NOT"):
    """not x"""


class Cast(Elementwise, name="CAST"):
    """Converts to the result's type, without regard to scales. A float loses its fraction."""

    def feature_version(self) -> int:
        added = {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5, "bfloat16": 7}
        return max(added.get(value.dtype, 1) for value in (self.x, self.result))


class Quantize(Elementwise, name="QUANTIZE", int8=1, int16=1):
    """Stores a float or quantized x with the result's quantization."""

    def feature_version(self) -> int:
        is_per_channel = self.result.quantization and self.result.quantization.is_per_channel
        return 3 if is_per_channel else 2 if self.result.dtype == "int16" else 1


class Dequantize(Elementwise, name="DEQUANTIZE", int8=2, int16=3, float16=3):
    """The float32 values of a quantized or float16 x."""

    def result_types(self) -> list[DType]:
        return [DType.float32]

    def feature_version(self) -> int:
        return 5 if self.x.quantization and self.x.quantization.is_per_channel else 1


class Binary(Elementwise):
    """A function of x and y."""

    y = Operand(1)

    @property
    def broadcasts_past_rank_4(self) -> bool:
        """Whether its operands differ in shape and have more axes than the first kernels took."""
        return self.result.rank > 4 and not is_same_shape(self.x.dims, self.y.dims)


class Arithmetic(Binary):
    """A function of x and y that can have a fused activation."""

    activation: Activation = Activation.none


class Add(Arithmetic, name="ADD", int8=2, int16=3, int64=4):
    """x + y"""

    pot_scale_int16: bool = False  # asks for an early 16-bit kernel, whose scales are powers of two


class Sub(Arithmetic, name="SUB", int8=2, int16=5, int64=4):
    """x - y"""

    pot_scale_int16: bool = False

    def feature_version(self) -> int:
        return 3 if self.broadcasts_past_rank_4 else 1


class Mul(Arithmetic, name="MUL", int8=2, int16=4, int64=5, uint32=7):
    """x * y"""

    def feature_version(self) -> int:
        x, y, result = self.x.quantization, self.y.quantization, self.result.quantization
        return 3 if x and y and result and x.scales[0] * y.scales[0] >= result.scales[0] else 1


class Div(Arithmetic, name="DIV", int8=2):
    """x / y. The quantizer writes it as products, since the integer kernel stops at a zero divisor."""

    def feature_version(self) -> int:
        return 2 if self.broadcasts_past_rank_4 else 1


class Extremum(Binary, int8=2, int16=4):
    """One of x and y."""

    tie = Tie.joins

    def feature_version(self) -> int:
        return 3 if self.broadcasts_past_rank_4 else 1


class Maximum(Extremum, name="MAXIMUM"):
    """max(x, y)"""


class Minimum(Extremum, name="MINIMUM"):
    """min(x, y)"""


class Prelu(Binary, name="PRELU", int8=1):
    """x where it is positive, and y * x elsewhere."""

    channels = Channels.keeps


class SquaredDifference(Binary, name="SQUARED_DIFFERENCE", int8=2):
    """(x - y) squared."""


class Pow(Binary, name="POW"):
    """x to the power of y."""


class Atan2(Binary, name="ATAN2"):
    """The angle whose tangent is x / y. Both must have one shape."""


class FloorDiv(Binary, name="FLOOR_DIV", float32=2):
    """x / y, rounded down."""


class FloorMod(Binary, name="FLOOR_MOD"):
    """The remainder of x / y, with the sign of y."""


class LogicalAnd(Binary, name="LOGICAL_AND"):
    """x and y"""


class LogicalOr(Binary, name="LOGICAL_OR"):
    """x or y"""


class BitwiseXor(Binary, name="BITWISE_XOR"):
    """x ^ y"""


class RightShift(Binary, name="RIGHT_SHIFT"):
    """x >> y"""


class Comparison(Binary, int8=2):
    """A comparison of x and y, which gives booleans."""

    def result_types(self) -> list[DType]:
        return [DType.bool]


class Equal(Comparison, name="EQUAL"):
    """x == y"""


class NotEqual(Comparison, name="NOT_EQUAL"):
    """x != y"""


class Less(Comparison, name="LESS"):
    """x < y"""


class LessEqual(Comparison, name="LESS_EQUAL"):
    """x <= y"""


class Greater(Comparison, name="GREATER"):
    """x > y"""


class GreaterEqual(Comparison, name="GREATER_EQUAL"):
    """x >= y"""


class AddN(Elementwise, name="ADD_N"):
    """The sum of any number of operands of one shape."""


class SelectV2(Elementwise, name="SELECT_V2", int8=1, int16=1):
    """x where the condition holds, and y elsewhere."""

    condition, x, y, tie = Operand(0), Operand(1), Operand(2), Tie.joins


class Select(Op, name="SELECT", int8=2, int16=2):
    """SELECT_V2 without broadcasting. A condition with one axis chooses along the first axis."""

    condition, x, y, tie = Operand(0), Operand(1), Operand(2), Tie.joins

    def feature_version(self) -> int:
        return 3 if self.x.rank == 5 else 1
