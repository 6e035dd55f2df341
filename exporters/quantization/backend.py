"""The one place that calls TensorFlow's quantizers on a flatbuffer that already holds its ranges.

These entry points are not public. The public converter calls them too, but only after running its own slow
calibration again for every variant.
"""

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from tensorflow.lite.python.convert import mlir_quantize
from tensorflow.lite.python.optimize.calibrator import Calibrator

from edgebake.quantization.methods import Range
from edgebake.tflite.flatbuffer import Graph


def to_int8(
    graph: Graph, ranges: dict[int, Range], per_channel: bool, per_channel_dense: bool, in_float: set[str]
) -> Graph:
    """Inputs and outputs stay float."""
    return Graph(
        mlir_quantize(
            _with_ranges(graph, ranges),
            disable_per_channel=not per_channel,
            disable_per_channel_for_dense_layers=not (per_channel and per_channel_dense),
            denylisted_nodes=sorted(in_float),
        )
    )


def to_int16x8(graph: Graph, ranges: dict[int, Range], per_channel: bool) -> Graph:
    """Inputs and outputs stay float. Fed no sample, the calibrator leaves our ranges as they are."""
    calibrator = Calibrator(_with_ranges(graph, ranges))
    return Graph(
        calibrator.calibrate_and_quantize(
            lambda: (),
            tf.float32,
            tf.float32,
            allow_float=True,
            activations_type=tf.int16,
            bias_type=tf.int64,
            disable_per_channel=not per_channel,
            disable_per_channel_quantization_for_dense_layers=True,
        )
    )


def _with_ranges(graph: Graph, ranges: dict[int, Range]) -> bytes:
    before = {index: graph.tensors[index].quantization for index in ranges}
    for index, (low, high) in ranges.items():
        parameters = graph.tensors[index].quantization = schema.QuantizationParametersT()
        parameters.min, parameters.max = np.array([low], np.float32), np.array([high], np.float32)
    content = graph.to_bytes()
    for index, original in before.items():
        graph.tensors[index].quantization = original
    return content
