"""The one place that calls TensorFlow's quantizers on a flatbuffer that already holds its ranges.

These entry points are not public. The public converter calls them too, but only after running its own slow
calibration again for every variant.
"""

import importlib.util
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebake.quantization.methods import Range
from edgebake.tflite.flatbuffer import Graph

_CONVERTER_API = "tensorflow.compiler.mlir.lite.python._pywrap_converter_api"


@cache
def load_int8_quantizer() -> Any:
    """TensorFlow's compiled module alone, which loads in a quarter of the time that `import tensorflow` takes."""
    path = metadata.distribution("tensorflow").locate_file(f"{_CONVERTER_API.replace('.', '/')}.so")
    spec = importlib.util.spec_from_file_location(_CONVERTER_API, str(path))
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.ExperimentalMlirQuantizeModel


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
    """Inputs and outputs stay float. Fed no sample, the calibrator leaves our ranges as they are."""
    import tensorflow as tf
    from tensorflow.lite.python.optimize.calibrator import Calibrator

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
