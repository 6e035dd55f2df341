"""The ranking by gradients, against errors that are measured in LiteRT."""

import math

import numpy as np
import pytest
from scipy.stats import spearmanr

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.op import Activation, Origin
from edgebake.compiler.quantization.ranking import load_sensitivities, rank_tensors, save_sensitivities
from edgebake.compiler.quantization.search.loop import apply
from edgebake.compiler.quantization.sensitivity import layer_costs, noise_by_module
from edgebake.compiler.quantization.transforms.channel_segments import find_segments, number_channels
from edgebake.compiler.quantization.weights import WindowSampler
from edgebake.records.quantization import Step
from tests.compiler.quantization.sketch import Sketch, first_state


def network(spreads=(1, 12, 3, 40, 1, 6), **settings):
    """In each layer one channel is so much wider than the others, and the next layer makes up for that."""
    sketch = Sketch([1, 8, 8, 8])
    x, before = sketch.x, np.ones(8)
    for number, spread in enumerate([*spreads, 1]):
        sketch.origin, gains = Origin(f"layer{number}", "Conv"), np.array([spread, *[1] * 7])
        x = sketch.conv(x, 8, gains / 5, Activation.relu if number % 2 else Activation.none, side=3)
        weights = sketch.graph.ops[-1].weights
        weights.data, before = (weights.constant / before).astype("f"), gains
    return first_state(sketch.graph, sketch.samples(64), **settings)


def rounding_only(state, value):
    """The float graph, in which this tensor alone is rounded as in the integer one."""
    graph = state.model.graph.copy()
    position = graph.ops.index(graph.producers()[value]) + 1
    builder, kind = Builder(graph, Origin(), []), state.graph.values()[value.id].quantized
    rounded = builder.add(ops.Dequantize([builder.add(ops.Quantize([graph.values()[value.id]]), kind)]))
    graph.replace_uses({value: rounded})
    graph.ops[position:position] = builder.ops
    return graph


def test_it_agrees_with_rounding_one_tensor_at_a_time():
    state = network(method="minmax")
    values, stored = list(state.model.graph.producers()), state.graph.values()
    predicted = [math.sqrt(state.sensitivities()[v].noises(stored[v.id].quantized.scale).sum()) for v in values]
    measured = [state.context.test.error(rounding_only(state, value)) for value in values]

    assert spearmanr(predicted, measured).statistic > 0.95
    np.testing.assert_allclose(predicted, measured, rtol=0.25)
    assert next(iter(state.ranking)) == values[np.argmax(measured)]


@pytest.mark.parametrize("rounding", ["adaptive", "nearest"])
@pytest.mark.parametrize("granularity", ["channel", "tensor"])
@pytest.mark.parametrize("spreads", [(1, 1, 1), (1, 12, 3, 8)])
def test_the_predicted_error_is_near_the_measured_one(spreads, granularity, rounding):
    state = network(spreads, granularity=granularity, rounding=rounding)

    assert math.sqrt(sum(state.ranking.values())) == pytest.approx(state.context.test.error(state.graph), rel=0.35)


def test_the_layer_that_adds_an_offset_is_blamed_and_not_the_one_that_takes_it_away():
    sketch, weights = Sketch([1, 4, 4, 32]), np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32)))[0]
    shifted = sketch.op(ops.Conv2D, ["x", weights[:, None, None], np.full(32, 100.0)])
    sketch.op(ops.Conv2D, [shifted, weights[:, None, None], -100 * weights.sum(1)])

    assert next(iter(first_state(sketch.graph, sketch.samples(64)).ranking)) == shifted


def test_weights_count_in_the_ranking_and_in_the_error_by_layer():
    fine, coarse = (network((1, 12), granularity=each, rounding="nearest") for each in ("channel", "tensor"))
    by_layer = [{each.module: each.sqnr_db for each in noise_by_module(s.model, s.graph)} for s in (fine, coarse)]

    assert by_layer[0]["layer1"] > by_layer[1]["layer1"] + 1
    assert (fine.sensitivities.known, coarse.sensitivities.known) == (None, None)  # that takes no gradients
    assert layer_costs(fine)[0].module == layer_costs(coarse)[0].module == "layer1"
    assert layer_costs(fine)[0].sqnr_db > layer_costs(coarse)[0].sqnr_db + 0.5


def test_doubled_channels_lower_a_layers_error_and_leave_the_others():
    state = network((1, 12))
    step = Step("channel_doubling", tensors=(find_segments(number_channels(state.graph))[1].name.name,))
    before, after = ({cost.module: cost.sqnr_db for cost in layer_costs(s)} for s in (state, apply(state, step)))

    assert after.pop("layer1") > before.pop("layer1") + 2
    assert after == before


def test_a_module_is_listed_once():
    sketch = Sketch([1, 8, 8, 4])
    sketch.origin = Origin("stem", "Conv")
    sketch.conv(sketch.op(ops.Pad, ["x", [[0, 0], [1, 1], [1, 1], [0, 0]]]), 4)

    assert [cost.module for cost in layer_costs(first_state(sketch.graph, sketch.samples(32)))] == ["stem"]


def test_saved_sensitivities_give_the_same_ranking(tmp_path):
    state = network((4,))
    save_sensitivities(state.sensitivities(), tmp_path / "saved")
    loaded = load_sensitivities(state.model.graph, tmp_path / "saved")

    assert rank_tensors(state.model.graph, state.graph, loaded) == state.ranking


def test_a_transposed_convolution_counts_only_the_weights_that_reach_each_result():
    sketch = Sketch([1, 8, 8, 16])
    weights = sketch.random.normal(size=(4, 4, 4, 16)) / 50
    weights[:, 0, 0, 0] = 1  # so that the others have few steps
    sketch.op(ops.TransposeConv, [[1, 32, 32, 4], weights, "x", np.zeros(4)], {"strides": (4, 4)})
    state = first_state(sketch.graph, sketch.samples(64), rounding="nearest")

    assert math.sqrt(sum(state.ranking.values())) == pytest.approx(state.context.test.error(state.graph), rel=0.25)


def test_windows_are_drawn_mostly_where_the_outputs_look():
    sketch = Sketch([1, 16, 16, 4])
    sketch.op(ops.Slice, [features := sketch.conv(sketch.x, 4), [0, 0, 0, 0], [1, 2, 16, 4]])
    state = first_state(sketch.graph, sketch.samples(16))
    importance = state.sensitivities.importance[0][features]

    places = WindowSampler(state.model.graph.ops[0], 20).choose(importance)

    assert np.flatnonzero(importance).tolist() == list(range(32))
    assert (places < 32).mean() > 0.6
