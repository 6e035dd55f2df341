"""Turns reshape, transpose, reshape over the channels into one Gather, which needs no transpose in any layout."""

import numpy as np
import onnx_graphsurgeon as gs

from .matching import become, producer


def rewrite(graph: gs.Graph) -> bool:
    """Replaces each channel shuffle.

    Before: x ─ Reshape [n, groups, c / groups, h, w] ─ Transpose(0, 2, 1, 3, 4) ─ Reshape [n, c, h, w]
    After:  x ─ Gather(axis=1)
    """
    changed = False
    for merge in graph.nodes:
        swap = producer(merge.inputs[0], "Transpose") if merge.op == "Reshape" else None
        if not swap or not (split := producer(swap.inputs[0], "Reshape")):
            continue
        x = split.inputs[0]
        before, grouped, after = (list(tensor.shape or []) for tensor in (x, swap.inputs[0], merge.outputs[0]))
        if len(before) < 3 or len(grouped) < 4 or not all(before + grouped):  # a dynamic axis has a name
            continue
        if not all(isinstance(size, int) for size in (before[1], *grouped[1:3])):
            continue
        swaps_groups = list(swap.attrs.get("perm", [])) == [0, 2, 1, *range(3, len(grouped))]
        if swaps_groups and after == before and [grouped[0], grouped[1] * grouped[2]] == before[:2]:
            order = np.arange(before[1], dtype=np.int32).reshape(grouped[1:3]).T.ravel()
            become(merge, "Gather", [x, gs.Constant(f"{merge.outputs[0].name}_order", order)], axis=1)
            changed = True
    return changed
