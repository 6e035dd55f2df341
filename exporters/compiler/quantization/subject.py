"""A float model with all that has been observed of it, from which designs are made."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.files import read_record
from ...records.quantization import Adaptation, Granularity, Quant
from ..tflite.flatbuffer import Graph
from . import statistics, weights
from .activations import find_activations
from .design import Design, Precisions
from .given_grids import adopt_grids, is_quantized_already
from .grids import Range
from .preparing import read_float_model
from .ranges import choose_ranges, complete, is_copy, wide_ranges
from .statistics import Observed, Statistics
from .subset import Sample

_FEW_VALUES = 4096
_HEADROOM = 1.5  # of 16-bit ranges, which have steps to spare for what the samples did not show


@dataclass
class Subject:
    observed_graph: Graph
    contract: Contract
    observed: Observed
    steps: weights.Steps = field(default_factory=dict)
    original: Graph | None = None  # before equalizing, which can take a rare value past a ReLU6

    @classmethod
    def read(cls, job: Job) -> Self:
        steps = weights.load(job.inputs["weights"]) if "weights" in job.inputs else {}
        return cls(*read_float_model(job), statistics.load(*job.group("statistics").values()), steps)

    @classmethod
    def adapted(cls, job: Job) -> tuple[Self, Adaptation]:
        folder = job.inputs["adapted"]
        if not (adaptation := read_record(folder / "adaptation.json", Adaptation)).equalized:
            return cls.read(job), adaptation
        graph, (original, contract) = Graph.read(folder / "model.tflite"), read_float_model(job)
        observed = statistics.load(folder / "statistics.bin")
        return cls(graph, contract, observed, weights.load(folder / "weights.bin"), original), adaptation

    @cached_property
    def _adopted(self) -> tuple[Graph, dict[int, Range]]:
        return (graph := self.observed_graph.copy()), adopt_grids(graph)

    @property
    def graph(self) -> Graph:
        """Without the ops that only spell out a grid."""
        return self._adopted[0]

    @property
    def is_quantized_already(self) -> bool:
        return is_quantized_already(self.observed_graph)

    def fed(self, samples: list[Sample]) -> list[Sample]:
        """As `graph` takes them, whose bytes have become real values."""
        dtypes = list(map(self.graph.dtype, self.graph.main.inputs))
        return [[x.astype(dtype, copy=False) for x, dtype in zip(sample, dtypes, strict=True)] for sample in samples]

    def design(
        self, precisions: Precisions, settings: Quant, per_channel_dense: bool = True, *, holds_aside: bool = True
    ) -> Design:
        """With `holds_aside`, it can be compared with another on the samples that were held aside."""
        graph, given, whole = self.graph, dict(self._adopted[1]), self.observed.whole
        first = graph.main.inputs[0]
        if (scale := settings.input_scale) and self.observed_graph.dtype(first) == "float32":
            given[first] = -settings.input_zero_point * scale, (255 - settings.input_zero_point) * scale
            for op in graph.ops:
                if is_copy(graph, op) and op.inputs[0] in given:
                    given.setdefault(op.outputs[0], given[op.inputs[0]])
        found = self._fitted(whole) if holds_aside else whole
        inputs, outputs = (
            {tensor.name: index for tensor, index in zip(described, indices, strict=True)}
            for described, indices in (
                (self.contract.inputs, graph.main.inputs),
                (self.contract.outputs, graph.main.outputs),
            )
        )
        tied = [(inputs[entry], outputs[result]) for entry, result in self.contract.state.items() if result in outputs]
        return Design(
            graph,
            precisions,
            choose_ranges(self.observed_graph, self.contract, found, settings) | given,
            given | wide_ranges(self.observed_graph, whole, _HEADROOM),
            {tensor: seen.low for tensor, seen in complete(self.observed_graph, whole).items()},
            given,
            [pair for pair in tied if graph.dtype(pair[0]) == "float32"],
            self.steps,
            self.is_quantized_already,
            settings.granularity == Granularity.channel,
            per_channel_dense,
        )

    def _fitted(self, whole: Statistics) -> Statistics:
        """What is never clipped, or has too few values to show a tail, leaves no choice and needs every sample."""
        activations = find_activations(self.observed_graph, self.contract)
        unclipped = {tensor for tensor, activation in activations.items() if activation.headroom is not None}
        unclipped |= {tensor for tensor in whole if math.prod(self.observed_graph.shape(tensor)) <= _FEW_VALUES}
        return {
            tensor: whole[tensor] if tensor in unclipped else found for tensor, found in self.observed.fitted.items()
        }
