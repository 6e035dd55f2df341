"""A float model with its statistics, and the quantization schemes that are made from it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.quantization import Granularity, Precision, Quant
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value
from ..tflite.reader import read
from ..tflite.writer import to_bytes
from .activations import find_responses
from .given_scales import adopt_scales
from .kernels import is_copy
from .precisions import Precisions
from .preparing import is_quantized_already, read_prepared
from .range_methods import RangeChooser
from .ranges import Ranges, choose_ranges, wide_ranges
from .statistics import SplitStatistics, Statistics, load_statistics
from .weights import RoundedWeights, load_weights, save_weights

_FEW_VALUES = 4096
_HEADROOM = 1.5  # of 16-bit ranges, which have steps to spare for what the samples did not show


@dataclass(frozen=True)
class Scheme:
    """All that has been decided about a model's integer form."""

    model: "CalibratedModel"
    precisions: Precisions
    ranges: Ranges  # what each tensor would take for itself in 8 bits
    wide_ranges: Ranges  # and in 16
    given: Ranges  # by the model or the recipe, so that nothing widens them
    per_channel: bool
    per_channel_dense: bool

    def precision(self, op: Op) -> Precision:
        """The type that the op computes in."""
        return self.precisions.get(op.result, Precision.float32)

    def has_channel_scales(self, layer: ops.Layer) -> bool:
        """Whether the layer's weights get a scale for each channel."""
        takes_them_dense = self.per_channel_dense and self.precision(layer) == Precision.int8
        return self.per_channel and (takes_them_dense or not isinstance(layer, ops.FullyConnected))


@dataclass
class CalibratedModel:
    """A float model, with the statistics of its activations and its adaptively rounded weights."""

    observed_graph: Graph  # as calibration ran it
    contract: Contract
    statistics: SplitStatistics
    rounded: RoundedWeights = field(default_factory=dict)
    original: Graph | None = None  # before equalizing, which can take a rare value past a ReLU6
    awaits_rounding: bool = False  # it is put off, since most searches begin by changing the weights

    def __post_init__(self) -> None:
        self.graph = self.observed_graph.copy()  # what is quantized: it lacks the ops that only spell out a scale
        self._given = adopt_scales(self.graph)
        self.reference = self.original or self.observed_graph  # what errors are measured against
        self.is_quantized_already = is_quantized_already(self.observed_graph)

    @classmethod
    def read(cls, job: Job) -> Self:
        """The model in a stage's inputs."""
        graph, contract = read_prepared(job.inputs["model"]), Contract.read(job.inputs["contract"])
        rounded = load_weights(graph, job.inputs["weights"]) if "weights" in job.inputs else {}
        return cls(graph, contract, load_statistics(graph, *job.group("statistics").values()), rounded)

    def save(self, folder: Path) -> None:
        """Writes a model whose graph the search has changed, for `load`."""
        (folder / "model.tflite").write_bytes(to_bytes(self.observed_graph, keep_ids=True))
        self.statistics.save(folder / "statistics.bin")
        save_weights(self.rounded, folder / "weights.bin")

    @classmethod
    def load(cls, folder: Path, contract: Contract, original: Graph) -> Self:
        """The model that was saved in this folder."""
        graph = read(folder / "model.tflite")
        found = load_statistics(graph, folder / "statistics.bin"), load_weights(graph, folder / "weights.bin")
        return cls(graph, contract, *found, original)

    def with_graph(self, graph: Graph, rounded: RoundedWeights) -> Self:
        """The model with a graph that has some of its activations, unchanged, and these newly rounded weights."""
        ids, parts = graph.values(), (self.statistics.fitted, self.statistics.held_out)
        statistics = SplitStatistics(*({v: found for v, found in part.items() if v.id in ids} for part in parts))
        rounded = {key: steps for key, steps in self.rounded.items() if key[0].id in ids} | rounded
        return replace(self, observed_graph=graph, statistics=statistics, rounded=rounded, original=self.reference)

    def states(self) -> list[tuple[Value, Value]]:
        """The real inputs that an output is fed back to, each with that output. The two need one scale."""
        inputs = {tensor.name: value for tensor, value in zip(self.contract.inputs, self.graph.inputs, strict=True)}
        outputs = {tensor.name: value for tensor, value in zip(self.contract.outputs, self.graph.outputs, strict=True)}
        pairs = [(inputs[entry], outputs[result]) for entry, result in self.contract.state.items() if result in outputs]
        return [(entry, result) for entry, result in pairs if entry.dtype == "float32"]

    def scheme(
        self,
        precisions: Precisions,
        settings: Quant,
        per_channel_dense: bool = True,
        chooser: RangeChooser | None = None,
        *,
        holds_out: bool = True,
    ) -> Scheme:
        """Chooses the ranges. With `holds_out`, the scheme can be compared with another on the held-out samples."""
        observed, given, whole = self.observed_graph, dict(self._given), self.statistics.whole
        if (scale := settings.input_scale) and observed.inputs[0].dtype == "float32":
            given[observed.inputs[0]] = -settings.input_zero_point * scale, (255 - settings.input_zero_point) * scale
            for op in filter(is_copy, self.graph.ops):
                if op.x in given:
                    given.setdefault(op.result, given[op.x])
        ranges = (
            choose_ranges(observed, self.contract, self._fitted() if holds_out else whole, settings, chooser) | given
        )
        wide, per_channel = given | wide_ranges(observed, whole, _HEADROOM), settings.granularity == Granularity.channel
        return Scheme(self, precisions, ranges, wide, given, per_channel, per_channel_dense)

    def _fitted(self) -> Statistics:
        """What is never clipped, or has too few values to show a tail, leaves no choice and needs every sample."""
        responses, whole = find_responses(self.observed_graph, self.contract), self.statistics.whole
        unclipped = {value for value, response in responses.items() if response.headroom is not None}
        return self.statistics.fitted | {v: whole[v] for v in whole if v in unclipped or v.size <= _FEW_VALUES}
