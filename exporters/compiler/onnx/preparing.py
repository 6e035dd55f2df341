"""The passes that an ONNX model gets before it is converted. The ONNX file that users get stays as it is."""

from collections.abc import Sequence
from types import ModuleType

import onnx
from onnx import version_converter

from ..passes.base import Pass
from .passes import ProtoHolder, onnx_pass
from .retired import without_retired_ops
from .rewriting import rewritten

# From 13 on, axes and sizes are inputs, and Softmax works along one axis.
OLDEST_OPSET = 13


def opset_of(model: onnx.ModelProto) -> int:
    """The version of ONNX's standard ops that the model uses."""
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), OLDEST_OPSET)


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model in opset 13, or the same model if it has that or a later one.

    Before: x ─ ImageScaler ─ Squeeze(axes=[2])
    After:  x ─ Mul ─ Add ─ Squeeze(·, [2])
    """
    if (opset := opset_of(model)) >= OLDEST_OPSET:
        return model
    model = without_retired_ops(model, opset)
    # No op of its opset can stand in for this one, so the lowering takes the graph as it is.
    is_stuck = any(node.op_type == "DynamicSlice" for node in model.graph.node)
    return model if is_stuck else version_converter.convert_version(model, OLDEST_OPSET)


def preparations(skipped: Sequence[str]) -> list[Pass[ProtoHolder]]:
    """The passes in order, without those named in `convert.skip_rewrites`. Graphsurgeon's shims must be active."""
    from ...patches.graph import channel_shuffle, erf, gelu, group_norm, masked_fill

    def rewriting(module: ModuleType, key_op: str) -> Pass[ProtoHolder]:
        def apply(model: onnx.ModelProto) -> onnx.ModelProto:
            may_match = any(node.op_type == key_op for node in model.graph.node)  # else graphsurgeon need not read it
            return rewritten(model, [module.rewrite]) if may_match else model

        return onnx_pass(module.__name__.rpartition(".")[2], apply)

    passes = [
        onnx_pass("opset", upgraded),
        rewriting(gelu, "Erf"),
        rewriting(erf, "Erf"),
        rewriting(channel_shuffle, "Transpose"),
        rewriting(group_norm, "InstanceNormalization"),
        rewriting(masked_fill, "ScatterND"),
    ]
    return [each for each in passes if each.name not in skipped]
