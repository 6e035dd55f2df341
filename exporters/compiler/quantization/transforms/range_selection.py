"""Chooses every range by another of the usual methods."""

from dataclasses import replace

from ....records.quantization import RangeMethod, Step
from ..range_methods import by_method
from ..search.state import State
from .base import Phase, Transform


def _propose(state: State) -> list[Step]:
    """The extremes seldom beat Hessian-guided clipping, so only a larger budget tries them."""
    methods = RangeMethod.percentile, *[RangeMethod.minmax] * (state.context.settings.budget > 1)
    return [Step("range_selection", str(method)) for method in methods]


def _apply(state: State, step: Step) -> State:
    return replace(state, choose_range=by_method(RangeMethod(str(step.setting)), state.context.settings.percentile))


TRANSFORM = Transform(
    "range_selection",
    Phase.ranges,
    lambda settings: False if settings.method else None,
    _propose,
    _apply,
    setting=RangeMethod,
    takes_tensors=False,
)
