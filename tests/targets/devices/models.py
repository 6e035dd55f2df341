"""Tiny flatbuffers built op by op, and LiteRT to run them."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgebake.compiler.tflite.flatbuffer import Graph, quantization
from edgebake.compiler.tflite.naming import METADATA_NAME

RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3
# The definition, and what LiteRT runs by default. Its third set of kernels rounds a plain convolution one way and hands
# a grouped one to the reference, so it cannot judge a split.
KERNELS = {"reference": OpResolverType.BUILTIN_REF, "xnnpack": OpResolverType.AUTO}


class Net:
    """Each op reads `source`, by default the previous op's output, and returns its own output."""

    def __init__(self, shape=(1, 8, 8, 4), dtype="int8", scale=0.05, zero_point=-3):
        model, main = schema.ModelT(), schema.SubGraphT()
        model.version, model.subgraphs, model.buffers = 3, [main], [schema.BufferT()]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        self.graph = Graph(bytes(builder.Output()))
        self.graph.main.tensors, self.graph.model.operatorCodes = [], []
        self.random = np.random.default_rng(0)
        self.input = self.last = self.tensor("input", shape, dtype, (scale, zero_point))
        self.graph.main.inputs = [self.input]

    def tensor(self, name, shape, dtype, grid):
        quantized = grid is not None and dtype in ("int8", "uint8", "int16")
        return self.graph.add_tensor(name, shape, dtype, quantization(*grid) if quantized else None)

    def constant(self, value, dtype="int32", grid=None):
        value = np.asarray(value, dtype)
        name = f"constant_{len(self.graph.tensors)}"
        tensor = self.graph.add_tensor(name, value.shape, dtype, grid and quantization(*grid))
        self.graph.set_constant(tensor, value)
        return tensor

    def grid(self, tensor):
        scales = self.graph.scales(tensor)
        return (scales[0], self.graph.zero_point(tensor)) if scales.size else None

    def op(self, kind, *extra, source=None, before=(), shape=None, shapes=None, dtype=None, grid=None, name=None,
           version=1, options=None, **fields):  # fmt: skip
        graph, source = self.graph, self.last if source is None else source
        outputs = [
            self.tensor(
                name or f"{kind.lower()}_{len(graph.tensors)}",
                each,
                dtype or graph.dtype(source),
                grid or self.grid(source),
            )
            for each in shapes or [graph.shape(source) if shape is None else shape]
        ]
        op = graph.new_op(kind, [*before, source, *extra], outputs, version)
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            op.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        graph.ops.append(op)
        self.last = outputs[0]
        return outputs if shapes else outputs[0]

    def weights(self, shape, source, axis=0, per_channel=True):
        """Random weights, and a bias to match."""
        channels = shape[axis]
        if self.graph.dtype(source) == "float32":
            return [self.constant(self.random.normal(size=size), "float32") for size in (shape, channels)]
        scales = self.random.uniform(0.001, 0.003, channels if per_channel else 1)
        return [
            self.constant(self.random.integers(-127, 128, shape), "int8", (scales, 0, axis if per_channel else 0)),
            self.constant(self.random.integers(-2000, 2000, channels), "int32", (scales * self.grid(source)[0], 0)),
        ]

    def conv(
        self, channels=4, groups=1, source=None, activation=0, stride=1, dilation=(1, 1), per_channel=True, **rest
    ):
        source = self.last if source is None else source
        batch, height, width, depth = self.graph.shape(source)
        return self.op(
            "CONV_2D",
            *self.weights((channels, 3, 3, depth // groups), source, per_channel=per_channel),
            source=source,
            shape=(batch, height // stride, width // stride, channels),
            grid=(0.04, 5),
            version=6 if groups > 1 else 3,
            options="Conv2D",
            strideH=stride,
            strideW=stride,
            dilationHFactor=dilation[0],
            dilationWFactor=dilation[1],
            fusedActivationFunction=activation,
            **rest,
        )

    def pool(self, kind="MAX_POOL_2D", activation=0):
        window = {"filterHeight": 2, "filterWidth": 2, "strideH": 1, "strideW": 1}
        return self.op(kind, options="Pool2D", fusedActivationFunction=activation, **window)

    def finish(self, *outputs, ours=False):
        self.graph.main.outputs = list(outputs or [self.last])
        if ours:
            self.graph.model.metadata = [schema.MetadataT(name=METADATA_NAME, buffer=0)]
        return Graph(self.graph.to_bytes())

    def save(self, path, *outputs, ours=False):
        path.write_bytes(self.finish(*outputs, ours=ours).to_bytes())
        return path


def run(graph, kernels="reference"):
    """The outputs for a fixed input that holds every 8-bit value, where it is large enough."""
    interpreter = Interpreter(
        model_content=graph.to_bytes(), experimental_op_resolver_type=KERNELS[kernels], num_threads=1
    )
    interpreter.allocate_tensors()
    (entry,) = interpreter.get_input_details()
    values = np.random.default_rng(1).permutation(np.prod(entry["shape"])).reshape(entry["shape"]) % 256 - 128
    interpreter.set_tensor(
        entry["index"], (values / 64 if entry["dtype"] == np.float32 else values).astype(entry["dtype"])
    )
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]


def op_names(graph):
    return [graph.op_name(op) for op in graph.ops]
