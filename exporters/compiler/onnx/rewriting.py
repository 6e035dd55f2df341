"""Applies graphsurgeon rewrites to an ONNX model."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx

Rewrite = Callable[[Any], bool | None]


def rewritten(model: onnx.ModelProto, rewrites: Iterable[Rewrite]) -> onnx.ModelProto:
    """Needs graphsurgeon's shims to be active. A rewrite that returns False changed nothing."""
    import onnx_graphsurgeon as gs

    graph = gs.import_onnx(model)
    changed = False
    for rewrite in rewrites:
        if rewrite(graph) is not False:
            graph.cleanup().toposort()
            changed = True
    if not changed:
        return model
    return onnx.shape_inference.infer_shapes(gs.export_onnx(graph, do_type_check=False, ir_version=model.ir_version))
