"""Converts a graph node by node. An op that is not written out here goes to onnx2tf alone, and is checked by value."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from ...onnx.cutting import node_alone
from ...onnx.evaluating import TOLERANCE, evaluate, relative_error
from ...onnx.faults import Fault
from ..keras_conversion import to_keras
from ..settling import Function, settle
from . import arithmetic, layers, movement, windows
from .tensors import LaidOut

_OPS = arithmetic.OPS | layers.OPS | movement.OPS | windows.OPS
_SHAPE_DEPENDS_ON_DATA = {"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Scan", "Unique"}
_Step = Callable[..., Any]


class Lowering:
    """The first call must be eager: it chooses how each node is converted. Later ones may be traced."""

    def __init__(self, model: onnx.ModelProto, may_delegate: bool = True) -> None:
        self._model = model
        self._candidates = [self._folded, _written_out, *[self._delegated] * may_delegate]
        self._constants = {t.name: LaidOut.of(onnx.numpy_helper.to_array(t)) for t in model.graph.initializer}
        self._steps: dict[int, _Step] = {}

    def __call__(self, inputs: list[LaidOut]) -> list[LaidOut]:
        names = [value.name for value in self._model.graph.output]
        found = self.compute(inputs, set(names))
        return [found[name] for name in names]

    def compute(self, inputs: list[LaidOut], wanted: set[str]) -> dict[str, LaidOut]:
        graph = self._model.graph
        known = self._constants | {value.name: x for value, x in zip(graph.input, inputs, strict=True)}
        last_reader = {name: index for index, node in enumerate(graph.node) for name in node.input}
        for index, node in enumerate(graph.node):
            operands = [known[name] if name else None for name in node.input]
            with tf.name_scope(f"node{index}_0"):  # as onnx2tf's layers are named
                results = self._steps[index](*operands) if index in self._steps else self._choose(index, operands)
            known.update(zip(node.output, results if isinstance(results, list) else [results], strict=False))
            for name in {name for name in node.input if name and last_reader[name] == index} - wanted:
                del known[name]
        return {name: known[name] for name in wanted if name in known}

    def _choose(self, index: int, operands: list[LaidOut | None]) -> Any:
        node = self._model.graph.node[index]
        try:
            for candidate in self._candidates:
                try:
                    step = candidate(node, operands)
                    results = step(*operands)
                except NotImplementedError:
                    if candidate == self._candidates[-1]:
                        raise
                else:
                    self._steps[index] = step
                    return results
        except Exception as error:
            raise Fault(node, error.reason if isinstance(error, Fault) else str(error)) from error

    def _alone(self, node: onnx.NodeProto, operands: list[LaidOut | None]) -> tuple[onnx.ModelProto, list[np.ndarray]]:
        named = {name: operand for name, operand in zip(node.input, operands, strict=True) if operand}
        variables = {name: operand.numpy() for name, operand in named.items() if not operand.is_constant}
        constants = {name: operand.numpy() for name, operand in named.items() if operand.is_constant}
        return node_alone(self._model, node, variables, constants), list(variables.values())

    def _folded(self, node: onnx.NodeProto, operands: list[LaidOut | None]) -> _Step:
        has_body = any(attribute.HasField("g") for attribute in node.attribute)
        if has_body or node.op_type.startswith("Random") or not all(x.is_constant for x in operands if x):
            raise NotImplementedError
        results = [LaidOut.of(array) for array in evaluate(*self._alone(node, operands)).values()]
        return lambda *_: results

    def _delegated(self, node: onnx.NodeProto, operands: list[LaidOut | None]) -> _Step:
        if node.op_type in _SHAPE_DEPENDS_ON_DATA:
            raise NotImplementedError("what it gives has no fixed shape")
        alone, example = self._alone(node, operands)
        positions = [list(node.input).index(value.name) for value in alone.graph.input]
        expected = evaluate(alone, example)
        for value, array in zip(alone.graph.output, expected.values(), strict=True):
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, kind, array.shape))
        problem: Exception | None = None
        for keep_order in (False, True):
            try:
                converted = to_keras(alone, strict=False, keep_order=keep_order).model
                function, results = settle(converted, example, list(expected.values()), keep_order=keep_order)
                if (error := max(map(relative_error, expected.values(), results))) <= TOLERANCE:
                    return _selecting(function, positions)
                raise Fault(node, f"onnx2tf's result is off by {error:.3g} of its range")
            except Exception as failure:
                problem = problem or failure
        assert problem
        raise problem


def _selecting(function: Function, positions: list[int]) -> _Step:
    return lambda *operands: function([operands[position] for position in positions])


def _written_out(node: onnx.NodeProto, operands: list[LaidOut | None]) -> _Step:
    if node.op_type not in _OPS or (node.op_type == "MaxPool" and len(node.output) > 1):
        raise NotImplementedError
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    attributes |= {"num_outputs": len(node.output)} if node.op_type == "Split" else {}
    function = _OPS[node.op_type]
    try:
        inspect.signature(function).bind(*operands, **attributes)
    except TypeError as error:  # a form of the op that is not written out
        raise NotImplementedError from error
    return lambda *given: function(*given, **attributes)
