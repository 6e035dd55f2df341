"""Gives an integer model's outputs the scales and zero points that the recipe pins."""

from collections.abc import Container, Mapping
from typing import TypeVar

import numpy as np

from ...records.contract import Contract
from ...records.errors import InputError, suggest
from ...records.quantization import IoType, Quant
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Quantization, Value
from .kernels import is_copy

_STEEPEST = 250  # XNNPACK refuses the whole file if a layer's result has a scale 256 times finer than its products'
_Number = TypeVar("_Number", int, float)


def pin_outputs(graph: Graph, contract: Contract, settings: Quant, tail: Container[Value]) -> list[str]:
    """Edits a graph whose outputs are still float, and returns a sentence on each output's range.

    Raises InputError for an output that cannot be pinned.
    """
    outputs = {tensor.name: value for tensor, value in zip(contract.outputs, graph.outputs, strict=True)}
    states = set(contract.state.values())
    real = [name for name, value in outputs.items() if value.dtype == "float32" and name not in states]
    scales, zero_points = settings.pinned_scales, settings.pinned_zero_points
    scales, zero_points = _by_name(scales, real), _by_name(zero_points, real)
    if not (scales or zero_points):
        raise InputError(
            "No output of this model is quantized, so none has a scale to set. Remove quant.output_scale and "
            "quant.output_zero_point."
        )
    sentences = []
    for name in scales | zero_points:
        where = f"quant.output_{'scale' if name in scales else 'zero_point'}"
        if name not in outputs:
            raise InputError(f"{where}: the file has no output '{name}'. {suggest(name, outputs)}")
        if name in states:
            raise InputError(f"{where}: '{name}' is a stream's state, and has the scale of its input. Leave it out.")
        if name not in real:
            raise InputError(f"{where}: '{name}' is {outputs[name].dtype}, and has no scale. Leave it out.")
        last = graph.producers().get(outputs[name])
        if not isinstance(last, ops.Dequantize) or last.x.dtype != "int8" or graph.consumers()[last.result]:
            cause = "the float tail computes it" if outputs[name] in tail else "an op with more than 8 bits uses it"
            raise InputError(
                f"{where}: the output '{name}' is float, since {cause}. Give a mapping of the other outputs only, or "
                "remove the setting that keeps this one in float: head=raw, quant.mixed, quant.rules or "
                "quant.allow_float."
            )
        own = last.x.quantized
        shift = 128 * (settings.io == IoType.uint8)
        pinned = _completed(own, scales.get(name), zero_points[name] - shift if name in zero_points else None)
        _requantize(graph, last, pinned)
        held, needed = (f"{kind.bounds[0]:.3g} to {kind.bounds[1]:.3g}" for kind in (pinned, own))
        sentences.append(
            f"With the scale and zero point that you set, '{name}' holds {held}, where calibration chose {needed}."
        )
    return sentences


def _by_name(given: _Number | Mapping[str, _Number] | None, names: list[str]) -> dict[str, _Number]:
    return {} if given is None else dict(given) if isinstance(given, Mapping) else dict.fromkeys(names, given)


def _completed(own: Quantization, scale: float | None, zero_point: int | None) -> Quantization:
    """Whichever of the two is not pinned is chosen to hold the tensor's own range as well as it can."""
    if zero_point is None:
        assert scale
        return own.with_scale(scale)  # so both sides of zero gain or lose the same share
    sides = zip(own.bounds, (-128 - zero_point, 127 - zero_point), strict=True)
    return Quantization("int8", scale or max(end / steps for end, steps in sides if steps) or own.scale, zero_point)


def _requantize(graph: Graph, last: Op, kind: Quantization) -> None:
    """A layer that writes the output alone rounds straight to the new steps. Any other op gets a QUANTIZE."""
    if kind == last.x.quantization:
        return
    producers, consumers, chain = graph.producers(), graph.consumers(), [last.x]
    while (writer := producers.get(chain[-1])) and is_copy(writer) and not isinstance(writer, ops.PadV2):
        chain.append(writer.x)
    if (
        isinstance(writer, ops.Layer)
        and all(len(consumers[value]) == 1 for value in chain)
        and writer.x.quantized.scale * np.max(writer.weights.quantized.scales) < _STEEPEST * kind.scale
    ):
        for value in chain:
            value.retype(kind)
        return
    builder, position = Builder(graph, last.origin, []), graph.ops.index(last)
    last.x = builder.add(ops.Quantize([last.x]), kind)
    graph.ops[position:position] = builder.ops
