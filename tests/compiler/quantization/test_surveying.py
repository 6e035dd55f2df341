"""The first pass over the samples, and the work that it puts off."""

import numpy as np
import pytest

from edgebake.compiler.ir.op import Activation
from edgebake.compiler.quantization import cholesky, weights
from edgebake.compiler.quantization.calibration import observe, survey
from edgebake.compiler.quantization.costs import float_latency
from edgebake.compiler.quantization.ranking import measure_sensitivities
from edgebake.compiler.quantization.search.loop import Search
from edgebake.compiler.quantization.search.phases import start
from edgebake.compiler.quantization.transforms.base import Phase
from edgebake.compiler.tflite.running import Session
from edgebake.records.quantization import Quant
from tests.compiler.quantization.sketch import SamplesInMemory, Sketch, calibrated


def two_layers(gains=1):
    sketch = Sketch([1, 8, 8, 4])
    sketch.conv(sketch.depthwise(sketch.x, gains=gains, activation=Activation.relu), 6)
    sketch.graph.ops[-1].weights.data = (sketch.graph.ops[-1].weights.constant / gains).astype(np.float32)
    return sketch


def unrounded(sketch, **settings):
    # Inputs that move together give adaptive rounding something to work with.
    model = calibrated(sketch.graph, samples := sketch.samples(32, low=0.5))
    model.awaits_rounding = True
    return start(model, SamplesInMemory(samples), Quant(**settings), float_latency(model.graph))


def test_one_pass_finds_what_two_would():
    sketch = two_layers()
    model = calibrated(sketch.graph, inputs := sketch.samples())
    samples = SamplesInMemory(inputs)

    statistics, sensitivities, expected = survey(model.graph, model.contract, samples.searched())

    np.testing.assert_array_equal(expected, [Session(model.graph).run(sample) for sample in samples.held_out])
    apart = observe(model.graph, samples.searched())
    for part, other in ((statistics.fitted, apart.fitted), (statistics.held_out, apart.held_out)):
        for value, alone in other.items():
            found = part[value]
            assert (found.low, found.high, found.counts.tolist()) == (alone.low, alone.high, alone.counts.tolist())
    for value, alone in measure_sensitivities(model.graph, model.contract, samples.fitted(48)).items():
        np.testing.assert_array_equal(sensitivities[value].gain, alone.gain)


@pytest.mark.parametrize(("equalize", "steps"), [(False, []), (None, ["activation_equalization"])])
def test_a_search_rounds_the_weights_once(equalize, steps, monkeypatch):
    calls, finish = [], weights.WeightRounder.finish
    monkeypatch.setattr(weights.WeightRounder, "finish", lambda *given: calls.append(1) or finish(*given))
    state = unrounded(two_layers(np.array([1, 30, 1 / 30, 1])), equalize=equalize)

    state = Search(state.context, []).run(state, {Phase.float_model})

    assert [step.transform for step in state.steps] == steps
    assert len(state.rounded_model().rounded) == 2
    assert len(calls) == 1


def test_a_draft_has_the_scales_of_the_finished_graph_and_other_weights():
    state = unrounded(two_layers())
    draft, finished = state.draft.graph, state.graph

    assert [op.result.quantization for op in draft.ops] == [op.result.quantization for op in finished.ops]
    assert (draft.ops[1].weights.constant != finished.ops[1].weights.constant).any()
    assert state.draft is state


def test_lent_arrays_cannot_be_overwritten_while_they_are_held():
    sketch = two_layers()
    session, (sample, other) = Session(sketch.graph), sketch.samples(2)
    copied = session.run(sample)

    held = session.lend(sample, lambda known: known[sketch.graph.outputs[0]])

    np.testing.assert_array_equal(held, copied[0])
    with pytest.raises(RuntimeError, match="reference to internal data"):
        session.run(other)


@pytest.mark.parametrize("width", [3, 200])
def test_narrow_and_wide_systems_are_solved_alike(width):
    random = np.random.default_rng(0)
    rows, wanted = random.normal(size=(4 * width, width)).astype("f"), random.normal(size=(width, 2)).astype("f")
    factor = cholesky.cholesky(matrix := rows.T @ rows)

    assert not np.triu(factor, 1).any()
    np.testing.assert_allclose(factor @ factor.T, matrix, atol=1e-5 * matrix.max())
    np.testing.assert_allclose(cholesky.solve(matrix[None], (matrix @ wanted)[None])[0], wanted, atol=1e-4)
