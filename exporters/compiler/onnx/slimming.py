"""onnxslim as a pass, whose optimizations and fusions can be left out one by one."""

import copy
from collections.abc import Callable, Sequence

import onnx
import onnxslim
from onnxslim.core.pattern.registry import get_fusion_patterns

from ..passes.checking import CompoundPass, compound
from .passes import ProtoHolder

NAME = "onnxslim"
_SHAPES = "shape_inference"
_OPTIMIZATIONS = ("constant_folding", "dead_node_elimination", "subexpression_elimination", "weight_tying")


def slimmed(model: onnx.ModelProto, left_out: Sequence[str] = ()) -> onnx.ModelProto:
    # It fixes the shape of what a Loop carries, which is wrong where that grows, as Mask R-CNN's masks do.
    if any(node.op_type == "Loop" for node in model.graph.node):
        return model
    result = onnxslim.slim(
        copy.deepcopy(model),  # it changes the nodes that it is given
        skip_optimizations=list(left_out),
        skip_fusion_patterns=list(left_out),
        no_shape_infer=_SHAPES in left_out,
    )
    del result.graph.input[:]  # it drops those that are unused
    result.graph.input.extend(model.graph.input)
    return result


def slimming(
    function: Callable[[onnx.ModelProto, Sequence[str]], onnx.ModelProto] = slimmed,
) -> CompoundPass[ProtoHolder]:
    """onnxslim as a pass. `function` may stand in for `slimmed`, to give a result that is at hand."""
    parts = (_SHAPES, *_OPTIMIZATIONS, *get_fusion_patterns())
    return compound(NAME, parts, lambda holder, left_out: holder.update(function(holder.proto, left_out), NAME))
