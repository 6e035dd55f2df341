"""Key smoothing (Zhang et al., 2024): takes from the keys of an attention layer what they all have in common.

That adds one number to each row of scores, which a softmax ignores. The keys and the scores then need far
narrower ranges. The shift goes into the bias of the layer that computes the keys, so it costs nothing.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....records.quantization import Step
from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Op
from ...ir.values import Value
from ...tflite.running import Session
from ..activations import only_reader
from ..kernels import operands
from ..search.state import LazySensitivities, State
from .base import Phase, Transform

_SAMPLES = 8
_WORTH_TRYING = 0.1  # of the error's power, in the keys and the scores


def _is_gain(op: Op) -> bool:
    return isinstance(op, ops.Mul) and op.y.is_constant and op.y.size == 1 and not op.activation


def _keeps_rows(op: Op, scores: Value) -> bool:
    """Whether a number that is added to a row of the scores comes out as a number added to a row."""
    is_linear = _is_gain(op) or isinstance(op, ops.Reshape) or (isinstance(op, ops.Add) and op.x != op.y)
    return is_linear and not op.activation and op.result.shape[-1] == scores.shape[-1]


def _keys_share_channels(product: ops.BatchMatMul, layer: ops.Layer, moves: list[Op]) -> bool:
    """Whether, after these moves, every key is made of the same channels of the layer."""
    channels = np.broadcast_to(np.arange(layer.result.shape[-1]), layer.result.shape)
    for move in moves:
        if isinstance(move, ops.Transpose):
            channels = channels.transpose(move.permutation.integers)
        else:
            channels = channels.reshape(move.result.shape)
    return not np.ptp(channels, -2 if product.adj_y else -1).any()


def _attentions(graph: Graph) -> Iterator[tuple[ops.BatchMatMul, ops.Layer]]:
    """Each product that only a softmax reads, with the layer that computes its keys and nothing else."""
    producers, consumers = graph.producers(), graph.consumers()

    for product in (op for op in graph.ops if isinstance(op, ops.BatchMatMul) and op.x != op.y):
        reader = only_reader(product.result, consumers, graph.outputs)
        while reader and _keeps_rows(reader, product.result):
            reader = only_reader(reader.result, consumers, graph.outputs)
        moves, source = list[Op](), producers.get(product.y)
        while source and (_is_gain(source) or isinstance(source, ops.Reshape | ops.Transpose)):
            moves, source = [source, *moves], producers.get(source.x)
        if not (isinstance(reader, ops.Softmax) and isinstance(source, ops.Layer) and operands(source) == [source.x]):
            continue
        is_private = all(only_reader(op.result, consumers, graph.outputs) for op in (source, *moves))
        if is_private and not source.activation and _keys_share_channels(product, source, moves):
            yield product, source


def _propose(state: State) -> Iterator[Step]:
    if found := list(_attentions(state.model.graph)):
        power = sum(state.ranking.get(op.result, 0) for attention in found for op in attention)
        if power > _WORTH_TRYING * sum(state.ranking.values()):
            yield Step("key_smoothing")


def _apply(state: State, _: Step) -> State:
    graph = state.model.observed_graph.copy()
    layers = [layer for _, layer in _attentions(graph)]
    session = Session(graph, [layer.result for layer in layers])
    means = [
        [keys.reshape(-1, keys.shape[-1]).mean(0) for keys in session.run(sample)]
        for sample in state.context.samples.fitted(_SAMPLES)
    ]
    for layer, own in zip(layers, zip(*means, strict=True), strict=True):
        layer.bias = graph.new_constant((layer.bias.constant if layer.bias else 0) - np.mean(own, 0), "float32")
    model = replace(state.model, observed_graph=graph, original=state.model.reference)
    return replace(state, model=model, sensitivities=LazySensitivities(model, state.context))


TRANSFORM = Transform(
    "key_smoothing",
    Phase.float_model,
    lambda _: None,
    _propose,
    _apply,
    runs=160,
    usually_helps=True,
    makes_statistics_stale=True,
    takes_tensors=False,
)
