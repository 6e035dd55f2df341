"""A lowered function as a float TFLite file, in this process and outside any build."""

import tempfile
from pathlib import Path

import onnx

from ...records.contract import Contract, Tensor
from ..onnx.modules import node_table
from ..onnx.reference import Arrays
from ..tflite.flatbuffer import Graph
from .converting import as_converted, traced
from .saving import write_graph
from .settling import Function, as_variables
from .to_tflite import flatbuffer_of


def lowered_to_tflite(model: onnx.ModelProto, function: Function, example: Arrays) -> tuple[Graph, Contract]:
    results = function(as_variables(example))
    inputs, outputs = as_converted(
        [Tensor(f"input{index}", list(x.shape), x.dtype.name) for index, x in enumerate(example)],
        [Tensor(f"output{index}", y.shape, y.dtype.name) for index, y in enumerate(results)],
    )
    contract = Contract(inputs, outputs, outputs)
    with tempfile.TemporaryDirectory() as scratch:
        write_graph(traced(function, inputs, outputs), Path(scratch, "graph"))
        return flatbuffer_of(Path(scratch, "graph"), contract, node_table(model)), contract
