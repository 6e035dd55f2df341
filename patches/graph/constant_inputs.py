"""Old exporters list every weight as a graph input too, which stops other tools from treating it as constant."""

import onnx


def drop_constant_inputs(model: onnx.ModelProto) -> None:
    """On the model itself: graphsurgeon hides such inputs, so a rewrite there could not tell that it has work to do."""
    constants = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in constants]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 4)  # earlier versions demand that listing
