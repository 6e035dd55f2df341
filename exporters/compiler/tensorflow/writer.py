"""Writes a float graph as TensorFlow ops.

A quantized value, as between a QUANTIZE and a DEQUANTIZE, is held as the real numbers that its integers stand for.
"""

import functools
import inspect
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from flatbuffers import flexbuffers

from ...records.errors import StageError
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Activation, Op
from ..ir.values import Quantization, Value

Function = Callable[..., list[tf.Tensor]]

# Most ops have TensorFlow's name, its order of operands and its names for attributes. These differ in name alone.
_RENAMED: dict[type[Op], str] = {
    ops.Add: "AddV2",
    ops.AveragePool2D: "AvgPool",
    ops.BatchMatMul: "BatchMatMulV2",
    ops.BatchToSpaceNd: "BatchToSpaceND",
    ops.Logistic: "Sigmoid",
    ops.MaxPool2D: "MaxPool",
    ops.ReduceAll: "All",
    ops.ReduceAny: "Any",
    ops.ReduceMax: "Max",
    ops.ReduceMin: "Min",
    ops.ReduceProd: "Prod",
    ops.SpaceToBatchNd: "SpaceToBatchND",
}
_ACTIVATIONS = {
    Activation.none: lambda y: y,
    Activation.relu: tf.nn.relu,
    Activation.relu6: tf.nn.relu6,
    Activation.relu_n1_to_1: lambda y: tf.clip_by_value(y, -1, 1),
    Activation.tanh: tf.tanh,
}


class Call(ops.Opaque):
    """Stands for a TensorFlow function, such as onnx2tf makes of one node. No file can hold it."""

    function: Function


def traced(graph: Graph) -> Function:
    """The graph as a concrete function, which takes and returns tensors in the graph's order."""
    specs = [tf.TensorSpec(value.shape, str(value.dtype)) for value in graph.inputs]
    return tf.function(lambda *inputs: write(graph, *inputs), autograph=False).get_concrete_function(*specs)


def write(graph: Graph, *inputs: tf.Tensor) -> list[tf.Tensor]:
    """Adds the graph's ops to the function that is being traced, and returns its outputs."""
    writer = _Writer()
    for value, x in zip(graph.inputs, inputs, strict=True):
        found = value.quantization
        writer.tensors[value] = (tf.cast(x, tf.float32) - found.zero_point) * found.scale if found else x
    for op in graph.ops:
        for value, y in zip(op.outputs, tf.nest.flatten(writer.results(op)), strict=True):
            y = _ACTIVATIONS[op.activation](y)
            writer.tensors[value] = _rounded(y, value.quantization) if value.quantization else y
    return [writer.stored(value) for value in graph.outputs]


class _Writer:
    """Holds the tensor of each value of one graph."""

    def __init__(self) -> None:
        self.tensors: dict[Value, tf.Tensor] = {}
        self.arranged = functools.cache(self._arranged)  # the steps of a recurrent layer share their weights

    def real(self, value: Value) -> tf.Tensor:
        return self.tensors[value] if value in self.tensors else self.arranged(value, None)

    def stored(self, value: Value) -> tf.Tensor:
        x, found = self.real(value), value.quantization
        return tf.cast(tf.round(x / found.scale) + found.zero_point, str(value.dtype)) if found else x

    def _arranged(self, value: Value, order: tuple[int, ...] | None, shape: Sequence[int] | None = None) -> tf.Tensor:
        """The value, transposed and then reshaped. A constant is stored that way."""
        if not value.is_constant:
            x = tf.transpose(self.tensors[value], order)
            return tf.reshape(x, shape) if shape else x
        data = value.quantization.dequantize(value.constant) if value.quantization else value.constant
        data = data.transpose(order) if order else data
        data = data.reshape(shape) if shape else data
        return tf.constant(
            data if data.any() else data.dtype.type(), shape=data.shape
        )  # a file stores one zero for all

    def results(self, op: Op) -> tf.Tensor | list[tf.Tensor]:
        """What the op computes, before its fused activation."""
        if isinstance(op, ops.Windowed) and op.pads != ops.NO_PADS:
            raise ValueError(f"The {op.name} at {op.result.name} has explicit padding. Run choose_padding first.")
        if isinstance(op, ops.Layer):
            return self._layer(op)
        if isinstance(op, ops.Reshape | ops.Squeeze | ops.ExpandDims):
            return tf.reshape(self.real(op.x), tf.constant(op.result.shape, tf.int32))
        if isinstance(op, ops.Prelu):  # OpenCV has no Neg, but it knows just this form as a whole
            x, slopes = self.real(op.x), -op.y.constant if op.y.is_constant else -self.real(op.y)
            return tf.nn.relu(x) + tf.multiply(slopes, tf.nn.relu(-x))
        operands, x = [self.real(value) for value in op.inputs], self.real(op.x) if op.inputs else None
        match op:
            case Call():
                return op.function(*operands)
            case ops.Opaque():
                return _flex(op, operands)
            case ops.While(condition=condition, body=body):
                holds, step = functools.partial(write, condition), functools.partial(write, body)
                return tf.while_loop(lambda *state: tf.reshape(holds(*state)[0], []), step, operands)
            case ops.Quantize() | ops.Dequantize():
                return tf.cast(x, tf.float32)
            case ops.Cast():
                return tf.cast(self.stored(op.x), str(op.result.dtype))
            case ops.Pool2D():
                return _raw(op, operands, ksize=[1, *op.window, 1], strides=[1, *op.strides, 1], padding=_padding(op))
            case ops.ReluN1To1() | ops.Relu0To1():
                return tf.clip_by_value(x, *op.bounds)
            case ops.HardSwish():
                return x * tf.nn.relu6(tf.add(x, 3)) * (1 / 6)
            case ops.Gelu():
                return tf.nn.gelu(x, op.approximate)
            case ops.Div():
                return (tf.realdiv if operands[0].dtype.is_floating else tf.truncatediv)(*operands)
            case ops.Softmax():
                return tf.nn.softmax(x if op.beta == 1 else tf.multiply(x, op.beta))
            case ops.L2Normalization():
                return tf.math.l2_normalize(x, -1)
            case ops.LocalResponseNormalization():
                return tf.nn.local_response_normalization(x, op.radius, op.bias, op.alpha, op.beta)
            case ops.Concatenation():
                return tf.concat(operands, op.axis)
            case ops.Gather():
                return tf.raw_ops.GatherV2(params=x, indices=operands[1], axis=op.axis, batch_dims=op.batch_dims)
            case ops.EmbeddingLookup():
                return tf.gather(x, operands[0])
            case ops.AddN() | ops.Pack():
                return _raw(op, [operands])
            case ops.Split() | ops.SplitV() | ops.Unpack():
                return list(_raw(op, operands, num=len(op.outputs), num_split=len(op.outputs)))
            case ops.StridedSlice(offset=True):
                return _raw(op, [*operands[:2], operands[1] + operands[2], operands[3]])
            case ops.MirrorPad():
                return _raw(op, operands, mode="SYMMETRIC" if op.is_symmetric else "REFLECT")
            case ops.ArgReduction():
                return _raw(op, operands, output_type=tf.as_dtype(str(op.output_type)))
            case ops.NonMaxSuppressionV4():
                return _raw(op, operands, pad_to_max_output_size=True)
        return _raw(op, operands)

    def _layer(self, op: ops.Layer) -> tf.Tensor:
        x, weights, is_grouped = self.real(op.x), op.weights, False
        match op:
            case ops.FullyConnected():
                rows = x if op.x.shape[1:] == weights.shape[1:] else tf.reshape(x, [-1, weights.shape[1]])
                y = tf.matmul(rows, self.arranged(weights, (1, 0)))
            case ops.TransposeConv():
                kernel = self.arranged(weights, (1, 2, 0, 3))
                y = tf.nn.conv2d_transpose(x, kernel, op.result.shape, op.strides, _padding(op))
            case ops.DepthwiseConv2D() if strides := _depthwise_strides(op):
                kernel = self.arranged(weights, (1, 2, 3, 0), (*weights.shape[1:3], -1, op.depth_multiplier))
                y = tf.nn.depthwise_conv2d(x, kernel, strides, _padding(op), dilations=op.dilations)
            case ops.Convolution():
                kernel = self.arranged(weights, (1, 2, 0, 3) if op.output_axis else (1, 2, 3, 0))
                y = tf.nn.conv2d(x, kernel, op.strides, _padding(op), dilations=op.dilations)
                is_grouped = kernel.shape[2] != x.shape[3]
        if op.bias and (not op.bias.is_constant or np.any(op.bias.constant)):
            # TensorFlow would fuse a BiasAdd into a kernel that has no groups, and fail.
            y = (tf.add if is_grouped else tf.nn.bias_add)(y, self.real(op.bias))
        return y if y.shape.rank == op.result.rank else tf.reshape(y, op.result.shape)


def _raw(op: Op, operands: Sequence[object], **more: object) -> tf.Tensor:
    """Calls TensorFlow's op of the same kind, with those of the attributes that it has a parameter for."""
    function = getattr(tf.raw_ops, _RENAMED.get(type(op), type(op).__name__))
    parameters = inspect.signature(function).parameters
    attributes = {name: getattr(op, name) for name in op.attribute_names()} | more
    known = {name: attribute for name, attribute in attributes.items() if name in parameters}
    return function(**dict(zip(parameters, operands, strict=False)), **known)


def _padding(op: ops.Windowed) -> str:
    return "SAME" if op.is_same else "VALID"


def _depthwise_strides(op: ops.DepthwiseConv2D) -> list[int] | None:
    """None if TensorFlow's depthwise kernel cannot do the op. It wants equal strides, and none with a dilation."""
    down, across = op.strides
    is_possible = (down == across or op.x.shape[1] == op.reach[0] == 1) and 1 in (across, max(op.dilations))
    return [1, across, across, 1] if is_possible else None


def _rounded(x: tf.Tensor, to: Quantization) -> tf.Tensor:
    return tf.quantization.fake_quant_with_min_max_args(x, *to.bounds, num_bits=np.iinfo(to.dtype).bits)


def flex_node(op: ops.Opaque) -> tf.compat.v1.NodeDef:
    """The TensorFlow node that a Flex op stands for."""
    return tf.compat.v1.NodeDef.FromString(bytes(flexbuffers.GetRoot(op.custom_options).AsVector[1].AsStringBytes))


def _flex(op: ops.Opaque, operands: list[tf.Tensor]) -> list[tf.Tensor]:
    if not op.code.startswith("Flex"):
        raise StageError(
            f"The {op.code} at {op.result.name} cannot be written as TensorFlow ops. Cut it off with model.outputs, "
            "or build only TFLite targets."
        )
    node = flex_node(op)
    return list(tf.compat.v1.get_default_graph().create_op(node.op, operands, attrs=dict(node.attr)).outputs)
