"""`optimize` on graphs that nobody designed."""

import sys

import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.passes.optimizing import optimize

from .sketch import Sketch, assert_same_results, forms


def random_graph(seed):
    """Every value is a picture. Most ops read the last one, so that there are chains to fuse."""
    s = Sketch(seed)
    values, weights = [s.input(1, 4, 4, 4)], {}

    def pick(choices):
        return choices[s.random.integers(len(choices))]

    def shared(*shape):
        return weights.setdefault(shape, s.noise(*shape)) if pick([0, 0, 1]) else s.noise(*shape)

    def operand(x):
        shaped = [s.noise(*pick([(), x.dims[3:], x.dims[3:], (1, 1, 1, x.dims[3]), (x.dims[2], 1), x.dims]))]
        return pick([pick([0.0, 1.0, -1.0, 3.0, 6.0, 1 / 6]), *shaped, pick([y for y in values if y.dims == x.dims])])

    def window():
        return pick([{"is_same": True}, {"pads": ((1, 1), (1, 1))}, {"pads": ((1, 1), (2, 1)), "strides": (2, 2)}])

    def binary(x):
        operands = [x, operand(x)][:: pick([1, 1, -1])]
        return s(pick([ops.Add, ops.Add, ops.Sub, ops.Mul, ops.Mul, ops.Maximum, ops.Minimum]), *operands)

    steps = [
        *[binary] * 6,
        lambda x: s(pick([ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Neg]), x),
        lambda x: s(pick([ops.Maximum, ops.Minimum]), x, pick([0.0, 6.0, 1.0, -1.0])),
        lambda x: s(ops.Conv2D, x, shared(4, 3, 3, x.dims[3]), shared(4), **window()),
        lambda x: s.conv(s(ops.Pad, x, [(0, 0), (1, 1), (1, pick([1, 2])), (0, 0)]), pick([1, 4])),
        lambda x: s.conv(x, size=1),
        lambda x: s(ops.DepthwiseConv2D, x, shared(1, 3, 3, x.dims[3]), shared(x.dims[3]), **window()),
        lambda x: s(ops.BatchMatMul, x, shared(x.dims[3], 4)),
        lambda x: s.reshape(s.dense(s.reshape(x, [x.size // x.dims[3], x.dims[3]])), [*x.dims[:3], 4]),
        lambda x: s(pick([ops.MaxPool2D, ops.AveragePool2D]), x, window=(2, 2), is_same=True),
        lambda x: s(ops.Mean, x, [pick([1, 2, 3])], keep_dims=True),
        lambda x: s.transpose(x, s.random.permutation(4).tolist()),
        lambda x: s.reshape(x, s.random.permutation(x.dims).tolist()),
    ]
    for _ in range(14):
        values.append(pick(steps)(values[-1] if pick([1, 1, 1, 1, 0]) else pick(values)))
    return s.giving(*dict.fromkeys([values[-1], pick(values[1:])]))


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_random_graphs_keep_their_results(first_seed):
    saved = 0
    for seed in range(first_seed, first_seed + 100):
        graph = random_graph(seed)
        optimize(edited := graph.copy())
        assert_same_results(graph, edited, tolerance=1e-4)
        assert [y.dims for y in edited.outputs] == [y.dims for y in graph.outputs]
        assert all(op.result_shape() == op.result.dims for op in edited.ops)
        assert not optimize(edited), f"A second run found more to do with seed {seed}."
        saved += len(graph.ops) - len(edited.ops)
    assert saved > 500


def long_graph(length):
    """A long chain, a value with many readers, an op with many inputs, and gains that only fold backwards."""
    s = Sketch()
    x = y = s.input(1, 4)
    for _ in range(length):
        y = s(ops.Relu, s(ops.Add, s.reshape(s.dense(y), [1, 4]), s.noise(4)))
        x = s(ops.Mul, x, -1.0)
    branches = [s(ops.Mul, s(ops.Add, s.dense(y), s.noise(4)), 1.0) for _ in range(length)]
    return s.giving(s(ops.Concatenation, *branches), s.dense(x))


def test_the_work_grows_linearly():
    def calls(graph):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            optimize(graph)
        finally:
            sys.setprofile(None)
        assert forms(graph).count("FULLY_CONNECTED+relu") == graph.outputs[0].shape[0]
        return len(events)

    assert calls(long_graph(100)) < 4.4 * calls(long_graph(25))
