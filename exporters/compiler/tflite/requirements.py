"""Which TFLite release a file really needs. Kernels have gained features for which no op version was added.

Those were found by running single ops in releases from 2.5 on.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...records.runtimes import PER_CHANNEL_DENSE, Release, format_release
from .flatbuffer import OP_NAMES, Graph
from .releases import EARLIEST, LATEST, first_refused_before, release_of

_STAMP = b"min_runtime_version"
# The releases from which they broadcast over more than four axes: in float, and in integers.
BROADCASTING = {
    **dict.fromkeys(("ADD", "SQUARED_DIFFERENCE"), ((2, 8), (2, 13))),
    **dict.fromkeys(("MUL", "SUB"), ((2, 8), (2, 18))),
    **dict.fromkeys(("DIV", "MAXIMUM", "MINIMUM"), ((2, 8), LATEST)),
    "PRELU": ((2, 20), LATEST),
    "POW": (LATEST, LATEST),
}


def has_per_channel_weights(graph: Graph, op: Any) -> bool:
    return graph.scales(op.inputs[1]).size > 1


def _keeps_scale(graph: Graph, op: Any) -> bool:
    scales = graph.scales(op.inputs[0])
    return bool(scales.size) and np.array_equal(scales, graph.scales(op.outputs[0]))


def needed_release(graph: Graph, op: Any) -> Release:
    code = graph.model.operatorCodes[op.opcodeIndex]
    if OP_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode)) == "CUSTOM":
        return EARLIEST
    return max(release_of(graph.op_name(op), code.version), _right_from(graph, op), _runs_from(graph, op))


def _right_from(graph: Graph, op: Any) -> Release:
    """Earlier releases run the op without complaint, and give wrong values."""
    name, dtype = graph.op_name(op), graph.dtype(op.outputs[0]) if len(op.outputs) else ""
    if name == "FULLY_CONNECTED" and dtype == "int16":
        return (2, 19) if has_per_channel_weights(graph, op) else (2, 8)
    if name == "FULLY_CONNECTED" and dtype != "float32" and has_per_channel_weights(graph, op):
        return PER_CHANNEL_DENSE
    if name == "SUM" and dtype in ("int8", "int16"):
        return (2, 14) if dtype == "int8" else (2, 20)
    return EARLIEST


def _runs_from(graph: Graph, op: Any) -> Release:
    """Earlier releases stop at the op. What none of those that were tried can run counts as the latest."""
    name, tensors = graph.op_name(op), [tensor for tensor in (*op.inputs, *op.outputs) if tensor >= 0]
    if not tensors:
        return EARLIEST
    source, dtype = graph.dtype(tensors[0]), graph.dtype(tensors[-1])
    rank = max(len(graph.shape(tensor)) for tensor in tensors)
    if name in BROADCASTING and rank > 4 and graph.shape(op.inputs[0]) != graph.shape(op.inputs[1]):
        if rank == 5 and name in ("SUB", "DIV", "MAXIMUM", "MINIMUM") and dtype == "float32":
            return 2, 3
        in_float, quantized = BROADCASTING[name]
        return in_float if dtype == "float32" else quantized
    match name, dtype:
        case "BATCH_MATMUL", _ if rank > 4:
            return (2, 10) if rank == 5 else (2, 18)
        case "PAD" | "SLICE", _ if rank > 5:
            return 2, 18
        case "CAST", _ if "int8" in (source, dtype):
            return 2, 8
        case "DIV" | "PRELU", "int16":
            return LATEST
        case "QUANTIZE", "int16" if source in ("int8", "uint8"):
            return LATEST
        case ("DIV", "int8") | ("NEG", "int8" | "int16"):
            return 2, 20
        case "REDUCE_MAX" | "REDUCE_MIN", "int8" if not _keeps_scale(graph, op):
            return 2, 20
        case "LEAKY_RELU" | "PRELU" | "ELU", "int8":
            return 2, 5
    return EARLIEST


def each_op(graph: Graph) -> Iterator[tuple[Graph, Any]]:
    """Those in the bodies of loops and branches too, each with a view of its own subgraph."""
    for subgraph in graph.model.subgraphs:
        view = copy(graph)
        view.main = subgraph
        yield from ((view, op) for op in subgraph.operators or [])


def min_runtime(graph: Graph) -> str:
    return format_release(max((needed_release(*place) for place in each_op(graph)), default=EARLIEST))


def guard(graph: Graph) -> None:
    """Makes a release that would compute wrong values refuse the file, and stamps the file with what it needs.

    A runtime resolves the file's whole list of ops, so the list gains an entry of the right age that no op uses. The
    ops keep their own versions, by which delegates decide whether to take them. This comes after `drop_unused`.
    """
    for release, name in sorted({(_right_from(view, op), view.op_name(op)) for view, op in each_op(graph)}):
        if release > EARLIEST:
            graph.add_code(*first_refused_before(release, name))
    stamp = np.frombuffer(f"{min_runtime(graph)}.0".encode().ljust(16, b"\0"), np.uint8)
    graph.model.buffers.append(schema.BufferT(data=stamp))
    others = [entry for entry in graph.model.metadata or [] if entry.name != _STAMP]
    graph.model.metadata = [schema.MetadataT(name=_STAMP, buffer=len(graph.model.buffers) - 1), *others]
