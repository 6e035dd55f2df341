"""Every change to an ONNX graph is a pass, and a pass is kept only if the graph still computes the same."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import onnx

from .evaluating import TOLERANCE


@dataclass(frozen=True)
class Pass:
    name: str
    # Takes a model, and the parts to leave out. Gives that same model if it finds nothing to do.
    apply: Callable[[onnx.ModelProto, Sequence[str]], onnx.ModelProto]
    parts: Sequence[str] = ()  # what can be left out alone


@dataclass(frozen=True)
class Passed:
    model: onnx.ModelProto
    kept: list[str]  # the passes that changed it
    left_out: list[str]  # passes, and parts of them
    warnings: list[str]


def run_passes(model: onnx.ModelProto, passes: Iterable[Pass], error_of: Callable[[onnx.ModelProto], float]) -> Passed:
    """`error_of` runs a graph, and says how far it is from the one that came in."""
    kept, left_out, warnings = [], [], []
    for each in passes:
        changed, problem = _tried(each, model, (), error_of)
        if problem and each.parts and not (bare := _tried(each, model, each.parts, error_of))[1]:
            guilty, changed = _without_the_guilty(each, model, bare[0], error_of)
            left_out += guilty
            warnings.append(f"The graph rewrite '{each.name}' ran without {' and '.join(guilty)}: {problem}.")
        elif problem:
            left_out.append(each.name)
            warnings.append(f"The graph rewrite '{each.name}' was left out: {problem}.")
        if changed is not model:
            model = changed
            kept.append(each.name)
    return Passed(model, kept, left_out, warnings)


def _tried(
    each: Pass, model: onnx.ModelProto, left_out: Sequence[str], error_of: Callable[[onnx.ModelProto], float]
) -> tuple[onnx.ModelProto, str | None]:
    """The result, or else the model as it was and what went wrong."""
    try:
        if (changed := each.apply(model, left_out)) is model or (error := error_of(changed)) <= TOLERANCE:
            return changed, None
    except Exception as failure:  # other libraries' errors share no base class
        return model, " ".join(str(failure).split())[:200].rstrip(".")
    amount = f"by {error:.3g} of their range" if math.isfinite(error) else "in shape, or makes them infinite"
    return model, f"it changes the outputs {amount}"


def _without_the_guilty(
    each: Pass, model: onnx.ModelProto, best: onnx.ModelProto, error_of: Callable[[onnx.ModelProto], float]
) -> tuple[list[str], onnx.ModelProto]:
    """Starts with every part left out, and lets them back in by halves."""
    left_out, suspects = list(each.parts), [list(each.parts)]
    while suspects:
        group = suspects.pop()
        for half in (group[: len(group) // 2], group[len(group) // 2 :]) if len(group) > 1 else ():
            rest = [part for part in left_out if part not in half]
            changed, problem = _tried(each, model, rest, error_of)
            if problem:
                suspects.append(half)
            else:
                left_out, best = rest, changed
    return left_out, best
