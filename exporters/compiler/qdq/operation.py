"""One TFLite op, as the function that translates it gets it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .network import Network
from .views import View


@dataclass(frozen=True)
class Op:
    net: Network
    options: Any  # LiteRT's
    shapes: list[list[int]]  # of its results
    dtypes: list[str]
    call: Callable[[int, Network, Sequence[View]], list[View]]  # translates the subgraph of that number

    @property
    def shape(self) -> list[int]:
        return self.shapes[0]

    def result(self, name: str, order: Sequence[int] | None = None, index: int = 0) -> View:
        """Before its fused activation, and before it is quantized. The order is TFLite's own unless one is given."""
        return View.of(self.net, name, self.shapes[index], order, self.dtypes[index])


# Takes the op, and then a view of each operand. Its results are reshaped to TFLite's shapes once they are quantized.
Translator = Callable[..., View | list[View]]
