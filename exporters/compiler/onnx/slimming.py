"""onnxslim as a pass, whose optimizations and fusions can be left out one by one."""

import copy
from collections.abc import Sequence

import onnx
import onnxslim
from onnxslim.core.pattern.registry import get_fusion_patterns

from .passes import Pass

_SHAPES = "shape_inference"
_OPTIMIZATIONS = ("constant_folding", "dead_node_elimination", "subexpression_elimination", "weight_tying")


def _slim(model: onnx.ModelProto, left_out: Sequence[str]) -> onnx.ModelProto:
    # It fixes the shape of what a Loop carries, which is wrong where that grows, as Mask R-CNN's masks do.
    if any(node.op_type == "Loop" for node in model.graph.node):
        return model
    slimmed = onnxslim.slim(
        copy.deepcopy(model),  # it changes the nodes that it is given
        skip_optimizations=list(left_out),
        skip_fusion_patterns=list(left_out),
        no_shape_infer=_SHAPES in left_out,
    )
    del slimmed.graph.input[:]  # it drops those that are unused
    slimmed.graph.input.extend(model.graph.input)
    return slimmed


SLIM = Pass("onnxslim", _slim, (_SHAPES, *_OPTIMIZATIONS, *get_fusion_patterns()))
