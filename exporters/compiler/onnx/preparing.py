"""The rewrites that a graph gets on its way to TensorFlow. The ONNX file that users get stays as it is."""

from collections.abc import Sequence

import onnx
from onnx import version_converter

from ..passes.base import Pass
from .passes import ProtoHolder, onnx_pass
from .retired import without_retired_ops
from .rewriting import Rewrite, rewritten

# From 13 on, axes and sizes are inputs, and Softmax works along one axis.
OLDEST_OPSET = 13


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), OLDEST_OPSET)


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    if (opset := opset_of(model)) >= OLDEST_OPSET:
        return model
    model = without_retired_ops(model, opset)
    # No op of its opset can stand in for this one, so the lowering takes the graph as it is.
    is_stuck = any(node.op_type == "DynamicSlice" for node in model.graph.node)
    return model if is_stuck else version_converter.convert_version(model, OLDEST_OPSET)


def preparations(skipped: Sequence[str]) -> list[Pass[ProtoHolder]]:
    """Needs graphsurgeon's shims to be active."""
    from ...patches.graph import channel_shuffle, erf, gelu, group_norm, masked_fill

    def rewriting(name: str, rewrite: Rewrite) -> Pass[ProtoHolder]:
        return onnx_pass(name, lambda model: rewritten(model, [rewrite]))

    passes = [
        onnx_pass("opset", upgraded),
        rewriting("gelu", gelu.rewrite),
        rewriting("erf", erf.rewrite),
        rewriting("channel_shuffle", channel_shuffle.rewrite),
        rewriting("group_norm", group_norm.rewrite),
        rewriting("masked_fill", masked_fill.rewrite),
    ]
    return [each for each in passes if each.name not in skipped]
