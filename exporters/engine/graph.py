"""The graph that the uses of stages form."""

import json
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from ..records.files import digest_value
from .stage import Stage, is_among, required

# The output of this name stands for everything that its node read, what it turned out to depend on included.
KEY = "(key)"
_Result = TypeVar("_Result")


class Output(Struct, frozen=True):
    """One file or folder that a node writes."""

    node: "Node"
    name: str


@dataclass(eq=False)
class Node:
    """A stage with its inputs and parameters."""

    name: str
    stage: Stage
    inputs: dict[str, "Path | Output"]
    after: list["Node"] = field(default_factory=list)  # must succeed first, but does not shape the result
    afresh: bool = False  # it runs whatever the store holds

    def __truediv__(self, name: str) -> Output:
        if not is_among(name, (*self.stage.writes, KEY, ".")):
            raise TypeError(f"{self.stage.function} does not declare that it writes {name}")
        return Output(self, name)

    @cached_property
    def parents(self) -> list["Node"]:
        return list(dict.fromkeys(source.node for source in self.inputs.values() if isinstance(source, Output)))

    @property
    def keyed_parents(self) -> list["Node"]:
        """Those whose work it repeats, as a stage does that loads the model again."""
        return [source.node for source in self.inputs.values() if isinstance(source, Output) and source.name == KEY]

    @property
    def files(self) -> dict[str, Path]:
        return {name: source for name, source in self.inputs.items() if isinstance(source, Path)}

    @cached_property
    def real_files(self) -> frozenset[Path]:
        """With their links followed."""
        return frozenset(Path(os.path.realpath(path)) for path in self.files.values())


class Graph:
    """Nodes in an order that they can run in. Asking twice for the same work gives the same node."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._known: dict[Hashable, Any] = {}

    def once(self, question: Hashable, answer: Callable[[], _Result]) -> _Result:
        """What planning finds out, such as a data set's files, holds for all the plans that share the graph."""
        if question not in self._known:
            self._known[question] = answer()
        return self._known[question]

    def add(self, name: str, stage: Stage, inputs: Mapping[str, Path | Output], after: Iterable[Node] = ()) -> Node:
        if odd := [key for key in inputs if not is_among(key, stage.reads)] or required(stage.reads) - inputs.keys():
            raise TypeError(f"{stage.function} declares that it reads {stage.reads}, which does not fit {odd}")
        wiring = {key: str(s) if isinstance(s, Path) else (id(s.node), s.name) for key, s in inputs.items()}
        identity = digest_value([stage.function, stage.tools, wiring, node_order(inputs, stage.params)])
        after = list(after)
        node = self._nodes.setdefault(identity, Node(name, stage, dict(inputs), after))
        # Work that two recipes share must not wait for, or fail with, what only one of them needs.
        node.after = [other for other in node.after if other in after]
        return node


def node_order(inputs: Mapping[str, Any], params: Mapping[str, Any]) -> str:
    """A stage sees its inputs and settings in order, which a digest of sorted JSON would not cover."""
    return digest_value([list(inputs), json.dumps(params)])


def lineage(nodes: Iterable[Node], *, with_after: bool = True) -> list[Node]:
    """The nodes and all that they need, each after what it needs."""
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in ordered:
            for earlier in (*node.parents, *(node.after if with_after else ())):
                visit(earlier)
            ordered[node] = None

    for node in nodes:
        visit(node)
    return list(ordered)
