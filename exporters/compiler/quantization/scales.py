"""Every activation's scale and zero point, from its own range and from what the kernels around it demand."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ...records.quantization import Precision
from ..ir import ops
from ..ir.op import Op, Tie
from ..ir.values import Quantization, Range, Value
from ..passes.accumulators import channel_sizes
from .kernels import operands, reals, tie_of
from .model import Scheme
from .ranges import extremes, hull, span

# Rounding twice doubles the noise, so up to here it is better to share a wider range than to convert.
_WORTH_SHARING = 2**0.5
# XNNPACK refuses ratios between an op's scales from 256 up, and those of a sum below 1/1024.
STEEPEST, FLATTEST = 250, 1 / 1000
# Kernels scale a sum into 32 bits before they clamp it, so even a result that is clamped away must fit into those.
_MOST_STEPS = 2**29
_Form = tuple[Value, Precision]  # a tensor, in one precision
_Reader = Op | None  # None is the caller, who reads the model's outputs


@dataclass(eq=False)
class _Group:
    """Forms that have one quantization."""

    bounds: Range
    is_fixed: bool
    members: list[_Form]
    narrowest: float  # the span that its most demanding reader would have had alone
    readers: set[_Reader] = field(default_factory=set)  # those that see its values as they are
    is_symmetric: bool = False


class Scales:
    """The quantization with which each tensor of a scheme is written, and with which each op reads it."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._graph = scheme, scheme.model.graph
        self._groups: dict[_Form, _Group] = {}
        self._requantized: dict[tuple[_Reader, Value], Quantization | _Form] = {}  # on the way to that reader
        self._least_scales: dict[_Group, float] = defaultdict(float)
        integer = [op for op in self._graph.ops if scheme.precision(op) != Precision.float32]
        self._written = {value: scheme.precision(op) for op in integer for value in op.outputs}
        for op in integer:
            self._start(op)
        self._note_readers()
        for op in (op for op in integer if tie_of(op) == Tie.joins):
            self._join(op)
        for entry, result in scheme.model.states():
            self._tie_state(entry, result)
        for op in (op for op in integer if isinstance(op, ops.BatchMatMul) and op.y in operands(op)):
            # XNNPACK takes the product only if this operand's zero point is 0. LiteRT's own is ten times slower.
            group = self._group(op.y, scheme.precision(op))
            group.is_symmetric = not group.is_fixed
        for op in integer:
            self._keep_ratios(op)

    def of(self, value: Value, precision: Precision) -> Quantization:
        """The activation's own quantization."""
        group = self._group(value, precision)
        is_q15 = precision == Precision.int16 and group.is_fixed
        own = Quantization.over(group.bounds, precision, symmetric=group.is_symmetric)
        own = Quantization(precision, 2**-15) if is_q15 else own
        return own.with_scale(least) if (least := self._least_scales[group]) > own.scale else own

    def read_by(self, reader: _Reader, value: Value, precision: Precision) -> Quantization:
        """The quantization in which an op, or else the caller, needs the activation."""
        wanted = self._requantized.get((reader, value), (value, precision))
        return wanted if isinstance(wanted, Quantization) else self.of(*wanted)

    def for_constant(self, op: Op, constant: Value) -> Quantization:
        """The quantization of a constant operand, other than a layer's weights or bias."""
        precision = self._scheme.precision(op)
        if tie_of(op) != Tie.free:
            return self.of(op.result, precision)
        if isinstance(wanted := self._requantized.get((op, constant)), Quantization):
            return wanted
        return self._over(constant, precision, symmetric=isinstance(op, ops.BatchMatMul))

    def _over(self, value: Value, precision: Precision, symmetric: bool = False) -> Quantization:
        bounds = self._scheme.ranges.get(value) or extremes(value.constant)
        return Quantization.over(bounds, precision, symmetric=symmetric)

    def _group(self, value: Value, precision: Precision) -> _Group:
        if (form := (value, precision)) not in self._groups:
            scheme, is_narrow = self._scheme, precision == Precision.int8
            bounds = (scheme.ranges if is_narrow else scheme.wide_ranges)[value]
            self._groups[form] = _Group(bounds, is_narrow and value in scheme.given, [form], span(bounds))
        return self._groups[form]

    def _start(self, op: Op) -> None:
        precision = self._scheme.precision(op)
        for form in ((result, precision) for result in reals(op.outputs)):
            if op.result_range:
                self._groups[form] = _Group(op.result_range, True, [form], span(op.result_range))
            elif operands(op) and tie_of(op) in (Tie.picks, Tie.blends):
                self._groups[form] = self._group(operands(op)[0], precision)
                self._groups[form].members.append(form)

    def _note_readers(self) -> None:
        for op in self._graph.ops:
            precision = self._scheme.precision(op)
            for value in operands(op):
                for seen in {precision, self._written.get(value, precision)} - {Precision.float32}:
                    if seen != precision or tie_of(op) != Tie.picks:
                        self._group(value, seen).readers.add(op)
        for value in self._written.keys() & reals(self._graph.outputs):
            self._group(value, self._written[value]).readers.add(None)

    def _join(self, op: Op) -> None:
        """An operand takes the result's quantization where no other reader minds, and is requantized otherwise."""
        precision = self._scheme.precision(op)
        joined, parts = self._group(op.result, precision), {v: self._group(v, precision) for v in operands(op)}
        is_uniform = len({part.bounds for part in parts.values()}) == 1 and len(parts) == len(op.inputs)
        for part in parts.values():
            covers = span(hull(part.bounds, joined.bounds)) <= 1.01 * span(part.bounds)
            if part.is_fixed and not joined.is_fixed and (is_uniform or (covers and _is_close(part, joined))):
                joined.bounds, joined.is_fixed = part.bounds, True
        for value in parts:
            (part := self._group(value, precision)).readers.discard(op)
            if part is joined:
                continue
            if part.bounds == joined.bounds or not (part.readers or part.is_fixed):
                self._merge(joined, part, joined.bounds)
            elif not (part.is_fixed or joined.is_fixed) and _is_close(part, joined):
                self._merge(joined, part, hull(part.bounds, joined.bounds))
            else:
                part.readers.add(op)
                self._requantized[op, value] = op.result, precision

    def _tie_state(self, entry: Value, result: Value) -> None:
        if not (precision := self._written.get(result)):
            return
        first, last = self._group(entry, precision), self._group(result, precision)
        if not first.is_fixed:
            first.bounds = hull(first.bounds, last.bounds)
        if first is not last and not last.is_fixed and _is_close(first, last):
            self._merge(first, last, first.bounds)
        self._requantized[None, result] = entry, precision

    def _merge(self, kept: _Group, other: _Group, bounds: Range) -> None:
        kept.bounds, kept.is_fixed = bounds, kept.is_fixed or other.is_fixed
        kept.narrowest = min(kept.narrowest, other.narrowest) if other.readers else kept.narrowest
        kept.members += other.members
        kept.readers |= other.readers
        self._groups |= dict.fromkeys(other.members, kept)

    def _keep_ratios(self, op: Op) -> None:
        """Coarsens the scales of a sum or a product whose ratios a kernel could not take."""
        if not isinstance(op, ops.Layer | ops.Add | ops.Sub | ops.Mul | ops.BatchMatMul):
            return
        precision, inputs = self._scheme.precision(op), [op.x, op.weights if isinstance(op, ops.Layer) else op.y]
        if isinstance(op, ops.Layer) and not op.weights.is_constant:
            own = self._over(op.weights, Precision.int8, symmetric=True)
            least = _largest_bias(op) / _MOST_STEPS / self._scale(op, op.x) if precision == Precision.int8 else 0
            self._requantized[op, op.weights] = own.with_scale(max(own.scale, least))
        scales = [self._scale(op, value) for value in inputs]
        is_sum, group = isinstance(op, ops.Add | ops.Sub), self._group(op.result, precision)
        if not group.is_fixed:
            least = (max(scales) if is_sum else scales[0] * scales[1]) / STEEPEST
            fitting = 0 if is_sum else _largest_result(op, scales, precision) / _MOST_STEPS
            self._least_scales[group] = max(self._least_scales[group], least, fitting)
        finest = self.of(op.result, precision).scale * FLATTEST
        for value in (value for value, scale in zip(inputs, scales, strict=True) if is_sum and scale < finest):
            own = self._over(value, precision) if value.is_constant else self.of(value, precision)
            self._requantized[op, value] = own.with_scale(finest)

    def _scale(self, op: Op, value: Value) -> float:
        precision = self._scheme.precision(op)
        if value.is_constant:
            return self._over(value, precision, symmetric=isinstance(op, ops.Layer)).scale
        return self.read_by(op, value, precision).scale


def _is_close(one: _Group, other: _Group) -> bool:
    return span(hull(one.bounds, other.bounds)) <= _WORTH_SHARING * min(one.narrowest, other.narrowest)


def _largest_bias(op: Op) -> float:
    return float(np.abs(op.bias.constant).max()) if isinstance(op, ops.Layer) and op.bias else 0


def _largest_result(op: Op, scales: list[float], precision: Precision) -> float:
    """The most that a product or a layer can give before its result is clamped."""
    left, right = (scale * (2**15 if precision == Precision.int16 else 255) for scale in scales)
    if isinstance(op, ops.Layer) and op.weights.is_constant:
        return left * channel_sizes(op.weights.constant, op.output_axis).max() + _largest_bias(op)
    return left * right * max(op.multiply_adds() // max(op.result.size, 1), 1) + _largest_bias(op)
