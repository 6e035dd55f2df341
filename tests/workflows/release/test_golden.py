"""Made-up golden inputs give no sample away, lie where the samples lie, and expose a wrong runtime."""

import numpy as np
import pytest

from edgebake.records.contract import Contract, Tensor
from edgebake.records.errors import StageError
from edgebake.records.manifest import Spread
from edgebake.records.verdict import Deviation
from edgebake.workflows.release.drift import drift_problems
from edgebake.workflows.release.golden_inputs import measure_spread, most_telling
from edgebake.workflows.release.made_up import Distribution

RANDOM = np.random.default_rng(0)


def drawn(samples):
    distribution, random = Distribution.of(list(samples)), np.random.default_rng(1)
    return np.stack([distribution.draw(random) for _ in range(20)])


@pytest.mark.parametrize("shape", [(1, 3, 24, 20), (1, 20, 24, 3), (1, 3, 8, 8), (1, 2, 3, 16, 16), (1, 784), (1, 64)])
@pytest.mark.parametrize(("count", "variation"), [(1, 0), (40, 0), (40, 0.002), (40, 1)])
def test_no_sample_can_be_recovered_even_if_all_are_alike(shape, count, variation):
    samples = (RANDOM.random(shape) * (1 - variation) + RANDOM.random((count, *shape)) * variation).astype("f")

    made = drawn(samples)

    assert (made.shape[1:], made.dtype) == (shape, samples.dtype)
    assert samples.min() <= made.min() < made.max() <= samples.max()
    made, samples = made.reshape(20, -1), samples.reshape(count, -1)
    assert np.corrcoef([*made, made.mean(0)], samples)[:21, 21:].max() < 0.6


def test_a_single_row_gives_away_none_of_its_values():
    row = np.array([[37.2, 81_513.0, -0.31]], "f")

    assert not np.isin(drawn([row]), row).any()


def test_each_column_and_each_index_keeps_its_range():
    columns = (RANDOM.normal(size=(40, 1, 3)) * [1, 1000, 0.01] + [20, 5e4, 0]).astype("f")
    categories = RANDOM.integers([0, 100, 16000], [2, 500, 16001], (40, 1, 3))

    for samples in (columns, categories, categories[..., 2].reshape(40), RANDOM.random((40, 1, 5)) < 0.5):
        made = drawn(map(np.asarray, samples))
        assert made.dtype == samples.dtype
        assert (made >= samples.min(0)).all() and (made <= samples.max(0)).all()


def contract_of(inputs, outputs, **more):
    return Contract(inputs, outputs, outputs, **more)


def test_a_state_is_one_that_the_model_gave():
    contract = contract_of([Tensor("x", [1, 4]), Tensor("h", [1, 4])], [Tensor("y", [1, 4])], state={"h": "y"})
    seen, given = [[row, np.zeros_like(row)] for row in RANDOM.random((20, 1, 4), "f")], [np.zeros((1, 4), "f")]

    def run(inputs):
        given.append(np.tanh(inputs[0] + inputs[1]))
        return given[-1:]

    states = [state for _, state in most_telling(run, contract, seen, 3)]

    assert np.any(states) and all(any(np.array_equal(state, other) for other in given) for state in states)


def test_inputs_that_make_rare_outputs_fire_are_chosen():
    contract, seen = contract_of([Tensor("x", [1, 3])], [Tensor("y", [1, 3])]), RANDOM.random((64, 1, 1, 3), "f")

    def run(inputs):
        return [(inputs[0] > 0.85).astype("f")]

    chosen = most_telling(run, contract, list(seen), 3)

    assert np.max([run(inputs)[0] for inputs in chosen], 0).all()
    with pytest.raises(StageError, match=r"release\.golden_data=true"):
        most_telling(lambda inputs: [inputs[0] * np.nan], contract, list(seen), 3)


def test_the_tolerance_widens_only_as_far_as_rounding_moves_the_outputs():
    contract, inputs = contract_of([Tensor("x", [1, 99])], [Tensor("y", [1, 99])]), [RANDOM.random((1, 99), "f")]
    verified = [Deviation("y", 99, 1, 0, 0, 0, 1, 200, groups=[])]

    def run(inputs, offset=0.0):
        return [np.rint(inputs[0] * 255 + offset) / 255]

    def problems(replayed, spread):
        return list(drift_problems([run(inputs)], [replayed], contract.outputs, verified, spread))

    (spread,) = measure_spread(run, contract, [inputs], is_integer=True)

    assert spread.max_error == pytest.approx(1 / 255, rel=1e-3)
    assert problems(run(inputs, 0.1), [spread]) == []
    assert problems(run(inputs, 0.1), [Spread(0, 0)]) and problems(run(inputs, 1), [spread])


def test_one_wrong_column_of_a_wide_table_is_caught():
    table = Tensor("y", [1, 400, 80])
    contract, inputs = contract_of([table], [table]), [RANDOM.random(table.shape, "f")]
    verified = [Deviation("y", 32000, 1, 0.5, 0.02, 0.5, 1, 20, groups=[])]

    def run(inputs, offset=0.0):
        return [np.rint(inputs[0] * 255 + offset) / 255]

    spread = measure_spread(run, contract, [inputs], True, lambda inputs: run(inputs, 0.5))

    def problems(replayed):
        return "".join(drift_problems([run(inputs)], [replayed], [table], verified, spread))

    assert problems(run(inputs, -0.5)) == ""
    assert "in one channel" in problems([run(inputs)[0] * (np.arange(80) != 3)])
    assert "on average" in problems(run(inputs, 5))
