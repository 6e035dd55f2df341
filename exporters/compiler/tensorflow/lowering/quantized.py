"""Ops on quantized numbers, computed in float and rounded where ONNX rounds. Keyword arguments are attributes.

A tensor that is quantized to 8 bits and dequantized again becomes one FakeQuant, whose grid TFLite's quantizer keeps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from . import activations, pooling, reductions
from .arithmetic import add, broadcast, multiply, subtract
from .convolutions import conv
from .movement import concat, take
from .products import gemm, matmul
from .tensors import LaidOut, constant, lying_along

_Grid = tuple[float, int]  # a scale and a zero point


@dataclass(frozen=True, eq=False, kw_only=True)
class OnGrid(LaidOut):
    """Integers that still know the real numbers they stand for. Unless something reads them, they are pruned."""

    real: LaidOut
    grid: _Grid

    def moved(self, move: Callable[[LaidOut], LaidOut]) -> "OnGrid":
        """For an op that only picks or rearranges elements."""
        steps = move(self.like(self.tensor))
        return OnGrid(steps.tensor, steps.order, real=move(self.real), grid=self.grid)

    def clipped(self, low: LaidOut | None = None, high: LaidOut | None = None) -> "OnGrid":
        """As PyTorch exports a grid of 7 bits."""
        (scale, zero), limits = self.grid, np.iinfo(self.dtype)
        steps, real = self.cast(np.int32).tensor, self.real.tensor
        for bound, keep in ((low, tf.maximum), (high, tf.minimum)):
            if bound and (end := bound.constant.item()) != (limits.min if bound is low else limits.max):
                steps, real = keep(steps, end), _on_grid(keep(real, (end - zero) * scale), self.grid, self.dtype)
        return OnGrid(tf.cast(steps, self.dtype), self.order, real=self.real.like(real), grid=self.grid)


def _on_grid(tensor: Any, grid: _Grid, dtype: np.dtype) -> Any:
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    return tf.quantization.fake_quant_with_min_max_args(tensor, *((end - grid[1]) * grid[0] for end in ends))


def _grid(scale: LaidOut, zero: LaidOut | None) -> _Grid | None:
    if scale.size == 1 and all(x.is_constant for x in (scale, zero) if x):
        return scale.constant.item(), zero.constant.item() if zero else 0
    return None


def _spread(parameter: LaidOut, x: LaidOut, axis: int, block_size: int = 0) -> LaidOut:
    parameter = parameter.cast(np.float32)
    if block_size:
        return take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    if parameter.size == 1:
        return parameter.reshaped([])
    return lying_along(parameter, axis, x.rank) if parameter.rank == 1 else parameter


def _centred(x: LaidOut, zero: LaidOut | None, axis: int, block_size: int = 0) -> LaidOut:
    return subtract(x.cast(np.float32), _spread(zero, x, axis, block_size)) if zero else x.cast(np.float32)


def _dequantize(
    x: LaidOut,
    scale: LaidOut,
    zero: LaidOut | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> LaidOut:
    if isinstance(x, OnGrid) and x.grid == _grid(scale, zero):
        return x.real
    return multiply(_centred(x, zero, axis, block_size), _spread(scale, x, axis, block_size))


def _quantize(
    x: LaidOut,
    scale: LaidOut,
    zero: LaidOut | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = onnx.TensorProto.UINT8,
    saturate: int = 1,
    precision: int = 0,
) -> LaidOut:
    dtype = zero.dtype if zero else onnx.helper.tensor_dtype_to_np_dtype(output_dtype or onnx.TensorProto.UINT8)
    if dtype.kind not in "iu":
        raise NotImplementedError(f"TFLite has no {dtype} numbers")
    x, limits = x.cast(np.float32), (np.iinfo(dtype).min, np.iinfo(dtype).max)
    steps = broadcast(lambda value, step: tf.round(value / step), x, _spread(scale, x, axis, block_size))
    steps = add(steps, _spread(zero, x, axis, block_size)) if zero else steps
    steps = steps.like(tf.clip_by_value(steps.tensor, *limits)).cast(dtype)
    if dtype.itemsize > 1 or not (grid := _grid(scale, zero)):
        return steps
    return OnGrid(steps.tensor, steps.order, real=x.like(_on_grid(x.tensor, grid, dtype)), grid=grid)


def _integer_conv(
    x: LaidOut, weight: LaidOut, x_zero: LaidOut | None = None, weight_zero: LaidOut | None = None, **attributes: Any
) -> LaidOut:
    return conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), **attributes).cast(np.int32)


def _integer_matmul(a: LaidOut, b: LaidOut, a_zero: LaidOut | None = None, b_zero: LaidOut | None = None) -> LaidOut:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1)).cast(np.int32)


def _real_bias(bias: LaidOut | None, x_scale: LaidOut, weight_scale: LaidOut) -> LaidOut | None:
    return bias and _dequantize(bias, multiply(x_scale, weight_scale), axis=-1)


def _linear_conv(*operands: LaidOut, **attributes: Any) -> LaidOut:
    x, weight = _dequantize(*operands[:3]), _dequantize(*operands[3:6], axis=0)
    bias = _real_bias(operands[8] if len(operands) > 8 else None, operands[1], operands[4])
    return _quantize(conv(x, weight, bias, **attributes), *operands[6:8])


def _linear_matmul(*operands: LaidOut) -> LaidOut:
    return _quantize(matmul(_dequantize(*operands[:3], axis=-2), _dequantize(*operands[3:6], axis=-1)), *operands[6:])


def _linear_gemm(*operands: LaidOut, alpha: float = 1, **flags: int) -> LaidOut:
    a, b = _dequantize(*operands[:3]), _dequantize(*operands[3:6], axis=0 if flags.get("transB") else 1)
    bias = _real_bias(operands[6] if len(operands) > 6 else None, operands[1], operands[4])
    y = gemm(a, b, bias, alpha=alpha, beta=alpha, **flags)
    return _quantize(y, *operands[7:]) if any(operands[7:]) else y


def _linear_concat(scale: LaidOut, zero: LaidOut, *operands: LaidOut, axis: int) -> LaidOut:
    parts = (_dequantize(*operands[start : start + 3]) for start in range(0, len(operands), 3))
    return _quantize(concat(*parts, axis=axis), scale, zero)


def _between_grids(function: Callable[..., LaidOut], count: int = 1) -> Callable[..., LaidOut]:
    """Each of `count` operands comes with its scale and zero point, and the result's come last."""

    def apply(*operands: LaidOut, channels_last: int = 0, **attributes: Any) -> LaidOut:
        if channels_last:
            raise NotImplementedError("its channels are last")
        real = (_dequantize(*operands[start : start + 3]) for start in range(0, 3 * count, 3))
        scale, *rest = operands[3 * count :]
        return _quantize(function(*real, **attributes), scale, *rest if any(rest) else [constant(0, operands[0].dtype)])

    return apply


OPS: dict[str, Callable[..., Any]] = {
    "ConvInteger": _integer_conv,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _integer_matmul,
    "QLinearConv": _linear_conv,
    "QLinearMatMul": _linear_matmul,
    "QuantizeLinear": _quantize,
}
# What ONNX Runtime's quantizer writes in its own domain.
ONNX_RUNTIME_OPS: dict[str, Callable[..., Any]] = {
    "DequantizeLinear": _dequantize,
    "QGemm": _linear_gemm,
    "QLinearAdd": _between_grids(add, 2),
    "QLinearAveragePool": _between_grids(pooling.OPS["AveragePool"]),
    "QLinearConcat": _linear_concat,
    "QLinearGlobalAveragePool": _between_grids(reductions.OPS["GlobalAveragePool"]),
    "QLinearLeakyRelu": _between_grids(activations.OPS["LeakyRelu"]),
    "QLinearMul": _between_grids(multiply, 2),
    "QLinearSigmoid": _between_grids(activations.OPS["Sigmoid"]),
    "QLinearSoftmax": _between_grids(reductions.OPS["Softmax"]),
    "QuantizeLinear": _quantize,
}
