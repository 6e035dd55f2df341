"""Measures how often the search's test keeps a placebo, and a step that cuts the error by a fifth.

A placebo widens every range by a random 0.2 to 1%, which only redraws the rounding errors. The real step has another
placebo's errors times 0.8. Each graph runs once on a pool of samples, from which each trial draws its own.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.quantization.costs import float_latency
from edgebake.compiler.quantization.integer_graph import quantize
from edgebake.compiler.quantization.model import CalibratedModel
from edgebake.compiler.quantization.samples import CalibrationSet
from edgebake.compiler.quantization.search.loop import Search
from edgebake.compiler.quantization.search.paired_test import LEAST_GAIN, PairedTest
from edgebake.compiler.quantization.search.phases import start
from edgebake.compiler.quantization.search.state import State
from edgebake.config.compose import compose
from edgebake.engine.graph import Output
from edgebake.engine.stage import Job
from edgebake.inference.runtimes.runner import encode_inputs
from edgebake.planner.plan import make_plan
from edgebake.planner.quantization import int8
from edgebake.workflows.building import running
from tools.benchmark.scorecard.cases import CASES
from tools.benchmark.scorecard.trial import Prepared, Trial

_CASES = ["ppocr_direction", "yunet", "visual_wake_words", "efficientnet_lite0"]
_PLACEBOS, _POOL, _TRIALS, _STEP = 8, 80, 200, 0.8
_MOST_PLACEBOS_KEPT, _FEWEST_STEPS_KEPT = 0.1, 0.7


class DrawnTest(PairedTest):
    """The search's test on some samples of a pool, whose errors are measured only once.

    A graph among `steps` has the errors of its placebo, cut by a fifth.
    """

    def __init__(self, pool: PairedTest, drawn: np.ndarray, steps: dict[Graph, Graph]) -> None:
        self.__dict__ = dict(vars(pool))
        self.samples, self._pool, self._drawn, self._steps = [pool.samples[n] for n in drawn], pool, drawn, steps

    def errors(self, graph: Graph, rounds: int) -> np.ndarray:
        found = self._pool.errors(self._steps.get(graph, graph), rounds).reshape(rounds, -1)[:, self._drawn]
        return found.ravel() * (_STEP if graph in self._steps else 1)


def first_state(overrides: list[str]) -> State:
    """The state with which a build of this recipe starts its search."""
    recipe = compose([*overrides, "targets=[tflite_int8]"])
    adapted = int8(make_plan(recipe).deliverables[0].pipeline).inputs["adapted"]
    assert isinstance(adapted, Output)
    sources = {name: source for name, source in adapted.node.inputs.items() if isinstance(source, Output)}
    with running(recipe) as run:
        run.run(adapted.node.parents)
        if error := next((outcome.error for outcome in run.outcomes.values() if outcome.error), None):
            raise SystemExit(str(error))
        job = Job({name: run.path(source) for name, source in sources.items()}, Path())
    model = CalibratedModel.read(job)
    return start(model, CalibrationSet(job, model.contract), recipe.quant, float_latency(model.graph))


def placebo(state: State, random: np.random.Generator) -> State:
    """The state with each of its ranges a little wider."""
    scheme = state.scheme
    gains = {value: 1 + random.uniform(0.002, 0.01) for value in scheme.ranges}
    ranges = {value: (low * gains[value], high * gains[value]) for value, (low, high) in scheme.ranges.items()}
    return replace(state, edited=quantize(replace(scheme, ranges=ranges)))


def shares_kept(state: State, pool: PairedTest, budgets: list[float], trials: int) -> list[tuple[float, float]]:
    """For each of these budgets that may be left, the shares of the placebos and of the real steps that are kept."""
    random, context = np.random.default_rng(0), state.context
    placebos = [placebo(state, random) for _ in range(_PLACEBOS)]
    steps = [replace(each, edited=each.graph.copy()) for each in placebos]
    twins = {step.graph: each.graph for step, each in zip(steps, placebos, strict=True)}
    kept = np.zeros((len(budgets), 2))
    for _ in range(trials):
        drawn = random.choice(len(pool.samples), len(context.samples.held_out), replace=False)
        # The incumbent is drawn too, so that no figure hangs on how lucky one model's rounding is.
        new = random.integers(_PLACEBOS)
        old = random.choice([other for other in range(_PLACEBOS + 1) if other != new])
        vars(context)["test"] = DrawnTest(pool, drawn, twins)
        for row, column in np.ndindex(kept.shape):
            context.budget.left, candidate = budgets[row], (placebos, steps)[column][new]
            kept[row, column] += Search(context, []).prefers("", candidate, [*placebos, state][old], LEAST_GAIN)
    return [(float(placebos / trials), float(steps / trials)) for placebos, steps in kept]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.step_test", description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder, which may be the scorecard's")
    parser.add_argument("--case", nargs="+", choices=CASES, metavar="CASE", default=_CASES)
    args = parser.parse_args()
    if not (data := os.environ.get("EDGEBAKE_DATA")):
        parser.error("set EDGEBAKE_DATA to the folder that docs/benchmarks.md describes")
    print("| Model | Held out | Placebos kept | Steps kept | With half the budget left |\n|---|---|---|---|---|")
    is_met = True
    for name in args.case:
        work = args.work.resolve()
        trial = Trial(Prepared(name, Path(data).resolve(), work), work / "step_test" / name)
        context = (state := first_state([*trial.job.overrides, f"cache={work / 'step_test/cache'}"])).context
        samples = [encode_inputs(sample, context.contract) for sample in trial.samples[:_POOL]]
        pool, budget = PairedTest(context.reference, context.contract, samples), context.budget.left
        (placebos, steps), half = shares_kept(state, pool, [budget, budget / 2], _TRIALS)
        is_met &= placebos <= _MOST_PLACEBOS_KEPT and steps >= _FEWEST_STEPS_KEPT
        figures = f"{placebos:.0%} | {steps:.0%} | {half[0]:.0%} and {half[1]:.0%}"
        print(f"| {name} | {len(context.samples.held_out)} | {figures} |", flush=True)
    raise SystemExit(0 if is_met else 3)


if __name__ == "__main__":
    main()
