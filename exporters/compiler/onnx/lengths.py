"""Outputs whose length depends on the data. After a NonMaxSuppression they get a fixed number of rows, and a count."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from .cutting import names_read
from .evaluating import TOLERANCE, evaluate, relative_error
from .preparing import opset_of
from .weights import without_weights

LENGTH_DEPENDS_ON_DATA = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
DOMAIN, PADDED_SUPPRESSION = "edgebake", "PaddedSuppression"

# ONNX Runtime runs this definition, so the padded graph can be checked like any other.
_DEFINITION = """
<domain: "edgebake", opset_import: ["" : OPSET]>
PaddedSuppression <center_point_box> (boxes, scores, most, overlap, least) => (rows, count) {
    kept = NonMaxSuppression <center_point_box: int = @center_point_box> (boxes, scores, most, overlap, least)
    first = Constant <value_ints = [0]> ()
    last = Constant <value_ints = [2]> ()
    zeros = Constant <value_ints = [0, 0]> ()
    found = Shape(kept)
    count = Gather(found, first)
    sizes = Shape(scores)
    candidates = Gather(sizes, last)
    each = Min(candidates, most)
    outer = Slice(sizes, first, last)
    lists = ReduceProd(outer)
    room = Mul(each, lists)
    missing = Sub(room, count)
    pads = Concat <axis = 0> (zeros, missing, first)
    rows = Pad(kept, pads)
}
"""


@dataclass(frozen=True)
class Padded:
    """A model whose outputs are padded to a fixed number of rows."""

    model: onnx.ModelProto  # its last output is the count
    axes: list[int | None]  # for each of the others, the axis that is padded


def gives_varying_outputs(model: onnx.ModelProto, node: onnx.NodeProto) -> bool:
    """Whether the data decides the length of this node's result, and that reaches an output's shape."""
    if node.op_type not in LENGTH_DEPENDS_ON_DATA:
        return False
    reached = set(node.output)
    for other in model.graph.node:
        reached.update(other.output if reached & names_read(other) else ())
    outputs = onnx.shape_inference.infer_shapes(_shapeless(without_weights(model)[0]), data_prop=True).graph.output
    kinds = [value.type.tensor_type for value in outputs if value.name in reached]
    return not all(kind.HasField("shape") and all(dim.dim_value for dim in kind.shape.dim) for kind in kinds)


def with_fixed_rows(model: onnx.ModelProto, example: list[np.ndarray]) -> Padded | None:
    """Pads what follows a NonMaxSuppression to the most rows that it can have, and adds their count as an output.

    Returns None unless the graph has one suppression, and all that follows treats each of its rows alone.

    Before: NonMaxSuppression [?, 3] ─ Gather ─ y [?, 4]
    After:  PaddedSuppression [n, 3] ─ Gather ─ Mul(row < count) ─ y [n, 4], and count [1]
    """
    places = [index for index, node in enumerate(model.graph.node) if node.op_type == "NonMaxSuppression"]
    if len(places) != 1 or not any(model.graph.node[places[0]].input[2:3]):
        return None
    model = _shapeless(model)
    axes = _row_axes(model, places[0], example)
    if not axes or all(axis is None for axis in axes):
        return None
    node, taken = model.graph.node[places[0]], {name for each in model.graph.node for name in each.output}
    taken |= {value.name for value in (*model.graph.input, *model.graph.initializer)}

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def add(op: str, *inputs: str, name: str = "", **attributes: object) -> str:
        name = name or fresh(f"padding/{op}{len(taken)}")
        model.graph.node.append(helper.make_node(op, inputs, [name], f"/{op}_{len(taken)}", None, None, **attributes))
        return name

    def constant(value: object) -> str:
        return add("Constant", value=onnx.numpy_helper.from_array(np.array(value, np.int64)))

    node.op_type, node.domain = PADDED_SUPPRESSION, DOMAIN
    node.input.extend([""] * (5 - len(node.input)))
    node.output.append(count := fresh("padding/found"))
    model.functions.append(onnx.parser.parse_function(_DEFINITION.replace("OPSET", str(opset_of(model)))))
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    model.ir_version = max(model.ir_version, 8)  # the first with functions
    for value, axis, array in zip(model.graph.output, axes, evaluate(model, example).values(), strict=True):
        if axis is not None:
            count = add("Min", count, constant([array.shape[axis]]))  # the graph may keep only the first rows
            numbers = np.arange(array.shape[axis]).reshape(-1, *[1] * (array.ndim - axis - 1))
            is_found = add("Cast", add("Less", constant(numbers), count), to=value.type.tensor_type.elem_type)
            value.name = add("And" if array.dtype == bool else "Mul", value.name, is_found)
    add("Cast", count, name=(name := fresh("count")), to=onnx.TensorProto.INT32)
    model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT32, [1]))
    return Padded(model, axes)


def _row_axes(model: onnx.ModelProto, place: int, example: list[np.ndarray]) -> list[int | None] | None:
    """Found by value: three more rows must add three to an output, and leave those before them as they were."""
    node = model.graph.node[place]
    boxes = evaluate(model, example, [node.input[1]])[node.input[1]].shape[2]
    probe = _shapeless(model)
    del probe.graph.node[place]
    probe.graph.input.append(helper.make_tensor_value_info(node.output[0], onnx.TensorProto.INT64, ["rows", 3]))
    axes: list[int | None] = []
    for turn in range(3):  # so that a sort shows, whichever of the boxes is the best
        rows = np.array([[0, 0, (turn + step) % 3 % boxes] for step in (0, 1, 2, 2, 2)], np.int64)
        few, more = (evaluate(probe, [*example, rows[:count]]).values() for count in (2, 5))
        axes = []
        for short, long in zip(few, more, strict=True):
            grown = [axis for axis, sizes in enumerate(zip(short.shape, long.shape, strict=True)) if sizes == (2, 5)]
            if relative_error(short, long.take([0, 1], grown[0]) if grown else long) > TOLERANCE:
                return None
            axes.append(grown[0] if grown else None)
    return axes


def _shapeless(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy without the shapes that were seen on one input."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for value in copy.graph.output:
        value.type.tensor_type.ClearField("shape")
    return copy
