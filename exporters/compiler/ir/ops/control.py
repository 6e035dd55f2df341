"""Ops that call subgraphs, and ops that edgebake carries along without knowing them."""

from dataclasses import field
from typing import TYPE_CHECKING

from ..dims import Shape
from ..op import Op
from ..values import DType, Value

if TYPE_CHECKING:
    from ..graph import Graph


class While(Op, name="WHILE"):
    """Replaces its operands by the body's results for as long as the condition holds. Both take all of them."""

    condition: "Graph"
    body: "Graph"

    @property
    def bodies(self) -> list["Graph"]:
        return [self.condition, self.body]

    def result_shapes(self) -> list[Shape]:
        return [value.dims for value in self.inputs]

    def result_types(self) -> list[DType]:
        return [value.dtype for value in self.inputs]


class Opaque(Op):
    """A custom op, a Flex op, or a builtin without a definition here. Passes leave it alone."""

    code: str  # the builtin's name, or the custom op's own
    is_custom: bool = False
    custom_options: bytes = field(default=b"", repr=False)
    absent: tuple[int, ...] = ()  # the positions of optional operands that it lacks, which `inputs` skips
    intermediates: list[Value] = field(default_factory=list)  # they carry the scales inside a fused op, as of an LSTM

    @property
    def name(self) -> str:
        return self.code

    def result_shapes(self) -> list[Shape]:
        raise NotImplementedError(f"edgebake has no definition of {self.code}")

    def version(self) -> int:
        return self.declared_version or 1
