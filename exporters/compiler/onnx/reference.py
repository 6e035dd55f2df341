"""What a graph gives for an example, as the measure of whatever is made from that graph."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from ...evaluation.numerics import Comparison
from ...records.contract import Tensor
from ...records.verdict import judged_parts
from .evaluating import evaluate_each, relative_error

Arrays = list[np.ndarray]


class Reference:
    def __init__(
        self,
        model: onnx.ModelProto,
        example: Arrays,
        outputs: list[Tensor] | None = None,
        samples: Sequence[Arrays] = (),
    ) -> None:
        """Other ONNX graphs are compared on the `samples` too."""
        self.example, self.outputs, self._samples = example, outputs, samples
        self.expected, *self._for_samples = self._results_of(model)

    def error_of(self, results: Arrays) -> float:
        return self._error([self.expected], [results])

    def error_of_model(self, other: onnx.ModelProto) -> float:
        results, *for_samples = self._results_of(other)
        return max(self.error_of(results), self._error(self._for_samples, for_samples) if for_samples else 0)

    def _results_of(self, model: onnx.ModelProto) -> list[Arrays]:
        return [list(results.values()) for results in evaluate_each(model, [self.example, *self._samples])]

    def _error(self, expected: list[Arrays], found: list[Arrays]) -> float:
        pairs = list(zip(expected, found, strict=True))
        if self.outputs is None or not all(np.isfinite(array).all() for arrays in expected for array in arrays):
            return max(error for pair in pairs for error in map(relative_error, *pair))
        comparison = Comparison(self.outputs)
        for pair in pairs:
            comparison.add(*pair)
        parts = judged_parts(comparison.summary())
        return math.inf if comparison.problems else max(part.relative_error for part in parts)
