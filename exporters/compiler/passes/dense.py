"""Dense layers as convolutions, for kernels that lack the dense layer's form."""

import numpy as np

from ..ir import ops
from ..ir.builder import Builder
from ..ir.values import Quantization
from .base import rewrite


@rewrite(ops.FullyConnected, exact=False)
def dense_as_convolution(builder: Builder, op: ops.FullyConnected) -> None:
    """Writes a quantized dense layer as a convolution, which took per-channel scales and 16 bits much earlier.

    Before: x ─ FULLY_CONNECTED
    After:  x ─ RESHAPE [rows, 1, 1, depth] ─ CONV_2D 1x1 ─ RESHAPE
    """
    x, weights = op.x, op.weights
    if not weights.is_constant or not (op.has_per_channel_weights or x.dtype == "int16"):
        return
    width, depth = weights.shape
    scales = np.broadcast_to(weights.quantized.scales, width)
    kernel = builder.constant(weights.constant[:, None, None], Quantization(weights.dtype, scales))
    summed_in = "int64" if x.dtype == "int16" else "int32"
    bias_type = Quantization(summed_in, scales * x.quantization.scales) if x.quantization else x.dtype
    bias = op.bias or builder.constant(np.zeros(width), bias_type)
    columns = builder.reshape(x, [x.size // depth, 1, 1, depth])
    convolution = ops.Conv2D([columns, kernel, bias], activation=op.activation)
    builder.reshape(builder.add(convolution, op.result.quantization), op.result)
