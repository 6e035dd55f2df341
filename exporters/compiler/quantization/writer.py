"""Writes a design as an integer model. Inputs and outputs stay float, and activations keep their indices."""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...records.quantization import Precision
from ..tflite.accumulators import CAPACITY, channel_sizes, reach
from ..tflite.flatbuffer import Graph, quantization
from ..tflite.long_sums import split_integer_sums
from ..tflite.precision import WEIGHTED, layer_parts, output_axis
from ..tflite.rewriting import Chain, apply
from .design import Design
from .division import divide_by_products
from .domains import guard_domains
from .grids import Grid
from .kernels import KERNELS, reals
from .rounding import LARGEST, weight_scales
from .scales import CALLER, Scales

# The shares of an accumulator that a channel's products and its bias may fill. The rest is for later corrections.
_PRODUCTS_SHARE, _BIAS_SHARE = 1 / 2, 1 / 8
# Kernels take a multiplier below 2^-32 for zero, which loses the bias. Finer weights than this change no result.
_LEAST_MULTIPLIER = 2**-24


def write(design: Design) -> Graph:
    return _Writer(design).finished()


class _Writer:
    def __init__(self, design: Design) -> None:
        self._design, self._source, self._graph = design, design.graph, design.graph.copy()
        self._scales = Scales(design)
        self._grids: dict[int, Grid] = {}  # on which each tensor is written
        self._forms: dict[tuple[int, Grid | bytes | None], int] = {}
        self._stored_as: dict[int, int] = {}  # real tensors that the model itself makes of integer ones
        self._ops: list[Any] = []

    def finished(self) -> Graph:
        graph = self._graph
        for op in graph.ops:
            if (precision := self._design.precision(op)) != Precision.float32:
                self._to_integers(op, precision)
            elif graph.op_name(op) == "DEQUANTIZE" and graph.dtype(op.inputs[0]) in ("int8", "uint8"):
                self._stored_as[op.outputs[0]] = op.inputs[0]
            elif graph.op_name(op) != "QUANTIZE":  # which takes integers as well
                op.inputs = [self._converted(tensor, None) for tensor in op.inputs]
            self._ops.append(op)
        graph.main.outputs = list(map(self._returned, graph.main.outputs))
        unread = self._stored_as.keys() - {*graph.main.outputs, *(tensor for op in self._ops for tensor in op.inputs)}
        graph.main.operators = [op for op in self._ops if op.outputs[0] not in unread]
        self._avoid_kernel_faults()
        for tensor in set(range(len(graph.tensors))) - {*graph.main.outputs, *graph.consumers()}:
            graph.tensors[tensor].buffer = 0
        graph.drop_unused_buffers()
        return graph

    def _avoid_kernel_faults(self) -> None:
        graph, known = self._graph, set(map(id, self._ops))
        apply(graph, ["DIV"], self._divide)
        guard_domains(graph)
        split_integer_sums(graph)
        for op in graph.ops:
            if id(op) not in known and graph.scales(op.outputs[0]).size:
                self._set_version(op, Precision(graph.dtype(op.inputs[0])))

    def _divide(self, chain: Chain, op: Any) -> None:
        if self._design.precision(op) == Precision.int8:
            source = self._source
            divisor = source.producers()[op.outputs[0]].inputs[1]
            lowest = source.constant(divisor).min() if source.is_constant(divisor) else self._design.lowest[divisor]
            divide_by_products(chain, op, float(lowest))

    def _returned(self, tensor: int) -> int:
        if grid := self._grids.get(tensor):
            stored = self._converted(tensor, self._scales.read_by(CALLER, tensor, grid.precision))
            return self._converted(stored, None)
        return tensor

    def _to_integers(self, op: Any, precision: Precision) -> None:
        source, name = self._source, self._source.op_name(op)
        inputs = {}
        for tensor in reals(source, op.inputs):
            if not source.is_constant(tensor):
                inputs[tensor] = self._converted(tensor, self._scales.read_by(op.outputs[0], tensor, precision))
            elif name not in WEIGHTED or tensor == layer_parts(source, op)[0]:
                inputs[tensor] = self._constant(tensor, self._scales.for_constant(op, tensor))
        for tensor in reals(source, op.outputs):
            self._retype(tensor, self._scales.of(tensor, precision))
        if name in WEIGHTED:
            inputs |= self._parameters(op, inputs, precision)
        op.inputs = [inputs.get(tensor, tensor) for tensor in op.inputs]
        if name in ("ADD", "SUB") and precision == Precision.int16:
            op.builtinOptions = type(op.builtinOptions)(op.builtinOptions.fusedActivationFunction, potScaleInt16=False)
        self._set_version(op, precision)

    def _set_version(self, op: Any, precision: Precision) -> None:
        graph, name = self._graph, self._graph.op_name(op)
        version = KERNELS[name].int16 or 1 if precision == Precision.int16 else KERNELS[name].int8
        if name == "MUL" and np.prod([graph.scales(t) for t in op.inputs]) >= graph.scales(op.outputs[0])[0]:
            version = max(version, 3)
        code = graph.model.operatorCodes[op.opcodeIndex]
        code.version = max(code.version, version)

    def _parameters(self, op: Any, inputs: dict[int, int], precision: Precision) -> dict[int, int]:
        source, graph = self._source, self._graph
        data, weights, bias = layer_parts(source, op)
        step, made = np.float64(graph.scales(inputs[data])[0]), {}
        if weights in inputs:
            scales, axis = graph.scales(inputs[weights]), 0
        else:
            axis, values = output_axis(source, op), source.constant(weights)
            by_channel = self._design.has_channel_scales(op)
            natural = weight_scales(values, by_channel, axis, self._design.is_quantized_already)
            least = self._least_weight_scales(op, inputs[data], precision)
            least = least.reshape(natural.shape) if natural.size > 1 else least.max()
            shaped = np.maximum(natural, least).astype(np.float32)
            scales = shaped.ravel()
            if (key := (weights, scales.tobytes())) not in self._forms:
                steps = self._design.steps.get((weights, by_channel))
                if steps is None or (shaped != natural).any():
                    steps = np.rint((values if steps is None else steps * natural) / shaped).clip(-LARGEST, LARGEST)
                self._forms[key] = self._stored(
                    weights, steps, "int8", quantization(scales, 0, axis * (scales.size > 1))
                )
            made[weights] = self._forms[key]
        if bias >= 0:
            dtype = "int32" if precision == Precision.int8 else "int64"
            steps = np.rint(source.constant(bias) / (step * scales)).clip(
                1 - CAPACITY[precision], CAPACITY[precision] - 1
            )
            made[bias] = self._stored(bias, steps, dtype, quantization(step * scales, 0))
        return made

    def _least_weight_scales(self, op: Any, data: int, precision: Precision) -> np.ndarray:
        """For each channel, the finest steps of its weights with which the kernel still computes it right.

        They matter for a channel with faint weights, whose bias is counted in tiny steps, and for a very wide layer.
        """
        source, graph, capacity = self._source, self._graph, CAPACITY[precision]
        (_, weights, bias), step = layer_parts(source, op), np.float64(graph.scales(data)[0])
        sizes = channel_sizes(source.constant(weights), output_axis(source, op))
        least = np.maximum(
            sizes * reach(graph, data) / (capacity * _PRODUCTS_SHARE),
            _LEAST_MULTIPLIER * graph.scales(op.outputs[0])[0] / step,
        )
        return (
            np.maximum(least, np.abs(source.constant(bias)) / step / (capacity * _BIAS_SHARE)) if bias >= 0 else least
        )

    def _constant(self, tensor: int, grid: Grid) -> int:
        if (tensor, grid) not in self._forms:
            stored = grid.store(self._source.constant(tensor))
            self._forms[tensor, grid] = self._stored(tensor, stored, grid.precision, _parameters(grid))
        return self._forms[tensor, grid]

    def _stored(self, like: int, values: np.ndarray, dtype: str, parameters: Any) -> int:
        tensor = self._like(like, dtype, parameters)
        self._graph.set_constant(tensor, values)
        return tensor

    def _like(self, tensor: int, dtype: str, parameters: Any) -> int:
        graph = self._graph
        return graph.add_tensor(f"{graph.name(tensor)}_{len(graph.tensors)}", graph.shape(tensor), dtype, parameters)

    def _retype(self, tensor: int, grid: Grid) -> None:
        self._grids[tensor], described = grid, self._graph.tensors[tensor]
        described.type, described.quantization = getattr(schema.TensorType, grid.precision.upper()), _parameters(grid)

    def _is_on(self, tensor: int, grid: Grid) -> bool:
        graph = self._graph
        is_alike = (graph.dtype(tensor), graph.zero_point(tensor)) == (grid.precision, grid.zero)
        return is_alike and math.isclose(graph.scales(tensor)[0], grid.scale, rel_tol=1e-6)

    def _converted(self, tensor: int, grid: Grid | None) -> int:
        """The tensor on that grid, or else in float."""
        if self._grids.get(tensor) == grid:
            return tensor
        if (tensor, grid) not in self._forms:
            before = self._stored_as.get(tensor, tensor)
            if grid and before != tensor and self._is_on(before, grid):
                return before
            if grid and tensor in self._graph.main.inputs and grid != (own := self._scales.of(tensor, grid.precision)):
                before = self._converted(tensor, own)  # so that the input has one grid, which callers can fill
            after = self._forms[tensor, grid] = self._like(tensor, "float32", None)
            if grid:
                self._retype(after, grid)
            is_wide = (grid or self._grids[tensor]).precision == Precision.int16
            name, version = ("QUANTIZE", 1 + is_wide) if grid else ("DEQUANTIZE", 2 + is_wide)
            self._ops.append(self._graph.new_op(name, [before], [after], version))
        return self._forms[tensor, grid]


def _parameters(grid: Grid) -> Any:
    return quantization(grid.scale, grid.zero)
