"""Ops on quantized numbers, computed in float and rounded where ONNX rounds. Keyword arguments are attributes.

An 8-bit QuantizeLinear and its DequantizeLinear become QUANTIZE and DEQUANTIZE, whose scale the quantizer keeps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import onnx

from ...ir import ops
from ...ir.values import Quantization
from . import activations, arithmetic, pooling, reductions
from .arithmetic import clamp, divide, maximum, minimum
from .convolutions import conv
from .movement import concat, take
from .products import gemm, matmul
from .tensors import LaidOut, Step, as_tensor, builder, constant, lying_along
from .windows import Geometry


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedTensor(LaidOut):
    """Integers together with the real numbers that they stand for. Whichever of the two nothing reads is dropped."""

    real: LaidOut
    quantization: Quantization

    def moved(self, move: Callable[[LaidOut], LaidOut]) -> "QuantizedTensor":
        """Applies an op that only picks or rearranges elements."""
        steps = move(LaidOut(self.data, self.order))
        return QuantizedTensor(steps.data, steps.order, real=move(self.real), quantization=self.quantization)

    def clipped(self, low: int | None = None, high: int | None = None) -> "QuantizedTensor":
        """Limits the integers, which is how PyTorch exports 7 bits."""
        own, limits = self.quantization, np.iinfo(self.dtype)
        steps, real = self.cast(np.int32), self.real
        for end, widest, keep in ((low, limits.min, maximum), (high, limits.max, minimum)):
            if end is not None and end != widest:
                steps, real = keep(steps, end), _rounded(keep(real, (end - own.zero_point) * own.scale), own)
        return QuantizedTensor(steps.cast(self.dtype).data, steps.order, real=real, quantization=own)


def _rounded(x: LaidOut, quantization: Quantization) -> LaidOut:
    """Unsigned bytes need the earliest versions of both ops."""
    return x.like(ops.Dequantize([builder().add(ops.Quantize([x.value]), quantization.retyped("uint8"))]))


def _quantization(dtype: np.dtype, scale: LaidOut, zero: LaidOut | None) -> Quantization | None:
    if dtype.itemsize == 1 and scale.size == 1 and all(x.is_constant for x in (scale, zero) if x):
        return Quantization(dtype.name, scale.constant, zero.constant.item() if zero else 0)
    return None


def _spread(parameter: LaidOut, x: LaidOut, axis: int, block_size: int = 0) -> LaidOut:
    parameter = parameter.cast(np.float32)
    if block_size:
        return take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    if parameter.size == 1:
        return parameter.reshaped([])
    return lying_along(parameter, axis, x.rank) if parameter.rank == 1 else parameter


def _centred(x: LaidOut, zero: LaidOut | None, axis: int, block_size: int = 0) -> LaidOut:
    return x.cast(np.float32) - (_spread(zero, x, axis, block_size) if zero else 0)


def _dequantize(
    x: LaidOut,
    scale: LaidOut,
    zero: LaidOut | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> LaidOut:
    if isinstance(x, QuantizedTensor) and x.quantization == _quantization(x.dtype, scale, zero):
        return x.real
    return _centred(x, zero, axis, block_size) * _spread(scale, x, axis, block_size)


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
    x, limits = x.cast(np.float32), np.iinfo(dtype)
    steps = activations.rounded(divide(x, _spread(scale, x, axis, block_size)))
    steps = clamp(steps + (_spread(zero, x, axis, block_size) if zero else 0), limits.min, limits.max).cast(dtype)
    if not (quantization := _quantization(dtype, scale, zero)):
        return steps
    return QuantizedTensor(steps.data, steps.order, real=_rounded(x, quantization), quantization=quantization)


def _integer_conv(
    x: LaidOut,
    weight: LaidOut,
    x_zero: LaidOut | None = None,
    weight_zero: LaidOut | None = None,
    *,
    group: int = 1,
    **geometry: Unpack[Geometry],
) -> LaidOut:
    return conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), group=group, **geometry).cast(np.int32)


def _integer_matmul(a: LaidOut, b: LaidOut, a_zero: LaidOut | None = None, b_zero: LaidOut | None = None) -> LaidOut:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1)).cast(np.int32)


def _real_bias(bias: LaidOut | None, x_scale: LaidOut, weight_scale: LaidOut) -> LaidOut | None:
    return bias and _dequantize(bias, x_scale * weight_scale, axis=-1)


def _linear_conv(*operands: LaidOut, group: int = 1, **geometry: Unpack[Geometry]) -> LaidOut:
    x, weight = _dequantize(*operands[:3]), _dequantize(*operands[3:6], axis=0)
    bias = _real_bias(operands[8] if len(operands) > 8 else None, operands[1], operands[4])
    return _quantize(conv(x, weight, bias, group=group, **geometry), *operands[6:8])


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


def _in_float(function: Step, count: int = 1) -> Step:
    """Each of `count` operands comes with its scale and zero point, and the result's come last."""

    def apply(*operands: LaidOut, channels_last: int = 0, **attributes: object) -> LaidOut:
        if channels_last:
            raise NotImplementedError("its channels-last form is not supported")
        real = (_dequantize(*operands[start : start + 3]) for start in range(0, 3 * count, 3))
        scale, *rest = operands[3 * count :]
        y = as_tensor(function(*real, **attributes))
        return _quantize(y, scale, *rest if any(rest) else [constant(0, operands[0].dtype)])

    return apply


OPS: dict[str, Step] = {
    "ConvInteger": _integer_conv,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _integer_matmul,
    "QLinearConv": _linear_conv,
    "QLinearMatMul": _linear_matmul,
    "QuantizeLinear": _quantize,
}
# What ONNX Runtime's quantizer writes in its own domain.
ONNX_RUNTIME_OPS: dict[str, Step] = {
    "DequantizeLinear": _dequantize,
    "QGemm": _linear_gemm,
    "QLinearAdd": _in_float(arithmetic.OPS["Add"], 2),
    "QLinearAveragePool": _in_float(pooling.OPS["AveragePool"]),
    "QLinearConcat": _linear_concat,
    "QLinearGlobalAveragePool": _in_float(reductions.OPS["GlobalAveragePool"]),
    "QLinearLeakyRelu": _in_float(activations.OPS["LeakyRelu"]),
    "QLinearMul": _in_float(arithmetic.OPS["Mul"], 2),
    "QLinearSigmoid": _in_float(activations.OPS["Sigmoid"]),
    "QLinearSoftmax": _in_float(reductions.OPS["Softmax"]),
    "QuantizeLinear": _quantize,
}
