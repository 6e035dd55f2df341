"""A lowered function as a float TFLite file, in this process and outside any build."""

import tempfile
from pathlib import Path

import onnx

from ...records.contract import Contract, Tensor
from ..onnx.modules import node_table
from ..onnx.reference import Arrays
from ..tflite.flatbuffer import Graph
from .converting import as_converted, traced
from .layouts import Layout, channels_last
from .saving import write_graph
from .settling import Function, as_variables
from .to_tflite import flatbuffer_of


def lowered_to_tflite(model: onnx.ModelProto, function: Function, example: Arrays) -> tuple[Graph, Contract]:
    results = function(as_variables(example))
    inputs = [Tensor(f"input{index}", list(x.shape), x.dtype.name) for index, x in enumerate(example)]
    outputs = [Tensor(f"output{index}", y.shape, y.dtype.name) for index, y in enumerate(results)]
    # Every 4-D tensor is moved, picture or not, so that each op is tried on axes in another order than ONNX's.
    layouts = [Layout(None, channels_last(4) if len(tensor.shape) == 4 else None) for tensor in (*inputs, *outputs)]
    inputs, outputs = as_converted(Contract(inputs, outputs, outputs), layouts)
    contract = Contract(inputs, outputs, outputs)
    with tempfile.TemporaryDirectory() as scratch:
        write_graph(traced(function, inputs, outputs), Path(scratch, "graph"))
        return flatbuffer_of(Path(scratch, "graph"), contract, node_table(model)), contract
