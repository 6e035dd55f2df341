"""Tiny graphs built op by op, and LiteRT to run them."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import Origin
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.tflite.reader import from_bytes
from edgebake.compiler.tflite.writer import to_bytes

# The definition, and what LiteRT runs by default. Its third set of kernels rounds a plain convolution one way and hands
# a grouped one to the reference, so it cannot judge a split.
KERNELS = {"reference": OpResolverType.BUILTIN_REF, "xnnpack": OpResolverType.AUTO}


class Net:
    """Each op reads `source`, by default the previous op's result, and returns its own result."""

    def __init__(self, shape=(1, 8, 8, 4), dtype="int8", scale=0.05, zero_point=-3):
        self.graph, self.random = Graph(), np.random.default_rng(0)
        kind = dtype if dtype == "float32" else Quantization(dtype, scale, zero_point)
        self.input = self.last = self.graph.new_value(shape, kind, "input")
        self.graph.inputs = [self.input]

    def constant(self, data, kind="int32"):
        return self.graph.new_constant(data, kind)

    def op(self, kind, *extra, source=None, before=(), dtype=None, scale=None, module=None, version=None, **attributes):
        """`scale` is the result's scale and zero point. With `version`, the file declares that for the op."""
        source = source or self.last
        op = kind([*before, source, *extra], declared_version=version, **attributes)
        builder, dtype = Builder(self.graph, Origin(module, kind.__name__) if module else None), dtype or source.dtype
        wanted = Quantization(dtype, *scale) if scale and dtype != "float32" else None
        if kind is ops.Opaque:
            builder.add(op, builder.value(source.dims, source.quantization or dtype))
        elif wanted or dtype != source.dtype:
            builder.add(op, wanted or dtype)
        else:
            builder.add_all(op)
        self.last = op.result
        return op.outputs if len(op.outputs) > 1 else op.result

    def custom(self, name):
        return self.op(ops.Opaque, code=name, is_custom=True)

    def weights(self, shape, source, per_channel=True):
        """Random weights, and a bias to match."""
        if source.dtype == "float32":
            return [self.constant(self.random.normal(size=size), "float32") for size in (shape, shape[0])]
        scales = self.random.uniform(0.001, 0.003, shape[0] if per_channel else 1)
        of_bias = Quantization("int32", scales * source.quantized.scale)
        return [
            self.constant(self.random.integers(-127, 128, shape), Quantization("int8", scales)),
            self.constant(self.random.integers(-2000, 2000, shape[0]), of_bias),
        ]

    def conv(self, channels=4, groups=1, source=None, per_channel=True, **rest):
        source = source or self.last
        parameters = self.weights((channels, 3, 3, source.dims[-1] // groups), source, per_channel)
        return self.op(ops.Conv2D, *parameters, source=source, scale=(0.04, 5), is_same=True, **rest)

    def pool(self, kind=ops.MaxPool2D, **rest):
        return self.op(kind, window=(2, 2), is_same=True, **rest)

    def content(self, *outputs):
        self.graph.outputs = list(outputs or [self.last])
        return to_bytes(self.graph, version_of=lambda op: op.declared_version or op.version())

    def finish(self, *outputs):
        return from_bytes(self.content(*outputs))

    def save(self, path, *outputs):
        path.write_bytes(self.content(*outputs))
        return path


def two_versions(net, version=None):
    """Two products. The second has so fine a result that it needs MUL version 3, and the first needs 2."""
    net.op(ops.Mul, net.constant([3, 5, 7, 9], Quantization("int8", 0.1)), scale=(0.05, 0), version=version)
    net.op(ops.Mul, net.constant([1], Quantization("int8", 1)), scale=(0.04, 0), version=version)


def written(graph):
    """The graph as a reader of its file finds it."""
    return from_bytes(to_bytes(graph))


def run(graph, kernels="reference"):
    """The outputs for a fixed input that holds every 8-bit value, where it is large enough."""
    # The reference kernels run more versions than they declare.
    content = to_bytes(graph, version_of=lambda op: 1 if kernels == "reference" else op.version())
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=KERNELS[kernels], num_threads=1)
    interpreter.allocate_tensors()
    (entry,) = interpreter.get_input_details()
    values = np.random.default_rng(1).permutation(np.prod(entry["shape"])).reshape(entry["shape"]) % 256 - 128
    interpreter.set_tensor(
        entry["index"], (values / 64 if entry["dtype"] == np.float32 else values).astype(entry["dtype"])
    )
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]


def op_names(graph):
    return [op.name for op in graph.ops]
