"""Takes an ONNX model to a TFLite file with open sizes as the stages do, and runs that as an app would."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from edgebake.compiler.ir.dims import Symbolic, evaluated, example_of
from edgebake.compiler.ir.open_sizes import set_sizes_aside
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.onnx.lowering.lowering import lower
from edgebake.compiler.passes.optimizing import optimize
from edgebake.compiler.quantization.quick_forms import speed_up
from edgebake.compiler.tflite.reader import from_bytes
from edgebake.compiler.tflite.run_time_sizes import make_resizable
from edgebake.compiler.tflite.writer import to_bytes
from tests.compiler.quantization.sketch import KERNEL_SETS, quantize

N, H, W = Symbolic("n", 1), Symbolic("h", 12), Symbolic("w", 12)
SIZES = [(1, 12, 12), (2, 13, 10), (3, 9, 17), (1, 18, 11), (2, 8, 8), (1, 15, 15)]


def inputs_for(shapes, size_of, seed=0):
    random = np.random.default_rng(seed)
    return [random.uniform(-1, 1, [evaluated(dim, size_of) for dim in shape]).astype("f") for shape in shapes]


def channel_last(rank):
    return [0, 2, 3, 1] if rank == 4 else list(range(rank))


def fixed_graph(model, shapes):
    """The graph as the convert stage's file holds it."""
    example = inputs_for(shapes, example_of)
    orders = ([channel_last(x.ndim) for x in side] for side in (example, evaluate(model, example).values()))
    optimize(graph := lower(model, example, *orders, shapes=shapes))
    set_sizes_aside(graph)
    return from_bytes(to_bytes(graph))


def in_int8(graph, shapes):
    samples = [[x.transpose(channel_last(x.ndim)).copy() for x in inputs_for(shapes, example_of, n)] for n in range(32)]
    speed_up(graph := quantize(graph, samples))
    return from_bytes(to_bytes(graph))


def results_at_other_sizes(model, shapes, graph, sizes=SIZES):
    """Yields ONNX Runtime's value of each output and the file's, from interpreters that are resized again and again."""
    make_resizable(graph)
    for kernels in KERNEL_SETS.values():
        interpreter = Interpreter(model_content=to_bytes(graph), experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        for size in sizes:
            given = inputs_for(shapes, dict(zip((N, H, W), size, strict=True)).__getitem__)
            fed = [x.transpose(channel_last(x.ndim)) for x in given]
            for detail, x in zip(interpreter.get_input_details(), fed, strict=True):
                interpreter.resize_tensor_input(detail["index"], x.shape, strict=True)
            interpreter.allocate_tensors()
            for detail, x in zip(interpreter.get_input_details(), fed, strict=True):
                interpreter.set_tensor(detail["index"], x)
            interpreter.invoke()
            for detail, y in zip(interpreter.get_output_details(), evaluate(model, given).values(), strict=True):
                yield y.transpose(channel_last(y.ndim)), interpreter.get_tensor(detail["index"])
