"""The one interface of every pass, and the two ways to write a pass on the graph."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from ...records.devices import Change
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Op
from .other_sizes import OtherSizes

Model = TypeVar("Model")
Kind = TypeVar("Kind", bound=Op)
Property = Callable[[Model], bool]  # named after what holds, as in `has_fixed_sizes`


@dataclass(frozen=True)
class Pass(Generic[Model]):
    """Edits a model in place. Calling it returns what it changed, which is nothing if it found nothing to do."""

    name: str
    edit: Callable[[Model], list[Change]]
    requires: Sequence[Property[Model]] = ()
    ensures: Sequence[Property[Model]] = ()

    def __call__(self, model: Model) -> list[Change]:
        self._check("requires", self.requires, model)
        changes = self.edit(model)
        self._check("ensures", self.ensures, model)
        return changes

    def _check(self, promise: str, properties: Sequence[Property[Model]], model: Model) -> None:
        if broken := [holds.__name__ for holds in properties if not holds(model)]:
            raise AssertionError(f"The pass {self.name} {promise} {' and '.join(broken)}, which does not hold.")


def run(passes: Iterable[Pass[Model]], model: Model) -> list[Change]:
    """Runs the passes in order, and returns all their changes."""
    return [change for each in passes for change in each(model)]


def whole_file(name: str, exact: bool = True) -> Change:
    """The record of a change that belongs to no one op."""
    return {"rewrite": name, "op": None, "tensor": None, "module": None, "exact": exact}


def graph_pass(
    *, exact: bool = True, requires: Sequence[Property[Graph]] = (), ensures: Sequence[Property[Graph]] = ()
) -> Callable[[Callable[[Graph], bool]], Pass[Graph]]:
    """Makes a pass of a function that edits a graph and says whether it did. `exact` says that results stay equal."""

    def decorate(function: Callable[[Graph], bool]) -> Pass[Graph]:
        name = function.__name__
        return Pass(name, lambda graph: [whole_file(name, exact)] if function(graph) else [], requires, ensures)

    return decorate


@dataclass(frozen=True)
class _Replacing(Generic[Kind]):
    """Offers each op of some kinds to a function, and puts what that builds in the op's place."""

    function: Callable[[Builder, Kind], None]
    kinds: tuple[type[Kind], ...]
    exact: bool
    conditions: tuple[Callable[[Kind], bool], ...] = ()

    def __call__(self, graph: Graph) -> list[Change]:
        ops, changes = list[Op](), list[Change]()
        function = OtherSizes(graph, self.function).build if graph.open_shapes else self.function
        for op in graph.ops:
            built: list[Op] = []
            if isinstance(op, self.kinds) and all(holds(op) for holds in self.conditions):
                function(Builder(graph, op.origin, built), op)
            if built:
                changes.append({"rewrite": self.function.__name__, **op.place, "exact": self.exact})
            ops += built or [op]
        graph.ops[:] = ops
        return changes


@dataclass(frozen=True)
class Rewrite(Pass[Graph], Generic[Kind]):
    """A pass that replaces one op at a time with a few others."""

    edit: _Replacing[Kind]

    def where(self, condition: Callable[[Kind], bool]) -> "Rewrite[Kind]":
        """The same pass, for only those ops that meet the condition."""
        return replace(self, edit=replace(self.edit, conditions=(*self.edit.conditions, condition)))

    def only(self, *kinds: type[Op]) -> "Rewrite[Kind]":
        """The same pass, for only these of its kinds of op."""
        return self.where(lambda op: isinstance(op, kinds))


def rewrite(
    *kinds: type[Kind],
    exact: bool = True,
    requires: Sequence[Property[Graph]] = (),
    ensures: Sequence[Property[Graph]] = (),
) -> Callable[[Callable[[Builder, Kind], None]], Rewrite[Kind]]:
    """Makes a pass of a function that builds the replacement of one op, or builds nothing to leave it alone.

    The replacement ends in the op's own results, so names, scales and readers are kept. Where sizes are open, the
    function still sees numbers, and what it builds is dropped unless it holds at other sizes too.
    """
    return lambda function: Rewrite(function.__name__, _Replacing(function, kinds, exact), requires, ensures)
