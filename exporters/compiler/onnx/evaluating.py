"""What ONNX Runtime computes for a graph, and how far another result is from that."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import onnxruntime

from ...inference.formats import STAGE_THREADS

TOLERANCE = 1e-4  # of a tensor's range, as for float artifacts


def evaluate(model: onnx.ModelProto, inputs: Sequence[np.ndarray], also: Iterable[str] = ()) -> dict[str, np.ndarray]:
    """The outputs, and `also` these tensors, by name."""
    return evaluate_each(model, [inputs], also)[0]


def evaluate_each(
    model: onnx.ModelProto, samples: Iterable[Sequence[np.ndarray]], also: Iterable[str] = ()
) -> list[dict[str, np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = STAGE_THREADS, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    own = [value.name for value in model.graph.output]
    further = [name for name in also if name not in own]
    # Protocol buffers that are joined merge their lists, which spares a copy of the weights.
    addition = onnx.ModelProto(graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in further]))
    content = model.SerializeToString() + addition.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    feeds = ({name: np.asarray(x, order="C") for name, x in zip(names, inputs, strict=True)} for inputs in samples)
    return [dict(zip(own + further, session.run(None, each), strict=True)) for each in feeds]


def relative_error(expected: np.ndarray, found: np.ndarray) -> float:
    """The largest, as a share of the expected range with zero included."""
    if expected.shape != found.shape:
        return math.inf
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], found[~finite], equal_nan=True) or not np.isfinite(found[finite]).all():
        return math.inf
    expected, found = expected[finite], found[finite]
    return float(np.abs(found - expected).max(initial=0) / (expected.max(initial=0) - expected.min(initial=0) or 1))
