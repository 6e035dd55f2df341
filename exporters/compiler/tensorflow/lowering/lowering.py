"""Converts a graph node by node: each is folded, written out, expanded by its definition, or else delegated."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import tensorflow as tf

from ...onnx.cutting import model_like, node_alone
from ...onnx.evaluating import TOLERANCE, evaluate, relative_error
from ...onnx.faults import Fault, differing
from ...onnx.lengths import LENGTH_DEPENDS_ON_DATA
from ...onnx.modules import node_label
from ...onnx.preparing import opset_of
from ...onnx.randomness import RANDOM_OPS
from . import control
from .operators import Step, as_list, attributes_of, without_elements, written_out
from .tensors import LaidOut, NotConstant

# Takes a model of one node, and example inputs.
Delegate = Callable[[onnx.ModelProto, list[np.ndarray]], Callable[[list[LaidOut]], list[LaidOut]]]
_Visit = Callable[[onnx.NodeProto, str, Any], Any]  # sees each result under its name, and gives what stands for it

_APPROXIMATED = {"Sigmoid", "Tanh"}  # by ONNX Runtime, whose error is large beside a result near zero
_SHAPED_BY_ALL_OPERANDS = {
    "BlackmanWindow",
    "ConstantOfShape",
    "HammingWindow",
    "HannWindow",
    "MelWeightMatrix",
}


class VariableShape(Fault):
    """No converter can help: TFLite's shapes are fixed. `inputs` are those of the graph that the shape depends on."""

    def __init__(self, node: onnx.NodeProto, deciding: Sequence[str], inputs: Sequence[str]) -> None:
        super().__init__(node, f"the shape of its result depends on the values in {', '.join(deciding)}")
        self.inputs = inputs
        self.advice = (
            f"The shape that {node_label(node.op_type, node.name)} gives depends on the data, and TensorFlow and "
            "TFLite artifacts have fixed shapes. Cut the ONNX file before it, with model=onnx and model.outputs: at "
            f"{' and '.join(deciding)}, and at whatever else the rest reads. Or use targets=[onnx]."
        )


class Lowering:
    """The first call must be eager: it chooses how each node is converted. Later ones may be traced."""

    def __init__(self, model: onnx.ModelProto, delegate: Delegate | None = None, is_body: bool = False) -> None:
        self._model, self._delegate, self._is_body = model, delegate, is_body
        self._constants = {t.name: LaidOut.of(onnx.numpy_helper.to_array(t)) for t in model.graph.initializer}
        self._reads = [[*node.input, *sorted(_captured(node))] for node in model.graph.node]
        self._steps: dict[int, Step] = {}
        self._computed_from: dict[str, frozenset[str]] = {}

    def __call__(self, inputs: list[LaidOut]) -> list[LaidOut]:
        names = [value.name for value in self._model.graph.output]
        found = self._compute(inputs, set(names), lambda node, name, x: without_elements(x))
        return [found[name] for name in names]

    def first_wrong_node(self, inputs: list[LaidOut], expected: Mapping[str, np.ndarray]) -> Fault | None:
        """Each node reads ONNX Runtime's values, so rounding that grows on the way is not mistaken for a fault."""

        def corrected(node: onnx.NodeProto, name: str, x: Any) -> Any:
            if not isinstance(x, LaidOut) or x.is_constant or not x.size or not name:
                return without_elements(x)
            found, wanted = x.numpy(), expected[name]
            is_close = node.op_type in _APPROXIMATED and np.allclose(found, wanted, rtol=0, atol=1e-6)
            if not is_close and (error := relative_error(wanted, found)) > TOLERANCE:
                raise differing(node, error)
            return x.like(tf.constant(LaidOut.of(wanted).arranged(x.order), x.tensor.dtype))

        try:
            self._compute(inputs, set(), corrected)
        except Fault as fault:
            return fault
        return None

    def _compute(self, inputs: list[LaidOut], wanted: set[str], visit: _Visit) -> dict[str, LaidOut]:
        graph = self._model.graph
        given = {value.name: without_elements(x) for value, x in zip(graph.input, inputs, strict=True)}
        known = self._constants | given
        self._computed_from = {name: frozenset([name]) for name, x in given.items() if not _is_constant(x)}
        last_reader = {name: index for index, names in enumerate(self._reads) for name in names}
        for index, (node, reads) in enumerate(zip(graph.node, self._reads, strict=True)):
            operands = [known[name] if name else None for name in reads]
            # Named as onnx2tf's layers are. What a body holds counts as its node's.
            with contextlib.nullcontext() if self._is_body else tf.name_scope(f"node{index}_0"):
                results = self._steps[index](*operands) if index in self._steps else self._choose(index, operands)
            made = {name: visit(node, name, x) for name, x in zip(node.output, as_list(results), strict=False)}
            sources = self._inputs_behind(reads)
            self._computed_from |= {name: sources for name, x in made.items() if name and not _is_constant(x)}
            known |= made
            for name in {name for name in reads if name and last_reader[name] == index} - wanted:
                del known[name]
        return {name: known[name] for name in wanted if name in known}

    def _inputs_behind(self, names: Sequence[str]) -> frozenset[str]:
        return frozenset().union(*(self._computed_from.get(name, ()) for name in names))

    def _choose(self, index: int, operands: list[Any]) -> Any:
        node, refusals = self._model.graph.node[index], list[Exception]()
        try:
            for step in self._candidates(node, operands):
                try:
                    results = step(*operands)
                except NotConstant:
                    raise
                except NotImplementedError as refusal:
                    refusals.append(refusal)
                    continue
                if not any(node.output[len(as_list(results)) :]):
                    self._steps[index] = step
                    return results
        except NotConstant as error:
            named = zip(self._reads[index], operands, strict=True)
            deciding = [name for name, x in named if name in self._computed_from and x in error.operands]
            deciding = deciding or [name for name in self._reads[index] if name in self._computed_from]
            raise VariableShape(node, deciding, sorted(self._inputs_behind(deciding))) from error
        except Exception as error:
            refusals.append(error)
        cause = refusals[0] if refusals else NotImplementedError("that op is not implemented")
        raise Fault(node, cause.reason if isinstance(cause, Fault) else str(cause)) from cause

    def _candidates(self, node: onnx.NodeProto, operands: list[Any]) -> Iterator[Step]:
        if node.op_type in RANDOM_OPS:
            raise NotImplementedError("its result is random, so no conversion could be checked")
        if node.op_type in control.OPS:
            yield self._with_bodies(node)
            return
        if "Sequence" not in node.op_type.removeprefix("Reverse") and all(_is_constant(x) for x in operands if x):
            folded = functools.cache(lambda: self._folded(node, operands))
            yield lambda *_: folded()
        if step := written_out(node, opset_of(self._model)):
            yield step
        if node.op_type in LENGTH_DEPENDS_ON_DATA | _SHAPED_BY_ALL_OPERANDS:
            raise NotConstant(operands)
        if expansion := self._expansion(node, operands):
            yield _reading(_body(expansion, self._delegate), expansion, node)
        elif self._delegate:
            alone, example = self._alone(node, operands)
            yield _reading(self._delegate(alone, example), alone, node)

    def _alone(self, node: onnx.NodeProto, operands: list[Any]) -> tuple[onnx.ModelProto, list[np.ndarray]]:
        named = {name: operand for name, operand in zip(node.input, operands, strict=False) if operand}
        variables = {name: operand.numpy() for name, operand in named.items() if not operand.is_constant}
        constants = {name: operand.numpy() for name, operand in named.items() if operand.is_constant}
        return node_alone(self._model, node, variables, constants), list(variables.values())

    def _folded(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):  # most of them, and no session is needed
            return [LaidOut.of(onnx.numpy_helper.to_array(node.attribute[0].t))]
        try:
            results = evaluate(*self._alone(node, operands))
        except Exception as error:  # alone, a node gets stricter checks than it does where its operands are computed
            raise NotImplementedError(str(error)) from error
        return [LaidOut.of(results[name]) if name else None for name in node.output]

    def _expansion(self, node: onnx.NodeProto, operands: list[Any]) -> onnx.ModelProto | None:
        """The node as ONNX, or the model itself, defines it in other ops."""
        named = {name: x.numpy() for name, x in zip(node.input, operands, strict=False) if x}
        alone = node_alone(self._model, node, named, {})
        if onnx.defs.has(node.op_type, opset_of(alone), node.domain):  # a definition may refer to any attribute
            declared = onnx.defs.get_schema(node.op_type, opset_of(alone), node.domain).attributes
            defaults = (declared[name].default_value for name in sorted(declared.keys() - attributes_of(node).keys()))
            alone.graph.node[0].attribute.extend(default for default in defaults if default.type)
        inlined = onnx.inliner.inline_selected_functions(
            alone, [(node.domain, node.op_type)], inline_schema_functions=True
        )
        return (
            None if any(n.op_type == node.op_type and n.domain == node.domain for n in inlined.graph.node) else inlined
        )

    def _with_bodies(self, node: onnx.NodeProto) -> Step:
        attributes, captured = attributes_of(node), sorted(_captured(node))
        graphs = {name: value for name, value in attributes.items() if isinstance(value, onnx.GraphProto)}

        @functools.cache  # what is constant may differ from turn to turn, so each chooses for itself
        def lowered(name: str, turn: int) -> Callable[[list[Any]], list[Any]]:
            graph = graphs[name]
            inputs = [*graph.input, *(onnx.ValueInfoProto(name=outer) for outer in captured)]
            return _body(model_like(self._model, graph.node, inputs, graph.output, graph.initializer), self._delegate)

        def step(*operands: Any) -> Any:
            own, outer = operands[: len(node.input)], operands[len(node.input) :]
            bodies = {name: lambda turn, inputs, name=name: lowered(name, turn)([*inputs, *outer]) for name in graphs}
            return control.OPS[node.op_type](*own, **attributes | bodies)

        return step


def _body(model: onnx.ModelProto, delegate: Delegate | None) -> Callable[[list[Any]], list[Any]]:
    """A graph inside a node. Its faults are told as those of that node, which is the one that the user can find."""
    lowering = Lowering(model, delegate, is_body=True)

    def call(inputs: list[Any]) -> list[Any]:
        try:
            return lowering(inputs)
        except VariableShape as fault:
            named = zip(model.graph.input, inputs, strict=True)
            raise NotConstant([x for value, x in named if value.name in fault.inputs]) from fault
        except Fault as fault:
            raise NotImplementedError(f"it holds a {fault.node.op_type}, and {fault.reason}") from fault

    return call


def _reading(function: Callable[[list[Any]], list[Any]], model: onnx.ModelProto, node: onnx.NodeProto) -> Step:
    """The step that stands for a node, given the function of a model of that node alone."""
    positions = [list(node.input).index(value.name) for value in model.graph.input]

    def step(*operands: Any) -> list[Any]:
        results = iter(function([operands[position] for position in positions]))
        return [next(results) if name else None for name in node.output]

    return step


def _captured(node: onnx.NodeProto) -> set[str]:
    """The tensors of the graph around it that a node's bodies read."""
    outer: set[str] = set()
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*graph.input, *graph.initializer)}.union(*(n.output for n in graph.node))
        read = {value.name for value in graph.output}.union(*({*n.input} | _captured(n) for n in graph.node))
        outer |= read - own - {""}
    return outer


def _is_constant(x: Any) -> bool:
    return isinstance(x, LaidOut) and x.is_constant
