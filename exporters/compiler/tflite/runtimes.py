"""Which TFLite release a graph really needs. Kernels have gained features for which no op version was added.

Those were found by running single ops in releases from 2.5 on.
"""

from ...records.runtimes import PER_CHANNEL_DENSE, Release, format_release
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from .releases import EARLIEST, LATEST, first_refused_before, release_of

# The releases from which they broadcast over more than four axes: in float, and in integers.
BROADCASTING: dict[type[ops.Binary], tuple[Release, Release]] = {
    **dict.fromkeys((ops.Add, ops.SquaredDifference), ((2, 8), (2, 13))),
    **dict.fromkeys((ops.Mul, ops.Sub), ((2, 8), (2, 18))),
    **dict.fromkeys((ops.Div, ops.Maximum, ops.Minimum), ((2, 8), LATEST)),
    ops.Prelu: ((2, 20), LATEST),
    ops.Pow: (LATEST, LATEST),
}


def needed_release(op: Op, *, as_declared: bool = False) -> Release:
    """The first release that runs the op right: at the version that we would write, or at the one that its file has."""
    if isinstance(op, ops.Opaque) and op.is_custom:
        return EARLIEST
    version = (as_declared and op.declared_version) or op.version()
    return max(release_of(op.name, version), _right_from(op), _runs_from(op))


def min_runtime(graph: Graph, *, as_declared: bool = False) -> str:
    """The first release that runs the whole graph right."""
    releases = (needed_release(op, as_declared=as_declared) for op in graph.all_ops())
    return format_release(max(releases, default=EARLIEST))


def guards(graph: Graph) -> list[tuple[str, int]]:
    """Ops and versions to list in the file, so that a release that would compute wrong values refuses it.

    A runtime resolves the file's whole list, so an entry that no op uses will do. The ops keep their own versions, by
    which delegates decide whether to take them.
    """
    needs = sorted({(_right_from(op), op.name) for op in graph.all_ops()})
    return [first_refused_before(release, name) for release, name in needs if release > EARLIEST]


def _right_from(op: Op) -> Release:
    """Earlier releases run the op without complaint, and give wrong values."""
    match op:
        case ops.FullyConnected() if op.result.dtype == "int16":
            return (2, 19) if op.has_per_channel_weights else (2, 8)
        case ops.FullyConnected() if op.result.dtype != "float32" and op.has_per_channel_weights:
            return PER_CHANNEL_DENSE
        case ops.Sum() if op.result.dtype in ("int8", "int16"):
            return (2, 14) if op.result.dtype == "int8" else (2, 20)
        case ops.LogSoftmax() if op.result.dtype == "int8":
            return 2, 7
    return EARLIEST


def _runs_from(op: Op) -> Release:
    """Earlier releases stop at the op. What none of those that were tried can run counts as the latest."""
    if isinstance(op, ops.Opaque):
        return EARLIEST
    rank = max(value.rank for value in (*op.inputs, *op.outputs))
    match op, op.result.dtype:
        case ops.Sub() | ops.Div() | ops.Extremum(), "float32" if rank == 5 and op.broadcasts_past_rank_4:
            return 2, 3
        case ops.Binary() as binary, dtype if type(binary) in BROADCASTING and binary.broadcasts_past_rank_4:
            return BROADCASTING[type(binary)][dtype != "float32"]
        case ops.BatchMatMul(), _ if rank > 4:
            return (2, 10) if rank == 5 else (2, 18)
        case ops.Pad() | ops.Slice(), _ if rank > 5:
            return 2, 18
        case ops.Cast(), dtype if "int8" in (op.x.dtype, dtype):
            return 2, 8
        case ops.Div() | ops.Prelu(), "int16":
            return LATEST
        case ops.Quantize(), "int16" if op.x.dtype in ("int8", "uint8"):
            return LATEST
        case (ops.Div(), "int8") | (ops.Neg(), "int8" | "int16"):
            return 2, 20
        case ops.ReduceMax() | ops.ReduceMin(), "int8" if not _keeps_scale(op):
            return 2, 20
        case ops.LeakyRelu() | ops.Prelu() | ops.Elu(), "int8":
            return 2, 5
    return EARLIEST


def _keeps_scale(op: Op) -> bool:
    before, after = op.x.quantization, op.result.quantization
    return bool(before and after and before.scale == after.scale)
