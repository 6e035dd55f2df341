"""LiteRT's GPU delegate: what it takes, by the checks in its source, and the edits that help."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from ...compiler.tflite.equivalents import unfuse_activation
from ...compiler.tflite.flatbuffer import Graph
from ...compiler.tflite.grouped import group_count, ungroup
from ...compiler.tflite.rewriting import apply, whole_file
from ...compiler.tflite.versions import set_versions
from ...records.devices import Analysis, Change
from .analysis import Finding, activations, blocker, fatal, has_open_shape, may_map, phases, report
from .shapes import fix_shapes

_ONE_COMPUTED_INPUT = {
    *("MEAN", "MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "RESHAPE", "RESIZE_BILINEAR"),
    *("RESIZE_NEAREST_NEIGHBOR", "SUM", "TILE", "TRANSPOSE"),
}
SUPPORTED = {
    *_ONE_COMPUTED_INPUT,
    *("ABS", "ADD", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CAST", "CONCATENATION", "CONV_2D", "COS", "CUMSUM", "DENSIFY"),
    *("DEPTHWISE_CONV_2D", "DEPTH_TO_SPACE", "DEQUANTIZE", "DIV", "ELU", "EQUAL", "EXP", "FLOOR", "FLOOR_DIV"),
    *("FLOOR_MOD", "FULLY_CONNECTED", "GREATER", "GREATER_EQUAL", "HARD_SWISH", "LEAKY_RELU", "LESS", "LESS_EQUAL"),
    *("LOG", "LOGICAL_AND", "LOGISTIC", "LSTM", "MAXIMUM", "MAX_POOL_2D", "MINIMUM", "MUL", "NEG", "NOT_EQUAL"),
    *("ONE_HOT", "PACK", "POW", "PRELU", "QUANTIZE", "RELU", "RELU6", "RELU_N1_TO_1", "RSQRT", "SELECT_V2", "SIN"),
    *("SLICE", "SOFTMAX", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQRT", "SQUARE", "SQUARED_DIFFERENCE"),
    *("STRIDED_SLICE", "SUB", "TANH", "TRANSPOSE_CONV"),
    *("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D", "Resampler"),
}
_RECENT = {"GATHER", "GELU", "SIGN"}
_OPS_BY_LAST_VERSION = {
    1: "CUMSUM DENSIFY GATHER ONE_HOT PRELU RESHAPE SELECT_V2",
    2: "ABS ADD AVERAGE_POOL_2D CONCATENATION COS DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER "
    "GREATER_EQUAL LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGISTIC MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD NEG "
    "NOT_EQUAL PAD PADV2 POW QUANTIZE RELU RELU6 RELU_N1_TO_1 RSQRT SIGN SIN SLICE SOFTMAX SPACE_TO_DEPTH SQRT SQUARE "
    "SQUARED_DIFFERENCE SUB TANH",
    3: "DEQUANTIZE MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV",
    4: "LSTM STRIDED_SLICE TRANSPOSE",
    6: "CONV_2D DEPTHWISE_CONV_2D",
    9: "FULLY_CONNECTED",
}
_LAST_VERSION = {name: version for version, names in _OPS_BY_LAST_VERSION.items() for name in names.split()}
_TYPES = ("float32", "float16", "int8", "uint8")
_INDEX_TYPES = ("int32", "bool")
_ON_HOST = "End the model before it (head=raw) and do this step on the host."
_NOTE = "A prediction from the delegate's own checks: its release and the phone's driver can refuse more, or less."


def prepare(graph: Graph) -> list[Change]:
    """Edits a float32, float16 or fully quantized graph in place, and returns a record of each change."""
    graph.drop_unused_codes()
    done = [*fix_shapes(graph), *ungroup(graph), *apply(graph, ["TRANSPOSE_CONV"], unfuse_activation)]
    graph.drop_unused()
    if set_versions(graph):
        done.append(whole_file("op_versions"))
    return done


def analyse(graph: Graph) -> Analysis:
    """By default the delegate takes one partition, the largest."""
    findings = [_judge(graph, op) for op in graph.ops]
    for op, found in zip(graph.ops, findings, strict=True):
        if any(has_open_shape(graph, tensor) for tensor in activations(graph, op)):
            found.append(fatal("A shape has a dimension that is not fixed.", "Build with consumer=mobile_gpu."))
            break  # it spreads to every later tensor
    turns = phases(graph, findings)
    largest = [turn for turn, _ in Counter(turn for turn in turns if turn % 2).most_common(1)]
    mapped = [index for index, turn in enumerate(turns) if turn in largest]
    return report("mobile_gpu", graph, findings, mapped, len(largest), _NOTE)


def _judge(graph: Graph, op: Any) -> list[Finding]:
    if found := next(_blockers(graph, op), None):
        return [found]
    if graph.op_name(op) in _RECENT:
        return [may_map("Only recent releases of the delegate have it.")]
    if any(graph.dtype(tensor) in _INDEX_TYPES for tensor in activations(graph, op)):
        return [may_map("The delegate takes int32 and bool tensors for some ops and releases only.")]
    return []


def _blockers(graph: Graph, op: Any) -> Iterator[Finding]:
    name, options, computed = graph.op_name(op), op.builtinOptions, activations(graph, op)
    if name not in SUPPORTED and name not in _RECENT:
        yield blocker(f"The GPU delegate has no {name}.", "Replace it with ops that map, or do this step on the host.")
        return
    for tensor in computed:
        if (dtype := graph.dtype(tensor)) not in _TYPES + _INDEX_TYPES:
            yield blocker(f"It works on {dtype}.", "Use a float target." if dtype == "int16" else _ON_HOST)
        if len(shape := graph.shape(tensor)) > 4:
            yield blocker(f"It has the {len(shape)}-D tensor {shape}.", "Keep tensors to four dimensions.")
    if name in _ONE_COMPUTED_INPUT and any(tensor in computed for tensor in op.inputs[1:2]):
        yield blocker("Its parameters are computed at run time.", "Export with static shapes.")
    match name:
        case "CONV_2D" if (groups := group_count(graph, op)) > 1:
            yield blocker(f"It has {groups} groups, which older releases refuse.", "Build with consumer=mobile_gpu.")
        case "SOFTMAX" if getattr(options, "beta", 1) != 1:
            yield blocker("Its beta is not 1.", "Multiply the logits by beta first.")
        case "MIRROR_PAD" if getattr(options, "mode", 0) != schema.MirrorPadMode.REFLECT:
            yield blocker("It pads symmetrically.", "Use reflection or zero padding.")
        case "PAD" | "PADV2" | "MIRROR_PAD" | "SLICE" | "STRIDED_SLICE" if len(graph.shape(op.inputs[0])) < 3:
            yield blocker("Its input has fewer than three dimensions.", "Reshape to three or four dimensions first.")
        case "STRIDED_SLICE" if any(
            getattr(options, f"{mask}Mask", 0) for mask in ("ellipsis", "newAxis", "shrinkAxis")
        ):
            yield blocker("It adds or drops an axis, or uses an ellipsis.", "Slice with ranges, then reshape.")
        case "GATHER" if graph.dtype(op.inputs[1]) != "int32" or len(graph.shape(op.inputs[1])) != 1:
            yield blocker("Its indices are not a 1-D int32 tensor.", "Flatten the indices, and cast them to int32.")
        case "MUL" if _broadcasts_both_ways(*map(graph.shape, op.inputs)):
            yield blocker("Both of its inputs are broadcast.", "Expand one of them to the full shape first.")
    version = graph.model.operatorCodes[op.opcodeIndex].version
    if version > (last := _LAST_VERSION.get(name, version)):
        remedy = "Build tflite_fp16 with consumer=mobile_gpu, or replace the op."
        yield blocker(f"The file asks for {name} version {version}; the delegate takes up to {last}.", remedy)


def _broadcasts_both_ways(left: list[int], right: list[int]) -> bool:
    if len(left) != len(right):
        return False
    return len({one < other for one, other in zip(left, right, strict=True) if one != other}) == 2
