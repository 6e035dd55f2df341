"""Graph passes that are tried on a copy."""

import numpy as np

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.passes.base import rewrite
from edgebake.compiler.passes.checking import run_checked
from edgebake.compiler.tflite.running import Session

X = np.float32([-2, 1, 3])


@rewrite(ops.Square)
def square_as_sum(builder, op):
    builder.add(ops.Add([op.x, op.x]), op.result)


@rewrite(ops.Square)
def square_as_product(builder, op):
    builder.add(ops.Mul([op.x, op.x]), op.result)


def test_a_wrong_graph_pass_leaves_no_trace_and_the_next_still_runs():
    graph = Graph()
    graph.inputs = [graph.new_value(X.shape, "float32", "x")]
    graph.outputs = [Builder(graph).add(ops.Square(graph.inputs))]

    def error_of(other):
        return np.abs(Session(other).run([X])[0] - X**2).max()

    checked = run_checked(graph, [square_as_sum, square_as_product], error_of, 1e-4)

    assert (checked.kept, checked.left_out) == (["square_as_product"], ["square_as_sum"])
    assert [op.name for op in (*graph.ops, *checked.model.ops)] == ["SQUARE", "MUL"]
