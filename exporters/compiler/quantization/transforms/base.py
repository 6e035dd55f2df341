"""What the search knows of a transform."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum, auto

from ....records.quantization import Quant, Step
from ..search.paired_test import LEAST_GAIN
from ..search.state import State


class Phase(IntEnum):
    """When a transform comes. A later phase's work would be lost by an earlier one's."""

    float_model = auto()
    ranges = auto()
    integers = auto()


@dataclass(frozen=True)
class Transform:
    """A method that may lower a model's error. The search prices what it adds in latency and bytes from its result."""

    name: str
    phase: Phase
    wish: Callable[[Quant], bool | None]  # the recipe's: yes, no, or None to let the test decide
    propose: Callable[[State], Iterable[Step]]  # alternatives, the most promising first
    apply: Callable[[State, Step], State]
    runs: float = 0  # the work of applying it, in runs of the float model
    usually_helps: bool = False  # so that it stays unless it is shown to harm
    least_gain: Callable[[Quant], float] = lambda _: LEAST_GAIN  # of the error, for any other to be kept
    completed_by: str | None = None  # a later transform, after which alone the gain of this one may show
    makes_statistics_stale: bool = False
    setting: object = None  # the type of a step's setting, as msgspec checks it in a plan. With None it has none
    takes_tensors: bool = True
