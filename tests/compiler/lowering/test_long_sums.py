"""Sums over large maps, against float64. Flat areas far from zero are the worst case, since all terms round alike."""

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.onnx.evaluating import relative_error
from edgebake.compiler.passes.long_sums import split_float_sums
from tests.compiler.conversion.helpers import onnx_model
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, run


def mostly_flat(shape):
    random = np.random.default_rng(0)
    return np.where(random.random(shape) < 0.9, 3.3, random.normal(3, 1, shape)).astype("f")


@pytest.mark.parametrize("op", ["InstanceNormalization<epsilon=0.0>(x, gain, shift)", "MeanVarianceNormalization(x)"])
def test_a_normalization_of_a_large_map_is_exact(lower, op):
    header = '<ir_version: 8, opset_import: ["" : 17]> net (float[1,4,300,300] x) => (float[1,4,300,300] y)'
    model = onnx_model(f"{header} {{ y = {op} }}", gain=np.ones(4, "f"), shift=np.zeros(4, "f"))
    x = mostly_flat((1, 4, 300, 300))
    exact = (x - x.mean((2, 3), float, keepdims=True)) / x.std((2, 3), float, keepdims=True)

    (found,), *_ = lower(model, [x])

    assert relative_error(exact, found) < 1e-5


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("kind", [ops.Mean, ops.Sum])
@pytest.mark.parametrize(("shape", "axes"), [([1, 300, 400, 2], [1, 2]), ([1, 100_003, 2], [1])])
def test_a_long_sum_is_split_in_float(kind, shape, axes, kernels):
    sketch, x = Sketch(shape), mostly_flat(shape)
    sketch.op(kind, [sketch.x, axes])

    exact = getattr(x, kind.builtin.lower())(tuple(axes), float)

    split_float_sums(sketch.graph)

    assert relative_error(exact, run(sketch.graph, [[x]], kernels)) < 1e-5
