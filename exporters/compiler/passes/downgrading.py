"""Rewrites a finished graph for an older TFLite release."""

from ...records.devices import Change
from ...records.runtimes import Release, format_release, parse_release
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from ..tflite.runtimes import BROADCASTING, needed_release
from . import equivalents
from .base import run
from .dense import dense_as_convolution
from .grouped import ungroup


def _has_fixed_sizes(op: Op) -> bool:
    return all(value.has_fixed_shape for value in (*op.inputs, *op.outputs))


_REWRITES = (
    equivalents.function_as_table,
    equivalents.gelu_as_tanh,
    equivalents.clamp_as_bounds,
    equivalents.repeat_as_concatenation.where(_has_fixed_sizes),
    equivalents.depth_to_space_as_transpose_conv.where(_has_fixed_sizes),
    equivalents.unfuse_activation.only(ops.TransposeConv),
    dense_as_convolution.where(_has_fixed_sizes),
    equivalents.sum_as_mean.where(_has_fixed_sizes),
    equivalents.computed_in_float.only(ops.LogSoftmax),
    equivalents.broadcast_over_fewer_axes.only(*BROADCASTING).where(_has_fixed_sizes),
)


def downgrade(graph: Graph, oldest: str) -> list[Change]:
    """Replaces the ops that this release lacks, as far as it can. `too_new` says what is left.

    Before: x ─ GELU, which needs 2.9
    After:  x ─ the ops that `equivalents` has for it
    """

    def is_too_new(op: Op) -> bool:
        return needed_release(op) > parse_release(oldest)

    changes = ungroup(graph) if any(isinstance(op, ops.Conv2D) and is_too_new(op) for op in graph.ops) else []
    return changes + run([each.where(is_too_new) for each in _REWRITES], graph)


def too_new(graph: Graph, oldest: str) -> str | None:
    """A sentence about the ops that this release lacks, if there are any."""
    needs: dict[str, tuple[Release, str]] = {}
    for op in graph.all_ops():
        if (release := needed_release(op)) > parse_release(oldest):
            dtype = f" in {op.result.dtype}" if op.outputs else ""
            needs.setdefault(op.name, (release, f"{op.name}{dtype} at {op.origin.module or op.place['tensor']}"))
    listed = [f"{where} needs {format_release(release)}" for release, where in sorted(needs.values(), reverse=True)]
    return f"TFLite {oldest} cannot run this file: {'; '.join(listed)}." if listed else None
