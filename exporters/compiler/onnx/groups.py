"""Finds the channel groups of an output whose source does not declare any."""

import onnx

from ...records.contract import Group

_MOST_GROUPS = 16


def concatenated_groups(model: onnx.ModelProto, output: str) -> list[Group]:
    """The parts of the Concat that makes the output. One cosine over boxes and scores together hides dead scores."""
    producers = {name: node for node in model.graph.node for name in node.output}
    values = (*model.graph.value_info, *model.graph.input, *model.graph.output)
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values}
    shapes |= {initializer.name: list(initializer.dims) for initializer in model.graph.initializer}
    order = list(range(len(shapes.get(output, []))))  # for each axis of the output, the Concat's axis
    node = producers.get(output)
    while node and node.op_type in ("Transpose", "Identity", "Cast"):
        if node.op_type == "Transpose":
            permutation = next((list(a.ints) for a in node.attribute if a.name == "perm"), sorted(order, reverse=True))
            order = [permutation[axis] for axis in order]
        node = producers.get(node.input[0])
    if not node or node.op_type != "Concat" or not order or not 1 < len(node.input) <= _MOST_GROUPS:
        return []
    axis = onnx.helper.get_node_attr_value(node, "axis") % len(order)
    groups, start = [], 0
    for part in node.input:
        if len(shapes.get(part, [])) != len(order) or not (length := shapes[part][axis]):
            return []
        is_score = part in producers and producers[part].op_type in ("Sigmoid", "Softmax")
        name = f"{'scores' if is_score else 'channels'}[{start}:{start + length}]"
        groups.append(
            Group(name, "probability" if is_score else "value", order.index(axis), [[start, start + length, 1]])
        )
        start += length
    return groups
