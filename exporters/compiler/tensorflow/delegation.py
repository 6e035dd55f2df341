"""An op that we do not lower goes to onnx2tf alone, and its result is checked by value."""

import numpy as np
import onnx

from ..onnx.evaluating import TOLERANCE, evaluate, relative_error
from ..onnx.faults import Fault
from .keras_conversion import to_keras
from .settling import Function, settle


def delegated(alone: onnx.ModelProto, example: list[np.ndarray]) -> Function:
    """Needs onnx2tf's shims to be active."""
    expected = evaluate(alone, example)
    for value, array in zip(alone.graph.output, expected.values(), strict=True):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, kind, array.shape))
    problem: Exception | None = None
    for keep_order in (False, True):
        try:
            converted = to_keras(alone, strict=False, keep_order=keep_order).model
            function, results = settle(converted, example, list(expected.values()), keep_order=keep_order)
            if (error := max(map(relative_error, expected.values(), results))) <= TOLERANCE:
                return function
            raise Fault(alone.graph.node[0], f"onnx2tf's result is off by {error:.3g} of its range")
        except Exception as failure:
            problem = problem or failure
    assert problem
    raise problem
