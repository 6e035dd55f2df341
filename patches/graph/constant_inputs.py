"""Old exporters list every weight as a graph input too, which stops other tools from treating it as constant."""

from typing import Any

import onnx_graphsurgeon as gs


def rewrite(graph: Any) -> bool:
    real = [tensor for tensor in graph.inputs if not isinstance(tensor, gs.Constant)]
    changed = len(real) != len(graph.inputs)
    graph.inputs = real
    return changed
