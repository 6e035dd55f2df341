"""LiteRT's GPU delegate: what it takes, by the checks in its source, and the edits that help."""

from collections import Counter
from collections.abc import Iterator

from ...compiler.ir import ops
from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...compiler.passes.equivalents import unfuse_activation
from ...compiler.passes.grouped import ungroup
from ...records.devices import Analysis
from .analysis import Finding, activations, blocker, fatal, may_map, phases, report, with_fixed_sizes
from .shapes import static_shapes
from .support import Runtime, takes

_TYPES = ("float32", "float16", "int8", "uint8")
_INDEX_TYPES = ("int32", "bool")
_ON_HOST = "End the model before it (head=raw), and do this step in your application."
_REBUILD = "Build with consumer=mobile_gpu."
_NOTE = (
    "This is a prediction from the delegate's own checks. Its version and the phone's driver can change which ops it "
    "takes."
)


def _constant_parameters(op: Op) -> Iterator[Finding]:
    if any(value in activations(op) for value in op.inputs[1:2]):
        yield blocker("Its parameters are computed at run time.", "Export with static shapes.")


def _three_axes(op: Op) -> Iterator[Finding]:
    if op.x.rank < 3:
        yield blocker("Its input has fewer than three dimensions.", "Reshape to three or four dimensions first.")


def _one_group(op: ops.Conv2D) -> Iterator[Finding]:
    if op.groups > 1:
        yield blocker(f"It has {op.groups} groups, which older releases refuse.", _REBUILD)


def _plain_softmax(op: ops.Softmax) -> Iterator[Finding]:
    if op.beta != 1:
        yield blocker("Its beta is not 1.", "Multiply the logits by beta first.")


def _reflection(op: ops.MirrorPad) -> Iterator[Finding]:
    if op.is_symmetric:
        yield blocker("It pads symmetrically.", "Use reflection or zero padding.")


def _ranges_only(op: ops.StridedSlice) -> Iterator[Finding]:
    if op.ellipsis_mask or op.new_axis_mask or op.shrink_axis_mask:
        yield blocker("It adds or drops an axis, or uses an ellipsis.", "Slice with ranges, then reshape.")


def _flat_indices(op: ops.Gather) -> Iterator[Finding]:
    if op.indices.dtype != "int32" or op.indices.rank != 1:
        yield blocker("Its indices are not a 1-D int32 tensor.", "Flatten the indices, and cast them to int32.")


def _one_broadcast(op: ops.Mul) -> Iterator[Finding]:
    if op.x.rank == op.y.rank and len({x < y for x, y in zip(op.x.shape, op.y.shape, strict=True) if x != y}) == 2:
        yield blocker("Both of its inputs are broadcast.", "Expand one of them to the full shape first.")


def _recent(_: Op) -> Iterator[Finding]:
    yield may_map("Only recent releases of the delegate have it.")


GPU_DELEGATE = Runtime(
    takes(ops.Conv2D, version=6, limits=[_one_group]),
    takes(ops.DepthwiseConv2D, version=6),
    takes(ops.TransposeConv, ops.Dequantize, version=3),
    takes(ops.FullyConnected, version=9),
    takes(ops.AveragePool2D, ops.MaxPool2D, ops.Concatenation, ops.SpaceToDepth, ops.Quantize, version=2),
    takes(ops.Add, ops.Sub, ops.Div, ops.FloorDiv, ops.FloorMod, ops.Pow, ops.SquaredDifference, version=2),
    takes(ops.Mul, version=3, limits=[_one_broadcast]),
    takes(ops.Maximum, ops.Minimum, ops.LogicalAnd, version=2),
    takes(ops.Equal, ops.NotEqual, ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual, version=2),
    takes(ops.Abs, ops.Cos, ops.Exp, ops.Floor, ops.Log, ops.Neg, ops.Rsqrt, ops.Sin, ops.Sqrt, ops.Square, version=2),
    takes(ops.Elu, ops.LeakyRelu, ops.Logistic, ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Tanh, version=2),
    takes(ops.Gelu, ops.Sign, version=2, limits=[_recent]),
    takes(ops.Softmax, version=2, limits=[_plain_softmax]),
    takes(ops.Cumsum, ops.OneHot, ops.Prelu, ops.SelectV2, "DENSIFY", version=1),
    takes(ops.BatchMatMul, ops.Cast, ops.DepthToSpace, ops.HardSwish, ops.Pack, ops.Split, ops.SplitV),
    takes(ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin, ops.ReduceProd, ops.Tile, limits=[_constant_parameters]),
    takes(ops.Reshape, version=1, limits=[_constant_parameters]),
    takes(ops.Transpose, version=4, limits=[_constant_parameters]),
    takes(ops.ResizeBilinear, ops.ResizeNearestNeighbor, version=3, limits=[_constant_parameters]),
    takes(ops.Pad, ops.PadV2, version=2, limits=[_constant_parameters, _three_axes]),
    takes(ops.MirrorPad, version=2, limits=[_constant_parameters, _reflection, _three_axes]),
    takes(ops.Slice, version=2, limits=[_three_axes]),
    takes(ops.StridedSlice, version=4, limits=[_three_axes, _ranges_only]),
    takes(ops.Gather, version=1, limits=[_flat_indices, _recent]),
    takes("LSTM", version=4),
    takes("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D", "Resampler"),
    passes=[static_shapes, ungroup, unfuse_activation.only(ops.TransposeConv)],
)


def analyse(graph: Graph) -> Analysis:
    """Predicts what the delegate takes. By default that is one partition, the largest."""
    graph, first_open = with_fixed_sizes(graph)
    findings = [_judge(op) for op in graph.ops]
    if first_open is not None:
        findings[first_open].append(fatal("A shape has a dimension that is not fixed.", _REBUILD))
    turns = phases(graph, findings)
    largest = [turn for turn, _ in Counter(turn for turn in turns if turn % 2).most_common(1)]
    mapped = [index for index, turn in enumerate(turns) if turn in largest]
    return report("mobile_gpu", graph, findings, mapped, len(largest), _NOTE)


def _judge(op: Op) -> list[Finding]:
    """The op's first blocker, or else its first doubt."""
    return sorted(_findings(op), key=lambda finding: finding.section != "blockers")[:1]


def _findings(op: Op) -> Iterator[Finding]:
    if not (support := GPU_DELEGATE[op.name]).runs:
        remedy = "Replace it with ops that the delegate supports, or do this step in your application."
        yield blocker(f"The GPU delegate has no {op.name}.", remedy)
    for value in activations(op):
        if value.dtype not in _TYPES + _INDEX_TYPES:
            yield blocker(f"It works on {value.dtype}.", "Use a float target." if value.dtype == "int16" else _ON_HOST)
        if value.rank > 4:
            yield blocker(f"It has the {value.rank}-D tensor {value.shape}.", "Keep tensors to four dimensions.")
    yield from support.limits(op)
    if (last := support.last_version) and (version := op.declared_version or op.version()) > last:
        remedy = "Build tflite_fp16 with consumer=mobile_gpu, or replace the op."
        yield blocker(f"The file asks for {op.name} version {version}; the delegate takes up to {last}.", remedy)
    if any(value.dtype in _INDEX_TYPES for value in activations(op)):
        yield may_map("The delegate takes int32 and bool tensors for some ops and releases only.")
