"""Chooses every range by another of the usual methods. The search tries a percentile, which ignores outliers."""

from dataclasses import replace

from ....records.quantization import RangeMethod, Step
from ..range_methods import by_method
from ..search.state import State
from .base import Phase, Transform


def _apply(state: State, step: Step) -> State:
    return replace(state, choose_range=by_method(RangeMethod(str(step.setting)), state.context.settings.percentile))


TRANSFORM = Transform(
    "range_selection",
    Phase.ranges,
    lambda settings: False if settings.method else None,
    lambda _: [Step("range_selection", str(RangeMethod.percentile))],
    _apply,
    setting=RangeMethod,
    takes_tensors=False,
)
