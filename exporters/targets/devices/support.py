"""The form of a runtime's table: the ops that it takes, their limits, and the passes that make a graph fit it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...compiler.passes.base import Pass, run
from ...records.devices import Change
from .analysis import Finding

Kind = TypeVar("Kind", bound=Op)


@dataclass(frozen=True)
class Support:
    """What a runtime does with one kind of op."""

    runs: bool = False
    last_version: int | None = None  # the highest that it loads, if it has a limit
    remedy: str | None = None  # for an op or a version that it lacks, if the runtime's usual one does not fit
    limits: Callable[[Op], list[Finding]] = lambda _: []


Row = dict[str, Support]


def takes(
    *kinds: type[Kind] | str,
    version: int | None = None,
    limits: Sequence[Callable[[Kind], Iterator[Finding]]] = (),
    remedy: str | None = None,
) -> Row:
    """A row for ops that the runtime runs, up to `version`. Each of `limits` yields what is wrong with one such op.

    An op that has no class in the graph's table goes by its name.
    """
    classes = tuple(kind for kind in kinds if not isinstance(kind, str))

    def findings(op: Op) -> list[Finding]:
        return [finding for limit in limits for finding in limit(op)] if isinstance(op, classes) else []

    return _row(kinds, Support(True, version, remedy, findings))


def lacks(*kinds: type[Op] | str, version: int | None = None, remedy: str | None = None) -> Row:
    """A row for ops that the runtime does not run. They need one only to state a version or a remedy."""
    return _row(kinds, Support(False, version, remedy))


def _row(kinds: Sequence[type[Op] | str], support: Support) -> Row:
    return {kind if isinstance(kind, str) else kind.builtin: support for kind in kinds}


class Runtime:
    """A runtime's table, with the passes, in order, that rewrite what it lacks."""

    def __init__(self, *rows: Row, passes: Sequence[Pass[Graph]]) -> None:
        self.table, self.passes = {name: support for row in rows for name, support in row.items()}, passes
        assert len(self.table) == sum(map(len, rows)), "an op has two rows"

    def __getitem__(self, name: str) -> Support:
        """The entry of the op with this name. An op without a row does not run."""
        return self.table.get(name, Support())

    def prepare(self, graph: Graph) -> list[Change]:
        """Runs the passes on the graph, and returns a record of each change."""
        return run(self.passes, graph)
