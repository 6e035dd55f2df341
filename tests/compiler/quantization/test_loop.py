"""The search's test for a step, and its budget."""

from dataclasses import replace

import numpy as np
import pytest

from edgebake.compiler.quantization.search import loop
from edgebake.compiler.quantization.search import state as state_module
from edgebake.compiler.quantization.search.loop import Search
from edgebake.compiler.quantization.search.paired_test import LEAST_GAIN, Outcome, PairedTest, decide, looks
from edgebake.compiler.quantization.transforms import TRANSFORMS
from edgebake.compiler.quantization.transforms.base import Phase, Transform
from edgebake.config.compose import compose
from edgebake.records.errors import InputError
from edgebake.records.quantization import Step
from tests.compiler.quantization.test_ranking import network
from tools.benchmark.step_test import placebo, shares_kept


def outcomes(factor, price=0.0, count=300):
    """Each sample has its own size of error, and each model redraws that by 30%."""
    random, found = np.random.default_rng(0), []
    for _ in range(count):
        new, old = random.lognormal(0, 0.5, 128) * random.lognormal(0, 0.3, (2, 128))
        pairs = ((new[: 16 * rounds] * factor, old[: 16 * rounds]) for rounds in looks(8))
        found.append(decide(pairs, 128, price, LEAST_GAIN))
    return {outcome: found.count(outcome) / count for outcome in Outcome}


def test_the_test_keeps_few_placebos_and_most_real_steps():
    assert outcomes(1)[Outcome.better] < 0.05
    assert outcomes(0.8)[Outcome.better] > 0.95
    assert outcomes(1.2)[Outcome.worse] > 0.95


def test_a_step_has_to_earn_its_price():
    assert outcomes(0.8, price=0.3)[Outcome.better] < 0.05


@pytest.mark.parametrize(("new", "old", "outcome"), [(np.inf, 1, "worse"), (1, np.inf, "better"), (1, 1, "worse")])
def test_errors_that_are_infinite_or_equal_are_decided_at_once(new, old, outcome):
    assert decide(iter([(np.full(4, new), np.full(4, old))]), 64, 0, LEAST_GAIN) == Outcome[outcome]


def test_it_looks_after_each_doubling_and_at_the_end():
    assert [looks(most) for most in (1, 2, 6, 16)] == [[1], [1, 2], [1, 2, 4, 6], [1, 2, 4, 8, 16]]


def test_it_takes_more_samples_only_while_it_is_undecided_and_may():
    state = network((30,))
    context, count = state.context, len(state.context.samples.held_out)
    twin = placebo(state, np.random.default_rng(0)).graph

    def runs(candidate, allowed, price=0.0):
        test = PairedTest(context.reference, context.contract, context.samples.held_out)
        test.compare(candidate, state.graph, price, 0, allowed)
        return test.runs

    tie = context.test.error(state.graph) - context.test.error(twin)
    assert runs(context.reference, 1e6) == runs(twin, 0, tie) == 3 * count
    assert 3 * count < runs(twin, 12 * count, tie) <= 12 * count


def test_on_a_model_it_keeps_few_placebos_and_most_real_steps():
    state = network((12,))
    pool = PairedTest(state.context.reference, state.context.contract, state.context.samples.fitted(48))

    ((placebos, steps),) = shares_kept(state, pool, [state.context.budget.left], 40)

    assert placebos <= 0.1
    assert steps >= 0.7


def searched(**settings):
    state = network((30, 5), **settings)
    search, before = Search(state.context, []), state.context.budget.left
    return search.run(state, set(Phase)), search.attempts, before - state.context.budget.left


def test_the_budget_counts_work_and_so_gives_the_same_steps_each_time():
    (first, attempts, spent), (second, again, spent_again) = searched(), searched()

    assert first.steps
    assert (first.steps, attempts, spent) == (second.steps, again, spent_again)


def test_a_small_budget_is_kept_and_leaves_out_the_costly_transforms():
    whole = network((30, 5)).context.budget.left
    state, attempts, spent = searched(budget=100 / whole)

    assert len(attempts) < len(searched()[1])
    assert all(TRANSFORMS[step.transform].runs <= 100 for step in state.steps)
    assert spent < searched()[2] / 2


def test_the_recipe_sets_the_budget():
    model = ["model=onnx", "model.path=net.onnx"]

    assert (compose([*model, "quant=best"]).quant.budget, compose([*model, "quant=best"]).quant.mixed) == (8, False)
    assert network((1,), budget=3).context.budget.left == pytest.approx(3 * network((1,)).context.budget.left)
    with pytest.raises(InputError, match="It must be above 0"):
        compose([*model, "quant.budget=0"])


def test_what_the_recipe_asks_for_is_done_whatever_the_budget():
    state, attempts, _ = searched(budget=1e-9, correct_bias=True)

    assert state.steps[-1] == Step("layer_reconstruction")
    assert "layer_reconstruction" not in [attempt.name for attempt in attempts]


def test_a_transform_that_raises_is_left_out_with_a_warning():
    state, warnings = network((30,)), []
    broken = Transform("broken", Phase.integers, lambda _: None, lambda _: [][0], lambda state, _: replace(state))

    assert Search(state.context, warnings).run_one(state, broken) is state
    assert warnings == [
        "The quantization step broken was left out, since it fails on this model: list index out of range"
    ]


def test_a_step_that_would_fail_alone_is_tested_with_the_one_that_completes_it(monkeypatch):
    """The first step alone changes nothing. With the second it gives the float model, which has no error."""
    state = network((30,))

    def finish(state, _):
        return replace(state, edited=state.context.reference if state.steps else state.graph)

    first = Transform("first", Phase.integers, lambda _: None, lambda _: [Step("first")], lambda state, _: state)
    second = Transform("second", Phase.integers, lambda _: None, lambda _: [Step("second")], finish)
    monkeypatch.setattr(loop, "TRANSFORMS", {"first": replace(first, completed_by="second"), "second": second})
    monkeypatch.setattr(state_module, "_PRICE", 0)

    after = (search := Search(state.context, [])).run(state, {Phase.integers})

    assert [step.transform for step in after.steps] == ["first", "second"]
    assert [attempt.kept for attempt in search.attempts[1:]] == [True]


def test_copies_of_one_unlucky_sample_do_not_show_harm():
    state = network((30,))
    test, old = state.context.test, np.ones(len(state.context.samples.held_out))
    unlucky, worse = state.graph.copy(), state.graph.copy()
    test.errors(state.graph, 8)
    test._errors |= {state.graph: [old] * 8, unlucky: [np.append(old[1:] * 0.95, 5)] * 8, worse: [old * 1.1] * 8}

    assert (test.shows_harm(unlucky, state.graph, 0), test.shows_harm(worse, state.graph, 0)) == (False, True)
