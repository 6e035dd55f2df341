"""ONNX to SavedModel."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf_keras  # noqa: F401 (slow to import, so a warming worker does it ahead of time)

from edgebake.contract import Contract, Tensor
from edgebake.data.samples import example_inputs
from edgebake.errors import StageError
from edgebake.files import write_json
from edgebake.graphs.keras_conversion import Conversion, to_keras
from edgebake.graphs.layouts import artifact_permutation, channels_last, find_permutation
from edgebake.graphs.saving import write_saved_model
from edgebake.job import Job
from edgebake.patches.shims.registry import ONNX2TF, shimmed
from edgebake.runtimes.onnxruntime import OnnxRunner
from edgebake.runtimes.opening import STAGE_THREADS
from edgebake.runtimes.runner import encode_inputs

_CLOSE_ENOUGH = 1e-4


@dataclass
class _Probed:
    conversion: Conversion
    orders: list[list[int]]  # how each Keras output is transposed from the ONNX one
    error: float


def convert(job: Job) -> None:
    model, source = onnx.load(job.inputs["model"]), Contract.read(job.inputs["contract"])
    with shimmed(ONNX2TF) as job.shims:
        best = _best_conversion(model, source)
    taken: set[str] = set()
    inputs, outputs = ([_as_converted(tensor, taken) for tensor in side] for side in (source.inputs, source.outputs))

    def call(*tensors: Any) -> list[Any]:
        arranged = [
            _rearrange(x, t.permutation, channels_last(len(t.shape))) for x, t in zip(tensors, inputs, strict=True)
        ]
        results = tf.nest.flatten(best.conversion.model(arranged))
        arranged = [
            _rearrange(y, order, t.permutation) for y, order, t in zip(results, best.orders, outputs, strict=True)
        ]
        return [tf.ensure_shape(tf.cast(y, t.dtype), t.shape) for y, t in zip(arranged, outputs, strict=True)]

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, tensor.node) for tensor in inputs]
    concrete = tf.function(call, autograph=False).get_concrete_function(*specs)
    write_saved_model(concrete, specs, [str(tensor.node) for tensor in outputs], job.out / "saved_model")
    write_json(job.out / "nodes.json", best.conversion.nodes)
    replace(source, inputs=inputs, outputs=outputs).write(job.out)


def _best_conversion(model: onnx.ModelProto, contract: Contract) -> _Probed:
    """The quick way first. If no way is right, the closest is kept, for verification to describe."""
    example = encode_inputs(example_inputs(contract), contract)
    expected = OnnxRunner(model.SerializeToString(), contract, threads=STAGE_THREADS).invoke(example)
    attempts, failures = [], []
    for strict in (False, True):
        try:
            attempts.append(_probe(to_keras(model, strict=strict), example, expected, contract))
        except StageError as failure:
            failures.append(failure)
            continue
        print(f"strict={strict}: relative error {attempts[-1].error:.3g} on the example input")
        if attempts[-1].error < _CLOSE_ENOUGH:
            break
    if not attempts:
        raise StageError(f"{failures[-1]} Rewrite that part in the model, or with onnx.rewrites.") from failures[-1]
    return min(attempts, key=lambda attempt: attempt.error)


def _probe(
    conversion: Conversion, example: list[np.ndarray], expected: dict[str, np.ndarray], contract: Contract
) -> _Probed:
    try:
        results = tf.nest.flatten(conversion.model([array.transpose(channels_last(array.ndim)) for array in example]))
    except (tf.errors.OpError, ValueError) as cause:
        raise StageError(f"The converted model does not run: {' '.join(str(cause).split())[:300]}") from cause
    if len(results) != len(contract.outputs):
        raise StageError(f"The converted model has {len(results)} outputs, not {len(contract.outputs)}.")
    orders, worst = [], 0.0
    for tensor, result in zip(contract.outputs, results, strict=True):
        order, error = find_permutation(expected[tensor.name], np.asarray(result), tensor.unordered_axis)
        if order is None or math.isinf(error):
            raise StageError(f"onnx2tf gave {tensor.name} the shape {list(result.shape)}, not {tensor.shape}.")
        orders.append(order)
        worst = max(worst, error)
    return _Probed(conversion, orders, worst)


def _as_converted(tensor: Tensor, taken: set[str]) -> Tensor:
    node = re.sub(r"\W", "_", tensor.name, flags=re.ASCII)
    node = node if node[0].isalpha() else f"tensor_{node}"
    while node.lower() in taken:
        node += "_"
    taken.add(node.lower())
    order = artifact_permutation(tensor)
    return replace(
        tensor,
        node=node,
        dtype="float32" if "float" in tensor.dtype else tensor.dtype,
        shape=[tensor.shape[axis] for axis in order] if order else tensor.shape,
        layout="NHWC" if tensor.layout else None,
        permutation=order,
    )


def _rearrange(tensor: Any, has: list[int] | None, wants: list[int] | None) -> Any:
    """Both orders are relative to the source's."""
    axes = list(range(len(has or wants or [])))
    order = [(has or axes).index(axis) for axis in wants or axes]
    return tensor if order == axes else tf.transpose(tensor, order)
