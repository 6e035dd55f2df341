"""onnxslim as a pass, whose optimizations and fusions can be left out one by one."""

import copy
from collections.abc import Sequence

import onnx
import onnxslim
from onnxslim.core.pattern.registry import get_fusion_patterns

from ...patches.shims.onnxslim_weight_tying import tying_by_value
from ...records.devices import Change
from ..passes.checking import compound
from .passes import ProtoHolder
from .weights import Removed, restore_weights, without_weights

_SHAPES = "shape_inference"
_OPTIMIZATIONS = ("constant_folding", "dead_node_elimination", "subexpression_elimination", "weight_tying")


def slimmed(model: onnx.ModelProto, left_out: Sequence[str] = ()) -> onnx.ModelProto:
    """Folds constants, and fuses and removes nodes, without these parts of onnxslim. The model itself is not changed.

    Before: x ─ Conv ─ BatchNormalization ─ Reshape(Concat(Gather(Shape), -1))
    After:  x ─ Conv ─ Reshape([1, -1])
    """
    result, removed = with_stubs(model, left_out)
    restore_weights(result, removed)
    return result


@tying_by_value()
def with_stubs(model: onnx.ModelProto, left_out: Sequence[str] = ()) -> tuple[onnx.ModelProto, Removed]:
    """Returns the slimmed model without a copy of its large weights, and those that its stubs stand for."""
    # It fixes the shape of what a Loop carries, which is wrong where that grows, as Mask R-CNN's masks do.
    if any(node.op_type == "Loop" for node in model.graph.node):
        return model, {}
    options = {"skip_optimizations": list(left_out), "skip_fusion_patterns": list(left_out)}
    light, weights = without_weights(model)  # it holds five copies of what it is given
    try:
        result = onnxslim.slim(light, no_shape_infer=_SHAPES in left_out, **options)
    except Exception:  # a fusion has to change the weights. Any other cause comes up again
        result, weights = onnxslim.slim(copy.deepcopy(model), no_shape_infer=_SHAPES in left_out, **options), {}
    del result.graph.input[:]  # it drops those that are unused
    result.graph.input.extend(model.graph.input)
    return result, weights


def _slim(holder: ProtoHolder, left_out: Sequence[str]) -> list[Change]:
    return holder.update(slimmed(holder.proto, left_out), "onnxslim")


SLIM = compound("onnxslim", (_SHAPES, *_OPTIMIZATIONS, *get_fusion_patterns()), _slim)
