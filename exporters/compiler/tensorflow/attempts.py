"""What came of trying one method on a graph, and which of several to keep."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...records.errors import StageError
from ..onnx.faults import Fault

if TYPE_CHECKING:
    from .methods import Converted, Method


@dataclass
class Attempt:
    name: str
    method: "Method"
    converted: "Converted | None" = None
    error: float = math.inf
    problem: StageError | None = None  # None if it is right

    @property
    def node_name(self) -> str | None:
        return self.problem.node.name if isinstance(self.problem, Fault) else None


def closest(attempts: list[Attempt]) -> Attempt:
    """The one that is right, or else the least wrong. If none gave a result, the first that names a node."""
    return min(attempts, key=lambda a: (bool(a.problem), not a.converted, a.error, not isinstance(a.problem, Fault)))
