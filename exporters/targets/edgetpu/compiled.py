"""What a compiled file says about itself."""

import struct

from flatbuffers.table import Table

from ...compiler.ir import ops
from ...compiler.ir.graph import Graph

CUSTOM_OP = "edgetpu-custom-op"
_PACKAGE_IDENTIFIER = b"DWN1"
_FIRST_FIELD = 4


def is_compiled(graph: Graph) -> bool:
    return any(op.name == CUSTOM_OP for op in graph.ops)


def min_runtime(graph: Graph) -> int | None:
    """The oldest libedgetpu runtime that loads the file: the first field of each executable package."""
    versions = []
    for options in (op.custom_options for op in graph.ops if isinstance(op, ops.Opaque) and op.name == CUSTOM_OP):
        if (start := options.find(_PACKAGE_IDENTIFIER) - 4) >= 0:
            package = Table(options, start + struct.unpack_from("<I", options, start)[0])
            if offset := package.Offset(_FIRST_FIELD):
                versions.append(struct.unpack_from("<i", options, package.Pos + offset)[0])
    return max(versions, default=None)
