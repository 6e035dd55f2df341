"""Sequential layer-wise reconstruction (Hubara et al., 2021), in closed form.

Each layer's weights are fitted anew, so that from the inputs that the integer model really gives it, it gets as close
as it can to the float model's results. That undoes the part of the earlier errors that follows from those inputs.
It includes bias correction (Nagel et al., 2019). A layer that ends a residual branch is fitted to the sum, as in
block-wise reconstruction, and so mends the shortcut too. Where the budget allows a backward pass for each sample, the
fit looks mostly at the places that move the outputs, as Fisher-weighted reconstruction does (Li et al., 2021).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ....engine.memo import NO_MEMO, Memo
from ....records.quantization import Step
from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Activation, Op
from ...ir.values import Value
from ..augmentation import can_vary, varied
from ..gradients import Tensors
from ..kernels import plain_layers
from ..ranking import Copies, Importance
from ..running import Arrays, PartialRun, Sessions
from ..samples import FIRST
from ..search.state import RUNS_PER_PROBE, State
from ..weights import WindowSampler
from .base import Phase, Transform
from .layer_fitting import WIDEST, Rows, passed_on, refit
from .sign_splitting import mirror, negative_twins

RUNS_PER_SAMPLE = 5
_WEIGHTED, _AUGMENTED = "weighted", "augmented"  # the second is weighted too, and adds shifted copies of the samples
_VARIANTS, _MOST_INPUT_VALUES = 4, 2**26  # of each sample, and in all of those, which are held in memory
_RUNS_FOR_VARIANTS = RUNS_PER_SAMPLE * FIRST * (_VARIANTS - 1)
_FEWEST_WINDOWS, _MOST_WINDOWS, _WINDOWS_FOR_EACH_INPUT, _VALUES = 384, 4608, 8, 2**19


def reconstruct_layers(
    graph: Graph,
    quantized: Graph,
    samples: list[Arrays],
    importance: Sequence[Importance] = (),
    memo: Memo = NO_MEMO,
    copies: Copies | None = None,
) -> Graph:
    """A copy of `quantized` whose 8-bit layers give, on these samples, the results closest to those in `graph`."""
    consumers = graph.consumers()
    layers = {op.result: op for op in plain_layers(graph) if op.bias}
    shortcuts = _shortcuts(graph, layers)
    samplers = {result: _sampler(op, len(samples)) for result, op in layers.items()}
    each_sample = importance or [{}] * len(samples)
    places = {result: [own.choose(each.get(result)) for each in each_sample] for result, own in samplers.items()}
    question = "targets", graph, len(samples), bool(importance)
    targets = dict(memo.once(question, lambda: _targets(graph, shortcuts, samples, places)))
    stored = (quantized := quantized.copy()).values()
    written = {value: position for position, op in enumerate(quantized.ops) for value in op.outputs}
    # A sum reads a float shortcut, such as the model's input, only after an earlier op has quantized it.
    read_at = {shortcuts[result]: position for result, position in written.items() if result in shortcuts}
    partial, twins = PartialRun(quantized, samples, read_at), negative_twins(graph, quantized)
    for position, op in enumerate(quantized.ops):
        if not (isinstance(op, ops.Layer) and op.result in layers and op.result.dtype == op.x.dtype == "int8"):
            continue
        partial.advance(position)
        sampler, drawn, others = samplers.pop(op.result), [], []
        shortcut = stored[shortcuts[op.result].id] if op.result in shortcuts else None
        on_the_way = quantized.ops[position : written.get(shortcut, -1) + 1] if shortcut else []
        given = partial.run(_needed_for(shortcut, on_the_way), [shortcut])[shortcut] if shortcut else []
        for index, (x, chosen) in enumerate(zip(partial.known[op.x], places[op.result], strict=True)):
            drawn.append(sampler.draw(x, chosen, op.x.quantized.zero_point))
            if shortcut:
                term = _at(given[index], chosen)
                others.append(shortcut.quantization.dequantize(term) if shortcut.quantization else term)
        exact, before, target = layers[op.result], replace(op, inputs=list(op.inputs)), targets.pop(op.result)
        passed = passed_on(consumers[op.result][0] if shortcut else exact, target, consumers)
        weights, rows = _with_copies(op, exact, Rows(np.concatenate(drawn), target, passed), copies or {})
        rows = Rows(rows.stored, rows.target - np.concatenate(others), rows.passed) if others else rows
        refit(quantized, op, weights, rows, is_shared=len(consumers[exact.weights]) > 1)
        if twin := twins.get(op.result):
            mirror(quantized, twin, before, op)
    return quantized


def _with_copies(op: ops.Layer, exact: ops.Layer, rows: Rows, copies: Copies) -> tuple[np.ndarray, Rows]:
    """The float weights and the rows for an integer layer that may read or write copies of channels."""
    weights, read, written = exact.weights.constant, copies.get(op.x), copies.get(op.result)
    if read is not None and not op.output_axis:
        weights = (weights / read.astype(np.float32)).repeat(read, -1)
    if written is not None and op.bias:  # the copies of a channel lie apart on purpose
        offsets, firsts = op.bias.quantized.dequantize(op.bias.constant), written.cumsum() - written
        means = np.add.reduceat(offsets, firsts) / written.astype(np.float32)
        rows = Rows(rows.stored, (rows.target - means).repeat(written, -1) + offsets, rows.passed.repeat(written, -1))
        weights = weights.repeat(written, op.output_axis)
    return weights, rows


def _shortcuts(graph: Graph, layers: dict[Value, ops.Layer]) -> dict[Value, Value]:
    """For each layer that is the last one before a sum, the sum's other term."""
    consumers, found = graph.consumers(), {}
    last_layer = dict.fromkeys(graph.inputs, -1)  # for each value, the position of the latest layer behind it
    for position, op in enumerate(graph.ops):
        behind = max((last_layer.get(value, -1) for value in op.inputs), default=-1)
        last_layer |= dict.fromkeys(op.outputs, position if isinstance(op, ops.Layer) else behind)
        if isinstance(op, ops.Add) and op.x.shape == op.y.shape and not (op.x.is_constant or op.y.is_constant):
            other, own = sorted(op.inputs, key=last_layer.__getitem__)
            if own in layers and own != other and not layers[own].activation and len(consumers[own]) == 1:
                found[own] = other
    return found


def _needed_for(value: Value, later: list[Op]) -> list[Op]:
    """Those of these ops that the value depends on."""
    wanted, needed = {value}, list[Op]()
    for op in reversed(later):
        if wanted.intersection(op.outputs):
            wanted.update(op.inputs)
            needed.append(op)
    return needed[::-1]


def _at(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1])[places]


def _sampler(layer: ops.Layer, samples: int) -> WindowSampler:
    # As many values from a narrow layer cost no more than those of a wide one, and its errors weigh more.
    width = layer.weights.size // (1 if layer.output_axis else len(layer.weights.constant))
    wanted = max(_VALUES // width, 0 if layer.output_axis else _WINDOWS_FOR_EACH_INPUT * width)
    wanted = _MOST_WINDOWS // 2 if width > WIDEST else wanted
    return WindowSampler(layer, max(min(max(wanted, _FEWEST_WINDOWS), _MOST_WINDOWS) // samples, 1))


def _targets(
    graph: Graph, shortcuts: dict[Value, Value], samples: list[Arrays], places: dict[Value, Arrays]
) -> dict[Value, np.ndarray]:
    """Each float layer's results before its activation, plus its shortcut, at each sample's chosen places."""
    graph, linear, unfused = graph.copy(), {result: result for result in places}, list[Op]()
    for op in graph.ops:
        if op.result in places and (clip := ops.CLIPS.get(op.activation)):
            before = linear[op.result] = graph.new_value(op.result.dims, op.result.dtype)
            unfused += [replace(op, outputs=[before]), clip([before], outputs=op.outputs)]
            unfused[-2].activation = Activation.none
        else:
            unfused.append(op)
    graph.ops = unfused

    def draw(index: int, known: Tensors) -> Arrays:
        found = {result: _at(known[linear[result]], chosen[index]) for result, chosen in places.items()}
        for result, shortcut in shortcuts.items():
            found[result] += _at(known[shortcut], places[result][index])
        return list(found.values())

    rows = Sessions(graph, list(dict.fromkeys([*linear.values(), *shortcuts.values()]))).map_values(draw, samples)
    # Each sample's rows are let go as they are joined, since all of them together can take hundreds of megabytes.
    return {result: np.concatenate([own.pop() for own in rows]) for result in reversed(places)}


def _propose(state: State) -> list[Step]:
    """The most thorough fit that the budget allows."""
    context, runs = state.context, (RUNS_PER_SAMPLE + RUNS_PER_PROBE) * FIRST
    spare = context.budget.left - runs if context.can_test else -1
    is_small = sum(value.size for value in context.reference.inputs) * FIRST * _VARIANTS <= _MOST_INPUT_VALUES
    if is_small and spare >= 2 * _RUNS_FOR_VARIANTS and can_vary(context.samples.held_out[0]):
        return [Step("layer_reconstruction", _AUGMENTED)]
    return [Step("layer_reconstruction", _WEIGHTED if spare >= 0 or state.sensitivities.knows_importance else None)]


def _apply(state: State, step: Step) -> State:
    samples, importance = state.context.samples.fitted(FIRST), state.sensitivities.importance if step.setting else []
    if step.setting == _AUGMENTED:  # a sample's variants stay next to it, so that one half of the rows has them all
        state.context.budget.spend(_RUNS_FOR_VARIANTS)
        random = np.random.default_rng(0)
        samples = [varied(own, random) if turn else own for own in samples for turn in range(_VARIANTS)]
        importance = [own for own in importance for _ in range(_VARIANTS)]
    edited = reconstruct_layers(state.model.graph, state.graph, samples, importance, state.context.memo, state.copies)
    return replace(state, edited=edited)


TRANSFORM = Transform(
    "layer_reconstruction",
    Phase.integers,
    lambda settings: settings.correct_bias,
    _propose,
    _apply,
    runs=RUNS_PER_SAMPLE * FIRST,
    usually_helps=True,
    setting=Literal["weighted", "augmented"] | None,
    takes_tensors=False,
)
