"""The results of an ONNX model, against which everything made from that model is compared."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from ...evaluation.numerics import Comparison
from ...records.contract import Tensor
from ...records.verdict import judged_parts
from .evaluating import evaluate_each, relative_error

Arrays = list[np.ndarray]


class Reference:
    """A model's results on an example and on samples. Given `outputs`, it compares as verification does."""

    def __init__(
        self,
        model: onnx.ModelProto | Path,
        example: Arrays,
        outputs: list[Tensor] | None = None,
        samples: Sequence[Arrays] = (),
    ) -> None:
        self.example, self.outputs, self._samples = example, outputs, samples
        self.expected, *self._for_samples = self._results_of(model)

    def error_of(self, results: Arrays) -> float:
        """The relative error of these results for the example."""
        return self._error([self.expected], [results])

    def error_of_model(self, other: onnx.ModelProto | Path) -> float:
        """The relative error of another ONNX model, on the example and on the samples."""
        results, *for_samples = self._results_of(other)
        return max(self.error_of(results), self._error(self._for_samples, for_samples) if for_samples else 0)

    def _results_of(self, model: onnx.ModelProto | Path) -> list[Arrays]:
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
