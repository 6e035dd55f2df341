"""Ops with weights or with a sliding window. Pictures are [batch, height, width, channels]."""

import math
from typing import ClassVar, cast

from ..dims import Dim, Shape, broadcast, example_of, larger, product
from ..op import Activation, Channels, Op, Operand, OptionalOperand, Tie
from ..values import DType

Pair = tuple[int, int]  # along the height, and along the width
Pads = tuple[Pair, Pair]  # above and below, left and right
NO_PADS: Pads = (0, 0), (0, 0)


class Windowed(Op):
    """An op that slides a window over a picture.

    A file can say only SAME or no padding, and SAME means other amounts on another size of picture. So `pads` stay
    explicit until the pass `choose_padding`. A pool never counts what lies in its padding.
    """

    strides: Pair = (1, 1)
    pads: Pads = NO_PADS
    is_same: bool = False
    activation: Activation = Activation.none

    @property
    def reach(self) -> Pair:
        """The height and width that one window spans."""
        raise NotImplementedError

    def same_pads(self) -> Pads:
        """What SAME adds to an input of this size."""
        return self._same_pads(self.x.dims)

    def effective_pads(self) -> Pads:
        """The padding that it computes with, whether that is explicit or SAME."""
        return self.same_pads() if self.is_same else self.pads

    def _same_pads(self, shape: Shape) -> Pads:
        rows, columns = (
            cast(int, larger(0, (size - 1) // stride * stride + reach - size))
            for size, stride, reach in zip(shape[1:3], self.strides, self.reach, strict=True)
        )
        return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)

    def _picture(self, channels: Dim) -> Shape:
        height, width = (
            (size + stride - 1) // stride if self.is_same else (size + sum(pads) - reach) // stride + 1
            for size, stride, reach, pads in zip(self.x.dims[1:3], self.strides, self.reach, self.pads, strict=True)
        )
        return self.x.dims[0], height, width, channels


class Pool2D(Windowed, int8=2, int16=3):
    """Combines the values in each window of each channel."""

    window: Pair = (1, 1)
    channels = Channels.pools

    @property
    def reach(self) -> Pair:
        return self.window

    def result_shape(self) -> Shape:
        return self._picture(self.x.dims[3])


class MaxPool2D(Pool2D, name="MAX_POOL_2D"):
    """The largest value in each window."""

    tie = Tie.picks


class AveragePool2D(Pool2D, name="AVERAGE_POOL_2D"):
    """The mean of each window."""

    tie = Tie.blends


class Layer(Op):
    """An op with weights and a bias. With a float x and int8 weights, the kernel quantizes x as it runs."""

    activation: Activation = Activation.none
    output_axis: ClassVar[int] = 0  # of the weights: the one with an entry for each channel of the result
    weights, bias, channels = Operand(1), OptionalOperand(2), Channels.weighs

    @property
    def is_dynamic_range(self) -> bool:
        """Whether it has quantized weights and float activations."""
        return self.x.dtype == "float32" and self.weights.dtype == "int8"

    @property
    def has_per_channel_weights(self) -> bool:
        """Whether its weights have more than one scale."""
        return bool(self.weights.quantization and self.weights.quantization.is_per_channel)

    @property
    def has_narrow_bias(self) -> bool:
        """Whether it adds a 32-bit bias to 16-bit activations, which only late kernels do."""
        return self.x.dtype == "int16" and self.bias is not None and self.bias.dtype == "int32"

    def multiply_adds(self) -> int:
        return math.prod(self.result.shape[:-1]) * self.weights.size


class Convolution(Windowed, Layer):
    """A convolution whose weights have their height and width in axes 1 and 2."""

    dilations: Pair = (1, 1)

    @property
    def reach(self) -> Pair:
        _, height, width, _ = self.weights.shape
        return (height - 1) * self.dilations[0] + 1, (width - 1) * self.dilations[1] + 1

    def result_shape(self) -> Shape:
        return self._picture(self.weights.dims[self.output_axis])


class Conv2D(Convolution, name="CONV_2D", int8=3, int16=4):
    """A convolution with weights [outputs, height, width, inputs of a group]."""

    @property
    def groups(self) -> int:
        """The number of groups into which it splits the channels."""
        depth = example_of(self.weights.dims[-1]) if self.weights.dims and self.x.dims else 0
        return example_of(self.x.dims[-1]) // depth if depth else 1

    def feature_version(self) -> int:
        dynamic_range = (5 if self.has_per_channel_weights else 2) if self.is_dynamic_range else 1
        return 8 if self.has_narrow_bias else 6 if self.groups > 1 else dynamic_range


class DepthwiseConv2D(Convolution, name="DEPTHWISE_CONV_2D", int8=3, int16=5):
    """A convolution of each channel alone, with weights [1, height, width, outputs]."""

    output_axis = 3

    @property
    def depth_multiplier(self) -> int:
        """The number of outputs for each channel of the input."""
        return self.weights.shape[3] // example_of(self.x.dims[3])

    def feature_version(self) -> int:
        if self.is_dynamic_range:
            return 6 if self.has_per_channel_weights else 4
        return 2 if self.dilations != (1, 1) else 1


class TransposeConv(Windowed, Layer, name="TRANSPOSE_CONV", int8=2, int16=2):
    """A transposed convolution with weights [outputs, height, width, inputs]. Its padding is cut off the result."""

    output_shape, x, bias = Operand(0), Operand(2), OptionalOperand(3)

    @property
    def reach(self) -> Pair:
        return self.weights.shape[1], self.weights.shape[2]

    def same_pads(self) -> Pads:
        return self._same_pads(self.result.dims)

    def result_shape(self) -> Shape:
        return tuple(self.output_shape.integers)

    def multiply_adds(self) -> int:
        return math.prod(self.x.shape[:-1]) * self.weights.size  # each place of its input meets every weight

    def feature_version(self) -> int:
        return 5 if self.has_narrow_bias else 4 if self.activation else 3 if self.bias else 1 + self.is_dynamic_range


class FullyConnected(Layer, name="FULLY_CONNECTED", int8=4, int16=7):
    """A dense layer with weights [outputs, inputs]. It flattens x to rows, unless `keep_num_dims`."""

    keep_num_dims: bool = False
    asymmetric_quantize_inputs: bool = False

    def result_shape(self) -> Shape:
        outputs, inputs = self.weights.dims
        return (*self.x.dims[:-1], outputs) if self.keep_num_dims else (product(self.x.dims) // inputs, outputs)

    def feature_version(self) -> int:
        if self.is_dynamic_range and (self.has_per_channel_weights or self.asymmetric_quantize_inputs):
            return 12 if self.has_per_channel_weights else 9
        is_sparse = "sparsity" in (self.weights.verbatim or ())
        plain = 5 if self.keep_num_dims else 3 if self.is_dynamic_range else 1
        return 11 if self.has_narrow_bias else 8 if is_sparse else plain


class BatchMatMul(Op, name="BATCH_MATMUL", int8=2, int16=3):
    """The matrix products of x and y over their last two axes. `adj_x` and `adj_y` transpose those first."""

    adj_x: bool = False
    adj_y: bool = False
    asymmetric_quantize_inputs: bool = False
    y = Operand(1)

    def result_shape(self) -> Shape:
        x, y = self.x.dims, self.y.dims
        return *broadcast(x[:-2], y[:-2]), x[-1 if self.adj_x else -2], y[-2 if self.adj_y else -1]

    def multiply_adds(self) -> int:
        return math.prod(self.result.shape[:-1]) * math.prod(self.y.shape[-2:])

    def feature_version(self) -> int:
        is_dynamic_range = (self.x.dtype, self.y.dtype) == (DType.float32, DType.int8)
        return 4 if is_dynamic_range and self.asymmetric_quantize_inputs else 1


class Resize(Op, int8=2, int16=4):
    """Resamples a picture to the height and width in `size`."""

    align_corners: bool = False
    half_pixel_centers: bool = False
    size, channels = Operand(1), Channels.pools

    def result_shape(self) -> Shape:
        return self.x.dims[0], *self.size.integers, self.x.dims[3]


class ResizeBilinear(Resize, name="RESIZE_BILINEAR"):
    """Resizes by linear interpolation along both axes."""

    tie = Tie.blends

    def feature_version(self) -> int:
        return 3 if self.half_pixel_centers else 1


class ResizeNearestNeighbor(Resize, name="RESIZE_NEAREST_NEIGHBOR"):
    """Resizes by taking the nearest pixel."""

    tie = Tie.picks

    def feature_version(self) -> int:
        return 3 if self.half_pixel_centers or self.align_corners else 1
