"""Lists the ops that would stay in float, by quantizing with made-up ranges, so that no samples are needed."""

import numpy as np

from ...engine.stage import Job
from ...records.files import write_json
from ...records.survey import grouped
from ..tflite.flatbuffer import Graph
from ..tflite.naming import name_outputs_by_origin
from ..tflite.precision import float_ops
from . import backend
from .given_grids import adopt_grids
from .observer import float_activations


def find_unquantized(job: Job) -> None:
    graph = Graph.read(job.inputs["model"])
    name_outputs_by_origin(graph)
    floats = [t for t in range(len(graph.tensors)) if graph.is_constant(t) and graph.dtype(t) == "float32"]
    boundless = {tensor for tensor in floats if not np.abs(graph.constant(tensor)).max() < 1e38}
    if not (left := [op for op in graph.ops if boundless.intersection(op.inputs)]):  # the quantizer would abort
        ranges = dict.fromkeys(float_activations(graph), (-1.0, 1.0))
        adopt_grids(graph, ranges)
        graph = backend.to_int8(graph, ranges, per_channel=True, per_channel_dense=True, in_float=set())
        left = float_ops(graph)
    places = [(graph.op_name(op), graph.name(op.outputs[0]).partition(";")[0]) for op in left]
    write_json(job.out / "obstacles.json", grouped(places))
