"""Applies graphsurgeon rewrites, such as those in `patches.graph` and in `onnx.rewrites`, to an ONNX model."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import onnx

from .weights import infer_shapes

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs


def rewritten(model: onnx.ModelProto, rewrites: Iterable[Callable[["gs.Graph"], bool | None]]) -> onnx.ModelProto:
    """The model after these rewrites, or the same model if each returns False. Graphsurgeon's shims must be active."""
    import onnx_graphsurgeon as gs

    graph = gs.import_onnx(model)
    changed = False
    for rewrite in rewrites:
        if rewrite(graph) is not False:
            graph.cleanup().toposort()
            changed = True
    if changed:
        infer_shapes(model := gs.export_onnx(graph, do_type_check=False, ir_version=model.ir_version))
    return model
