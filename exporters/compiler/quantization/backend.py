"""The one place that quantizes a flatbuffer with the ranges that we chose."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...patches.shims.tensorflow_quantizer import load_int8_quantizer, quantize_int16x8
from ..tflite.flatbuffer import Graph
from .methods import Range


def to_int8(
    graph: Graph, ranges: dict[int, Range], per_channel: bool, per_channel_dense: bool, in_float: set[str]
) -> Graph:
    """Inputs and outputs stay float."""
    return Graph(
        load_int8_quantizer()(
            _with_ranges(graph, ranges),
            fully_quantize=False,
            disable_per_channel=not per_channel,
            disable_per_channel_for_dense_layers=not (per_channel and per_channel_dense),
            node_blocklist=sorted(in_float),
            debug_options_proto_txt_raw="",
        )
    )


def to_int16x8(graph: Graph, ranges: dict[int, Range], per_channel: bool) -> Graph:
    """Inputs and outputs stay float."""
    return Graph(quantize_int16x8(_with_ranges(graph, ranges), per_channel))


def _with_ranges(graph: Graph, ranges: dict[int, Range]) -> bytes:
    before = {index: graph.tensors[index].quantization for index in ranges}
    for index, (low, high) in ranges.items():
        parameters = graph.tensors[index].quantization = schema.QuantizationParametersT()
        parameters.min, parameters.max = np.array([low], np.float32), np.array([high], np.float32)
    content = graph.to_bytes()
    for index, original in before.items():
        graph.tensors[index].quantization = original
    return content
