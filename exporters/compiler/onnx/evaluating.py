"""What ONNX Runtime computes for a graph, and how far another result is from that."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from ...inference.formats import STAGE_THREADS
from ...records.machine import usable_cores
from .weights import for_onnx_runtime

TOLERANCE = 1e-4  # of a tensor's range, as for float artifacts
# The rest of a build waits for a check, so a check also takes the cores that other stages would have.
_AT_ONCE = 2 if usable_cores() >= 2 * STAGE_THREADS else 1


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
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return [dict(zip(results, found, strict=True)) for found in threads.map(partial(session.run, None), feeds)]


def open_session(
    model: onnx.ModelProto | Path, also: Iterable[str] = (), *, is_quiet: bool = False
) -> onnxruntime.InferenceSession:
    """A session with no optimization. One that `is_quiet` does not log the errors that it raises."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = STAGE_THREADS, 4 if is_quiet else 3
    options.enable_mem_pattern = False  # it pays only over many runs, and takes the memory of another
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with contextlib.nullcontext(model) if isinstance(model, Path) else _with_outputs(model, also) as source:
        return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def _with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> contextlib.AbstractContextManager[bytes | Path]:
    """Serializes the model with more outputs. Protocol buffers that are joined merge their lists."""
    own = {value.name for value in model.graph.output}
    further = [onnx.ValueInfoProto(name=name) for name in names if name not in own]
    return for_onnx_runtime(model, onnx.ModelProto(graph=onnx.GraphProto(output=further)).SerializeToString())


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
