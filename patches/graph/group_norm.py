"""Keeps channels and pixels apart in an exported GroupNorm, which then needs no transpose in any layout."""

import math

import numpy as np
import onnx_graphsurgeon as gs

from .matching import only_reader, producer


def rewrite(graph: gs.Graph) -> bool:
    """Changes the shape in which each GroupNorm is normalized.

    Before: x ─ Reshape [n, groups, -1] ─ InstanceNormalization ─ Reshape
    After:  x ─ Reshape [n, groups, c / groups, h * w] ─ InstanceNormalization ─ Reshape
    """
    changed = False
    for norm in (node for node in graph.nodes if node.op == "InstanceNormalization"):
        split, merge = producer(norm.inputs[0], "Reshape"), only_reader(norm.outputs[0], "Reshape")
        inner = (norm.inputs[0], norm.outputs[0])
        if not split or not merge or len(inner[0].outputs) > 1 or any(t is y for t in inner for y in graph.outputs):
            continue
        before, grouped, after = (list(t.shape or []) for t in (split.inputs[0], inner[0], merge.outputs[0]))
        if len(before) < 3 or len(grouped) != 3 or not all(isinstance(size, int) for size in before + grouped):
            continue
        if after == before and grouped[0] == before[0] and before[1] % grouped[1] == 0:
            shape = [*grouped[:2], before[1] // grouped[1], math.prod(before[2:])]
            for node, sizes in ((split, shape), (merge, after)):
                node.inputs[1] = gs.Constant(f"{node.outputs[0].name}_shape", np.array(sizes, np.int64))
            inner[0].shape = inner[1].shape = shape
            changed = True
    return changed
