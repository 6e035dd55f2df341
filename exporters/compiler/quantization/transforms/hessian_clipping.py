"""Hessian-guided clipping (Yuan et al., 2022): each range is chosen by its cost at the outputs, not at the tensor.

A detector's rare large values are its objects, and a transformer's are often of no use. Only gradients tell them apart.
"""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from ....records.quantization import Step
from ...ir.values import Range, Value
from ..activations import Response
from ..ranking import Sensitivities
from ..search.state import State
from ..statistics import TensorStatistics
from ..tails import expected_bound
from .base import Phase, Transform

_STEPS = 255
# Clipping errors have one sign and lie side by side, so about this many add up where rounding errors would cancel.
# Few do once layer reconstruction has taken out what they share, and anything from 2 to 16 is then nearly as good.
_COHERENCES = 4.0, 32.0, 256.0, 0.5


def _choose(
    sensitivities: Sensitivities,
    coherence: float,
    value: Value,
    seen: TensorStatistics,
    response: Response,
    widest: Range,
) -> Range:
    found, (values, counts) = sensitivities.get(value), seen.histogram()
    if not found or not counts.size or not found.gain.any() or not found.power.any():
        return widest
    # What an error in one large value costs, and the number of ordinary values whose errors cost as much in all.
    at_peaks = found.stake.sum() / (found.power.sum() * value.size / len(found.gain))
    elements = found.gain.sum() / max(at_peaks, 1e-300)
    values, counts = values.clip(*widest), counts * value.size / counts.sum()
    ends, losses = [], []
    for sign, peaks, limit in ((-1, -found.lows.min(1), -response.low), (1, found.highs.max(1), response.high)):
        peak = sign * widest[sign > 0]
        peaks = peaks.clip(0, peak)
        bounds = peak * np.geomspace(1, 1 / 32, 1 if sign < 0 and response.keeps_low else 64)
        # The histogram counts only some values of a large tensor, so it can miss the few largest.
        counted = np.square(np.maximum(sign * values - bounds[:, None], 0)) @ counts
        losses.append(np.maximum(counted, np.square(np.maximum(peaks - bounds[:, None], 0)).mean(1)))
        bounds[0] = max(peak, min(float(expected_bound(peaks, elements)), limit, 2 * peak))
        ends.append(bounds)
    costs = elements * np.square(np.add.outer(*ends) / _STEPS) / 12 + coherence * np.add.outer(*losses)
    low, high = np.unravel_index(costs.argmin(), costs.shape)
    return -float(ends[0][low]), float(ends[1][high])


def _propose(state: State) -> list[Step]:
    """Where only rare rows count, a few probes miss most values that matter, so the least clipping comes first."""
    is_sparse = state.context.test.objective.is_sparse
    return [Step("hessian_clipping", each) for each in (sorted(_COHERENCES)[::-1] if is_sparse else _COHERENCES)]


def _apply(state: State, step: Step) -> State:
    return replace(state, choose_range=partial(_choose, state.sensitivities(), float(step.setting or _COHERENCES[0])))


TRANSFORM = Transform(
    "hessian_clipping",
    Phase.ranges,
    lambda settings: False if settings.method else None,
    _propose,
    _apply,
    usually_helps=True,
    setting=Annotated[float, Meta(gt=0, le=1e6)],
    takes_tensors=False,
)
