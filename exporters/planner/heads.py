"""Which form of head a model is exported with."""

from dataclasses import dataclass, field

from ..records.contract import HeadForm
from ..records.quantization import Cutting


@dataclass(frozen=True)
class Head:
    form: HeadForm
    reason: str = field(default="", compare=False)
    required: bool = False  # otherwise a model without such a patch keeps its own head
    per_stride: bool = False
    avoid_classes: tuple[int, ...] = ()
    cutting: Cutting = field(default=Cutting.never, compare=False)  # of an INT8 file whose head was not patched
