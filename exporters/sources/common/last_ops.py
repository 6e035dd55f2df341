"""Reads what an ONNX graph's last ops say about each element of its outputs.

The last ops are those after the last trained layer. Each fact is an array of the tensor's shape, or one number for all
of it. An op that only moves values is run on the facts in place of the values, so facts end up where the values do.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from ...compiler.onnx.evaluating import evaluate, evaluate_each

_UNBOUNDED = 1e15  # a product of two is still a float32
_FEWEST_RANKED = 10  # a shorter top-k inside a model picks neighbours or experts, and not the rows of a result
_SQUASHING = {"Sigmoid", "HardSigmoid", "Softmax"}
_KEEPING = {"Identity", "Cast", "Dropout", "Clip", "QuantizeLinear", "DequantizeLinear"}
_INDEXING = {"ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "NonMaxSuppression"}
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_ARITHMETIC |= {"Max": np.maximum, "Min": np.minimum}
# They change each element by itself, to a value of which no bounds are kept.
_POINTWISE = {"Relu", "LeakyRelu", "PRelu", "Tanh", "Exp", "Log", "Neg", "Abs", "Pow", "Softplus", "LogSoftmax", "Mod"}
_POINTWISE |= {"BatchNormalization", "LayerNormalization", "LpNormalization"}
# They move values or take means of them. Each has the positions of the inputs that hold those values.
_MOVING = {"Concat": slice(None), "ScatterND": slice(0, 3, 2)} | dict.fromkeys(
    [
        *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Expand", "Tile", "Pad"),
        *("Gather", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "Resize", "Upsample"),
        *("ReduceMean", "ReduceMax", "ReduceMin", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
    ],
    slice(1),
)
_FOLLOWED = _SQUASHING | _KEEPING | _POINTWISE | {*_ARITHMETIC, *_MOVING, "Sqrt", "TopK", "Where"}


def _everywhere(value: float) -> np.ndarray:
    return field(default_factory=lambda: np.array(value, np.float32))


@dataclass(frozen=True)
class Facts:
    """What is known of each element of a tensor."""

    low: np.ndarray = _everywhere(-_UNBOUNDED)
    high: np.ndarray = _everywhere(_UNBOUNDED)
    is_index: np.ndarray = _everywhere(0)  # 1 for a class number, or the result of a comparison
    place: np.ndarray = _everywhere(-1)  # the pixel or step of the last trained layer that it is from; -1 if unknown
    part: np.ndarray = _everywhere(0)  # which input of the last concatenation it is from

    @property
    def is_probability(self) -> np.ndarray:
        return (np.abs(self.low) < 1e-3) & (np.abs(self.high - 1) < 1e-3)


class LastOps:
    def __init__(self, model: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> None:
        self._model, graph = model, model.graph
        self._varying = _downstream(graph, {value.name for value in graph.input})
        needed, self._nodes = {value.name for value in graph.output}, list[onnx.NodeProto]()
        for node in reversed(graph.node):
            if needed.intersection(node.output) & self._varying:
                self._nodes.insert(0, node)
                if node.op_type in _FOLLOWED:
                    needed.update(node.input[_MOVING.get(node.op_type, slice(None))])
        self._lists = [node for node in graph.node if node.op_type in ("TopK", "NonMaxSuppression")]
        names = {name for node in self._nodes if node.op_type in _FOLLOWED for name in node.input}
        names |= {name for node in (*self._nodes, *self._lists) for name in node.output}
        self._values = dict(zip((value.name for value in graph.input), inputs, strict=True))
        self._values |= evaluate(model, inputs, sorted(names - {"", *self._values}))
        self._facts: dict[str, Facts] = {}
        for node in self._nodes:
            self._facts |= zip(node.output, self._results(node), strict=False)

    def facts(self, name: str) -> Facts:
        if name in self._varying:
            return self._facts.get(name, Facts())
        constant = np.nan_to_num(np.asarray(self._values[name], np.float32)).clip(-_UNBOUNDED, _UNBOUNDED)
        return Facts(constant, constant)

    def grid(self, name: str) -> list[float] | None:
        """The scale and the zero point of an output that the graph itself quantizes."""
        node = next((node for node in self._nodes if name in node.output and node.op_type == "QuantizeLinear"), None)
        numbers = [self._values[given] for given in node.input[1:] if given] if node else []
        if not numbers or any(number.size != 1 for number in numbers):
            return None
        return [float(number.item()) for number in (*numbers, np.zeros(1))][:2]

    def ranked_axis(self, name: str) -> int | None:
        """The axis of an output whose rows a top-k or a suppression has chosen and ordered."""
        shape = self._values[name].shape
        for node in reversed(self._lists):
            chosen = self._values[node.output[0]].shape
            rows = chosen[_attribute(node, "axis", -1) if node.op_type == "TopK" else 0]
            is_result = node.op_type != "TopK" or rows >= _FEWEST_RANKED or (rows > 1 and node in self._nodes)
            axes = [axis for axis, side in enumerate(shape) if side == rows]
            if is_result and axes and name in _downstream(self._model.graph, set(node.output)):
                return axes[1] if len(shape) > 2 and axes[:2] == [0, 1] else axes[0]
        return None

    def _results(self, node: onnx.NodeProto) -> list[Facts]:
        op, result = node.op_type, self._values[node.output[0]]
        if op in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            sides = list(result.shape)
            if sides:
                sides[1 if "Conv" in op else -1] = 1
            return [Facts(place=np.arange(np.prod(sides), dtype=np.float32).reshape(sides))]
        zero, one = np.zeros((), np.float32), np.ones((), np.float32)
        if op in _INDEXING:
            return [Facts(zero, one, one) if result.dtype == bool else Facts(is_index=one)]
        if op == "Where":  # which branch an element takes depends on the input
            first, second = map(self.facts, node.input[1:])
            low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
            return [
                Facts(low, high, np.maximum(first.is_index, second.is_index), np.maximum(first.place, second.place))
            ]
        if op in _MOVING:
            return self._moved(node)
        if op not in _FOLLOWED:
            return []
        first = self.facts(node.input[0])
        if op in _KEEPING:
            return [first]
        if op in _SQUASHING:
            return [replace(first, low=zero, high=one)]
        if op == "TopK":
            return [Facts(first.low.min(), first.high.max()), Facts(is_index=one)]
        if op == "Sqrt" and first.is_probability.all():
            return [first]
        if op not in _ARITHMETIC or len(node.input) != 2:
            return [Facts(is_index=first.is_index * (op == "Mod"), place=first.place)]
        second = self.facts(node.input[1])
        is_index = np.maximum(first.is_index, second.is_index) * (result.dtype.kind != "f")
        return [Facts(*_bounds(op, first, second), is_index, np.maximum(first.place, second.place))]

    def _moved(self, node: onnx.NodeProto) -> list[Facts]:
        positions = range(len(node.input))[_MOVING[node.op_type]]
        given = {position: self.facts(node.input[position]) for position in positions}
        if node.op_type == "Concat":
            given = {position: replace(own, part=np.array(position, np.float32)) for position, own in given.items()}
        found: list[dict[str, np.ndarray]] = [{} for _ in node.output]
        uneven = []
        for fact in vars(Facts()):
            arrays = [getattr(own, fact) for own in given.values()]
            if all(array.ndim == 0 and array == arrays[0] for array in arrays):
                found = [own | {fact: arrays[0]} for own in found]
            else:
                uneven.append(fact)
        runs = [{position: getattr(own, fact) for position, own in given.items()} for fact in uneven]
        for fact, results in zip(uneven, self._run_alone(node, runs) if runs else [], strict=True):
            found = [own | {fact: result.astype(np.float32)} for own, result in zip(found, results, strict=True)]
        return [Facts(**own) for own in found]

    def _run_alone(self, node: onnx.NodeProto, runs: list[dict[int, np.ndarray]]) -> list[list[np.ndarray]]:
        """Runs one node, each time with other arrays at some positions of its inputs."""
        positions = [position for position, name in enumerate(node.input) if name]
        real = {position: self._values[node.input[position]] for position in positions}
        if node.op_type == "Pad":  # the value that it pads with has the type of the real ones
            real |= {2: real[2].astype(np.float32)} if 2 in real else {}
        samples = [
            [np.broadcast_to(run[p], real[p].shape).astype(np.float32) if p in run else real[p] for p in positions]
            for run in runs
        ]
        alone = onnx.NodeProto()
        alone.CopyFrom(node)
        alone.input[:] = [name and f"input {position}" for position, name in enumerate(node.input)]
        inputs = [
            onnx.helper.make_tensor_value_info(alone.input[p], onnx.helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for p, array in zip(positions, samples[0], strict=True)
        ]
        graph = onnx.helper.make_graph([alone], "alone", inputs, [onnx.ValueInfoProto(name=n) for n in node.output])
        model = onnx.helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
        return [list(results.values()) for results in evaluate_each(model, samples)]


def _bounds(op: str, first: Facts, second: Facts) -> tuple[np.ndarray, np.ndarray]:
    """Interval arithmetic. It shows that a product or a mean of probabilities is a probability too."""
    with np.errstate(all="ignore"):
        ends = itertools.product((first.low, first.high), (second.low, second.high))
        corners = np.nan_to_num(np.broadcast_arrays(*(_ARITHMETIC[op](a, b) for a, b in ends)))
    is_open = (second.low <= 0) & (second.high >= 0) & (op == "Div")
    low, high = np.where(is_open, -np.inf, corners.min(0)), np.where(is_open, np.inf, corners.max(0))
    return low.clip(-_UNBOUNDED, _UNBOUNDED).astype(np.float32), high.clip(-_UNBOUNDED, _UNBOUNDED).astype(np.float32)


def _downstream(graph: onnx.GraphProto, names: set[str]) -> set[str]:
    """These tensors, and all whose values depend on them. A branch or a loop may read any."""
    found = set(names)
    for node in graph.node:
        has_body = any(attribute.HasField("g") for attribute in node.attribute)
        if has_body or (node.op_type not in ("Shape", "Size") and found.intersection(node.input)):
            found.update(filter(None, node.output))
    return found


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)
