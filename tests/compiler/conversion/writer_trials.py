"""Runs an example of every op in LiteRT and in TensorFlow, which needs a process without torchvision."""

import json

import numpy as np
import tensorflow as tf

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import DEFINITIONS, Activation
from edgebake.compiler.ir.values import DType, Quantization
from edgebake.compiler.onnx.evaluating import relative_error
from edgebake.compiler.tensorflow.writer import traced
from edgebake.compiler.tflite.reader import from_bytes
from edgebake.compiler.tflite.running import Session
from edgebake.inference.runtimes.tensorflow_ops import require_ops

RANDOM = np.random.default_rng(0)


class Example(Builder):
    """An operand is a value, a list of constant integers, or an array, which becomes an input."""

    def __init__(self):
        super().__init__(Graph())
        self.inputs = []

    def operand(self, given):
        if isinstance(given, np.ndarray):
            self.inputs.append(given)
            self.graph.inputs.append(self.graph.new_value(given.shape, given.dtype.name))
            return self.graph.inputs[-1]
        return self.constant(given) if isinstance(given, list | int) else given

    def op(self, kind, *operands, into=None, **attributes):
        op = kind([*map(self.operand, operands)], **attributes)
        self.graph.outputs = [self.add(op, into)] if into else self.add_all(op)
        return self.graph.outputs[0]

    def weights(self, *shape):
        return self.constant(noise(*shape), "float32")

    def number(self, value):
        return self.constant(value, "float32")


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32) * 2


def counting_loop(e):
    condition, body = Example(), Example()
    states = [[part.operand(x) for x in (np.zeros(1, np.int32), noise(3))] for part in (condition, body)]
    condition.op(ops.Less, states[0][0], [3])
    body.graph.outputs = [body.op(ops.Add, states[1][0], [1]), body.op(ops.Mul, states[1][1], body.weights(3))]
    e.op(ops.While, np.zeros(1, np.int32), noise(3), condition=condition.graph, body=body.graph)


def examples():
    """Each is an op with its operands and attributes, or a function that builds something."""
    x, y, row, whole = noise(2, 4, 6, 4), noise(2, 4, 6, 4), noise(4), np.int32([-7, 7, 12, -3])
    for kind in DEFINITIONS.values():
        if issubclass(kind, ops.BitwiseXor | ops.RightShift):
            yield kind, [whole, np.int32([1, 2, 0, 1])], {}
        elif issubclass(kind, ops.LogicalAnd | ops.LogicalOr | ops.LogicalNot):
            yield kind, [x > 0, y > 0][: 1 + issubclass(kind, ops.Binary)], {}
        elif issubclass(kind, ops.Binary | ops.AddN):
            yield kind, [np.abs(x) if kind is ops.Pow else x, y if kind in (ops.Atan2, ops.AddN) else row], {}
        elif issubclass(kind, ops.Select | ops.SelectV2):
            yield kind, [x > y, x, y], {}
        elif issubclass(kind, ops.Elementwise) and kind not in (ops.Quantize, ops.Dequantize):
            yield kind, [np.abs(x) if kind in (ops.Log, ops.Sqrt, ops.Rsqrt) else x * 2], {}
        elif issubclass(kind, ops.Reduction):
            data = x > 0 if kind in (ops.ReduceAny, ops.ReduceAll) else x
            yield from ((kind, [data, [0, -1]], {"keep_dims": keeps}) for keeps in (False, True))
        elif issubclass(kind, ops.ArgReduction):
            yield kind, [np.round(x), 2], {"output_type": DType.int64}
        elif issubclass(kind, ops.SegmentReduction):
            yield kind, [noise(4, 3), [0, 1, 0, 1], 2], {}
        elif issubclass(kind, ops.Pool2D):
            yield kind, [x], {"window": (3, 2), "strides": (2, 1), "is_same": True, "activation": Activation.relu6}
        elif issubclass(kind, ops.Resize):
            yield from ((kind, [x, [7, 9]], {mode: True}) for mode in ("align_corners", "half_pixel_centers"))
    yield from ((ops.Add, [x, y], {"activation": activation}) for activation in ops.CLIPS)
    yield from ((kind, [whole, [2]], {}) for kind in (ops.Div, ops.FloorDiv, ops.FloorMod))
    yield from ((ops.MirrorPad, [row, [[2, 1]]], {"is_symmetric": repeats}) for repeats in (False, True))
    yield from ((kind, [x], {}) for kind in (ops.LogSoftmax, ops.L2Normalization))
    yield from ((kind, [x], {"block_size": 2}) for kind in (ops.SpaceToDepth, ops.DepthToSpace))
    yield from ((kind, [x, y], {"axis": -2}) for kind in (ops.Concatenation, ops.Pack))
    yield ops.LeakyRelu, [x], {"alpha": 0.3}
    yield ops.Gelu, [x], {"approximate": True}
    yield ops.Cast, [x], {"into": "int32"}
    yield ops.BatchMatMul, [x, noise(4, 3, 6)], {"adj_x": True, "adj_y": True}
    yield ops.Reshape, [x, [8, -1]], {}
    yield ops.Squeeze, [noise(1, 3, 1)], {"squeeze_dims": (2,)}
    yield ops.ExpandDims, [x, 1], {}
    yield ops.Transpose, [x, [0, 3, 1, 2]], {}
    yield ops.Unpack, [x], {"axis": 1}
    yield ops.Split, [2, x], {"num_splits": 3}
    yield ops.SplitV, [x, [1, -1], 2], {}
    yield ops.Slice, [x, [0, 1, 2, 0], [-1, 2, 3, 1]], {}
    yield ops.StridedSlice, [x, [1, 3], [2, 0], [1, -2]], {"end_mask": 2, "shrink_axis_mask": 1}
    yield ops.StridedSlice, [row, [1], [2], [1]], {"offset": True}
    yield ops.Gather, [x, [[3, 0], [1, 1]]], {"axis": 2, "batch_dims": 1}
    yield ops.GatherNd, [x, [[1, 3], [0, 2]]], {}
    yield ops.EmbeddingLookup, [[3, 0], noise(4, 5)], {}
    yield ops.Tile, [row, [3]], {}
    yield ops.BroadcastTo, [row, [3, 4]], {}
    yield ops.Fill, [[2, 3], np.array(1.5, np.float32)], {}
    yield ops.ReverseV2, [x, [1]], {}
    yield ops.Pad, [row, [[2, 1]]], {}
    yield ops.PadV2, [whole, [[2, 1]], 5], {}
    yield ops.SpaceToBatchNd, [x, [2, 2], [[1, 1], [0, 2]]], {}
    yield ops.BatchToSpaceNd, [x, [1, 2], [[1, 0], [0, 2]]], {}
    yield ops.OneHot, [np.int32([2, 0]), 3, 5, -1], {"axis": 0}
    yield ops.TopKV2, [x, 2], {}
    yield ops.Cumsum, [x, 1], {"exclusive": True, "reverse": True}
    yield ops.Softmax, [x], {"beta": 0.5}
    yield ops.LocalResponseNormalization, [x], {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.75}
    yield counting_loop
    yield lambda e: e.op(ops.Prelu, x, e.weights(4))
    yield lambda e: e.op(ops.Maximum, x, e.number(np.zeros((6, 1))))
    window = {"strides": (2, 1), "is_same": True, "activation": Activation.relu}
    yield lambda e: e.op(ops.Conv2D, x, e.weights(6, 3, 2, 4), e.weights(6), **window)
    yield lambda e: e.op(ops.Conv2D, x, e.weights(6, 2, 3, 2), e.weights(6), dilations=(2, 1))
    yield lambda e: e.op(ops.Conv2D, x, noise(6, 3, 2, 4), e.number(np.zeros(6)))
    for options in (window, {"strides": (2, 2)}, {"dilations": (2, 2)}, {"strides": (2, 2), "dilations": (1, 2)}):
        yield lambda e, own=options: e.op(ops.DepthwiseConv2D, x, e.weights(1, 2, 3, 8), e.weights(8), **own)
    yield lambda e: e.op(ops.TransposeConv, [2, 8, 6, 5], e.weights(5, 3, 2, 4), x, e.weights(5), **window)
    for keeps in (False, True):
        yield lambda e, own=keeps: e.op(ops.FullyConnected, x, e.weights(3, 4), e.weights(3), keep_num_dims=own)
    for steps in (Quantization("int8", 0.03, -9), Quantization("uint8", 0.03, 99), Quantization("int16", 0.25)):
        yield lambda e, own=steps: e.op(ops.Dequantize, e.op(ops.Quantize, x, into=own))
        yield ops.Quantize, [x], {"into": steps}
    per_channel = Quantization("int8", [0.1, 0.2, 0.3, 0.4])
    yield lambda e: e.op(ops.Add, x, e.op(ops.Dequantize, e.constant(whole, per_channel)))
    yield lambda e: e.op(ops.Add, x, e.op(ops.Dequantize, e.constant(row, "float16")))
    yield lambda e: e.op(ops.NonMaxSuppressionV4, noise(9, 4), noise(9), 8, e.number(0.1), e.number(0.0))


def flex_error():
    """LiteRT cannot run a Flex op, so NumPy says what is right."""
    function = tf.function(tf.linalg.det).get_concrete_function(tf.TensorSpec([2, 3, 3]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.target_spec.supported_ops = [tf.lite.OpsSet.SELECT_TF_OPS]
    x = noise(2, 3, 3)
    return relative_error(np.linalg.det(x), traced(from_bytes(converter.convert()))(tf.constant(x))[0].numpy())


def main():
    tried, wrong = set(), []
    for number, case in enumerate(examples()):
        example = Example()
        case(example) if callable(case) else example.op(case[0], *case[1], **case[2])
        name = example.ops[-1].name
        tried.add(name)
        try:
            function = traced(example.graph)
            require_ops(name, function.graph.as_graph_def())
            found = [y.numpy() for y in function(*map(tf.constant, example.inputs))]
            for want, have in zip(Session(example.graph).run(example.inputs), found, strict=True):
                assert (want.dtype, want.shape) == (have.dtype, have.shape)
                assert relative_error(want, have) < 1e-5, relative_error(want, have)
        except Exception as error:
            wrong.append(f"{name}, example {number}: {error!r}"[:300])
    print(json.dumps({"tried": sorted(tried), "wrong": wrong, "flex_error": flex_error()}))


if __name__ == "__main__":
    main()
