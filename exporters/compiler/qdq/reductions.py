"""Ops that work along axes."""

from .operation import Op, Translator
from .views import View

_AXES_AS_OPERAND = 18  # the opset from which every reduction has them so


def _reduced(x: View, name: str, axes: set[int], dtype: str) -> View:
    return View.of(x.net, name, [1 if axis in axes else size for axis, size in enumerate(x.shape)], x.order, dtype)


def _reduce(kind: str) -> Translator:
    def reduce(op: Op, x: View, listed: View) -> View:
        net, axes = op.net, {axis % x.rank for axis in listed.numbers}
        if not axes:
            return x
        x = x.cast("int32") if x.dtype in ("bool", "int16") else x
        positions = sorted(map(x.position, axes))
        if kind == "ReduceMean" and x.rank == 4 and positions == [2, 3]:
            result = net.node("GlobalAveragePool", x.read())
        elif kind == "ReduceSum" or net.opset >= _AXES_AS_OPERAND:
            result = net.node(kind, x.read(), net.indices(positions))
        else:
            result = net.node(kind, x.read(), axes=positions)
        return _reduced(x, result, axes, x.dtype).cast(op.dtypes[0])

    return reduce


def _position_of(kind: str) -> Translator:
    def find(op: Op, x: View, listed: View) -> View:
        axis, x = listed.numbers[0] % x.rank, x.cast("int32") if x.dtype == "bool" else x
        return _reduced(x, op.net.node(kind, x.read(), axis=x.position(axis)), {axis}, "int64").cast(op.dtypes[0])

    return find


def _along_last(kind: str) -> Translator:
    return lambda op, x: op.result(op.net.node(kind, x.read(), axis=x.position(-1)), x.order)


def _softmax(op: Op, x: View) -> View | list[View]:
    if (gain := op.options.beta) != 1:
        x = x.mapped(lambda name: op.net.node("Mul", name, op.net.constant(gain, "float32")))
    return _along_last("Softmax")(op, x)


def _running_sum(op: Op, x: View, axis: View) -> View:
    along, how = op.net.constant(x.position(axis.numbers[0]), "int64"), op.options
    return op.result(op.net.node("CumSum", x.read(), along, exclusive=how.exclusive, reverse=how.reverse), x.order)


def _top_k(op: Op, x: View, count: View) -> list[View]:
    values, places = op.net.node_with(2, "TopK", x.read(), op.net.indices(count.numbers), axis=x.position(-1))
    return [op.result(values, x.order), op.result(op.net.cast(places, op.dtypes[1]), x.order, 1)]


def _suppress(op: Op, boxes: View, scores: View, most: View, overlap: View, least: View) -> list[View]:
    """The positions of the boxes that are kept, filled up with zeros, and their number."""
    net, limit = op.net, op.net.indices(most.numbers)
    lists = boxes.reshaped([1, *boxes.shape]).read_plain(), scores.reshaped([1, 1, scores.size]).read_plain()
    rows = net.node("NonMaxSuppression", *lists, limit, overlap.reshaped([1]).read(), least.reshaped([1]).read())
    kept = net.cast(net.node("Gather", rows, net.constant(2, "int64"), axis=1), "int32")
    filled = net.node("Concat", kept, net.constant([0] * most.numbers[0], "int32"), axis=0)
    fixed = net.node("Reshape", net.node("Slice", filled, net.indices([0]), limit), limit)  # so that its shape is known
    return [op.result(fixed), op.result(net.cast(net.node("Size", kept), "int32"), index=1)]


OPS: dict[str, Translator] = {
    "ARG_MAX": _position_of("ArgMax"),
    "ARG_MIN": _position_of("ArgMin"),
    "CUMSUM": _running_sum,
    "L2_NORMALIZATION": _along_last("LpNormalization"),
    "LOG_SOFTMAX": _along_last("LogSoftmax"),
    "MEAN": _reduce("ReduceMean"),
    "NON_MAX_SUPPRESSION_V4": _suppress,
    "REDUCE_ALL": _reduce("ReduceMin"),
    "REDUCE_ANY": _reduce("ReduceMax"),
    "REDUCE_MAX": _reduce("ReduceMax"),
    "REDUCE_MIN": _reduce("ReduceMin"),
    "REDUCE_PROD": _reduce("ReduceProd"),
    "SOFTMAX": _softmax,
    "SUM": _reduce("ReduceSum"),
    "TOPK_V2": _top_k,
}
