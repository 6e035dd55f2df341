"""What ONNX Runtime computes for a graph, and how far another result is from that."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from ...inference.formats import STAGE_THREADS
from .weights import to_bytes

TOLERANCE = 1e-4  # of a tensor's range, as for float artifacts


def evaluate(model: onnx.ModelProto, inputs: Sequence[np.ndarray], also: Iterable[str] = ()) -> dict[str, np.ndarray]:
    """Runs the model once. Returns its outputs, and `also` these inner tensors, by name."""
    return evaluate_each(model, [inputs], also)[0]


def evaluate_each(
    model: onnx.ModelProto | Path, samples: Iterable[Sequence[np.ndarray]], also: Iterable[str] = ()
) -> list[dict[str, np.ndarray]]:
    """Runs the model on each sample, with no optimization. A file takes less memory, but gives only its outputs."""
    session = open_session(model, also)
    names, results = ([value.name for value in side] for side in (session.get_inputs(), session.get_outputs()))
    feeds = ({name: np.asarray(x, order="C") for name, x in zip(names, inputs, strict=True)} for inputs in samples)
    return [dict(zip(results, session.run(None, each), strict=True)) for each in feeds]


def open_session(
    model: onnx.ModelProto | Path, also: Iterable[str] = (), *, is_quiet: bool = False
) -> onnxruntime.InferenceSession:
    """A session with no optimization. One that `is_quiet` does not log the errors that it raises."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = STAGE_THREADS, 4 if is_quiet else 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, Path) else _with_outputs(model, also)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def _with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> bytes:
    """Serializes the model with more outputs. Protocol buffers that are joined merge their lists."""
    own = {value.name for value in model.graph.output}
    further = [onnx.ValueInfoProto(name=name) for name in names if name not in own]
    return to_bytes(model, onnx.ModelProto(graph=onnx.GraphProto(output=further)).SerializeToString())


def relative_error(expected: np.ndarray, found: np.ndarray) -> float:
    """The largest difference, as a share of the expected range with zero included."""
    if expected.shape != found.shape:
        return math.inf
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], found[~finite], equal_nan=True) or not np.isfinite(found[finite]).all():
        return math.inf
    expected, found = expected[finite], found[finite]
    return float(np.abs(found - expected).max(initial=0) / (expected.max(initial=0) - expected.min(initial=0) or 1))
