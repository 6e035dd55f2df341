"""Converts a graph, checks the result against ONNX Runtime, and tries the repairs if it is wrong."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ...evaluation.numerics import Comparison
from ...records.contract import Tensor
from ...records.errors import StageError
from ...records.verdict import judged_parts
from ..onnx.evaluating import TOLERANCE, evaluate, relative_error
from ..onnx.faults import Fault, first_divergence, reproducer
from .methods import Arrays, Converted, Method
from .settling import Function

ROUNDING = 1e-3  # an error below this may be float rounding in a deep model, which is for verification to judge


@dataclass
class Attempt:
    name: str
    method: Method
    function: Function | None = None
    error: float = math.inf
    problem: StageError | None = None

    @property
    def node_name(self) -> str | None:
        return self.problem.node.name if isinstance(self.problem, Fault) else None


class Trial:
    """One graph, one example, and what ONNX Runtime makes of them."""

    def __init__(self, model: onnx.ModelProto, example: Arrays, outputs: list[Tensor] | None = None) -> None:
        self.model, self._example, self._outputs = model, example, outputs
        self._expected = list(evaluate(model, example).values())

    def error_of(self, results: Arrays) -> float:
        if self._outputs is None or not all(np.isfinite(array).all() for array in self._expected):
            return max(map(relative_error, self._expected, results))
        comparison = Comparison(self._outputs)
        comparison.add(self._expected, results)
        parts = judged_parts(comparison.summary())
        return math.inf if comparison.problems else max(part.relative_error for part in parts)

    def error_of_model(self, other: onnx.ModelProto) -> float:
        return self.error_of(list(evaluate(other, self._example).values()))

    def attempts(self, methods: dict[str, Method]) -> list[Attempt]:
        """Up to the first that is right, or the second that stops at one node."""
        made: list[Attempt] = []
        for name, method in methods.items():
            made.append(attempt := self.attempt(name, method))
            print(f"{name}: error {attempt.error:.3g} on the example input. {attempt.problem or ''}")
            is_stuck = attempt.node_name and attempt.node_name in (earlier.node_name for earlier in made[:-1])
            if attempt.error <= TOLERANCE or is_stuck or (len(made) > 1 and min(a.error for a in made) <= ROUNDING):
                break
        return made

    def attempt(self, name: str, method: Method, locate: bool = True) -> Attempt:
        axes = [tensor.unordered_axis for tensor in self._outputs or []]
        try:
            converted = method(self.model, self._example, self._expected, axes)
        except StageError as problem:
            return Attempt(name, method, problem=problem)
        attempt = Attempt(name, method, converted.function, self.error_of(converted.results))
        if locate and attempt.error > TOLERANCE:
            attempt.problem = self._locate(converted) or StageError(f"is off by {attempt.error:.3g} of the range")
        if list(map(np.shape, converted.results)) != list(map(np.shape, self._expected)):
            attempt.function = None
        return attempt

    def _locate(self, converted: Converted) -> Fault | None:
        names = [name for node in self.model.graph.node for name in node.output if name]
        expected, read = evaluate(self.model, self._example, names), converted.inspect()

        @functools.cache
        def error_of(name: str) -> float:
            found = read(name, expected[name])
            return 0.0 if found is None else relative_error(expected[name], found)

        return first_divergence(self.model, error_of)

    def save_reproducer(self, attempt: Attempt, folder: Path) -> None:
        def still_fails(part: onnx.ModelProto, inputs: Arrays) -> bool:
            return Trial(part, inputs).attempt(attempt.name, attempt.method, locate=False).error > TOLERANCE

        assert isinstance(attempt.problem, Fault)
        part, inputs = reproducer(self.model, self._example, attempt.problem.node, still_fails)
        folder.mkdir(exist_ok=True)
        onnx.save(part, folder / "fault.onnx")
        np.savez(folder / "fault.npz", *(array[None] for array in inputs.values()))
