"""Key smoothing, on attention whose keys have a large part in common."""

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.quantization.search.loop import Search, apply
from edgebake.compiler.quantization.transforms.base import Phase
from edgebake.records.quantization import Step
from tests.compiler.quantization.sketch import Sketch, first_state, run, sqnr


def attention(change=None):
    sketch = Sketch([1, 4, 4, 8])
    queries = sketch.op(ops.Reshape, [sketch.conv(sketch.x, 8, 0.5), [1, 16, 8]])
    features = sketch.conv(sketch.x, 8, 0.5, Activation.relu if change == "clipped keys" else Activation.none)
    bias = sketch.graph.ops[-1].bias
    bias.data = bias.constant + np.linspace(-1, 30, 8, dtype="f")
    if change == "channels as keys":
        keys = sketch.op(ops.Transpose, [sketch.op(ops.Reshape, [features, [1, 8, 16]]), [0, 2, 1]])
    else:
        keys = sketch.op(ops.Reshape, [features, [1, 16, 8]])
    scores = sketch.op(ops.BatchMatMul, [queries, keys], {"adj_y": True})
    if change == "softmax over queries":
        scores = sketch.op(ops.Transpose, [scores, [0, 2, 1]])
    shares = sketch.op(ops.Softmax, [scores])
    sketch.op(ops.BatchMatMul, [shares, keys if change == "keys as values" else queries])
    return sketch


def test_the_search_smooths_keys_and_the_error_falls():
    sketch = attention()
    before, samples = first_state(sketch.graph, sketch.samples(64), equalize=False), sketch.samples()

    after = Search(before.context, []).run(before, {Phase.float_model})

    assert "key_smoothing" in [step.transform for step in after.steps]
    assert sqnr(sketch.graph, after.graph, samples) > sqnr(sketch.graph, before.graph, samples) + 10


@pytest.mark.parametrize("change", [None, "clipped keys", "channels as keys", "softmax over queries", "keys as values"])
def test_the_float_model_keeps_its_outputs(change):
    sketch = attention(change)
    samples = sketch.samples()

    after = apply(first_state(sketch.graph, sketch.samples(32)), Step("key_smoothing"))

    np.testing.assert_allclose(run(after.model.graph, samples), run(sketch.graph, samples), atol=1e-3)
