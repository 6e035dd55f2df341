"""Turns `x[mask] = number`, which is exported with a list of positions as long as the data decides, into a Where."""

import numpy as np
import onnx_graphsurgeon as gs

from .matching import become, producer


def rewrite(graph: gs.Graph) -> bool:
    """Replaces each assignment of one number under a mask.

    Before: ScatterND(x, mask ─ NonZero ─ Transpose, number ─ Expand)
    After:  Where(mask ─ Reshape, number, x)
    """
    changed = False
    for scatter in [node for node in graph.nodes if node.op == "ScatterND"]:
        x, places, updates = scatter.inputs
        swap, spread = producer(places, "Transpose"), producer(updates, "Expand")
        search = (
            producer(swap.inputs[0], "NonZero") if swap and list(swap.attrs.get("perm", [1, 0])) == [1, 0] else None
        )
        if not search or not spread or scatter.attrs.get("reduction", "none") != "none":
            continue
        mask, number = search.inputs[0], spread.inputs[0]
        is_number = isinstance(number, gs.Constant) and number.values.size == 1
        if (
            is_number
            and mask.dtype == bool
            and mask.shape
            and list(mask.shape) == list(x.shape or [])[: len(mask.shape)]
        ):
            name, shape = f"{scatter.outputs[0].name}_mask", [*mask.shape, *[1] * (len(x.shape) - len(mask.shape))]
            lifted, sizes = (
                gs.Variable(name, mask.dtype, shape),
                gs.Constant(f"{name}_shape", np.array(shape, np.int64)),
            )
            graph.nodes.append(gs.Node("Reshape", f"{scatter.name}_mask", inputs=[mask, sizes], outputs=[lifted]))
            become(scatter, "Where", [lifted, gs.Constant(f"{name}_fill", number.values.reshape(())), x])
            changed = True
    return changed
