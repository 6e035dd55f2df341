import itertools

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.dims import Symbolic
from edgebake.compiler.passes.padding import choose_padding
from edgebake.records.errors import StageError

from .sketch import Sketch, assert_same_results, forms, noise_for, optimized, results


def convolution(size, kernel, stride, ends, dilation=1, apart=False):
    s = Sketch()
    x, attributes = s.input(1, size, size, 2), {"strides": (stride, stride), "dilations": (dilation, dilation)}
    if apart:
        return s.giving(s.conv(s(ops.Pad, x, [(0, 0), ends, ends, (0, 0)]), size=kernel, **attributes))
    return s.giving(s.conv(x, size=kernel, pads=(ends, ends), **attributes))


def test_every_choice_computes_what_a_pad_op_would():
    for case in itertools.product((7, 8), (1, 2, 3), (1, 2, 3), [(0, 1), (1, 1), (1, 0), (2, 2)], (1, 2)):
        assert_same_results(convolution(*case, apart=True), convolution(*case))


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "ends", "is_same"),
    [
        (15, 3, 2, (1, 1), True),
        (16, 3, 2, (1, 1), False),
        (16, 3, 2, (0, 1), True),
        (Symbolic("side", 15), 3, 2, (1, 1), False),
        (Symbolic("side", 16), 3, 2, (0, 1), False),
        (Symbolic("side", 15), 3, 1, (1, 1), True),
        (Symbolic("side", 15), 2, 2, (0, 1), True),
    ],
)
def test_same_is_chosen_only_where_it_is_right_at_every_size(size, kernel, stride, ends, is_same):
    graph, apart = (convolution(size, kernel, stride, ends, apart=apart) for apart in (False, True))
    assert optimized(graph) == optimized(apart) == ["PAD"] * (not is_same) + ["CONV_2D"]
    for other in (15, 16):
        assert_same_results(apart, graph, noise_for(graph, other))


def test_padding_that_no_window_reaches_is_dropped():
    graph = convolution(7, 3, 2, (0, 1))
    assert choose_padding(graph)
    assert forms(graph) == ["CONV_2D"] and not graph.ops[0].is_same
    assert not choose_padding(graph)


def test_pads_are_joined_and_shared_but_one_of_channels_stays():
    s = Sketch()
    x, half = s.input(1, 8, 8, 2), {"strides": (2, 2), "pads": ((1, 1), (1, 1))}
    assert optimized(s.giving(s.conv(x, **half), s.conv(x, **half))) == ["PAD", "CONV_2D", "CONV_2D"]
    assert optimized(s.giving(s.conv(s(ops.Pad, x, [(0, 0), (2, 0), (0, 0), (0, 0)]), **half))) == ["PAD", "CONV_2D"]
    assert optimized(s.giving(s.conv(s(ops.Pad, x, [(0, 0), (1, 1), (1, 1), (0, 1)])))) == ["PAD", "CONV_2D"]


def test_a_pool_never_counts_its_padding():
    s = Sketch()
    x, window = s.input(1, 4, 4, 1), {"window": (3, 3), "pads": ((1, 1), (1, 1))}
    (mean,) = results(s.giving(s(ops.AveragePool2D, x, **window)), [np.ones((1, 4, 4, 1), np.float32)])
    np.testing.assert_allclose(mean, 1, rtol=1e-6)
    with pytest.raises(StageError, match="only SAME padding"):
        choose_padding(s.giving(s(ops.MaxPool2D, x, strides=(2, 2), **window)))


@pytest.mark.parametrize(("kernel", "ends", "is_same"), [(4, (1, 1), True), (3, (0, 1), True), (3, (1, 0), False)])
def test_a_transposed_convolution_loses_its_pads(kernel, ends, is_same):
    def transposed(ends):
        s, size = Sketch(), 8 + kernel - sum(ends)
        operands = [1, size, size, 3], s.noise(3, kernel, kernel, 2), s.input(1, 5, 5, 2)
        return s.giving(s(ops.TransposeConv, *operands, strides=(2, 2), pads=(ends, ends)))

    graph = transposed(ends)
    assert optimized(graph) == ["TRANSPOSE_CONV"] + ["SLICE"] * (not is_same)
    (full,), (cut,) = (results(each, noise_for(graph)) for each in (transposed((0, 0)), graph))
    kept = slice(ends[0], 8 + kernel - ends[1])
    np.testing.assert_allclose(cut, full[:, kept, kept], atol=1e-5)
