"""Builds small graphs, and holds a pass's result against the graph that it was given."""

import numpy as np

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.dims import example_of
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.values import Value
from edgebake.compiler.passes.optimizing import optimize
from edgebake.compiler.passes.padding import choose_padding
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.inference.runtimes.litert import open_interpreter


class Sketch(Builder):
    def __init__(self, seed=0):
        super().__init__(Graph())
        self.random = np.random.default_rng(seed)

    def input(self, *dims, dtype="float32"):
        self.graph.inputs.append(self.graph.new_value(dims, dtype, f"input{len(self.graph.inputs)}"))
        return self.graph.inputs[-1]

    def noise(self, *shape):
        return self.constant(self.random.normal(size=shape), "float32")

    def operand(self, x):
        if isinstance(x, Value):
            return x
        array = np.asarray(x)
        return self.constant(array, {"f": "float32", "i": "int32", "b": "bool"}[array.dtype.kind])

    def __call__(self, kind, *operands, into=None, **attributes):
        return self.add(kind([*map(self.operand, operands)], **attributes), into)

    def conv(self, x, channels=4, size=3, **attributes):
        return self(ops.Conv2D, x, self.noise(channels, size, size, x.dims[3]), self.noise(channels), **attributes)

    def dense(self, x, width=4):
        return self(ops.FullyConnected, x, self.noise(width, x.dims[-1]), keep_num_dims=x.rank > 2)

    def giving(self, *outputs):
        self.graph.outputs = list(outputs)
        return self.graph


def forms(graph):
    return [op.name + (f"+{op.activation.name}" if op.activation else "") for op in graph.ops]


def noise_for(graph, size=None):
    """`size` stands for every symbol."""
    random = np.random.default_rng(1)
    shapes = ([dim if isinstance(dim, int) else size or example_of(dim) for dim in x.dims] for x in graph.inputs)
    return [np.asarray(random.normal(0, 3, shape), x.dtype) for shape, x in zip(shapes, graph.inputs, strict=True)]


def results(graph, inputs):
    choose_padding(graph := graph.copy())
    interpreter, _ = open_interpreter(to_bytes(graph), 1)
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_same_results(given, edited, inputs=None, tolerance=1e-5):
    inputs = noise_for(given) if inputs is None else inputs
    for wanted, found in zip(results(given, inputs), results(edited, inputs), strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        largest = np.abs(wanted).max(initial=0, where=np.isfinite(wanted))
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * largest)


def optimized(graph, inputs=None):
    """The forms of the optimized graph, which must have the given one's outputs and results."""
    optimize(edited := graph.copy())
    assert [(y.name, str(y.dtype)) for y in edited.outputs] == [(y.name, str(y.dtype)) for y in graph.outputs]
    assert_same_results(graph, edited, inputs)
    return forms(edited)
