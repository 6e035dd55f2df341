"""Tries the methods of conversion in turn, and checks each result against ONNX Runtime."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.machine import give_back_memory
from ..ir.dims import Shape
from ..onnx.evaluating import TOLERANCE, evaluate
from ..onnx.faults import Fault
from ..onnx.lengths import gives_varying_outputs
from ..onnx.reference import Arrays, Reference
from .layouts import Order

ROUNDING = 1e-3  # an error below this may be float rounding in a deep model, which is for verification to judge


@dataclass
class Source:
    """An ONNX model, what it computes on an example, and the axis orders that its converted form is to have."""

    model: onnx.ModelProto
    reference: Reference
    input_orders: Sequence[Order]
    output_orders: Sequence[Order]
    shapes: Sequence[Shape] | None = None  # of the inputs, in ONNX's axis order, if some sizes are to stay open
    file: Path | None = None  # if one holds this very model

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Frees the model's memory meanwhile, if it can be read again."""
        if self.file:
            self.model = onnx.ModelProto()
            give_back_memory()
        try:
            yield
        finally:
            self.model = onnx.load(self.file) if self.file else self.model

    def fits(self, results: Arrays | None) -> bool:
        """Whether the results have the right shapes, as far as is known."""
        return results is None or list(map(np.shape, results)) == list(map(np.shape, self.reference.expected))

    def error_of(self, results: Arrays | None) -> float:
        """Returns how far the results are from ONNX Runtime's, as a share of their range."""
        return 0 if results is None else self.reference.error_of(results) if self.fits(results) else math.inf


@dataclass
class Converted:
    """What a method made of a model."""

    results: Arrays | None  # on the example, in ONNX's axis order. None if Flex ops keep it from running
    write: Callable[[Job, Contract], None]
    find_fault: Callable[[Mapping[str, np.ndarray]], Fault | None]  # takes ONNX Runtime's value of every tensor
    checks_every_node: bool = False  # so that where it finds no fault, there is none


Method = Callable[[Source], Converted]


@dataclass
class Attempt:
    """What came of trying one method."""

    name: str
    converted: Converted | None = None
    error: float = math.inf
    problem: StageError | None = None  # None if it is right


def try_methods(source: Source, methods: Mapping[str, Method]) -> list[Attempt]:
    """Returns the attempts up to the first that is right, or the second that stops at one node."""
    made: list[Attempt] = []
    for name, method in methods.items():
        stopped_at = [earlier.problem.node.name for earlier in made if isinstance(earlier.problem, Fault)]
        made.append(attempt := try_method(source, name, method))
        print(f"{name}: error {attempt.error:.3g} on the example input. {attempt.problem or ''}")
        node = attempt.problem.node if isinstance(attempt.problem, Fault) else None
        if node and gives_varying_outputs(source.model, node):
            return [attempt]  # whatever another method gives would fit only the example
        is_stuck = node and node.name and node.name in stopped_at
        if not attempt.problem or is_stuck or (len(made) > 1 and min(a.error for a in made) <= ROUNDING):
            break
    return made


def try_method(source: Source, name: str, method: Method) -> Attempt:
    """Converts the model, and looks for the node at fault if the result is wrong."""
    try:
        converted = method(source)
    except StageError as problem:
        return Attempt(name, problem=problem)
    attempt = Attempt(name, converted if source.fits(converted.results) else None, source.error_of(converted.results))
    if attempt.error > TOLERANCE:
        names = [name for node in source.model.graph.node for name in node.output if name]
        attempt.problem = converted.find_fault(evaluate(source.model, source.reference.example, names))
        if not attempt.problem and not (converted.checks_every_node and math.isfinite(attempt.error)):
            attempt.problem = StageError(
                f"gives outputs that differ from ONNX Runtime's by {attempt.error:.3g} of their range"
            )
    return attempt


def closest(attempts: list[Attempt]) -> Attempt:
    """Returns the one that is right, or else the least wrong. If none gave a result, the first that names a node."""
    return min(attempts, key=lambda a: (bool(a.problem), not a.converted, a.error, not isinstance(a.problem, Fault)))
