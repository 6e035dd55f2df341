"""Passes and transforms see numbers. What they make has to hold at other sizes all the same."""

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.open_sizes import FixedSize, keeps_sizes_open
from edgebake.compiler.onnx.evaluating import relative_error
from edgebake.compiler.passes.base import rewrite
from edgebake.compiler.passes.optimizing import optimize
from edgebake.compiler.tflite.run_time_sizes import make_resizable
from tests.compiler.quantization.sketch import quantize, with_copies
from tests.compiler.sizes.opening import fixed_graph, results_at_other_sizes
from tests.compiler.sizes.test_ops import PICTURE, model_of


def worst_error(model, graph):
    return max(relative_error(*pair) for pair in results_at_other_sizes(model, PICTURE, graph))


@rewrite(ops.Tanh)
def on_rows(builder, op):
    rows = builder.reshape(op.x, [op.x.size // 4, 4])
    builder.reshape(builder.add(ops.Tanh([rows])), op.result)


@rewrite(ops.Tanh)
def times_ones(builder, op):
    builder.binary(ops.Mul, builder.add(ops.Tanh([op.x])), np.ones(op.x.shape), op.result)


@rewrite(ops.Tanh)
def only_where_even(builder, op):
    if not op.x.shape[1] % 2:
        builder.add(ops.Tanh([builder.binary(ops.Mul, op.x, 1)]), op.result)


@pytest.mark.parametrize(("edit", "is_applied"), [(on_rows, True), (times_ones, False), (only_where_even, False)])
def test_a_rewrite_is_applied_only_if_it_holds_at_other_sizes(edit, is_applied):
    model = model_of("half = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k3) y = Tanh(half)")
    graph = fixed_graph(model, PICTURE)
    assert bool(edit(graph)) == is_applied
    assert worst_error(model, graph) < 2e-5


def test_rules_see_the_sizes_that_were_set_aside():
    model = model_of("y = Transpose<perm=[1,0,2,3]>(x)")  # only a reshape, while the batch is 1
    optimize(graph := fixed_graph(model, PICTURE))
    assert worst_error(model, graph) == 0


def test_doubled_channels_keep_a_transposed_convolution_open():
    model = model_of("up = ConvTranspose<strides=[2,2]>(x, k2, four) r = Relu(up) y = Conv(r, k1)")
    samples = [[np.random.default_rng(n).uniform(-1, 1, (1, 12, 12, 4)).astype("f")] for n in range(16)]
    graph = quantize(original := fixed_graph(model, PICTURE), samples)
    doubled = with_copies(graph)
    assert keeps_sizes_open(doubled, original)
    for wanted, found in results_at_other_sizes(model, PICTURE, doubled):
        assert np.abs(wanted - found).mean() < 0.01 * np.ptp(wanted)


def test_an_edit_that_fixes_a_size_is_seen():
    original = fixed_graph(model_of('y = Resize<mode="linear">(x, , [1.,1.,2.,2.])'), PICTURE)
    forgetful, changed = original.copy(), original.copy()
    forgetful.ops[0].open_entries = ()
    changed.ops[0].size = changed.new_constant([24, 25], "int32")
    assert not keeps_sizes_open(forgetful, original) and not keeps_sizes_open(changed, original)
    with pytest.raises(FixedSize, match="RESIZE_BILINEAR"):
        make_resizable(changed)
