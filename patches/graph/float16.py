"""Makes a half-precision graph compute in float32. TFLite's CPU kernels do, and quantization starts from it."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs


def rewrite(graph: gs.Graph) -> bool:
    """Widens every float16 tensor, constant and Cast, in subgraphs too.

    Before: x float16 ─ Conv(w float16) ─ y float16
    After:  x float32 ─ Conv(w float32) ─ y float32
    """
    halves = [tensor for tensor in graph.tensors().values() if _is_half(tensor)]
    changed = bool(halves)
    for tensor in halves:
        if isinstance(tensor, gs.Variable):
            tensor.dtype = np.dtype(np.float32)
    constants = {tensor.name: _widened(tensor) for tensor in halves if isinstance(tensor, gs.Constant)}
    for node in graph.nodes:
        node.inputs = [constants.get(tensor.name, tensor) for tensor in node.inputs]
        if node.op == "Cast" and node.attrs["to"] == onnx.TensorProto.FLOAT16:
            node.attrs["to"], changed = onnx.TensorProto.FLOAT, True
        for name, value in node.attrs.items():
            if isinstance(value, gs.Graph):
                changed |= rewrite(value)
            elif isinstance(value, gs.Constant) and _is_half(value):
                node.attrs[name], changed = _widened(value), True
    return changed


def _is_half(tensor: gs.Tensor) -> bool:
    return tensor.dtype == np.float16


def _widened(constant: gs.Constant) -> gs.Constant:
    return gs.Constant(constant.name, constant.values.astype(np.float32))
