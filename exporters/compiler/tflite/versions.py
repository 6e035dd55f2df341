"""The version that each op needs, worked out from the op rather than read from the file."""

from collections import defaultdict
from typing import Any

from .flatbuffer import Graph
from .grouped import group_count

_ALWAYS_FIRST = {"EXPAND_DIMS", "HARD_SWISH", "LEAKY_RELU", "PRELU", "RELU_N1_TO_1", "RESHAPE", "SQUEEZE"}
_INT8_IN_SECOND = {
    *("ADD", "ARG_MAX", "ARG_MIN", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CONCATENATION", "DEPTH_TO_SPACE", "GATHER"),
    *("DEQUANTIZE", "L2_NORMALIZATION", "LOGISTIC", "LOG_SOFTMAX", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM"),
    *("MIRROR_PAD", "MUL", "PACK", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RELU6", "RESIZE_BILINEAR", "RSQRT"),
    *("RESIZE_NEAREST_NEIGHBOR", "SLICE", "SOFTMAX", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUARED_DIFFERENCE"),
    *("STRIDED_SLICE", "SUB", "SUM", "TANH", "TOPK_V2", "TRANSPOSE", "TRANSPOSE_CONV"),
}
_ANY_8_BIT_IN_SECOND = {"ABS", "EXP", "GELU", "LOG", "RELU", "UNPACK"}
_INT8 = {**dict.fromkeys(_INT8_IN_SECOND, 2), "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "TILE": 3}
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_RANK_5 = {"MAXIMUM": 3, "MINIMUM": 3, "PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "SUB": 3, "TRANSPOSE": 4}


def data_input(graph: Graph, op: Any) -> int:
    """The tensor that the op works on, which for two ops is not the first input."""
    return op.inputs[{"SPLIT": 1, "TRANSPOSE_CONV": 2}.get(graph.op_name(op), 0)]


def needed_version(graph: Graph, op: Any) -> int | None:
    """None where the rules here do not cover the op or its types."""
    name = graph.op_name(op)
    if name == "QUANTIZE":
        return 3 if graph.scales(op.outputs[0]).size > 1 else 2 if graph.dtype(op.outputs[0]) == "int16" else 1
    if name not in _INT8 and name not in _ALWAYS_FIRST and name not in _ANY_8_BIT_IN_SECOND:
        return None
    data = data_input(graph, op)
    dtype = graph.dtype(data)
    float_convolution = name in _CONVOLUTIONS and dtype == graph.dtype(op.inputs[1]) == "float32"
    if dtype not in ("int8", "uint8") and not float_convolution:
        return None
    for_type = 2 if name in _ANY_8_BIT_IN_SECOND else _INT8.get(name, 1) if dtype == "int8" else 1
    for_rank = _RANK_5.get(name, 1) if len(graph.shape(data)) > 4 else 1
    return max(for_type, for_rank, _for_features(graph, op, name))


def set_versions(graph: Graph) -> bool:
    """A version belongs to an operator code, which ops share, so it is the highest that any of them needs."""
    codes = graph.model.operatorCodes or []
    needs = defaultdict(list)
    for op in graph.ops:
        needs[op.opcodeIndex].append(needed_version(graph, op) or codes[op.opcodeIndex].version)
    for subgraph in graph.model.subgraphs[1:]:
        for op in subgraph.operators or []:
            needs[op.opcodeIndex].append(codes[op.opcodeIndex].version)
    changed = any(codes[index].version != max(versions) for index, versions in needs.items())
    for index, versions in needs.items():
        codes[index].version = max(versions)
    return changed


def _for_features(graph: Graph, op: Any, name: str) -> int:
    def option(field: str) -> Any:
        return getattr(op.builtinOptions, field, 0)

    match name:
        case "CONV_2D" if group_count(graph, op) > 1:
            return 6
        case "DEPTHWISE_CONV_2D" if max(option("dilationHFactor"), option("dilationWFactor")) > 1:
            return 2
        case "FULLY_CONNECTED":
            return 6 if len(op.inputs) == 2 else 5 if option("keepNumDims") else 1
        case "TRANSPOSE_CONV":
            return 4 if option("fusedActivationFunction") else 3 if len(op.inputs) > 3 and op.inputs[3] >= 0 else 1
        case "RESIZE_BILINEAR" if option("halfPixelCenters"):
            return 3
        case "RESIZE_NEAREST_NEIGHBOR" if option("halfPixelCenters") or option("alignCorners"):
            return 3
        case "STRIDED_SLICE":
            return 8 if option("offset") else 6 if option("ellipsisMask") or option("newAxisMask") else 1
        case "TRANSPOSE" if len(graph.shape(op.inputs[0])) > 5:
            return 6
        case "GATHER" if option("batchDims"):
            return 5
        case "DEQUANTIZE" if graph.scales(op.inputs[0]).size > 1:
            return 5
        case "MUL":
            left, right, result = (graph.scales(tensor) for tensor in (*op.inputs, *op.outputs))
            return 3 if left.size and right.size and result.size and left[0] * right[0] >= result[0] else 1
    return 1
