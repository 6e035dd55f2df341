"""Every activation's grid, from the range that it would like and what the kernels around it demand."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...records.quantization import Precision
from ..tflite.accumulators import channel_sizes
from ..tflite.precision import WEIGHTED, layer_parts, multiply_adds, output_axis
from .design import Design
from .grids import Grid, Range, hull, span
from .kernels import KERNELS, Tie, operands, reals, tie_of

CALLER = -1  # as a reader, of the model's outputs
# Rounding twice doubles the noise, so up to here it is better to share a wider grid than to convert.
_WORTH_SHARING = 2**0.5
# XNNPACK refuses ratios between an op's scales from 256 up, and those of a sum below 1/1024.
_STEEPEST, _FLATTEST = 250, 1 / 1000
# Kernels scale a sum into 32 bits before they clamp it, so even a result that is clamped away must fit into those.
_MOST_STEPS = 2**29
_Form = tuple[int, Precision]  # a tensor, in one precision


@dataclass(eq=False)
class _Group:
    """Forms that have one grid."""

    bounds: Range
    is_fixed: bool
    members: list[_Form]
    narrowest: float  # the span that its most demanding reader would have had alone
    readers: set[int] = field(default_factory=set)  # those that see its values as they are


class Scales:
    def __init__(self, design: Design) -> None:
        self._design, self._graph = design, design.graph
        self._groups: dict[_Form, _Group] = {}
        self._detours: dict[tuple[int, int], Grid | _Form] = {}  # by reader and tensor: converted on the way
        self._least_scales: dict[_Group, float] = defaultdict(float)
        self._written = {t: design.precision(op) for op in design.graph.ops for t in op.outputs}
        ops = [op for op in design.graph.ops if design.precision(op) != Precision.float32]
        for op in ops:
            self._start(op)
        self._note_readers()
        for op in ops:
            if tie_of(self._graph, op) == Tie.joins:
                self._join(op)
        for pair in design.tied:
            self._tie(*pair)
        for op in ops:
            self._keep_ratios(op)

    def of(self, tensor: int, precision: Precision) -> Grid:
        group = self._group((tensor, precision))
        grid = Grid.over(group.bounds, precision)
        if precision == Precision.int16 and group.is_fixed:
            grid = Grid(precision, 2**-15)
        return replace(grid, scale=max(grid.scale, self._least_scales[group]))

    def read_by(self, reader: int, tensor: int, precision: Precision) -> Grid:
        """`reader` is an op's first result."""
        detour = self._detours.get((reader, tensor), (tensor, precision))
        return detour if isinstance(detour, Grid) else self.of(*detour)

    def _group(self, form: _Form) -> _Group:
        if form not in self._groups:
            (tensor, precision), design = form, self._design
            given = design.given.get(tensor) if precision == Precision.int8 else None
            bounds = given or (design.ranges if precision == Precision.int8 else design.wide_ranges)[tensor]
            self._groups[form] = _Group(bounds, bool(given), [form], span(bounds))
        return self._groups[form]

    def _start(self, op: Any) -> None:
        graph, precision = self._graph, self._design.precision(op)
        sources, dictated = operands(graph, op), KERNELS[graph.op_name(op)].result
        for result in reals(graph, op.outputs):
            form = result, precision
            if dictated:
                self._groups[form] = _Group(dictated, True, [form], span(dictated))
            elif sources and tie_of(graph, op) in (Tie.picks, Tie.blends):
                self._groups[form] = self._group((sources[0], precision))
                self._groups[form].members.append(form)

    def _note_readers(self) -> None:
        graph = self._graph
        for op in graph.ops:
            precision = self._design.precision(op)
            for tensor in operands(graph, op):
                for seen in {precision, self._written.get(tensor, Precision.float32)} - {Precision.float32}:
                    if seen != precision or tie_of(graph, op) != Tie.picks:
                        self._group((tensor, seen)).readers.add(op.outputs[0])
        for tensor in reals(graph, graph.main.outputs):
            if (precision := self._written.get(tensor, Precision.float32)) != Precision.float32:
                self._group((tensor, precision)).readers.add(CALLER)

    def _join(self, op: Any) -> None:
        """An operand takes the result's grid where no other reader minds, and is converted to it otherwise."""
        reader, precision = op.outputs[0], self._design.precision(op)
        joined = self._group((reader, precision))
        parts = {tensor: self._group((tensor, precision)) for tensor in operands(self._graph, op)}
        is_uniform = len({part.bounds for part in parts.values()}) == 1 and len(parts) == len(op.inputs)
        for part in parts.values():
            covers = span(hull(part.bounds, joined.bounds)) <= 1.01 * span(part.bounds)
            if part.is_fixed and not joined.is_fixed and (is_uniform or (covers and self._is_close(part, joined))):
                joined.bounds, joined.is_fixed = part.bounds, True
        for tensor in parts:
            part = self._group((tensor, precision))
            is_alone = part.readers <= {reader}
            part.readers.discard(reader)
            if part is joined:
                continue
            if part.bounds == joined.bounds or (is_alone and not part.is_fixed):
                self._merge(joined, part, joined.bounds)
            elif not (part.is_fixed or joined.is_fixed) and self._is_close(part, joined):
                self._merge(joined, part, hull(part.bounds, joined.bounds))
            else:
                part.readers.add(reader)
                self._detours[reader, tensor] = reader, precision

    def _tie(self, entry: int, result: int) -> None:
        precision = self._written.get(result, Precision.float32)
        if precision == Precision.float32:
            return
        first, last = self._group((entry, precision)), self._group((result, precision))
        if not first.is_fixed:
            first.bounds = hull(first.bounds, last.bounds)
        if first is not last and not last.is_fixed and self._is_close(first, last):
            self._merge(first, last, first.bounds)
        self._detours[CALLER, result] = entry, precision

    @staticmethod
    def _is_close(one: _Group, other: _Group) -> bool:
        return span(hull(one.bounds, other.bounds)) <= _WORTH_SHARING * min(one.narrowest, other.narrowest)

    def _merge(self, kept: _Group, other: _Group, bounds: Range) -> None:
        kept.bounds, kept.is_fixed = bounds, kept.is_fixed or other.is_fixed
        kept.narrowest = min(kept.narrowest, other.narrowest) if other.readers else kept.narrowest
        kept.members += other.members
        kept.readers |= other.readers
        self._groups |= dict.fromkeys(other.members, kept)

    def _keep_ratios(self, op: Any) -> None:
        graph, name, precision = self._graph, self._graph.op_name(op), self._design.precision(op)
        if name not in (*WEIGHTED, "ADD", "SUB", "MUL", "BATCH_MATMUL"):
            return
        reader, ranges = op.outputs[0], self._design.ranges
        inputs = list(layer_parts(graph, op)[:2]) if name in WEIGHTED else op.inputs
        if name in WEIGHTED and not graph.is_constant(inputs[1]):
            own, bias_steps = Grid.over(ranges[inputs[1]], symmetric=True), self._largest_bias(op) / _MOST_STEPS
            least = bias_steps / self._step(op, inputs[0]) if precision == Precision.int8 else 0
            self._detours[reader, inputs[1]] = replace(own, scale=max(own.scale, least))
        steps = [self._step(op, tensor) for tensor in inputs]
        is_sum, group = name in ("ADD", "SUB"), self._group((reader, precision))
        if not group.is_fixed:
            least = (max(steps) if is_sum else steps[0] * steps[1]) / _STEEPEST
            fitting = 0 if is_sum else self._largest_result(op, steps) / _MOST_STEPS
            self._least_scales[group] = max(self._least_scales[group], least, fitting)
        finest = self.of(reader, precision).scale * _FLATTEST
        for tensor, step in zip(inputs, steps, strict=True):
            if is_sum and step < finest:
                is_constant = graph.is_constant(tensor)
                own = Grid.over(self.constant_range(tensor), precision) if is_constant else self.of(tensor, precision)
                self._detours[reader, tensor] = replace(own, scale=finest)

    def _step(self, op: Any, tensor: int) -> float:
        graph, precision = self._graph, self._design.precision(op)
        if graph.is_constant(tensor):
            return Grid.over(self.constant_range(tensor), precision, symmetric=graph.op_name(op) in WEIGHTED).scale
        return self.read_by(op.outputs[0], tensor, precision).scale

    def _largest_bias(self, op: Any) -> float:
        bias = layer_parts(self._graph, op)[2]
        return float(np.abs(self._graph.constant(bias)).max()) if bias >= 0 else 0

    def _largest_result(self, op: Any, steps: list[float]) -> float:
        """The most that a product or a layer can give before its result is clamped."""
        graph, name = self._graph, self._graph.op_name(op)
        left, right = (step * (2**15 if self._design.precision(op) == Precision.int16 else 255) for step in steps)
        if name in WEIGHTED and graph.is_constant(weights := layer_parts(graph, op)[1]):
            return left * channel_sizes(graph.constant(weights), output_axis(graph, op)).max() + self._largest_bias(op)
        terms = max(multiply_adds(graph, op) // max(math.prod(graph.shape(op.outputs[0])), 1), 1)
        return left * right * terms + (self._largest_bias(op) if name in WEIGHTED else 0)

    def constant_range(self, tensor: int) -> Range:
        if tensor in self._design.ranges:
            return self._design.ranges[tensor]
        values = self._graph.constant(tensor)
        return float(values.min()), float(values.max())

    def for_constant(self, op: Any, tensor: int) -> Grid:
        graph, precision = self._graph, self._design.precision(op)
        if tie_of(graph, op) != Tie.free:
            return self.of(op.outputs[0], precision)
        if isinstance(detour := self._detours.get((op.outputs[0], tensor)), Grid):
            return detour
        return Grid.over(self.constant_range(tensor), precision, symmetric=graph.op_name(op) == "BATCH_MATMUL")
