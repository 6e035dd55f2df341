"""The search: offers a model to each transform in turn, and keeps the steps that pass the test."""

import math
import traceback
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import partial

from ....records.errors import InputError, suggest
from ....records.quantization import Attempt, Step
from ...ir.open_sizes import keeps_sizes_open
from ...passes.accumulators import overflows
from ..transforms import TRANSFORMS
from ..transforms.base import Phase, Transform
from .objective import decibels
from .paired_test import LEAST_GAIN, Outcome
from .state import Context, State

_FINE = 1 / 128  # of the signal. Rounding an output to 8 bits costs about that by itself
_SHARE_FOR_A_TEST = 1 / 8  # of the budget that is left


class Search:
    """Improves states of one model, and keeps the record of what it tried."""

    def __init__(self, context: Context, warnings: list[str], attempts: Iterable[Attempt] = ()) -> None:
        self._context, self._warnings, self.attempts = context, warnings, list(attempts)
        self._has_proposed = False

    def run(self, state: State, phases: Container[Phase]) -> State:
        """The state after those transforms of these phases that the recipe asks for, and those others that help."""
        waiting = [each for each in TRANSFORMS.values() if each.phase in phases]
        silent = list[Transform]()
        while waiting := [each for each in waiting if all(step.transform != each.name for step in state.steps)]:
            before, self._has_proposed = state, False
            state = self.run_one(state, transform := waiting.pop(0))
            if state is not before:  # the error that is gone may have dwarfed what an earlier transform would gain
                waiting, silent = [each for each in silent if each.phase == transform.phase] + waiting, []
            elif not self._has_proposed and transform.phase == Phase.float_model:
                silent.append(transform)
        return state

    def run_one(self, state: State, transform: Transform) -> State:
        """The state after the transform's best step, or the same state."""
        wish = transform.wish(self._context.settings)
        if state.model.is_quantized_already or not (wish or (wish is None and self._may_try(transform, state))):
            return state
        return self._guarded(partial(self._best_step, state, transform, is_asked_for=bool(wish)), state, transform)

    def _guarded(self, attempt: Callable[[], State], state: State, transform: Transform) -> State:
        try:
            return attempt()
        except (RuntimeError, ValueError, LookupError) as error:  # LiteRT and NumPy raise these
            traceback.print_exc()
            reason = " ".join(str(error).split())[:200]
            self._warnings.append(
                f"The quantization step {transform.name} was left out, since it fails on this model: {reason}"
            )
            return state

    def error(self, state: State) -> float:
        """The state's error on the held-out samples. It is infinite if LiteRT cannot run the graph."""
        try:
            return self._context.test.error(state.graph)
        except RuntimeError:
            traceback.print_exc()
            return math.inf

    def prefers(
        self, name: str, candidate: State, incumbent: State, least_gain: float, usually_helps: bool = False
    ) -> bool:
        """Tests whether the candidate lowers the error by that share and by its price, and records the attempt.

        One that `usually_helps` is also preferred as long as it is not shown to harm.
        """
        test, pairs = self._context.test, [(candidate, incumbent)]
        if incumbent.model.awaits_rounding:  # what passes in spite of plain rounding's noise passes without it too
            pairs.insert(0, (candidate.plainly_rounded, incumbent.plainly_rounded))
        before, graph = test.runs, candidate.draft.graph
        is_kept = (
            self.error(candidate.draft) < math.inf
            and not any(map(overflows, graph.ops))
            and keeps_sizes_open(graph, candidate.model.reference)
            and any(self._passes(*pair, least_gain, usually_helps) for pair in pairs)
        )
        self._context.budget.spend((test.runs - before) / 2)  # most are integer runs, which take less
        self.attempts.append(Attempt(name, decibels(self.error(candidate.draft)), is_kept))
        return is_kept

    def _passes(self, candidate: State, incumbent: State, least_gain: float, usually_helps: bool) -> bool:
        if self.error(incumbent) == math.inf:
            return True
        test, price = self._context.test, candidate.price - incumbent.price
        runs = self._context.budget.left * _SHARE_FOR_A_TEST
        if test.compare(candidate.graph, incumbent.graph, price, least_gain, runs) == Outcome.better:
            return True
        return usually_helps and not test.shows_harm(candidate.graph, incumbent.graph, price)

    def _may_try(self, transform: Transform, state: State) -> bool:
        if not self._context.can_test or transform.runs > self._context.budget.left:
            return False
        if not self.attempts:
            self.attempts.append(Attempt("as it is", decibels(self.error(state.draft)), True))
        return self.error(state.draft) > _FINE

    def _best_step(self, start: State, transform: Transform, is_asked_for: bool) -> State:
        best = start
        for step in transform.propose(start):
            self._has_proposed = True
            if is_asked_for and best is start:
                best = apply(start, step)
            elif self._context.can_test and transform.runs <= self._context.budget.left:
                self._context.budget.spend(transform.runs)
                is_usual, candidate = transform.usually_helps and best is start, apply(start, step)
                least_gain = transform.least_gain(self._context.settings) if best is start else LEAST_GAIN
                for name, each in self._forms(str(step), candidate, transform):
                    if self.prefers(name, each, best, 0 if is_usual else least_gain, usually_helps=is_usual):
                        best = each
                        break
            if best is not start and transform.usually_helps and self._context.settings.budget <= 1:
                break  # its other settings seldom do better than the first that works
        return best

    def _forms(self, name: str, candidate: State, transform: Transform) -> Iterator[tuple[str, State]]:
        """The candidate together with the transform that completes it, if that may be tried, and then alone."""
        later, context = TRANSFORMS.get(transform.completed_by or ""), self._context
        if later and later.wish(context.settings) is not False and later.runs <= context.budget.left:
            context.budget.spend(later.runs)
            yield f"{name}, then {later.name}", apply(candidate, next(iter(later.propose(candidate))))
        yield name, candidate


def transform_of(step: Step) -> Transform:
    """The transform that a step names. Raises InputError if there is none."""
    if step.transform not in TRANSFORMS:
        raise InputError(f"quant.plan: there is no transform '{step.transform}'. {suggest(step.transform, TRANSFORMS)}")
    return TRANSFORMS[step.transform]


def apply(state: State, step: Step) -> State:
    """The state after one step. It tests nothing, so a plan's steps give what the search got."""
    transform = transform_of(step)
    after = replace(transform.apply(state, step), steps=(*state.steps, step))
    return after.recalibrated() if transform.makes_statistics_stale else after
