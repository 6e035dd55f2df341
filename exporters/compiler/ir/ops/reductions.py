"""Ops that work along whole axes."""

from ..dims import Shape
from ..op import Activation, Channels, Op, Operand, Tie
from ..values import DType


class Reduction(Op):
    """Combines all values along `axes`, which stay with length 1 if `keep_dims`."""

    keep_dims: bool = False
    axes = Operand(1)

    def reduced_axes(self) -> list[int]:
        """The axes, counted from the first, in order and each once."""
        return sorted({axis % self.x.rank for axis in self.axes.integers}) if self.x.rank else []

    def result_shape(self) -> Shape:
        reduced, dims = self.reduced_axes(), enumerate(self.x.dims)
        return tuple(1 if axis in reduced else dim for axis, dim in dims if self.keep_dims or axis not in reduced)


class Mean(Reduction, name="MEAN", int8=2, int16=3):
    """The mean."""

    channels = Channels.reduces


class Sum(Reduction, name="SUM", int8=2, int16=2):
    """The sum."""

    channels = Channels.reduces


class ReduceMax(Reduction, name="REDUCE_MAX", int8=2, int16=3):
    """The largest value."""

    tie, channels = Tie.picks, Channels.reduces


class ReduceMin(Reduction, name="REDUCE_MIN", int8=2, int16=3):
    """The smallest value."""

    tie = Tie.picks


class ReduceProd(Reduction, name="REDUCE_PROD"):
    """The product."""


class ReduceAny(Reduction, name="REDUCE_ANY"):
    """Whether any value is true."""


class ReduceAll(Reduction, name="REDUCE_ALL"):
    """Whether all values are true."""


class ArgReduction(Op, int8=2, bool=3):
    """The first position of an extreme value along an axis, without that axis."""

    output_type: DType = DType.int32
    axis = Operand(1)

    def result_shape(self) -> Shape:
        return tuple(dim for axis, dim in enumerate(self.x.dims) if axis != self.axis.integers[0] % self.x.rank)

    def result_types(self) -> list[DType]:
        return [self.output_type]


class ArgMax(ArgReduction, name="ARG_MAX"):
    """The position of the largest value."""


class ArgMin(ArgReduction, name="ARG_MIN"):
    """The position of the smallest value."""


class TopKV2(Op, name="TOPK_V2", int8=2, int16=3):
    """The k largest values along the last axis, in falling order, and their positions."""

    k, tie = Operand(1), Tie.picks

    def result_shapes(self) -> list[Shape]:
        return [(*self.x.dims[:-1], *self.k.integers)] * 2

    def result_types(self) -> list[DType]:
        return [self.x.dtype, DType.int32]


class Cumsum(Op, name="CUMSUM"):
    """The running sum along an axis. An `exclusive` one leaves out each element itself."""

    exclusive: bool = False
    reverse: bool = False
    axis = Operand(1)


class Softmax(Op, name="SOFTMAX", int8=2, int16=3):
    """The softmax of beta * x along the last axis."""

    beta: float = 1.0
    result_range = 0, 255 / 256


class LogSoftmax(Op, name="LOG_SOFTMAX", int8=2):
    """The logarithm of the softmax along the last axis."""

    result_range = -255 / 16, 0


class L2Normalization(Op, name="L2_NORMALIZATION", int8=2):
    """Divides each vector along the last axis by its length, or by 1e-6 if that is more."""

    activation: Activation = Activation.none
    result_range = -1, 127 / 128


class LocalResponseNormalization(Op, name="LOCAL_RESPONSE_NORMALIZATION"):
    """x / (bias + alpha * s) ** beta, where s sums the squares of the channels within `radius`."""

    radius: int = 0
    bias: float = 0.0
    alpha: float = 0.0
    beta: float = 0.0


class SegmentReduction(Op):
    """Combines the entries of x that have one number in `segments`, for each of `count` numbers."""

    segments, count = Operand(1), Operand(2)

    def result_shape(self) -> Shape:
        return *self.count.integers, *self.x.dims[self.segments.rank :]


class UnsortedSegmentSum(SegmentReduction, name="UNSORTED_SEGMENT_SUM"):
    """The sum of each segment."""


class UnsortedSegmentProd(SegmentReduction, name="UNSORTED_SEGMENT_PROD"):
    """The product of each segment."""


class UnsortedSegmentMax(SegmentReduction, name="UNSORTED_SEGMENT_MAX"):
    """The largest value of each segment."""


class UnsortedSegmentMin(SegmentReduction, name="UNSORTED_SEGMENT_MIN"):
    """The smallest value of each segment."""


class NonMaxSuppressionV4(Op, name="NON_MAX_SUPPRESSION_V4"):
    """The positions of the boxes in x that no better one overlaps, padded to `limit`, and how many there are."""

    scores, limit, iou_threshold, score_threshold = Operand(1), Operand(2), Operand(3), Operand(4)

    def result_shapes(self) -> list[Shape]:
        return [tuple(self.limit.integers), ()]

    def result_types(self) -> list[DType]:
        return [DType.int32]
