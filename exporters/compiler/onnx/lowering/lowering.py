"""Lowers an ONNX graph node by node: each is folded, written out, expanded by its definition, or else delegated."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnx.inliner

from ....records.errors import NotRunnable
from ...ir import ops
from ...ir.builder import Builder
from ...ir.dims import Shape, example_of
from ...ir.graph import Graph
from ...ir.op import Origin
from ...ir.values import Value
from ...passes.padding import choose_padding
from ...tflite.running import Session
from ..cutting import model_like, node_alone
from ..evaluating import TOLERANCE, evaluate, relative_error
from ..faults import Fault, differing
from ..lengths import LENGTH_DEPENDS_ON_DATA
from ..modules import node_label, node_table
from ..preparing import opset_of
from ..randomness import RANDOM_OPS
from . import control
from .operators import attributes_of, step_for, write_out
from .subgraphs import inline, ops_behind
from .tensors import Item, LaidOut, NotConstant, as_tensor, building, constant

# Converts a model of one node, given example inputs. The graph has its inputs and outputs in ONNX's axis order.
Delegate = Callable[[onnx.ModelProto, list[np.ndarray]], Graph]
Orders = Sequence[Sequence[int] | None]  # for each tensor, the ONNX axes in the order that the graph has them
_Operands = Sequence[Item | None]

_APPROXIMATED = {"Sigmoid", "Tanh"}  # by ONNX Runtime, whose error is large beside a result near zero
_SHAPED_BY_ALL_OPERANDS = {"BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "MelWeightMatrix"}


class VariableShape(Fault):
    """A shape depends on the data, which no converter can help. `inputs` are those of the graph that it depends on."""

    def __init__(self, node: onnx.NodeProto, deciding: Sequence[str], inputs: Sequence[str]) -> None:
        super().__init__(node, f"the shape of its result depends on the values in {', '.join(deciding)}")
        self.inputs = inputs
        self.advice = (
            f"The shape that {node_label(node.op_type, node.name)} gives depends on the data, and TensorFlow and "
            "TFLite files have fixed shapes. End the ONNX model before that node, with model=onnx and model.outputs. "
            f"List {' and '.join(deciding)} there, and any other tensor that the rest of the model reads. Or use "
            "targets=[onnx]."
        )


def lower(
    model: onnx.ModelProto,
    example: list[np.ndarray],
    input_orders: Orders,
    output_orders: Orders,
    delegate: Delegate | None = None,
    output_types: Sequence[str] | None = None,
    shapes: Sequence[Shape] | None = None,
) -> Graph:
    """The model as a graph for inputs like the example, with explicit padding. Raises Fault at a node that fails.

    `shapes` are those of the inputs, in ONNX's axis order, if some of their sizes are to stay open.
    """
    lowering = _Lowering(model, example, delegate)
    graph, origins = lowering.graph, lowering.origins
    results = lowering.run(input_orders, shapes)
    types = output_types or [_declared_type(value) for value in model.graph.output]
    for output, y, order, dtype in zip(model.graph.output, results, output_orders, types, strict=True):
        if not isinstance(y, LaidOut):
            raise Fault(next(n for n in model.graph.node if output.name in n.output), "its result is not a tensor")
        with building(Builder(graph, origins.get(output.name))):
            graph.outputs.append(y.in_order(order or range(y.rank)).cast(dtype or y.dtype).value)
    graph.ops = ops_behind(graph.ops, graph.outputs)[0]
    return graph


def first_wrong_node(
    model: onnx.ModelProto,
    example: list[np.ndarray],
    expected: Mapping[str, np.ndarray],
    delegate: Delegate | None = None,
) -> Fault | None:
    """The first node whose ops do not give `expected`, which is ONNX Runtime's value of every tensor.

    Each node's ops read ONNX Runtime's values, so rounding that grows on the way is not mistaken for a fault.
    """
    try:
        _Lowering(model, example, delegate, expected).run([None] * len(example))
    except Fault as fault:
        return fault
    return None


class _Lowering:
    """Builds the graph of one model. With `expected`, it also checks each node's results."""

    def __init__(
        self,
        model: onnx.ModelProto,
        example: list[np.ndarray],
        delegate: Delegate | None,
        expected: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.graph, self.origins = Graph(), dict[str, Origin]()
        self._model, self._example, self._delegate, self._expected = model, example, delegate, expected
        self._named: dict[Value, tuple[str, LaidOut]] = {}  # the ONNX tensor that a value holds

    def run(self, input_orders: Orders, shapes: Sequence[Shape] | None = None) -> list[Item]:
        inputs, shapes = [], shapes or [array.shape for array in self._example]
        for value, array, order, shape in zip(
            self._model.graph.input, self._example, input_orders, shapes, strict=True
        ):
            sizes = [shape[axis] for axis in order or range(array.ndim)]
            self.graph.inputs.append(self.graph.new_value(sizes, array.dtype.name, value.name))
            inputs.append(LaidOut.of(self.graph.inputs[-1], order))
            self._named[self.graph.inputs[-1]] = value.name, inputs[-1]
        return self._nodes(self._model, inputs, self._main_node)

    def _nodes(
        self,
        model: onnx.ModelProto,
        inputs: Sequence[Item],
        lower_node: Callable[[onnx.ModelProto, int, _Operands], dict[str, Item]],
    ) -> list[Item]:
        graph = model.graph
        weights = {tensor.name: tensor for tensor in graph.initializer}
        known = {value.name: _without_elements(x) for value, x in zip(graph.input, inputs, strict=True)}

        def item(name: str) -> Item:  # weights are not kept, since the graph has its own copy in another order
            return known.get(name) or LaidOut.of(onnx.numpy_helper.to_array(weights[name]))

        sources = {value.name: {value.name} for value in graph.input if not _is_constant(known[value.name])}
        for index, node in enumerate(graph.node):
            reads = [*node.input, *sorted(_captured(node))]
            computed = [name for name in reads if name in sources]
            try:
                results = lower_node(model, index, [item(name) if name else None for name in reads])
            except NotConstant as error:
                deciding = [name for name in computed if known[name] in error.operands] or computed
                raise VariableShape(node, deciding, sorted(set().union(*map(sources.__getitem__, deciding)))) from error
            known |= results
            behind = set[str]().union(*map(sources.__getitem__, computed))
            sources |= {name: behind for name, y in results.items() if not _is_constant(y)}
        return [item(value.name) for value in graph.output]

    @functools.cached_property
    def _table(self) -> list[dict[str, str]]:
        return node_table(self._model)

    def _main_node(self, model: onnx.ModelProto, index: int, operands: _Operands) -> dict[str, Item]:
        """Lowers a node of the model itself. The ops of its bodies count as its own."""
        row = self._table[index]
        origin = Origin(row["module"], row["op"], row["name"])
        with building(Builder(self.graph, origin)):
            results = self._node(model, index, operands)
        for name, y in results.items():
            self.origins[name] = origin
            if isinstance(y, LaidOut) and isinstance(y.data, Value):
                if self._expected:
                    self._check(model.graph.node[index], y, self._expected[name])
                    results[name] = LaidOut(y.data, y.order)  # a quantized tensor is then read as ONNX's integers
                self._named.setdefault(y.data, (name, y))
        return results

    def _check(self, node: onnx.NodeProto, y: LaidOut, wanted: np.ndarray) -> None:
        try:
            (found,) = self._examples([y])
        except NotRunnable:
            return
        except (RuntimeError, ValueError) as error:
            raise Fault(node, f"LiteRT cannot run its ops: {error}") from error
        is_close = node.op_type in _APPROXIMATED and np.allclose(found, wanted, rtol=0, atol=1e-6)
        if is_close or (amount := relative_error(wanted, found)) <= TOLERANCE:
            return
        if not (np.isfinite(amount) and self._differs_only_at_ties(node, found)):
            raise differing(node, amount)

    def _differs_only_at_ties(self, node: onnx.NodeProto, found: np.ndarray) -> bool:
        """Whether a quantizing node's result lies between those for a slightly smaller and a slightly larger scale."""
        if not node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm")):
            return False
        graph = self._model.graph
        known = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name in node.input}
        known.update(zip((value.name for value in graph.input), self._example, strict=True))
        known.update(self._expected or {})
        operands = {name: known[name] for name in node.input if name}
        floats = [position for position, name in enumerate(node.input) if name and operands[name].dtype.kind == "f"]
        position = floats[0 if node.op_type == "QLinearConcat" else -1]  # of the result's scale
        nudged, scale, bounds = copy.deepcopy(node), operands[node.input[position]], []
        nudged.input[position] = name = f"{node.output[0]}/scale"
        for factor in (1 - TOLERANCE, 1 + TOLERANCE):
            alone = node_alone(self._model, nudged, {}, operands | {name: np.asarray(scale * factor, scale.dtype)})
            bounds.append(evaluate(alone, [])[node.output[0]])
        return bool(((np.minimum(*bounds) <= found) & (found <= np.maximum(*bounds))).all())

    def _examples(self, tensors: Sequence[LaidOut]) -> list[np.ndarray]:
        """Their elements on the example. LiteRT computes them from the nearest tensors that ONNX Runtime can give."""
        wanted = [x.value for x in tensors]
        needed, starts = ops_behind(self.graph.ops, wanted, self._named)
        if custom := [op.name for op in needed if isinstance(op, ops.Opaque) and op.is_custom]:
            raise NotRunnable(f"LiteRT cannot run {custom[0]}, on which an operand depends")
        arrays = dict(zip((value.name for value in self._model.graph.input), self._example, strict=True))
        if missing := sorted({self._named[value][0] for value in starts} - arrays.keys()):
            arrays |= self._expected or evaluate(self._model, self._example, missing)
        feeds = [
            np.asarray(arrays[name].transpose(x.order), x.dtype, "C")
            for name, x in map(self._named.__getitem__, starts)
        ]
        part = self.graph.excerpt(needed, starts, wanted)
        choose_padding(part)
        return [LaidOut(y, x.order).constant for x, y in zip(tensors, Session(part).run(feeds), strict=True)]

    def _node(self, model: onnx.ModelProto, index: int, operands: _Operands) -> dict[str, Item]:
        """The results by name, from the first way that gives them all."""
        node, refusals = model.graph.node[index], list[Exception]()
        try:
            for way in self._ways(model, node, operands):
                try:
                    results = way()
                except NotConstant:
                    raise
                except NotImplementedError as refusal:
                    refusals.append(refusal)
                    continue
                if results.keys() >= set(node.output) - {""}:
                    return {name: _without_elements(y) for name, y in results.items() if name}
        except NotConstant:
            raise
        except Exception as error:
            refusals.append(error)
        cause = refusals[0] if refusals else NotImplementedError("that op is not implemented")
        raise Fault(node, cause.reason if isinstance(cause, Fault) else str(cause)) from cause

    def _ways(
        self, model: onnx.ModelProto, node: onnx.NodeProto, operands: _Operands
    ) -> Iterator[Callable[[], Mapping[str, Item]]]:
        if node.op_type in RANDOM_OPS:
            raise NotImplementedError("its result is random, so no conversion could be checked")
        if node.op_type in control.OPS:
            yield lambda: dict(zip(node.output, self._with_bodies(model, node, operands), strict=False))
            return
        named = {name: x for name, x in zip(node.input, operands, strict=True) if x}
        if "Sequence" not in node.op_type.removeprefix("Reverse") and all(map(_is_constant, named.values())):
            yield lambda: _folded(model, node, named)
        if step := step_for(node, operands):
            yield lambda: dict(zip(node.output, write_out(step, node, opset_of(model), operands), strict=False))
        if node.op_type in LENGTH_DEPENDS_ON_DATA | _SHAPED_BY_ALL_OPERANDS:
            raise NotConstant(operands)
        tensors = {name: as_tensor(x) for name, x in named.items()}
        if expansion := _expansion(model, node, tensors):
            yield lambda: _by_name(expansion, self._body(expansion, list(tensors.values())))
        elif delegate := self._delegate:
            yield lambda: self._delegated(delegate, model, node, tensors)

    def _delegated(
        self, delegate: Delegate, model: onnx.ModelProto, node: onnx.NodeProto, operands: Mapping[str, LaidOut]
    ) -> dict[str, Item]:
        computed = {name: x for name, x in operands.items() if not x.is_constant}
        constants = {name: x.constant for name, x in operands.items() if x.is_constant}
        example = self._examples(list(computed.values()))
        alone = node_alone(model, node, dict(zip(computed, example, strict=True)), constants)
        return _by_name(alone, inline(delegate(alone, example), list(computed.values())))

    def _with_bodies(self, model: onnx.ModelProto, node: onnx.NodeProto, operands: _Operands) -> Sequence[Item]:
        own, outer = operands[: len(node.input)], [x for x in operands[len(node.input) :] if x]
        captured = [onnx.ValueInfoProto(name=name) for name in sorted(_captured(node))]

        def callable_body(graph: onnx.GraphProto) -> control.Body:
            body = model_like(model, graph.node, [*graph.input, *captured], graph.output, graph.initializer)
            return lambda inputs: self._body(body, [*inputs, *outer])

        bodies = {each.name: callable_body(each.g) for each in node.attribute if each.HasField("g")}
        return control.OPS[node.op_type](*own, **attributes_of(node) | bodies)

    def _body(self, model: onnx.ModelProto, inputs: Sequence[Item]) -> list[Item]:
        """Lowers a graph inside a node. Its faults are told as that node's, which is the one that the user can find."""
        try:
            return self._nodes(model, inputs, self._node)
        except VariableShape as fault:
            named = zip(model.graph.input, inputs, strict=True)
            raise NotConstant([x for value, x in named if value.name in fault.inputs]) from fault
        except Fault as fault:
            raise NotImplementedError(f"it holds a {fault.node.op_type}, and {fault.reason}") from fault


def _folded(model: onnx.ModelProto, node: onnx.NodeProto, operands: Mapping[str, Item]) -> dict[str, LaidOut]:
    if node.op_type == "Constant" and node.attribute[0].HasField("t"):  # most of them, and no session is needed
        return {node.output[0]: LaidOut.of(onnx.numpy_helper.to_array(node.attribute[0].t))}
    try:
        results = evaluate(node_alone(model, node, {}, {n: as_tensor(x).constant for n, x in operands.items()}), [])
    except Exception as error:  # alone, a node gets stricter checks than it does where its operands are computed
        raise NotImplementedError(str(error)) from error
    return {name: LaidOut.of(array) for name, array in results.items()}


def _expansion(model: onnx.ModelProto, node: onnx.NodeProto, operands: Mapping[str, LaidOut]) -> onnx.ModelProto | None:
    """The node in other ops, as ONNX or the model itself defines it."""
    blanks = {n: np.broadcast_to(np.zeros((), x.dtype), [*map(example_of, x.shape)]) for n, x in operands.items()}
    alone = node_alone(model, node, blanks, {})
    if onnx.defs.has(node.op_type, opset_of(alone), node.domain):  # a definition may refer to any attribute
        declared = onnx.defs.get_schema(node.op_type, opset_of(alone), node.domain).attributes
        defaults = (declared[name].default_value for name in sorted(declared.keys() - attributes_of(node).keys()))
        alone.graph.node[0].attribute.extend(default for default in defaults if default.type)
    inlined = onnx.inliner.inline_selected_functions(alone, [(node.domain, node.op_type)], inline_schema_functions=True)
    return None if any((n.domain, n.op_type) == (node.domain, node.op_type) for n in inlined.graph.node) else inlined


def _by_name(model: onnx.ModelProto, results: Sequence[Item]) -> dict[str, Item]:
    return {value.name: y for value, y in zip(model.graph.output, results, strict=True)}


def _captured(node: onnx.NodeProto) -> set[str]:
    """The tensors of the graph around it that a node's bodies read."""
    outer: set[str] = set()
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*graph.input, *graph.initializer)}.union(*(n.output for n in graph.node))
        read = {value.name for value in graph.output}.union(*({*n.input} | _captured(n) for n in graph.node))
        outer |= read - own - {""}
    return outer


def _declared_type(value: onnx.ValueInfoProto) -> str:
    code = value.type.tensor_type.elem_type
    return onnx.helper.tensor_dtype_to_np_dtype(code).name if code else ""


def _is_constant(x: Item) -> bool:
    return isinstance(x, LaidOut) and x.is_constant


def _without_elements(x: Item) -> Item:
    """A tensor with no elements is known beforehand, and few kernels take one."""
    return constant(np.zeros(x.shape), x.dtype) if isinstance(x, LaidOut) and not x.size else x
