"""What rounding each tensor costs at the outputs, from a few backward passes.

A random probe at the outputs, weighted as the objective weighs them, is taken back to every activation. The square of
that gradient, times the power of a rounding error, is the error's power at the outputs. So one measurement predicts the
error for any scales, with no further run.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...records.contract import Contract
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op, Tie
from ..ir.values import Value
from .costs import latency
from .gradients import Backpropagation, Tensors
from .kernels import is_copy, reals, tie_of
from .rounding import weight_scales
from .running import Arrays, Sessions
from .search.objective import OutputError, as_source

# A large model averages over many places in one probe, and a small one needs many probes. This is the time for all.
_PROBING_TIME, _FEWEST_PROBES, _MOST_PROBES = 1e8, 6, 48
_SAMPLES_FOR_SIGNAL = 16
_STEPS = np.float32(127.3)  # from zero to a channel's peak. No whole number, which the peak would meet exactly
_WIDEST = 8192  # a longer last axis holds places, not channels
_LONG_ROW = 2048
# Of the power of errors from rounding weights to the nearest step, adaptive rounding leaves about this much.
WEIGHT_NOISE = 1 / 3
# n copies of a channel leave n to this power of its noise: -2 at the first rounding, and -1 at those that follow.
LEFT_BY_COPIES = -4 / 3


@dataclass(frozen=True)
class Sensitivity:
    """What is known of each channel of one tensor. The channels are its last axis."""

    lows: np.ndarray  # [samples, channels]
    highs: np.ndarray
    power: np.ndarray  # the mean square of its values
    gain: np.ndarray  # the error's power at the outputs for an error of power 1 in each of its values
    stake: np.ndarray  # the same for losing the values altogether

    def scaled(self, factors: np.ndarray) -> "Sensitivity":
        """The same after each channel has been multiplied by a factor that later ops undo."""
        ends = self.lows * factors, self.highs * factors
        return Sensitivity(
            np.minimum(*ends), np.maximum(*ends), self.power * factors**2, self.gain / factors**2, self.stake
        )

    def noises(self, scale: float) -> np.ndarray:
        """For each channel, the error's power at the outputs when the tensor is rounded to steps of this size."""
        return np.asarray(np.minimum(self.gain * np.float64(scale) ** 2 / 12, self.stake))


Sensitivities = dict[Value, Sensitivity]
Copies = Mapping[Value, np.ndarray]  # for the tensors that have any channel more than once, how often they have each
Importance = dict[Value, np.ndarray]  # in one sample, the square of the gradient at each place of a layer's result


def probe_count(graph: Graph) -> int:
    """The number of backward passes for this graph."""
    return int(np.clip(_PROBING_TIME / latency(graph), _FEWEST_PROBES, _MOST_PROBES))


def with_every_value(graph: Graph) -> Sessions:
    """Interpreters that give all of the graph's inputs and activations."""
    return Sessions(graph, [*graph.inputs, *graph.producers()])


def outputs_in(graph: Graph, known: Tensors) -> Arrays:
    """Copies the graph's outputs from among all its values."""
    return [value.constant if value.is_constant else known[value].copy() for value in graph.outputs]


def measure_sensitivities(
    graph: Graph,
    contract: Contract,
    samples: list[Arrays],
    sessions: Sessions | None = None,
    watch: Callable[[int, Tensors], None] = lambda *_: None,
) -> Sensitivities:
    """Runs all samples forward for the extremes, and some of them backward too.

    `sessions` are those of `with_every_value`. `watch` is shown each sample's index and activations, from any thread,
    so that it needs no runs of its own.
    """
    copies = {op.result for op in graph.ops if is_copy(op)}
    values = [value for value in reals([*graph.inputs, *graph.producers()]) if value.size and value not in copies]
    sessions, count = sessions or with_every_value(graph), min(probe_count(graph), len(samples))
    for_signal, backward = samples[: max(count, _SAMPLES_FOR_SIGNAL)], Backpropagation(graph)

    def observe(index: int, known: Tensors) -> tuple[list[np.ndarray], Arrays]:
        watch(index, known)
        outputs = as_source(outputs_in(graph, known), contract) if index < len(for_signal) else []
        return [_extremes(known[value]) for value in values], outputs

    def probe_back(index: int, known: Tensors) -> dict[Value, np.ndarray]:
        seeds = _probe(graph, known, objective, index)
        return {v: _moments(known[v], g) for v, g in backward.run(known, seeds) if v.size and v not in copies}

    extremes, outputs = zip(*sessions.map_values(observe, samples), strict=True)
    objective = OutputError(contract, for_signal, list(outputs[: len(for_signal)]))
    probes = sessions.map_values(probe_back, samples[:count])
    # The objective adds up the samples' errors, not their powers, so that no one sample decides.
    sizes = np.sqrt([sum(float(moments[2].sum()) for moments in probe.values()) for probe in probes])
    weights = np.divide(sizes.mean(), sizes, out=np.zeros(count), where=sizes > 0) * len(objective.samples) / count
    found = {}
    for position, value in enumerate(values):
        lows, highs = np.stack([each[position] for each in extremes], 1)
        moments = np.array([probe.get(value, np.zeros((4, lows.shape[1]))) for probe in probes])
        gain, stake, with_real_errors = np.tensordot(weights, moments[:, 1:], 1)
        coherence = max(with_real_errors.sum() / gain.sum(), 1) if gain.any() else 1
        gain, stake = gain * coherence, stake * coherence
        found[value] = Sensitivity(lows, highs, moments[:, 0].mean(0), gain, stake)
    return found


def measure_importance(graph: Graph, contract: Contract, samples: list[Arrays]) -> list[Importance]:
    """Runs each sample forward and backward, and returns how much each place of each layer's result matters."""
    objective = OutputError.against(graph, contract, samples)
    results, backward = {op.result for op in graph.ops if isinstance(op, ops.Layer)}, Backpropagation(graph)

    def observe(index: int, known: Tensors) -> Importance:
        gradients = backward.run(known, _probe(graph, known, objective, index))
        return {value: np.einsum("...c,...c", g, g).ravel() for value, g in gradients if value in results}

    return with_every_value(graph).map_values(observe, samples)


def _probe(graph: Graph, known: Tensors, objective: OutputError, index: int) -> dict[Value, np.ndarray]:
    """Random signs for the outputs of the objective's sample, each as large as an error there would count."""
    curvatures = objective.curvature(index, outputs_in(graph, known))
    random, signs = np.random.default_rng(index), np.array([-1, 1], "f")
    return {v: np.sqrt(c) * random.choice(signs, c.shape) for v, c in zip(graph.outputs, curvatures, strict=True)}


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1] if array.ndim and array.shape[-1] <= _WIDEST else 1)


def _folded(array: np.ndarray) -> np.ndarray:
    """The rows, joined into fewer and longer ones, which NumPy goes through much faster."""
    count, width = _rows(array).shape
    most = min(max(_LONG_ROW // width, 1), math.isqrt(count))
    return array.reshape(-1, width * next(joined for joined in range(most, 0, -1) if not count % joined))


def _extremes(array: np.ndarray) -> np.ndarray:
    width, rows = _rows(array).shape[1], _folded(array)
    return np.array([rows.min(0).reshape(-1, width).min(0), rows.max(0).reshape(-1, width).max(0)])


def _moments(array: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    (count, width), x, g = _rows(array).shape, _folded(array), _folded(gradient * (array != 0))  # zero is exact

    def sums(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("rc,rc->c", one, other).reshape(-1, width).sum(0))

    with np.errstate(all="ignore"):
        # A real rounding error, in steps. In a flat area it is the same everywhere, and adds up instead of cancelling.
        steps = x * np.tile(_STEPS / np.maximum(np.abs(_extremes(array)).max(0), 1e-30), x.shape[1] // width)
        steps -= np.rint(steps)
        product = x * g
        found = [sums(x, x) / count, sums(g, g), sums(product, product), 12 * np.square(sums(steps, g))]
        return np.nan_to_num(np.array(found, np.float64), posinf=0)


def rounds(op: Op) -> bool:
    """Whether an integer op rounds its result. Multiplying by one number mostly just renames the steps."""
    is_gain = isinstance(op, ops.Mul) and op.y.is_constant and op.y.size == 1
    return tie_of(op) != Tie.picks and not is_gain


def rank_tensors(
    graph: Graph, quantized: Graph, sensitivities: Sensitivities, is_adaptive: bool = True, copies: Copies | None = None
) -> dict[Value, float]:
    """The error's power at the outputs that each tensor of `graph` causes in `quantized`, the largest first.

    A layer's result stands for its weights too, which have been rounded adaptively or else to the nearest step.
    """
    twins, producers = quantized.producers(), graph.producers()
    stored = {op.x: op.result for op in reversed(quantized.ops) if isinstance(op, ops.Quantize)}
    noises = {}
    for value, found in sensitivities.items():
        op, twin = producers.get(value), twins.get(value)
        own = next((each for each in twin.outputs if each == value), value) if twin else value
        is_float = not own.quantization
        if not (kind := stored.get(value, own).quantization if is_float else own.quantization):
            continue
        share = 1.0 if is_float or not op else float(rounds(op))
        if op and twin and not is_float and tie_of(op) == Tie.joins:  # it rounds only what had to be requantized
            sizes = [(before.size, before != after) for before, after in zip(op.inputs, twin.inputs, strict=False)]
            share = sum(size for size, differs in sizes if differs) / max(sum(size for size, _ in sizes), 1)
        if op and twin and twin.activation and not op.activation:  # it has been split, and has the next tensor's steps
            share = 0
        left = np.float_power((copies or {}).get(value, 1), LEFT_BY_COPIES)
        noises[value] = share * float(
            (found.noises(kind.scale) * (left if left.size == len(found.gain) else left.mean())).sum()
        )
        if (
            isinstance(op, ops.Layer)
            and isinstance(twin, ops.Layer)
            and twin.weights.quantization
            and op.x in sensitivities
        ):
            x = sensitivities[op.x]
            # Adaptive rounding cancels what an input's offset would add, so only what varies counts.
            varying = np.minimum(x.power, np.square((x.highs.max(0) - x.lows.min(0)) / 2, dtype=np.float64))
            power = varying if is_adaptive else x.power / WEIGHT_NOISE
            noises[value] += _weight_noise(op, weight_steps(op, twin), power, found.gain)
    return dict(sorted(noises.items(), key=lambda pair: -pair[1]))


def weight_steps(layer: ops.Layer, twin: ops.Layer) -> np.ndarray:
    """The steps that a float layer's weights are rounded to in its integer twin, whose channels may be doubled."""
    if twin.weights.shape == layer.weights.shape:
        return twin.weights.quantized.scales
    return weight_scales(layer.weights.constant, twin.has_per_channel_weights, layer.output_axis).ravel()


def _weight_noise(layer: ops.Layer, scales: np.ndarray, power: np.ndarray, gain: np.ndarray) -> float:
    terms = layer.multiply_adds() / layer.result.size
    is_paired = layer.output_axis and len(power) == len(gain)  # each channel of a depthwise layer reads its own
    squares = np.square(scales, dtype=np.float64) if len(scales) == len(gain) else np.square(scales).mean()
    return float((gain * squares * (power if is_paired else power.mean())).sum() * terms * WEIGHT_NOISE / 12)


def save_sensitivities(sensitivities: Sensitivities, path: Path) -> None:
    """Writes them under the ids of their values."""
    with path.open("wb") as stream:
        np.save(stream, np.array([value.id for value in sensitivities], np.int64))
        for found in sensitivities.values():
            np.save(stream, np.vstack([found.lows, found.highs]))
            np.save(stream, np.vstack([found.power, found.gain, found.stake]))


def load_sensitivities(graph: Graph, path: Path) -> Sensitivities:
    """Reads those that were saved for this graph."""
    values = graph.values()
    with path.open("rb") as stream:
        return {
            values[n]: Sensitivity(*np.split(np.load(stream), 2), *np.load(stream)) for n in np.load(stream).tolist()
        }
