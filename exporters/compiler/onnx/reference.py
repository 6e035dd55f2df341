"""What a graph gives for an example, as the measure of whatever is made from that graph."""

import math

import numpy as np
import onnx

from ...evaluation.numerics import Comparison
from ...records.contract import Tensor
from ...records.verdict import judged_parts
from .evaluating import evaluate, relative_error

Arrays = list[np.ndarray]


class Reference:
    def __init__(self, model: onnx.ModelProto, example: Arrays, outputs: list[Tensor] | None = None) -> None:
        self.example, self.outputs = example, outputs
        self.expected = list(evaluate(model, example).values())

    def error_of(self, results: Arrays) -> float:
        if self.outputs is None or not all(np.isfinite(array).all() for array in self.expected):
            return max(map(relative_error, self.expected, results))
        comparison = Comparison(self.outputs)
        comparison.add(self.expected, results)
        parts = judged_parts(comparison.summary())
        return math.inf if comparison.problems else max(part.relative_error for part in parts)

    def error_of_model(self, other: onnx.ModelProto) -> float:
        return self.error_of(list(evaluate(other, self.example).values()))
