"""Static shapes, which both the Edge TPU compiler and the GPU delegate need."""

from ...compiler.tflite.flatbuffer import Graph
from ...compiler.tflite.rewriting import whole_file
from ...records.devices import Change
from ...records.errors import InputError
from .analysis import has_open_shape


def fix_shapes(graph: Graph) -> list[Change]:
    """Fixes a symbolic batch at the size that the file stores. Any other open size is stored as a meaningless 1."""
    for tensor in graph.main.inputs:
        signature = graph.tensors[tensor].shapeSignature
        if has_open_shape(graph, tensor) and -1 in signature[1:]:
            raise InputError(
                f"Input '{graph.name(tensor)}' has the open shape {[int(size) for size in signature]}. "
                "Export with a fixed input size."
            )
    open_tensors = [tensor for tensor in range(len(graph.tensors)) if has_open_shape(graph, tensor)]
    for tensor in open_tensors:
        graph.tensors[tensor].shapeSignature = None
    return [whole_file("static_shapes")] if open_tensors else []
