"""Runs passes on trial: each edits a copy of the model, and is kept only if that copy still computes the same."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

from ...records.devices import Change
from .base import Model, Pass


class _Copyable(Protocol):
    def copy(self) -> Self: ...


Copyable = TypeVar("Copyable", bound=_Copyable)


@dataclass(frozen=True, kw_only=True)
class CompoundPass(Pass[Model]):
    """A pass of named parts, any of which can be left out."""

    parts: Sequence[str]
    without: Callable[[Sequence[str]], Pass[Model]]  # the same pass, with these parts left out


def compound(
    name: str, parts: Sequence[str], edit: Callable[[Model, Sequence[str]], list[Change]]
) -> CompoundPass[Model]:
    """Makes a pass of a function that takes a model and the names of the parts to leave out."""

    def without(left_out: Sequence[str]) -> Pass[Model]:
        return Pass(name, lambda model: edit(model, left_out))

    return CompoundPass(name, without(()).edit, parts=parts, without=without)


@dataclass(frozen=True)
class Checked(Generic[Model]):
    """A model after the passes that did it no harm, and what became of the others."""

    model: Model
    kept: list[str] = field(default_factory=list)  # the passes that changed it
    left_out: list[str] = field(default_factory=list)  # passes, and parts of them
    warnings: list[str] = field(default_factory=list)


# Gives a pass's result and None, or else the model as it was and what went wrong.
_Trial = Callable[[Pass[Model]], tuple[Model, str | None]]


def run_checked(
    model: Copyable, passes: Iterable[Pass[Copyable]], error_of: Callable[[Copyable], float], tolerance: float
) -> Checked[Copyable]:
    """Runs the passes in order, without those passes or parts that raise or that cause an error above `tolerance`.

    `error_of` runs a model, and gives its distance from the right results as a share of their range. It is not called
    for a pass that reports no change. The model that is passed in stays as it is.
    """
    kept, left_out, warnings = list[str](), list[str](), list[str]()

    def trial(each: Pass[Copyable]) -> tuple[Copyable, str | None]:
        try:
            if not each(edited := model.copy()):
                return model, None
            if (error := error_of(edited)) <= tolerance:
                return edited, None
        except Exception as failure:  # other libraries' errors share no base class
            return model, " ".join(str(failure).split())[:200].rstrip(".") or type(failure).__name__
        amount = f"by {error:.3g} of their range" if math.isfinite(error) else "in shape, or makes them infinite"
        return model, f"it changes the outputs {amount}"

    for each in passes:
        result, problem = trial(each)
        if problem and isinstance(each, CompoundPass) and (bisected := _bisect(each, trial)):
            result, faulty = bisected
            left_out += faulty
            warnings.append(f"The graph rewrite '{each.name}' ran without {' and '.join(faulty)}: {problem}.")
        elif problem:
            left_out.append(each.name)
            warnings.append(
                f"The graph rewrite '{each.name}' was left out: {problem}. The model is converted without that "
                "optimization."
            )
        if result is not model:
            model = result
            kept.append(each.name)
    return Checked(model, kept, left_out, warnings)


def _bisect(whole: CompoundPass[Model], trial: _Trial[Model]) -> tuple[Model, list[str]] | None:
    """Leaves out every part, and lets them back in by halves. Gives the best result and the parts that stayed out."""
    left_out, suspects = list(whole.parts), [list(whole.parts)]
    best, problem = trial(whole.without(left_out))
    if problem:
        return None
    while suspects:
        group = suspects.pop()
        for half in (group[: len(group) // 2], group[len(group) // 2 :]) if len(group) > 1 else ():
            rest = [part for part in left_out if part not in half]
            result, problem = trial(whole.without(rest))
            if problem:
                suspects.append(half)
            else:
                left_out, best = rest, result
    return best, left_out
