"""In files that we build, an op's output is named `<pytorch.module.path>/<OnnxOp>`, with a suffix if that repeats.

The model's own outputs carry the source's names, and a metadata entry keeps what they were called before.
"""

import json
from typing import Any

from ...records.devices import Place
from .flatbuffer import Graph

METADATA_NAME = b"edgebake"


def module_of(graph: Graph, op: Any) -> str | None:
    """None for other people's files, and for ops that belong to no submodule."""
    if not any(entry.name == METADATA_NAME for entry in graph.model.metadata or []):
        return None
    name = graph.name(op.outputs[0])
    if op.outputs[0] in graph.main.outputs:
        name = output_origins(graph).get(name, name)
    module, separator, _ = name.partition("/")
    return module if separator and module else None


def identify(graph: Graph, op: Any) -> Place:
    if not op.outputs:
        return {"op": graph.op_name(op), "tensor": "", "module": None}
    return {"op": graph.op_name(op), "tensor": graph.name(op.outputs[0]), "module": module_of(graph, op)}


def output_origins(graph: Graph) -> dict[str, str]:
    for entry in graph.model.metadata or []:
        if entry.name == METADATA_NAME:
            try:
                return dict(json.loads(bytes(graph.model.buffers[entry.buffer].data))["origins"])
            except (ValueError, KeyError, TypeError):
                break
    return {}


def name_outputs_by_origin(graph: Graph) -> None:
    origins = output_origins(graph)
    for tensor in graph.main.outputs:
        graph.tensors[tensor].name = origins.get(graph.name(tensor), graph.name(tensor)).encode()
