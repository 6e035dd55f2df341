"""The ONNX forms of ops that work along whole axes."""

from collections.abc import Container

import numpy as np

from ...ir import ops
from .translating import Scope, real_type, translate
from .views import View

_AXES_AS_OPERAND = 18  # the opset from which every reduction has them so
_REDUCTIONS = {
    **{ops.Mean: "ReduceMean", ops.Sum: "ReduceSum", ops.ReduceProd: "ReduceProd"},
    **{ops.ReduceMax: "ReduceMax", ops.ReduceAny: "ReduceMax", ops.ReduceMin: "ReduceMin", ops.ReduceAll: "ReduceMin"},
}
_SEGMENTS = {
    **{ops.UnsortedSegmentSum: "add", ops.UnsortedSegmentProd: "mul"},
    **{ops.UnsortedSegmentMax: "max", ops.UnsortedSegmentMin: "min"},
}


def _reduced(x: View, name: str, axes: Container[int], dtype: str) -> View:
    return View.of(x.net, name, [1 if axis in axes else size for axis, size in enumerate(x.shape)], dtype, x.order)


@translate.register
def _reduce(op: ops.Reduction, scope: Scope) -> View:
    net, x, kind = scope.net, scope[op.x], _REDUCTIONS[type(op)]
    if not (axes := op.reduced_axes()):
        return x
    x = x.cast("int32") if x.dtype in ("bool", "int16") else x
    positions = sorted(x.positions(axes))
    if isinstance(op, ops.Mean) and x.rank == 4 and positions == [2, 3]:
        result = net.node("GlobalAveragePool", x.read())
    elif isinstance(op, ops.Sum) or net.opset >= _AXES_AS_OPERAND:
        result = net.node(kind, x.read(), net.indices(positions))
    else:
        result = net.node(kind, x.read(), axes=positions)
    return _reduced(x, result, axes, x.dtype).cast(real_type(op.result))


@translate.register
def _position(op: ops.ArgMax | ops.ArgMin, scope: Scope) -> View:
    x, axis = scope[op.x].cast("int32") if op.x.dtype == "bool" else scope[op.x], op.axis.integers[0] % op.x.rank
    result = scope.net.node(type(op).__name__, x.read(), axis=x.position(axis))
    return _reduced(x, result, [axis], "int64").cast(op.result.dtype)


@translate.register
def _normalize(op: ops.Softmax | ops.LogSoftmax | ops.L2Normalization, scope: Scope) -> View:
    net, x = scope.net, scope[op.x]
    if isinstance(op, ops.Softmax) and (gain := op.beta) != 1:
        x = x.mapped(lambda name: net.node("Mul", name, net.constant(gain, "float32")))
    kind = "LpNormalization" if isinstance(op, ops.L2Normalization) else type(op).__name__
    return scope.view(op.result, net.node(kind, x.read(), axis=x.position(-1)), x.order)


@translate.register
def _running_sum(op: ops.Cumsum, scope: Scope) -> View:
    net, x = scope.net, scope[op.x]
    axis = net.constant(x.position(op.axis.integers[0]), "int64")
    result = net.node("CumSum", x.read(), axis, exclusive=op.exclusive, reverse=op.reverse)
    return scope.view(op.result, result, x.order)


@translate.register
def _top_k(op: ops.TopKV2, scope: Scope) -> list[View]:
    net, x, positions = scope.net, scope[op.x], op.outputs[1]
    values, places = net.node_with(2, "TopK", x.read(), net.indices(op.k.integers), axis=x.position(-1))
    return [scope.view(op.result, values, x.order), scope.view(positions, net.cast(places, positions.dtype), x.order)]


@translate.register
def _segments(op: ops.SegmentReduction, scope: Scope) -> View:
    net, x, reduction = scope.net, scope[op.x], _SEGMENTS[type(op)]
    limits = np.finfo(x.dtype) if x.dtype == "float32" else np.iinfo(x.dtype)
    neutral = net.constant({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], x.dtype)
    places = scope[op.segments].cast("int64").reshaped([*op.segments.shape, 1]).read_plain()
    empty = net.node("Expand", neutral, net.indices(op.result.shape))
    return scope.view(op.result, net.node("ScatterND", empty, places, x.read_plain(), reduction=reduction))


@translate.register
def _suppress(op: ops.NonMaxSuppressionV4, scope: Scope) -> list[View]:
    net, limit = scope.net, scope.net.indices(op.limit.integers)
    lists = [scope[value].with_rank(3).read_plain() for value in (op.x, op.scores)]
    thresholds = [scope[value].reshaped([1]).read() for value in (op.iou_threshold, op.score_threshold)]
    rows = net.node("NonMaxSuppression", *lists, limit, *thresholds)
    kept = net.cast(net.node("Gather", rows, net.constant(2, "int64"), axis=1), "int32")
    filled = net.node("Concat", kept, net.constant([0] * op.limit.integers[0], "int32"), axis=0)
    fixed = net.node("Reshape", net.node("Slice", filled, net.indices([0]), limit), limit)  # so that its shape is known
    return list(map(scope.view, op.outputs, (fixed, net.cast(net.node("Size", kept), "int32"))))
