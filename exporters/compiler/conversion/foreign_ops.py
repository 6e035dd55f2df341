"""Refuses the ops that only ONNX Runtime has, by the name of their module and with a remedy."""

import onnx

from ...records.errors import StageError
from ..onnx.lowering.operators import step_for
from ..onnx.modules import node_label

_LEFT_TO_ONNX2TF = {"FusedConv", "GroupNorm", "Inverse"}  # the ops of ONNX Runtime that it has
_FUSED_IN_STANDARD_DOMAIN = {"SimplifiedLayerNormalization"}
_BLOCKWISE = {"GatherBlockQuantized", "MatMulBnb4", "MatMulFpQ4", "MatMulNBits", "QMoE"}
_CLASSICAL = (
    "is an op of classical machine learning, as from scikit-learn, and TFLite and TensorFlow have no such ops. "
    "For those targets, write the model with tensor ops first, as Hummingbird does."
)


def refuse_foreign_ops(model: onnx.ModelProto) -> None:
    """Raises StageError at the first op that only ONNX Runtime has. The onnx target can still be built."""
    defined = {(function.domain, function.name) for function in model.functions}
    for node in _all_nodes(model.graph):
        if (node.domain, node.op_type) not in defined and (cause := _why_foreign(node)):
            label = node_label(node.op_type, node.name)
            raise StageError(
                f"The model cannot be converted: {label} {cause} Only targets=[onnx] can be built from the file as it "
                "is."
            )


def _why_foreign(node: onnx.NodeProto) -> str | None:
    if node.domain == "ai.onnx.ml":
        return _CLASSICAL
    is_own = node.domain.startswith("com.microsoft") or node.op_type in _FUSED_IN_STANDARD_DOMAIN
    if not is_own or step_for(node, []) or node.op_type in _LEFT_TO_ONNX2TF:
        return None
    if node.op_type in _BLOCKWISE:
        return (
            "holds weights that ONNX Runtime packed in blocks, such as 4-bit ones. Start from the float model, and "
            "let edgebake quantize it, as with targets=[tflite_dynamic]."
        )
    return (
        "is one of ONNX Runtime's own ops, which its optimizer and its quantizer write. Start from the file as it was "
        "before those ran, or write the op out with onnx.rewrites."
    )


def _all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    bodies = [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    return [*graph.node, *(node for body in bodies for node in _all_nodes(body))]
