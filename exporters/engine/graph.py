"""Stages, and the graph that their uses form."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgebake.files import digest_value

# Importing TensorFlow and torchvision into one process crashes it, so each has workers of its own.
WorkerKind = Literal["plain", "torch", "tensorflow", "quantizer"]  # the last has a part of TensorFlow loaded
# The output of this name stands for everything that its node read, the files that it discovered included.
KEY = "(key)"


@dataclass(frozen=True)
class Stage:
    function: str  # "module:name", taking a Job. A string, so that planning imports no framework.
    worker: WorkerKind = "plain"
    tools: tuple[str, ...] = ()  # distributions whose versions shape the result
    alone: bool = False  # a timing: no other stage on this store runs meanwhile
    at_caller: bool = False  # it needs this very machine, and never goes to a cluster
    cpus: int = 1
    memory_gb: float | None = None  # by default, what its kind of worker usually needs

    @property
    def memory_bytes(self) -> int:
        return int((self.memory_gb or {"plain": 1, "torch": 2, "tensorflow": 3, "quantizer": 2}[self.worker]) * 10**9)


@dataclass(frozen=True)
class Output:
    """One file or folder that a node writes."""

    node: "Node"
    name: str


@dataclass(eq=False)
class Node:
    """A stage with its inputs and parameters."""

    name: str
    stage: Stage
    inputs: dict[str, "Path | Output"]
    params: dict[str, Any]
    after: list["Node"] = field(default_factory=list)  # must succeed first, but does not shape the result
    wanted: set[str] = field(default_factory=set)  # outputs that others refer to; without them the stage has failed

    def __truediv__(self, name: str) -> Output:
        self.wanted |= {name} - {KEY}
        return Output(self, name)

    @property
    def parents(self) -> list["Node"]:
        return list(dict.fromkeys(source.node for source in self.inputs.values() if isinstance(source, Output)))


class Graph:
    """Nodes in an order that they can run in. Asking twice for the same work gives the same node."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}

    def add(
        self,
        name: str,
        stage: Stage,
        inputs: Mapping[str, Path | Output],
        params: Mapping[str, Any] | None = None,
        after: Iterable[Node] = (),
    ) -> Node:
        wiring = {key: str(s) if isinstance(s, Path) else (id(s.node), s.name) for key, s in inputs.items()}
        identity = digest_value([stage.function, stage.tools, wiring, params, node_order(inputs, params or {})])
        after = list(after)
        node = self._nodes.setdefault(identity, Node(name, stage, dict(inputs), dict(params or {}), after))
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
