"""Turns a fully INT8 model into one that compiler 16 can parse and map."""

from ...compiler.ir.dims import example_of
from ...compiler.ir.graph import Graph
from ...compiler.passes.base import run
from ...records.devices import Change
from ...records.errors import InputError
from ..devices.analysis import activations
from .analysis import converts_io, with_broken_scales
from .compiled import is_compiled
from .support import APPROXIMATIONS, EDGE_TPU

_TOO_WIDE = ("float64", "float32", "float16", "bfloat16", "int16")


def prepare(graph: Graph, approximate: bool = False) -> list[Change]:
    """Edits the graph in place, and returns a record of each change. Its inputs and outputs stay."""
    _refuse_unusable(graph)
    changes = EDGE_TPU.prepare(graph)
    return changes + run(APPROXIMATIONS, graph) if approximate else changes


def _refuse_unusable(graph: Graph) -> None:
    if is_compiled(graph):
        raise InputError("This model is already compiled for the Edge TPU. Use the INT8 file it was made from.")
    for value in graph.inputs:
        if len(shape := list(map(example_of, value.dims))) > 1 and shape[0] != 1:
            raise InputError(
                f"Input '{value.name}' has shape {shape}, and the Edge TPU takes one sample at a time. "
                "Export with a batch of 1."
            )
    for op in graph.ops:
        where = f"{op.name} '{op.origin.module or op.place['tensor']}'"
        if broken := with_broken_scales(op):
            raise InputError(
                f"Tensor '{broken[0].name}' of {where} has a scale that is not a finite positive "
                "number. Look for NaN or infinity in the weights and the calibration data."
            )
        wide = [value.dtype for value in activations(op) if value.dtype in _TOO_WIDE]
        if wide and not converts_io(graph, op):
            raise InputError(
                f"{where} computes in {wide[0]}, and the Edge TPU runs only 8-bit integers. "
                "Quantize every op to INT8, or end the model before this one (head=raw)."
            )
