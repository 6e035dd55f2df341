"""Converts a graph, checks the result against ONNX Runtime, and tries the next method if it is wrong."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ...records.errors import StageError
from ..onnx.evaluating import TOLERANCE, evaluate
from ..onnx.faults import Fault, reproducer
from ..onnx.lengths import gives_varying_outputs
from ..onnx.reference import Arrays, Reference
from .attempts import Attempt
from .methods import Method

ROUNDING = 1e-3  # an error below this may be float rounding in a deep model, which is for verification to judge


@dataclass
class Trial:
    model: onnx.ModelProto
    reference: Reference

    def attempts(self, methods: dict[str, Method]) -> list[Attempt]:
        """Up to the first that is right, or the second that stops at one node."""
        made: list[Attempt] = []
        for name, method in methods.items():
            made.append(attempt := self.attempt(name, method))
            print(f"{name}: error {attempt.error:.3g} on the example input. {attempt.problem or ''}")
            is_stuck = attempt.node_name and attempt.node_name in (earlier.node_name for earlier in made[:-1])
            if isinstance(attempt.problem, Fault) and gives_varying_outputs(self.model, attempt.problem.node):
                return [attempt]  # whatever another method gives would fit only the example
            if not attempt.problem or is_stuck or (len(made) > 1 and min(a.error for a in made) <= ROUNDING):
                break
        return made

    def attempt(self, name: str, method: Method) -> Attempt:
        example, expected = self.reference.example, self.reference.expected
        try:
            converted = method(self.model, example, expected, [t.unordered_axis for t in self.reference.outputs or []])
        except StageError as problem:
            return Attempt(name, method, problem=problem)
        attempt = Attempt(name, method, converted, self.reference.error_of(converted.results))
        if list(map(np.shape, converted.results)) != list(map(np.shape, expected)):
            attempt.converted = None
        if attempt.error > TOLERANCE:
            names = [name for node in self.model.graph.node for name in node.output if name]
            attempt.problem = converted.find_fault(evaluate(self.model, example, names))
            if not attempt.problem and not (converted.checks_every_node and math.isfinite(attempt.error)):
                attempt.problem = StageError(f"is off by {attempt.error:.3g} of the range")
        return attempt

    def save_reproducer(self, attempt: Attempt, folder: Path) -> None:
        def still_fails(part: onnx.ModelProto, inputs: Arrays) -> bool:
            return Trial(part, Reference(part, inputs)).attempt(attempt.name, attempt.method).problem is not None

        assert isinstance(attempt.problem, Fault)
        part, inputs = reproducer(self.model, self.reference.example, attempt.problem.node, still_fails)
        folder.mkdir(exist_ok=True)
        onnx.save(part, folder / "fault.onnx")
        np.savez(folder / "fault.npz", *(array[None] for array in inputs.values()))
