"""Makes a graph for one size of input out of one that works out its sizes, and loops over its steps, as it runs."""

import contextlib
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ...records.errors import InputError
from ..ir import ops
from ..ir.builder import Builder
from ..ir.dims import OpenSizeError, Shape, Symbolic, is_same_shape
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Quantization, Value
from ..tflite.running import run_alone
from ..tflite.schema import subgraphs_called
from .fused_lstm import FUSED_LSTM, unroll_lstm
from .peephole import peephole_pass
from .simplifying import LARGEST_GROWN_CONSTANT
from .stand_ins import STAND_INS
from .tensor_lists import TensorLists

LONGEST_UNROLLED = 512  # turns. A longer loop stays one, which integer kernels and NPUs cannot take
_SPELLED_OUT = {FUSED_LSTM: unroll_lstm, **STAND_INS}
_VARYING_LENGTH = ("WHERE", "UNIQUE", "RANGE")
_SMALL_CONSTANT = 64  # in bytes: counters and shapes, on which a loop computes the same again and again
_remove_dead_code = peephole_pass("remove_dead_code", ())


def specialize(graph: Graph, shapes: Sequence[Sequence[int]]) -> Graph:
    """Returns a graph that takes inputs of these shapes. Raises InputError if a size depends on the data.

    Before: x [batch, 2, 8] ─┬─ SHAPE ─ PACK ─ FILL ─┬─ WHILE (step)
                             └───────────────────────┘
    After:  x [1, 2, 8] ─ step ─ step
    """
    result = _Specializer(graph.graphs(), is_loop=False).finished(graph, shapes)
    _remove_dead_code(result)
    return result


class _Specializer:
    """Copies ops into a new graph, and computes on the way whatever does not depend on that graph's inputs."""

    def __init__(self, subgraphs: list[Graph], *, is_loop: bool) -> None:
        self._subgraphs, self._is_loop, self._builder = subgraphs, is_loop, Builder(Graph())
        self._lists = TensorLists(self._builder)
        self._constants: dict[tuple[Graph, Value], Value] = {}
        self._computed: dict[Hashable, list[Value]] = {}

    def finished(self, source: Graph, shapes: Sequence[Sequence[int] | Shape]) -> Graph:
        graph = self._builder.graph
        graph.inputs = [graph.new_value(shape, _kind(x)) for x, shape in zip(source.inputs, shapes, strict=True)]
        graph.outputs = self._inlined(source, graph.inputs)
        return graph

    def _inlined(self, source: Graph, inputs: Sequence[Value]) -> list[Value]:
        scope = dict(zip(source.inputs, inputs, strict=True))

        def copy_of(value: Value) -> Value:
            if value not in scope and (source, value) not in self._constants:
                twin = self._constants[source, value] = self._builder.value(value.dims, _kind(value))
                twin.data, twin.verbatim = value.data, value.verbatim
            return scope.get(value) or self._constants[source, value]

        for op in source.ops:
            self._builder.origin = op.origin
            try:
                scope |= zip(op.outputs, self._results(op, list(map(copy_of, op.inputs))), strict=True)
            except NotImplementedError as reason:
                raise InputError(
                    f"The {op.name} at {op.result.name} cannot be converted: {reason}. Change that part of the model, "
                    "or end the model before it with model.outputs."
                ) from reason
        return list(map(copy_of, source.outputs))

    def _results(self, op: Op, inputs: list[Value]) -> list[Value]:
        builder, called = self._builder, [self._subgraphs[position] for position in subgraphs_called(op)]
        if isinstance(op, ops.While):
            return self._unrolled(op, inputs) or self._loop(op, inputs)
        if op.name == "IF":
            return self._branch(called, *inputs)
        if called:
            return self._inlined(called[0], inputs)
        if isinstance(op, ops.Opaque) and op.code in _SPELLED_OUT:
            return [_SPELLED_OUT[op.code](builder, op, inputs)]
        if op.name in ("SHAPE", "RANK", "ZEROS_LIKE") and (x := inputs[0]).has_fixed_shape:
            zeros = np.broadcast_to(op.result.quantization.zero_point if op.result.quantization else 0, x.shape)
            data = x.shape if op.name == "SHAPE" else x.rank if op.name == "RANK" else zeros
            return [builder.constant(data, _kind(op.result))]
        copy = replace(op, inputs=inputs, outputs=[], verbatim=op.verbatim if isinstance(op, ops.Opaque) else None)
        if not any(value.quantization for value in inputs) and (rows := self._lists.result(copy)):
            return [rows]
        if (key := _small_computation(op, inputs)) in self._computed:
            return self._computed[key]
        pairs = zip(self._shapes(op, copy), op.outputs, strict=True)
        copy.outputs = [builder.value(shape, _kind(value)) for shape, value in pairs]
        if constants := self._folded(copy):
            return self._computed.setdefault(key, constants) if key else constants
        if isinstance(copy, ops.Reshape) and copy.result.has_fixed_shape:  # early files have the shape as an option
            return [builder.reshape(copy.x, copy.result)]
        return builder.add_all(copy, copy.outputs)

    def _shapes(self, op: Op, copy: Op) -> list[Shape]:
        """The shapes of the copy's results: by the op's definition, by the file's word, or by running it."""
        declared = [value.dims for value in op.outputs]
        with contextlib.suppress(NotImplementedError, OpenSizeError):
            if _are_fixed(shapes := copy.result_shapes()):
                return shapes
        if _are_fixed(declared) and all(declared):  # a file gives no axes where its converter knew none
            return declared
        varies = op.name in _VARYING_LENGTH and not all(value.is_constant for value in copy.inputs)
        if isinstance(op, ops.Opaque) and not varies and _are_fixed([value.dims for value in copy.inputs]):
            copy.outputs = [self._builder.value(value.dims, value.dtype) for value in op.outputs]
            if results := _run(copy):
                return [result.shape for result in results]
        if not self._is_loop and not _are_fixed(declared):
            raise NotImplementedError("the size of its result depends on the data, and artifacts have fixed shapes")
        return declared

    def _folded(self, op: Op) -> list[Value] | None:
        if not all(value.is_constant for value in op.inputs) or not _are_fixed([value.dims for value in op.outputs]):
            return None
        given, made = (sum(value.size for value in side) for side in (op.inputs, op.outputs))
        if made > max(given, LARGEST_GROWN_CONSTANT) or not (results := _run(op)):
            return None
        pairs = zip(results, op.outputs, strict=True)
        return [self._builder.constant(data, _kind(value)) for data, value in pairs]

    def _unrolled(self, op: ops.While, state: list[Value]) -> list[Value] | None:
        """The loop's results, if it ends after a number of turns that is known and small enough."""
        for _ in range(LONGEST_UNROLLED + 1):
            if not (goes_on := self._inlined(op.condition, state)[0]).is_constant:
                break
            if not goes_on.constant.item():
                return state
            state = self._inlined(op.body, state)
        return None  # the turns so far are dead code

    def _loop(self, op: ops.While, state: list[Value]) -> list[Value]:
        if any(value.dtype == "variant" for value in state):
            raise NotImplementedError(
                f"it is a loop of unknown length, or of over {LONGEST_UNROLLED} iterations, so the model has to be "
                "saved with a fixed batch size"
            )
        shapes = [value.dims for value in state]
        condition, body = (_Specializer(self._subgraphs, is_loop=True).finished(each, shapes) for each in op.bodies)
        pairs = zip(state, body.outputs, strict=True)
        if any(after.has_fixed_shape and not is_same_shape(before.dims, after.dims) for before, after in pairs):
            raise NotImplementedError("its results grow with each iteration")
        self._builder.origin = op.origin
        return self._builder.add_all(ops.While(state, condition=condition, body=body))

    def _branch(self, branches: list[Graph], condition: Value, *inputs: Value) -> list[Value]:
        """The results of the branch that is taken. If that depends on the data, both are computed."""
        if condition.is_constant:
            return self._inlined(branches[not condition.constant.item()], inputs)
        pairs = list(zip(*(self._inlined(each, inputs) for each in branches), strict=True))
        if not all(is_same_shape(one.dims, other.dims) for one, other in pairs):
            raise NotImplementedError("its branches give results of different shapes")
        holds = self._builder.reshape(condition, [])
        return [self._builder.add(ops.SelectV2([holds, *pair])) for pair in pairs]


def _run(op: Op) -> list[np.ndarray] | None:
    """The op's results, or None if LiteRT has no kernel for it."""
    try:
        return run_alone(op)
    except (RuntimeError, TypeError, ValueError):
        return None


def _kind(value: Value) -> Quantization | str:
    return value.quantization or value.dtype


def _are_fixed(shapes: Sequence[Shape]) -> bool:
    return not any(isinstance(dim, Symbolic) for shape in shapes for dim in shape)


def _small_computation(op: Op, inputs: list[Value]) -> Hashable:
    """What two ops on small constants share if their results are equal. None for any other op."""
    if isinstance(op, ops.Opaque) or not all(v.is_constant and v.constant.nbytes <= _SMALL_CONSTANT for v in inputs):
        return None
    operands = ((value.dtype, value.quantization, value.dims, value.constant.tobytes()) for value in inputs)
    attributes = (getattr(op, name) for name in op.attribute_names())
    return op.name, op.result.dtype, op.result.quantization, *operands, *attributes
