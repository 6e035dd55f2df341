"""A float model, with all that has been decided about its integer form."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...records.quantization import Precision
from ..tflite.flatbuffer import Graph
from .grids import Range

Precisions = dict[int, Precision]  # by each op's first result. An op that is not listed stays as it is


@dataclass(frozen=True)
class Design:
    graph: Graph
    precisions: Precisions
    ranges: dict[int, Range]  # what each tensor would take for itself in 8 bits
    wide_ranges: dict[int, Range]  # and in 16
    lowest: dict[int, float]  # the least value that each tensor had in any sample
    given: dict[int, Range] = field(default_factory=dict)  # by the model or the recipe, so that nothing widens them
    tied: list[tuple[int, int]] = field(default_factory=list)  # inputs and outputs that have one grid
    steps: dict[tuple[int, bool], np.ndarray] = field(default_factory=dict)  # of weights not rounded to nearest
    is_quantized_already: bool = False
    per_channel: bool = True
    per_channel_dense: bool = True

    def precision(self, op: Any) -> Precision:
        return self.precisions.get(op.outputs[0], Precision.float32)

    def has_channel_scales(self, op: Any) -> bool:
        is_dense = self.graph.op_name(op) == "FULLY_CONNECTED"
        return self.per_channel and (not is_dense or (self.per_channel_dense and self.precision(op) == Precision.int8))
