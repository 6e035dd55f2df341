"""Ops that old runtimes, TFLite Micro or an NPU lack, written with ones that they have."""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...patches.graph.erf_polynomial import LIMIT, POLYNOMIAL
from .clips import CLIPS, fused_activation
from .flatbuffer import quantization
from .requirements import has_per_channel_weights
from .rewriting import Chain

_Activation = schema.ActivationFunctionType
_TANH_GELU = (0.044715 * math.sqrt(2 / math.pi), math.sqrt(2 / math.pi))
TABULATED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "ABS": np.abs,
    "COS": np.cos,
    "EXP": np.exp,
    "LOG": np.log,
    "SIN": np.sin,
    "SQRT": np.sqrt,
}


def scalar(chain: Chain, value: float, like: int, shape: tuple[int, ...] = ()) -> int:
    """A constant that is one step of its own grid, so that neither it nor a kernel's multiplier is rounded."""
    dtype = chain.graph.dtype(like)
    zero_point = 128 if dtype == "uint8" else 0
    return chain.constant(np.full(shape, zero_point + np.sign(value)), dtype, quantization(abs(value) or 1, zero_point))


def function_as_table(chain: Chain, op: Any) -> None:
    """An 8-bit input has 256 values. Old kernels cast only unsigned bytes to indices."""
    graph, source = chain.graph, op.inputs[0]
    if graph.dtype(source) == "int8" and graph.scales(source).size:
        unsigned = chain.like(source, grid=quantization(graph.scales(source), graph.zero_point(source) + 128))
        graph.tensors[unsigned].type = schema.TensorType.UINT8
        chain.emit("QUANTIZE", [source], [unsigned])
        _look_up(chain, op, chain.emit("CAST", [unsigned], [chain.plain(graph.shape(source), "int32")]))


def function_as_signed_table(chain: Chain, op: Any) -> None:
    """The same for TFLite Micro, which casts only signed ones."""
    graph, source = chain.graph, op.inputs[0]
    if graph.dtype(source) == "int8" and graph.scales(source).size:
        signed, indices = (chain.plain(graph.shape(source), "int32") for _ in range(2))
        chain.emit("CAST", [source], [signed])
        _look_up(chain, op, chain.emit("ADD", [signed, chain.constant(128)], [indices], schema.AddOptionsT()))


def _look_up(chain: Chain, op: Any, indices: int) -> None:
    graph, source, output = chain.graph, op.inputs[0], op.outputs[0]
    x = (np.arange(-128, 128) - graph.zero_point(source)) * float(graph.scales(source)[0])
    with np.errstate(all="ignore"):
        is_tanh = getattr(op.builtinOptions, "approximate", False)
        y = x * (1 + np.tanh(x * np.polyval(_TANH_GELU, x * x))) / 2 if is_tanh else TABULATED[graph.op_name(op)](x)
        steps = np.clip(np.rint(np.nan_to_num(y) / graph.scales(output)[0]) + graph.zero_point(output), -128, 127)
    table = chain.constant(steps, "int8", copy.deepcopy(graph.tensors[output].quantization))
    chain.emit("GATHER", [table, indices], [output], schema.GatherOptionsT())


def gelu_as_tanh(chain: Chain, op: Any) -> None:
    """x * (1 + tanh(u * P(u * u))) / 2, for both of its forms."""
    x = u = op.inputs[0]
    if chain.graph.dtype(x) != "float32":
        return
    if getattr(op.builtinOptions, "approximate", False):
        first, *others = _TANH_GELU
    else:
        first, *others = POLYNOMIAL
        u = chain.binary("MAXIMUM", chain.binary("MINIMUM", chain.binary("MUL", x, 0.5**0.5), LIMIT), -LIMIT)
    square = chain.binary("MUL", u, u)
    series = chain.binary("ADD", chain.binary("MUL", square, first), others[0])
    for coefficient in others[1:]:
        series = chain.binary("ADD", chain.binary("MUL", series, square), coefficient)
    gate = chain.emit("TANH", [chain.binary("MUL", series, u)], [chain.like(x)])
    chain.binary("MUL", chain.binary("MUL", x, 0.5), chain.binary("ADD", gate, 1.0), op.outputs[0])


def clamp_as_bounds(chain: Chain, op: Any) -> None:
    if chain.graph.dtype(op.inputs[0]) == "float32":
        low = 0.0 if chain.graph.op_name(op) == "RELU_0_TO_1" else -1.0
        chain.binary("MAXIMUM", chain.binary("MINIMUM", op.inputs[0], 1.0), low, op.outputs[0])


def unfuse_activation(chain: Chain, op: Any) -> None:
    graph, output = chain.graph, op.outputs[0]
    if (name := fused_activation(op)) not in CLIPS:
        return
    low, high = CLIPS[name]
    options = copy.copy(op.builtinOptions)
    options.fusedActivationFunction = _Activation.NONE
    if graph.scales(output).size:
        limits, scale, zero_point = np.iinfo(graph.dtype(output)), graph.scales(output)[0], graph.zero_point(output)
        if low <= (limits.min - zero_point) * scale and (limits.max - zero_point) * scale <= high:
            chain.emit(graph.op_name(op), op.inputs, [output], options)  # saturation already clamps as much
            return
    chain.emit(name, [chain.emit(graph.op_name(op), op.inputs, [chain.like(output)], options)], [output])


def repeat_as_concatenation(chain: Chain, op: Any) -> None:
    """TILE or BROADCAST_TO. Doubling keeps the number of inputs small."""
    graph, source, output = chain.graph, op.inputs[0], op.outputs[0]
    full = graph.shape(output)
    if not graph.is_constant(op.inputs[1]) or not math.prod(full):
        return
    if (missing := len(full) - len(graph.shape(source))) > 0:
        source = chain.reshape(source, chain.like(source, [1] * missing + graph.shape(source)))
    for axis in reversed(range(len(full))):
        unit = source
        for digit in f"{full[axis] // graph.shape(unit)[axis]:b}"[1:]:
            parts, shape = [source, source, *[unit] * int(digit)], graph.shape(source)
            shape[axis] = sum(graph.shape(part)[axis] for part in parts)
            joined = output if shape == full else chain.like(source, shape)
            source = chain.emit("CONCATENATION", parts, [joined], schema.ConcatenationOptionsT(axis=axis))
    if source != output:
        chain.reshape(source, output)


def dense_as_convolution(chain: Chain, op: Any) -> None:
    """Convolutions took a scale per channel, and 16-bit activations, long before dense layers did."""
    graph, (source, weights, *rest), output = chain.graph, op.inputs, op.outputs[0]
    if not graph.is_constant(weights) or not (has_per_channel_weights(graph, op) or graph.dtype(source) == "int16"):
        return
    width, depth = graph.shape(weights)
    scales = np.broadcast_to(graph.scales(weights), width).copy()
    rows = math.prod(graph.shape(source)) // depth
    kernel = chain.constant(graph.constant(weights)[:, None, None], graph.dtype(weights), quantization(scales, 0))
    if rest and rest[0] >= 0:
        bias = rest[0]
    elif graph.dtype(source) == "float32":
        bias = chain.constant(np.zeros(width), "float32")
    else:
        dtype = "int64" if graph.dtype(source) == "int16" else "int32"
        bias = chain.constant(np.zeros(width), dtype, quantization(scales * graph.scales(source), 0))
    activation = getattr(op.builtinOptions, "fusedActivationFunction", _Activation.NONE)
    options = schema.Conv2DOptionsT(strideH=1, strideW=1, fusedActivationFunction=activation)
    columns = chain.reshape(source, chain.like(source, [rows, 1, 1, depth]))
    result = chain.emit("CONV_2D", [columns, kernel, bias], [chain.like(output, [rows, 1, 1, width])], options)
    code = graph.model.operatorCodes[chain.ops[-1].opcodeIndex]
    code.version = max(code.version, {"float32": 5, "int16": 4}.get(graph.dtype(source), 3))
    chain.reshape(result, output)


def sum_as_mean(chain: Chain, op: Any) -> None:
    """Old kernels let a sum wrap around, but clamp a mean. The Edge TPU averages channels only in fours."""
    graph, (source, axes), output = chain.graph, op.inputs, op.outputs[0]
    if graph.dtype(output) != "int8" or not graph.is_constant(axes):
        return
    shape = graph.shape(source)
    summed = set(graph.constant(axes).ravel() % len(shape))
    if len(shape) - 1 in summed and (missing := -shape[-1] % 4):
        shape[-1] += missing
        widths = chain.constant([*[[0, 0]] * (len(shape) - 1), [0, missing]])
        source = chain.emit("PAD", [source, widths], [chain.like(source, shape)])
    count = math.prod(shape[axis] for axis in summed)
    mean = chain.like(output, grid=quantization(graph.scales(output) / count, graph.zero_point(output)))
    chain.emit("MEAN", [source, axes], [mean], op.builtinOptions)
    chain.emit("MUL", [mean, scalar(chain, count, output)], [output], schema.MulOptionsT())


def broadcast_over_fewer_axes(chain: Chain, op: Any) -> None:
    """Neighbouring axes that broadcast alike are one axis."""
    graph, output = chain.graph, op.outputs[0]
    full = graph.shape(output)
    shapes = [[1] * (len(full) - len(shape)) + shape for shape in map(graph.shape, (*op.inputs, output))]
    axes = [sizes for sizes in zip(*shapes, strict=True) if sizes[-1] > 1]
    runs = [list(run) for _, run in itertools.groupby(axes, key=lambda sizes: [size > 1 for size in sizes])]
    if not 0 < len(runs) <= 4 < len(full):
        return
    *merged, result = ([math.prod(sizes[side] for sizes in run) for run in runs] for side in range(3))
    inputs = [
        chain.constant(graph.constant(x).reshape(shape), graph.dtype(x), graph.tensors[x].quantization)
        if graph.is_constant(x)
        else chain.reshape(x, chain.like(x, shape))
        for x, shape in zip(op.inputs, merged, strict=True)
    ]
    chain.reshape(chain.emit(graph.op_name(op), inputs, [chain.like(output, result)], op.builtinOptions), output)


def select_as_broadcasting(chain: Chain, op: Any) -> None:
    if chain.graph.shape(op.inputs[0]) == chain.graph.shape(op.outputs[0]):
        chain.emit("SELECT_V2", op.inputs, op.outputs)
