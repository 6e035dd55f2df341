"""What every op has, and what its definition can say about it. The definitions are in `ops`."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import Enum, IntEnum, auto
from functools import cache
from typing import TYPE_CHECKING, ClassVar, dataclass_transform

from ...records.devices import Place
from .dims import Shape, Symbolic
from .values import DType, Range, Value

if TYPE_CHECKING:
    from .graph import Graph

# The entries of an op's constants that follow open sizes. Each has its operand's position, its own, and its formula.
OpenEntries = tuple[tuple[int, int, Symbolic], ...]
DEFINITIONS: dict[str, type["Op"]] = {}  # by TFLite's name for the op
_COST_OF_AN_ELEMENT = 24  # in multiply-adds, as CPUs have it
_USUAL_TYPES = {DType.float32, DType.int32, DType.int64, DType.uint8, DType.int8, DType.bool}


class Activation(IntEnum):
    """A function that an op applies to its own result. The numbers are TFLite's, and `none` is false."""

    none = 0
    relu = 1
    relu_n1_to_1 = 2
    relu6 = 3
    tanh = 4
    sign_bit = 5


class Tie(Enum):
    """How the scale of an integer op's results depends on those of its operands."""

    free = auto()
    picks = auto()  # one scale, and each result is one of the operand's values
    blends = auto()  # one scale, and a result may lie between them
    joins = auto()  # one scale for several operands


class Channels(Enum):
    """What becomes of a positive factor on one channel of an op's input. Equalization follows such factors."""

    disturbs = auto()  # the result changes in some other way, or the op has rules of its own
    keeps = auto()  # each element of the result has its own input's factor
    pools = auto()  # places are combined, and each channel keeps its factor
    reduces = auto()  # the same, unless the channels are among the reduced axes
    moves = auto()  # elements are rearranged, each with its factor
    weighs = auto()  # the weights can undo it, and can put new factors on the result


@dataclass(frozen=True)
class Origin:
    """The part of the source model that an op computes."""

    module: str = ""  # a PyTorch module's path, or the ONNX node's name in a model without modules
    op: str = ""  # the ONNX node's type
    node: str = field(default="", compare=False)  # its name, which files do not keep

    def __str__(self) -> str:
        return f"{self.module}/{self.op}"


class Operand:
    """Names one of an op's inputs."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, op: "Op", _: type) -> Value:
        return op.inputs[self.position]

    def __set__(self, op: "Op", value: Value) -> None:
        op.inputs[self.position] = value


class OptionalOperand:
    """Names an op's last input, which may be absent."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, op: "Op", _: type) -> Value | None:
        return op.inputs[self.position] if self.position < len(op.inputs) else None

    def __set__(self, op: "Op", value: Value | None) -> None:
        op.inputs[self.position :] = [value] if value else []


@dataclass_transform(eq_default=False, kw_only_default=True)
@dataclass(eq=False)
class Op:
    """A node of the graph. A subclass defines a kind of op, and its fields are the op's attributes.

    A subclass states TFLite's `name` for it, and its version for each type of `x`, as in `int8=2`. A type that is not
    listed has version 1. An op lists int8 and int16 only if LiteRT computes quantized values in them.
    """

    inputs: list[Value]  # in TFLite's order
    _: KW_ONLY
    outputs: list[Value] = field(default_factory=list)
    origin: Origin = Origin()
    open_entries: OpenEntries = ()  # while the graph's open sizes are set aside
    declared_version: int | None = None  # in the file that it was read from
    verbatim: object = field(default=None, repr=False)  # that file's record of it, for the TFLite writer alone

    builtin: ClassVar[str]
    versions: ClassVar[Mapping[str, int]] = {}
    tie: ClassVar[Tie] = Tie.free
    channels: ClassVar[Channels] = Channels.disturbs
    result_range: ClassVar[Range | None] = None  # the int8 kernel writes only with this range's scale
    activation = Activation.none  # ops that can fuse one make this a field
    x = Operand(0)  # the data that it works on

    def __init_subclass__(cls, name: str = "", **versions: int) -> None:
        cls.versions = {**cls.versions, **versions}
        if cls.__annotations__:
            dataclass(eq=False, kw_only=True)(cls)
        if name:
            cls.builtin, DEFINITIONS[name] = name, cls

    @classmethod
    @cache
    def attribute_names(cls) -> tuple[str, ...]:
        """The fields that its definition adds to those of every op."""
        return tuple(each.name for each in fields(cls)[len(fields(Op)) :])

    @property
    def name(self) -> str:
        """TFLite's name for its kind, such as CONV_2D."""
        return self.builtin

    @property
    def result(self) -> Value:
        """Its first output, which also identifies the op in every copy of its graph."""
        return self.outputs[0]

    @property
    def bodies(self) -> list["Graph"]:
        """The subgraphs that it calls."""
        return []

    @property
    def place(self) -> Place:
        """Where it is, for a message or a report."""
        tensor = self.result.name if self.outputs else ""
        return {"op": self.name, "tensor": tensor, "module": self.origin.module or None}

    def result_shapes(self) -> list[Shape]:
        """The shape of each result. Raises NotImplementedError if one depends on the data."""
        return [self.result_shape()]

    def result_shape(self) -> Shape:
        """The shape of its only result."""
        return self.x.dims

    def result_types(self) -> list[DType]:
        """The type of each result. A single one stands for all."""
        return [self.x.dtype]

    def multiply_adds(self) -> int:
        """The products that it adds up, as layers and matrix products do."""
        return 0

    def work(self) -> int:
        """Roughly what it takes to run, in multiply-adds."""
        return self.multiply_adds() + _COST_OF_AN_ELEMENT * math.prod(self.result.shape)

    def version(self) -> int:
        """The lowest TFLite version that has its types and attributes. With an unusual type, it is as it was read."""
        needed = max(self.versions.get(self.x.dtype, 1), self.feature_version())
        is_listed = self.x.dtype in self.versions or self.x.dtype not in ("int8", "int16")
        is_usual = all(v.dtype in _USUAL_TYPES or (v.dtype == "int16" and v.quantization) for v in self.inputs)
        return needed if is_listed and is_usual else max(needed, self.declared_version or 1)

    def feature_version(self) -> int:
        """The version that its attributes and shapes need, whatever its type."""
        return 1
