"""Small .tflite files in the forms that other converters write."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.tflite.writer import to_bytes


def start(*inputs):
    """A builder, and an input for each name, shape and type."""
    graph = Graph()
    graph.inputs = [graph.new_value(shape, kind, name) for name, shape, kind in inputs]
    return Builder(graph), *graph.inputs


def save(builder, path, **outputs):
    for name, value in outputs.items():
        value.name = name
    builder.graph.outputs = list(outputs.values())
    path.write_bytes(to_bytes(builder.graph))
    return path


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def run(path, *inputs):
    """The file's outputs in LiteRT, as it stores them."""
    interpreter = Interpreter(str(path))
    for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], x.shape)
    interpreter.allocate_tensors()
    for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def opaque(builder, code, inputs, results, options=None, **attributes):
    """Appends an op that edgebake has no definition of. `results` are shapes and types."""
    kind = options and getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
    verbatim = options and schema.OperatorT(builtinOptionsType=kind, builtinOptions=options)
    op = ops.Opaque(inputs, code=code, verbatim=verbatim, **attributes)
    return builder.add_all(op, [builder.value(*result) for result in results])


def quantized_classifier(path, dtype):
    """Takes a picture from -1 to 1. In uint8 its weights have a zero point, and in int8 a scale for each channel."""

    def scale(step, zero_point):
        return Quantization("uint8", step, zero_point).retyped(dtype)

    def layer(kind, x, real, result, **attributes):
        own = Quantization("int8", np.abs(real).reshape(len(real), -1).max(1) / 127)
        own = Quantization.over((real.min(), real.max())).retyped("uint8") if dtype == "uint8" else own
        bias = builder.constant(np.arange(len(real)) * 50, Quantization("int32", own.scales * x.quantization.scale))
        return builder.add(kind([x, builder.constant(own.quantize(real), own), bias], **attributes), result)

    builder, x = start(("picture", (1, 8, 8, 3), scale(1 / 128, 128)))
    y = layer(ops.Conv2D, x, weights(4, 3, 3, 3) / 3 + 0.05, scale(0.02, 0), strides=(2, 2), activation=Activation.relu)
    y = layer(ops.FullyConnected, y, weights(5, 36) / 3, scale(0.06, 120))
    return save(builder, path, scores=builder.add(ops.Softmax([y]), scale(1 / 256, 0)))
