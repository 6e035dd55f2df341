"""Makes the graph apply mean and std itself, for consumers that can only feed it pixels."""

import numpy as np
import onnx_graphsurgeon as gs


def rewrite(graph: gs.Graph, mean: np.ndarray, std: np.ndarray) -> bool:
    """Normalizes the first input with ops of its own. Folding a mean into a padded Conv is wrong at the borders.

    Before: x ─ Conv
    After:  x ─ Mul(1 / std) ─ Add(-mean / std) ─ Conv
    """
    if not mean.any() and (std == 1).all():
        return False
    picture = graph.inputs[0]
    readers = list(picture.outputs)
    scaled, normalized = (
        gs.Variable(f"{picture.name}_{step}", picture.dtype, picture.shape) for step in ("scaled", "normalized")
    )
    for node in readers:
        node.inputs = [normalized if tensor is picture else tensor for tensor in node.inputs]
    gain, shift = gs.Constant("normalize_gain", 1 / std), gs.Constant("normalize_shift", -mean / std)
    graph.nodes.append(gs.Node("Mul", "/normalize/Mul", inputs=[picture, gain], outputs=[scaled]))
    graph.nodes.append(gs.Node("Add", "/normalize/Add", inputs=[scaled, shift], outputs=[normalized]))
    return True
