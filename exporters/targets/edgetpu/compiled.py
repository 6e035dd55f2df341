"""What a compiled file says about itself."""

import struct

from flatbuffers.table import Table

from ...compiler.tflite.flatbuffer import Graph

CUSTOM_OP = "edgetpu-custom-op"
_PACKAGE_IDENTIFIER = b"DWN1"
_FIRST_FIELD = 4


def is_compiled(graph: Graph) -> bool:
    return any(graph.op_name(op) == CUSTOM_OP for op in graph.ops)


def min_runtime(graph: Graph) -> int | None:
    """The oldest libedgetpu runtime that loads the file: the first field of each executable package."""
    versions = []
    for op in graph.ops:
        if graph.op_name(op) != CUSTOM_OP or op.customOptions is None:
            continue
        options = bytes(op.customOptions)
        if (start := options.find(_PACKAGE_IDENTIFIER) - 4) >= 0:
            package = Table(options, start + struct.unpack_from("<I", options, start)[0])
            if offset := package.Offset(_FIRST_FIELD):
                versions.append(struct.unpack_from("<i", options, package.Pos + offset)[0])
    return max(versions, default=None)
