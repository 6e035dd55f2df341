"""The memory that TFLite Micro's CMSIS-NN kernels ask for, beyond what its reference kernels do.

The sizes are those of CMSIS-NN's `*_get_buffer_size` functions of July 2026, where TFLite Micro calls them. Dense
layers have two axes by now, so the rule for those with more is left out.
"""

import itertools
import math
from dataclasses import dataclass
from enum import StrEnum

from ....compiler.ir import ops
from ....compiler.ir.op import Op

# The processor's vector instructions: none as on a Cortex-M3, DSP as on an M4, M7 or M33, and Helium as on an M55.
Extension = StrEnum("Extension", "scalar dsp helium")
_HELIUM_DEPTHWISE_BLOCK = 124  # the channels that are gathered at a time
_MOST_CHANNELS_TO_SCATTER = 16  # with more, a transposed convolution is computed as a plain one
_LARGER_RECORD = 32  # the most by which a kernel's own record of an op outgrows the reference kernel's
_LSTM_RECORD = 512


@dataclass(frozen=True)
class Build:
    """The choices in compiling the kernels that change what they ask for."""

    extension: Extension
    with_armclang: bool
    for_speed: bool  # KERNELS_OPTIMIZED_FOR_SPEED, and not KERNELS_OPTIMIZED_FOR_SIZE

    @property
    def has_helium(self) -> bool:
        """Whether the processor has the M-profile vector extension."""
        return self.extension == Extension.helium


BUILDS = [Build(*choices) for choices in itertools.product(Extension, (False, True), (True, False))]


def scratch_bytes(op: Op, build: Build) -> list[int]:
    """The size of each buffer that the op has while it runs. An op without any is like the reference kernel."""
    dtype = None if isinstance(op, ops.Opaque) else op.x.dtype
    match op, dtype:
        case ops.Conv2D() as convolution, "int8":
            sizes = [_convolution(convolution, build)]
        case ops.Conv2D() as convolution, "int16":
            window = math.prod(convolution.weights.shape[1:])
            sizes = [8 * _rounded_up(window, 8) if build.has_helium else 4 * window]
        case ops.DepthwiseConv2D() as depthwise, "int8":
            sizes = [_depthwise(depthwise, build)]
        case ops.TransposeConv() as transposed, "int8":
            sizes = _transposed(transposed, build)
        case ops.FullyConnected() | ops.BatchMatMul(), "int8" if build.has_helium and not _keeps_sums(op, build):
            sizes = [4 * op.result.shape[-1]]
        case ops.AveragePool2D(), "int8" | "int16" if build.extension == Extension.dsp:
            sizes = [4 * op.x.shape[-1]]
        case _:
            sizes = []
    return [size for size in sizes if size]


def persistent_bytes(op: Op, build: Build) -> int:
    """The most that the op keeps for good, beyond what the reference kernel does."""
    if op.name == "UNIDIRECTIONAL_SEQUENCE_LSTM" and op.x.quantization:  # two sums of weights for each of four gates
        return _LSTM_RECORD + 8 * _rounded_up((8 if op.x.dtype == "int16" else 4) * op.result.shape[-1], 16)
    if op.name == "SVDF" and op.x.quantization:
        return _LARGER_RECORD + build.has_helium * _rounded_up(4 * op.inputs[1].shape[0], 16)
    if isinstance(op, ops.Layer | ops.BatchMatMul | ops.Pool2D | ops.Softmax):
        return _LARGER_RECORD + _keeps_sums(op, build) * _rounded_up(4 * op.result.shape[-1], 16)
    return 0


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _gathered_windows(window: int, build: Build) -> int:
    """The im2col buffer for windows of so many values: Helium gathers four as bytes, and the others two in 16 bits."""
    return 4 * _rounded_up(window, 16 if build.has_helium else 4)


def _is_pointwise(op: ops.Convolution) -> bool:
    return op.weights.shape[1:3] == [1, 1] and op.dilations == (1, 1)


def _convolution(op: ops.Conv2D, build: Build) -> int:
    (_, height, width, depth), stride = op.weights.shape, op.strides[1]
    if op.groups == 1 and _is_pointwise(op):
        return 4 * depth if build.extension == Extension.dsp and build.with_armclang and op.strides == (1, 1) else 0
    is_one_row = op.x.shape[1] == height == op.dilations[1] == op.groups == 1 and stride * depth % 4 == 0
    if is_one_row and build.has_helium and (size := _padded_ends(op)):
        return size
    return _gathered_windows(height * width * op.x.shape[3], build)


def _padded_ends(op: ops.Conv2D) -> int | None:
    """Along a single row, Helium copies only the windows that reach into the padding, unless one reaches both ends."""
    (*_, width, depth), stride, places = op.weights.shape, op.strides[1], op.result.shape[2]
    left = op.effective_pads()[1][0]
    odd = int(math.fmod((places - 1) * stride + width - op.x.shape[2], 2))  # negative if the last values go unread
    at_left, at_right = (max(1, math.ceil(pad / stride)) if pad else 0 for pad in (left, left + odd))
    if at_left + at_right > places:
        return None
    return depth * max(width + left, width - 1 + (at_right if odd else left))


def _depthwise(op: ops.DepthwiseConv2D, build: Build) -> int:
    (_, height, width, outputs), (batch, *_, depth) = op.weights.shape, op.x.shape
    if build.has_helium and depth == 1 and outputs > (8 if build.with_armclang else 1):
        # It transposes the weights, and runs a plain convolution.
        return op.weights.size + (0 if _is_pointwise(op) else _gathered_windows(height * width, build))
    if outputs != depth or batch != 1 or op.dilations != (1, 1):
        return 0
    if build.has_helium:
        return 4 * _HELIUM_DEPTHWISE_BLOCK * height * width
    return 2 * op.weights.size if build.extension == Extension.dsp and (height, width) != (3, 3) else 0


def _transposed(op: ops.TransposeConv, build: Build) -> list[int]:
    (outputs, height, width, depth), (down, across) = op.weights.shape, op.strides
    if max(op.strides) <= 2 and depth > _MOST_CHANNELS_TO_SCATTER:
        return [_gathered_windows(height * width * depth, build), op.weights.size]  # the second for reversed weights
    row = (op.x.shape[2] - 1) * across + max(width, down)
    return [4 * outputs * row * max(height, down)]  # the 32-bit sums of the rows that are still being added to


def _keeps_sums(op: Op, build: Build) -> bool:
    """Whether the op is a dense layer whose weights are summed once, where Helium would otherwise do so in each run."""
    if not isinstance(op, ops.FullyConnected) or op.x.dtype != "int8":
        return False
    return build.has_helium and build.for_speed and all(value.is_constant for value in op.inputs[1:])
