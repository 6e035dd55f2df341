"""In files that we build, an op's output is named `<pytorch.module.path>/<OnnxOp>`, with a suffix if that repeats."""

from typing import Any

from edgebake.tflite.flatbuffer import Graph

METADATA_NAME = b"edgebake"


def module_of(graph: Graph, op: Any) -> str | None:
    """None for other people's files, and for ops that belong to no submodule."""
    if not any(entry.name == METADATA_NAME for entry in graph.model.metadata or []):
        return None
    module, separator, _ = graph.name(op.outputs[0]).partition("/")
    return module if separator and module else None
