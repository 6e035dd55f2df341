"""How much of an ONNX model's result is rounding.

ONNX Runtime has no float64 convolution. But once every weight and input is moved in its last bits, each sum
rounds anew, and the result moves as far as that of another sound runtime would.
"""

import copy

import numpy as np
import onnx
from onnx import numpy_helper

from ...records.verdict import JITTER_STEPS

# Other constants can be exact by intent: an exponent, a resize's factor, a divisor before a floor.
_SUMMING_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN", "BatchNormalization"}


def jittered(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if values.dtype != np.float32:
        return values
    steps = random.integers(-JITTER_STEPS, JITTER_STEPS + 1, values.shape, np.int8)
    with np.errstate(invalid="ignore"):
        moved = values + steps * np.spacing(values)
    return np.where((values != 0) & np.isfinite(moved), moved, values)


def with_jittered_weights(original: onnx.ModelProto, random: np.random.Generator) -> onnx.ModelProto:
    model = copy.deepcopy(original)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    weights = {name for node in graph.node if node.op_type in _SUMMING_OPS for name in node.input}
    weights |= {node.input[1] for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")}
    for name, tensor in constants.items():
        if name in weights and tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(jittered(numpy_helper.to_array(tensor), random), tensor.name))
    return model
