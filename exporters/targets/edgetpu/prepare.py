"""Turns a fully INT8 model into one that compiler 16 can parse and map."""

from typing import Any

from ...compiler.tflite.flatbuffer import Graph
from ...compiler.tflite.grouped import ungroup
from ...compiler.tflite.naming import identify
from ...compiler.tflite.rewriting import apply, whole_file
from ...compiler.tflite.versions import set_versions
from ...records.devices import Change
from ...records.errors import InputError
from ..devices.analysis import activations
from ..devices.shapes import fix_shapes
from .approximations import APPROXIMATE
from .compiled import is_compiled
from .rewrites import EXACT
from .rules import converts_io, has_broken_scale

_TOO_WIDE = ("float64", "float32", "float16", "bfloat16", "int16")


def prepare(graph: Graph, approximate: bool = False) -> list[Change]:
    """Edits the graph in place, and returns a record of each change. Tensor indices change; the I/O does not."""
    _refuse_unusable(graph)
    done = [*fix_shapes(graph), *ungroup(graph)]
    for exact, table in ((True, EXACT), (False, APPROXIMATE if approximate else [])):
        for kinds, rewrite in table:
            done += apply(graph, kinds, rewrite, exact, only=_is_quantized)
    graph.drop_unused()
    if set_versions(graph):
        done.append(whole_file("op_versions"))
    return done


def _is_quantized(graph: Graph, op: Any) -> bool:
    """Ops on indices stay on the CPU whatever they are written as."""
    return graph.dtype(op.outputs[0]) in ("int8", "uint8") and graph.scales(op.outputs[0]).size == 1


def _refuse_unusable(graph: Graph) -> None:
    if is_compiled(graph):
        raise InputError("This model is already compiled for the Edge TPU. Use the INT8 file it was made from.")
    for tensor in graph.main.inputs:
        if len(shape := graph.shape(tensor)) > 1 and shape[0] != 1:
            raise InputError(
                f"Input '{graph.name(tensor)}' has shape {shape}, and the Edge TPU takes one sample at a time. "
                "Export with a batch of 1."
            )
    for op in graph.ops:
        tensors = [tensor for tensor in (*op.inputs, *op.outputs) if tensor >= 0]
        if broken := [tensor for tensor in tensors if has_broken_scale(graph, tensor)]:
            raise InputError(
                f"Tensor '{graph.name(broken[0])}' of {_describe(graph, op)} has a scale that is not a finite positive "
                "number. Look for NaN or infinity in the weights and the calibration data."
            )
        wide = [graph.dtype(tensor) for tensor in activations(graph, op) if graph.dtype(tensor) in _TOO_WIDE]
        if wide and not converts_io(graph, op):
            raise InputError(
                f"{_describe(graph, op)} computes in {wide[0]}, and the Edge TPU runs only 8-bit integers. "
                "Quantize every op to INT8, or end the model before this one (head=raw)."
            )


def _describe(graph: Graph, op: Any) -> str:
    where = identify(graph, op)
    return f"{where['op']} '{where['module'] or where['tensor']}'"
