"""Rewrites a finished file for an older TFLite release."""

from collections.abc import Callable
from typing import Any

from ...records.devices import Change
from ...records.runtimes import Release, format_release, parse_release
from . import equivalents
from .flatbuffer import Graph
from .grouped import group_count, ungroup
from .naming import identify
from .requirements import BROADCASTING, each_op, has_per_channel_weights, needed_release
from .rewriting import Rewrite, apply
from .versions import set_versions

_REWRITES: list[tuple[tuple[str, ...], Rewrite]] = [
    (tuple(equivalents.TABULATED), equivalents.function_as_table),
    (("GELU",), equivalents.gelu_as_tanh),
    (("RELU_0_TO_1",), equivalents.clamp_as_bounds),
    (("TILE", "BROADCAST_TO"), equivalents.repeat_as_concatenation),
    (("TRANSPOSE_CONV",), equivalents.unfuse_activation),
    (("FULLY_CONNECTED",), equivalents.dense_as_convolution),
    (("SUM",), equivalents.sum_as_mean),
    (tuple(BROADCASTING), equivalents.broadcast_over_fewer_axes),
]
_ROUNDING_DIFFERS = (equivalents.gelu_as_tanh, equivalents.sum_as_mean, equivalents.dense_as_convolution)
# Ops of a kind share a version. Once none has the feature that these versions stand for, they get the one beside it.
_FEATURES: dict[str, tuple[dict[int, int], Callable[[Graph, Any], bool]]] = {
    "CONV_2D": ({6: 5}, lambda graph, op: group_count(graph, op) > 1),
    "TRANSPOSE_CONV": ({4: 3}, lambda _, op: bool(op.builtinOptions.fusedActivationFunction)),
    "FULLY_CONNECTED": ({12: 9}, has_per_channel_weights),
}


def downgrade(graph: Graph, oldest: str) -> list[Change]:
    """Edits the graph in place, as far as it can. `too_new` says what is left."""
    release = parse_release(oldest)
    graph.drop_unused_codes()  # or a new op could take the entry that keeps old releases out

    def is_too_new(graph: Graph, op: Any) -> bool:
        return needed_release(graph, op) > release

    done = ungroup(graph) if any(graph.op_name(op) == "CONV_2D" and is_too_new(graph, op) for op in graph.ops) else []
    for kinds, rewrite in _REWRITES:
        done += apply(graph, kinds, rewrite, rewrite not in _ROUNDING_DIFFERS, only=is_too_new)
    for name, (lower, has_feature) in _FEATURES.items():
        ops = [(view, op) for view, op in each_op(graph) if view.op_name(op) == name]
        if not any(has_feature(view, op) for view, op in ops):
            for code in (graph.model.operatorCodes[op.opcodeIndex] for _, op in ops):
                code.version = lower.get(code.version, code.version)
    set_versions(graph)
    return done


def too_new(graph: Graph, oldest: str) -> str | None:
    """A sentence about the ops that this release lacks, if there are any."""
    needs: dict[str, tuple[Release, str]] = {}
    for view, op in each_op(graph):
        if (release := needed_release(view, op)) > parse_release(oldest):
            place = identify(view, op)
            where = f"{place['op']} in {view.dtype(op.outputs[0])} at {place['module'] or place['tensor']}"
            needs.setdefault(place["op"], (release, where))
    listed = [f"{where} needs {format_release(release)}" for release, where in sorted(needs.values(), reverse=True)]
    return f"TFLite {oldest} cannot run this file: {'; '.join(listed)}." if listed else None
