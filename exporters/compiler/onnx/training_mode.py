"""Refuses a graph that was exported in training mode, by the name of the module and with a remedy."""

import onnx

from ...records.errors import InputError
from .modules import node_label
from .randomness import refuse_randomness


def refuse_training_and_randomness(model: onnx.ModelProto) -> None:
    """Raises InputError if the model draws random numbers, or has a batch norm that ignores what it has learned."""
    refuse_randomness(model)
    stored = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" or (node.op_type == "Identity" and node.input[0] in stored):
            stored.update(node.output)
        # Before opset 14, only the further outputs tell of that mode. A layer without stored statistics always has it.
        is_training = any(node.output[1:]) or any(each.name == "training_mode" and each.i for each in node.attribute)
        if node.op_type == "BatchNormalization" and is_training and node.input[3] in stored:
            raise InputError(
                f"The model was exported in training mode: {node_label(node.op_type, node.name)} depends on the "
                "statistics of each batch, and not on those that it learned. Export the model after model.eval(), "
                "and pass training=self.training to any batch norm function."
            )
