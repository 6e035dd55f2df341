"""Float graphs that are built op by op, and quantized without a build."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.ir.values import Value
from edgebake.compiler.quantization import integer_graph
from edgebake.compiler.quantization.calibration import observe
from edgebake.compiler.quantization.costs import float_latency
from edgebake.compiler.quantization.model import CalibratedModel
from edgebake.compiler.quantization.precisions import choose_precisions
from edgebake.compiler.quantization.preparing import prepare
from edgebake.compiler.quantization.samples import CalibrationSet
from edgebake.compiler.quantization.search.phases import start
from edgebake.compiler.quantization.transforms.channel_doubling import copy_channels
from edgebake.compiler.quantization.transforms.channel_segments import number_channels
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.records.contract import Contract, Tensor
from edgebake.records.quantization import Quant, RangeMethod

KERNEL_SETS = {"xnnpack": OpResolverType.AUTO, "plain": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}


class Sketch(Builder):
    """A builder of a graph whose outputs are the results of its last op."""

    def __init__(self, *shapes):
        super().__init__(Graph())
        self.inputs = self.graph.inputs = [self.value(shape, "float32") for shape in shapes]
        self.x, self.random = self.inputs[0], np.random.default_rng(0)

    def op(self, kind, inputs, attributes=None, dtype=None):
        """An input is a value, "x" or "y" for the graph's first two inputs, or the data of a constant."""
        op = kind(list(map(self._operand, inputs)), **attributes or {})
        self.graph.outputs = [self.add(op, dtype)] if dtype else self.add_all(op)
        return op.result

    def _operand(self, item):
        if isinstance(item, Value | str):
            return self.inputs["xy".index(item)] if isinstance(item, str) else item
        return self.constant(item, {"f": "float32", "i": "int32", "b": "bool"}[np.asarray(item).dtype.kind])

    def conv(self, x, channels, gains=1, activation=Activation.none, side=1):
        weights = self.random.normal(size=(channels, side, side, x.shape[-1])) * np.reshape(gains, (-1, 1, 1, 1))
        bias = self.random.normal(size=channels) * gains / 4
        return self.op(ops.Conv2D, [x, weights, bias], {"is_same": True, "activation": activation})

    def depthwise(self, x, gains=1, activation=Activation.none):
        weights, bias = self.random.normal(size=(1, 3, 3, x.shape[-1])) * gains, np.zeros(x.shape[-1])
        return self.op(ops.DepthwiseConv2D, [x, weights, bias], {"is_same": True, "activation": activation})

    def samples(self, count=16, low=-1):
        return [[self.random.uniform(low, 1, x.shape).astype("f") for x in self.inputs] for _ in range(count)]


def calibrated(graph, samples):
    graph = graph.copy() if len(graph.ops) == 1 else prepare(graph.copy())  # one op alone is there for its own kernel
    inputs, outputs = ([Tensor(value.name, value.shape) for value in side] for side in (graph.inputs, graph.outputs))
    statistics = observe(graph, ((position, sample, False) for position, sample in enumerate(samples)))
    return CalibratedModel(graph, Contract(inputs, outputs, outputs), statistics)


class SamplesInMemory(CalibrationSet):
    """The last quarter is held out."""

    def __init__(self, samples):
        self._samples, split = samples, len(samples) - len(samples) // 4
        self._fitted, self._held_out = list(range(split)), list(range(split, len(samples)))
        self._is_held_out = [position >= split for position in range(len(samples))]
        self.has_any = self.has_held_out = True

    def _stream(self, wanted):
        return ((position, self._samples[position]) for position in sorted(wanted))


def first_state(graph, samples, **settings):
    """The state with which a search starts."""
    model = calibrated(graph, samples)
    return start(model, SamplesInMemory(samples), Quant(**settings), float_latency(graph)).recalibrated()


def quantize(graph, samples, rules=()):
    model = calibrated(graph, samples)
    precisions = choose_precisions(model.graph, list(rules))
    return integer_graph.quantize(model.scheme(precisions, Quant(method=RangeMethod.minmax)))


def with_copies(quantized, counts=(2,)):
    """The integer graph in which the channels that can have copies have these numbers of them, in turn."""
    numbers = number_channels(quantized).items()
    return copy_channels(quantized, {v: np.where(n, np.take(counts, n, mode="wrap"), 1) for v, n in numbers if n.any()})


def run(graph, samples, kernels="xnnpack"):
    content = to_bytes(graph, keep_ids=True)
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=KERNEL_SETS[kernels])
    interpreter.allocate_tensors()
    results = []
    for sample in samples:
        for value, array in zip(graph.inputs, sample, strict=True):
            interpreter.set_tensor(value.id, array)
        interpreter.invoke()
        results.append(np.concatenate([interpreter.get_tensor(v.id).astype("f").ravel() for v in graph.outputs]))
    return np.array(results)


def sqnr(graph, quantized, samples, kernels="xnnpack"):
    want, have = run(graph, samples), run(quantized, samples, kernels)
    return 10 * np.log10(want.var() / max(np.square(have - want).mean(), 1e-30))
