"""Float TFLite graphs that are written op by op, and quantized without a build."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgebake.compiler.quantization.calibration import observe
from edgebake.compiler.quantization.preparing import prepared
from edgebake.compiler.quantization.rules import choose_precisions
from edgebake.compiler.quantization.subject import Subject
from edgebake.compiler.quantization.writer import write
from edgebake.compiler.tflite.flatbuffer import IDENTIFIER, Graph
from edgebake.records.contract import Contract, Tensor
from edgebake.records.quantization import Quant, RangeMethod

KERNEL_SETS = {"xnnpack": OpResolverType.AUTO, "plain": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}


class Sketch:
    def __init__(self, *shapes):
        main = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        builder = flatbuffers.Builder()
        builder.Finish(schema.ModelT(3, [], [main], buffers=[schema.BufferT()]).Pack(builder), IDENTIFIER)
        self.graph, self.random = Graph(bytes(builder.Output())), np.random.default_rng(0)
        self.graph.main.tensors, self.graph.model.operatorCodes = [], []
        self.inputs = self.graph.main.inputs = [self.tensor(shape) for shape in shapes]

    def tensor(self, shape, dtype="float32"):
        return self.graph.add_tensor(f"t{len(self.graph.tensors)}", shape, dtype)

    def constant(self, value):
        value = np.asarray(value)
        tensor = self.tensor(value.shape, {"f": "float32", "i": "int32", "b": "bool"}[value.dtype.kind])
        self.graph.set_constant(tensor, value)
        return tensor

    def op(self, name, inputs, options=None, shapes=None, dtypes=("float32",)):
        """A plain int is a tensor, and anything else a constant. Results have the first input's shape by default."""
        inputs = [item if type(item) is int else self.constant(item) for item in inputs]
        shapes = shapes or [self.graph.shape(inputs[0])]
        results = [self.tensor(shape, dtypes[min(n, len(dtypes) - 1)]) for n, shape in enumerate(shapes)]
        self.graph.ops.append(op := self.graph.new_op(name, inputs, results, 1 + (name == "BROADCAST_TO")))
        if options:
            op.builtinOptions = options
            op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.main.outputs = results
        return results[0]

    def conv(self, x, channels, gains=1, activation=0, side=1):
        *places, before = self.graph.shape(x)
        weights = self.random.normal(size=(channels, side, side, before)) * np.reshape(gains, (-1, 1, 1, 1))
        bias = self.random.normal(size=channels) * gains / 4
        return self.op("CONV_2D", [x, weights, bias], schema.Conv2DOptionsT(0, 1, 1, activation), [[*places, channels]])

    def depthwise(self, x, gains=1, activation=0):
        channels = self.graph.shape(x)[-1]
        weights, options = (
            self.random.normal(size=(1, 3, 3, channels)),
            schema.DepthwiseConv2DOptionsT(0, 1, 1, 1, activation),
        )
        return self.op("DEPTHWISE_CONV_2D", [x, weights * gains, np.zeros(channels)], options)

    def samples(self, count=16, low=-1):
        shapes = list(map(self.graph.shape, self.inputs))
        return [[self.random.uniform(low, 1, shape).astype("f") for shape in shapes] for _ in range(count)]


def subject_of(graph, samples):
    graph = graph.copy() if len(graph.ops) == 1 else prepared(graph.copy())  # one op alone is there for its own kernel
    inputs, outputs = (
        [Tensor(graph.name(t), graph.shape(t)) for t in side] for side in (graph.main.inputs, graph.main.outputs)
    )
    observed = observe(graph, ((position, sample, False) for position, sample in enumerate(samples)))
    return Subject(graph, Contract(inputs, outputs, outputs), observed)


def quantize(graph, samples, rules=()):
    subject = subject_of(graph, samples)
    precisions = choose_precisions(subject.graph, list(rules), ())
    return write(subject.design(precisions, Quant(method=RangeMethod.minmax)))


def run(graph, samples, kernels="xnnpack"):
    interpreter = Interpreter(model_content=graph.to_bytes(), experimental_op_resolver_type=KERNEL_SETS[kernels])
    interpreter.allocate_tensors()
    results = []
    for sample in samples:
        for tensor, array in zip(graph.main.inputs, sample, strict=True):
            interpreter.set_tensor(tensor, array)
        interpreter.invoke()
        results.append(np.concatenate([interpreter.get_tensor(t).astype("f").ravel() for t in graph.main.outputs]))
    return np.array(results)


def sqnr(graph, quantized, samples, kernels="xnnpack"):
    want, have = run(graph, samples), run(quantized, samples, kernels)
    return 10 * np.log10(want.var() / max(np.square(have - want).mean(), 1e-30))
