"""Applies rules that look at an op and its neighbours, in time that grows linearly with the graph."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ...records.devices import Change
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.open_sizes import reopen_sizes, set_sizes_aside
from ..ir.values import Value
from .base import Kind, Pass, whole_file
from .checking import compound

Wanted = TypeVar("Wanted", bound=Op)
Replacement = Value | list[Value] | None
_MOST_SWEEPS = 6  # one sweep follows a chain forwards to its end, but backwards by only one op


@dataclass(frozen=True)
class Rule(Generic[Kind]):
    """A function that returns what can stand for the results of an op of some kinds, or None to leave it alone.

    The function may build ops for that. It is offered no opaque op, no loop, and no op with quantized values.
    """

    function: Callable[["Editor", Kind], Replacement]
    kinds: tuple[type[Kind], ...]
    exact: bool

    def __call__(self, editor: "Editor", op: Op) -> Change | None:
        if isinstance(op, self.kinds) and _is_plain(op) and editor.substitute(op, self.function(editor, op)):
            return {"rewrite": self.function.__name__, **op.place, "exact": self.exact}
        return None


def rule(*kinds: type[Kind], exact: bool = True) -> Callable[[Callable[["Editor", Kind], Replacement]], Rule]:
    """Makes a rule of a function."""
    return lambda function: Rule(function, kinds, exact)


def peephole_pass(name: str, rules: Sequence[Rule]) -> Pass[Graph]:
    """A pass that applies the rules, to loop bodies too. It also drops dead code, and merges equal ops and constants.

    Before: x ─┬─ EXP ─┬─ ADD      After: x ─ EXP ═ ADD
               ├─ EXP ─┘
               └─ LOG (unread)
    """

    @np.errstate(all="ignore")  # a rule checks that what it computes is finite
    def edit(graph: Graph, left_out: Sequence[str]) -> list[Change]:
        chosen = [each for each in rules if each.function.__name__ not in left_out]
        if is_set_aside := bool(graph.open_shapes):  # rules have to see which sizes are open
            reopen_sizes(graph)
        changes = [change for each in graph.graphs() for change in Editor(each).apply(chosen)]
        if is_set_aside:
            set_sizes_aside(graph)
        return changes

    return compound(name, [each.function.__name__ for each in rules], edit)


def _is_plain(op: Op) -> bool:
    if isinstance(op, ops.Opaque | ops.While):
        return False
    return not (op.x.quantization or op.result.quantization or (isinstance(op, ops.Layer) and op.weights.quantization))


class Editor(Builder):
    """A builder that keeps track of which ops write and read each value."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, ops=[])
        self._writers, self._exit = graph.producers(), Op(list(graph.outputs))  # the caller is a reader too
        self._uses = defaultdict[Value, dict[tuple[Op, int], None]](dict)
        self._demand = Counter[Op | None]()  # how many uses each op's results have
        self._constants: dict[Hashable, Value] = {}
        self._outputs = set(graph.outputs)
        self.first_gains: dict[Value, bytes] = {}  # what rules first multiplied each shared constant by

    def writer(self, value: Value, kind: type[Wanted]) -> Wanted | None:
        """The op that computes the value, if it is of this kind and rules may look into it."""
        op = self._writers.get(value)
        return op if isinstance(op, kind) and _is_plain(op) else None

    def private_writer(self, value: Value, kind: type[Wanted]) -> Wanted | None:
        """The same, but only if the value has one use, so that the op can be changed."""
        return None if self.is_shared(value) else self.writer(value, kind)

    def is_shared(self, value: Value) -> bool:
        """Whether the value has several uses. Being an output is one."""
        return len(self._uses[value]) > 1

    def readers(self, value: Value) -> list[Op]:
        """The op of each use. An op of no kind stands for the graph's caller."""
        return [op for op, _ in self._uses[value]]

    def rebuild(self, op: Op, like: Value) -> Value:
        """Appends an edited copy of an op under its own origin, with a new result of another's shape and type."""
        self.origin = op.origin
        return self.add(op, self.value(like.dims, like.dtype))

    def rewire(self, op: Op, inputs: Sequence[Value]) -> None:
        """Gives other inputs to an op that comes after the current one."""
        for position, value in enumerate(inputs):
            self._read(op, position, value)

    def substitute(self, op: Op, replacement: Replacement) -> bool:
        """Makes every reader of the op's results read the replacement. An output stays a computed value of its own."""
        if replacement is None:
            return False
        pairs = list(zip(op.outputs, replacement if isinstance(replacement, list) else [replacement], strict=True))
        self._writers |= {value: built for built in self.ops for value in built.outputs}
        if any(old in self._outputs and (new in self._outputs or new not in self._writers) for old, new in pairs):
            return False
        for built in self.ops:
            self.rewire(built, built.inputs)
        for old, new in pairs:
            if old in self._outputs:
                self._outputs.add(new)
                new.name = old.name
            for reader, position in list(self._uses[old]):
                self._read(reader, position, new)
        return True

    def apply(self, rules: Sequence[Rule]) -> list[Change]:
        """Offers each op to the rules, and what they build as well, until none applies."""
        count = len(self.graph.values())
        for op in reversed([*self.graph.ops, self._exit]):
            if self._is_live(op):
                self.rewire(op, op.inputs)
        changes: list[Change] = []
        for _ in range(_MOST_SWEEPS):
            changes += (found := self._sweep(rules))
            if not found:
                break
        self.graph.outputs = self._exit.inputs
        return changes or [whole_file("remove_redundant_values")] * (len(self.graph.values()) < count)

    def _sweep(self, rules: Sequence[Rule]) -> list[Change]:
        pending, kept, seen, changes = self.graph.ops[::-1], list[Op](), dict[Hashable, Op](), list[Change]()
        while pending:
            if not self._is_live(op := pending.pop()):
                continue
            self.ops, self.origin = [], op.origin
            twin = seen.get(key := _computation(op))
            if twin and self._is_live(twin) and self.substitute(op, twin.outputs):
                continue
            if change := next(filter(None, (each(self, op) for each in rules)), None):
                changes.append(change)
                pending += reversed(self.ops)
            else:
                seen[key] = op
                kept.append(op)
        self.graph.ops[:] = filter(self._is_live, kept)
        return changes

    def _is_live(self, op: Op) -> bool:
        return self._demand[op] > 0 or not op.outputs

    def _read(self, op: Op, position: int, value: Value) -> None:
        """Makes the value one of the op's inputs. Ops that only the former input needed give up their own inputs."""
        if value.is_constant and not value.verbatim and op is not self._exit:
            value = self._first_equal(value)
        former, op.inputs[position : position + 1] = op.inputs[position : position + 1], [value]
        if (op, position) in self._uses[value]:
            return
        self._uses[value][op, position] = None
        self._demand[self._writers.get(value)] += 1
        released = [(op, position, each) for each in former if each != value and (op, position) in self._uses[each]]
        for reader, index, each in released:  # grows as it goes
            del self._uses[each][reader, index]
            self._demand[writer := self._writers.get(each)] -= 1
            if writer and not self._is_live(writer):
                released += [(writer, *use) for use in enumerate(writer.inputs)]

    def _first_equal(self, constant: Value) -> Value:
        if constant not in self._constants:
            data = np.array(str(constant.integers)) if constant.holds_open_sizes else constant.constant
            digest = hashlib.sha256(np.ascontiguousarray(data).data).digest()
            key = constant.dtype, tuple(constant.shape), constant.quantization, digest
            self._constants[constant] = self._constants.setdefault(key, constant)
        return self._constants[constant]


def _computation(op: Op) -> Hashable:
    """What two ops share if their results are equal. An opaque op may be random, or have a state."""
    if isinstance(op, ops.Opaque | ops.While):
        return op
    attributes = (repr(getattr(op, name)) for name in op.attribute_names())
    return type(op), *op.inputs, *attributes, *((value.dtype, value.quantization) for value in op.outputs)
