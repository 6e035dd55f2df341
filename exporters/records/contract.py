"""The I/O contract that travels with every artifact: all that a program needs to feed it and read its outputs."""

import json
import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from .files import plain, read_record, write_json

Task = StrEnum("Task", "classify detect pose segment obb semantic signal regress embed")
Role = StrEnum("Role", "logits probabilities classes boxes points values embedding image")
HeadForm = StrEnum("HeadForm", "original normalized raw")
Resize = StrEnum(
    "Resize", "stretch letterbox letterbox_top_left center_crop stretch_crop letterbox_crop crop_stretch thumbnail"
)
Layout = StrEnum("Layout", "nchw nhwc")
WITH_OBJECTNESS = "objectness and classes"  # the name of a group whose first channel multiplies the others
TOKENIZER = "tokenizer.json"  # it lies beside a text model's files
# Older manifests lack these fields.
ADDED_LATER = (
    *("state", "task_is_guess", "dynamic_axes", "as_transformers", "front", "tail", "body"),
    *("random_weights", "role", "role_is_stated", "channel_axis", "is_softmax", "doubt", "wrong_node", "exported"),
    *("metric", "interval"),
    *("text", "audio", "side_multiple"),
)


# These have slots, since msgspec leaves a default that it fills in out of a plain instance, and so out of its JSON.
@dataclass(slots=True)
class Group:
    """Channels of one output that hold one kind of quantity, and so have their error measured together."""

    name: str
    kind: str  # "coordinates", "probability", "index" or "value"
    axis: int
    ranges: list[list[int]]  # each is start, stop, step

    @property
    def channels(self) -> list[int]:
        return [channel for bounds in self.ranges for channel in range(*bounds)]


@dataclass(slots=True)
class Tensor:
    name: str
    shape: list[int]  # as the file has it
    dtype: str = "float32"
    layout: str | None = None  # such as "NHWC", where the axes are known to mean that
    permutation: list[int] | None = None  # the file's tensor is the source's, transposed by this
    node: str | None = None  # what the file calls it, where that is not `name`
    scale: float | None = None  # value = (stored - zero_point) * scale
    zero_point: int | None = None
    groups: list[Group] = field(default_factory=list)
    unordered_axis: int | None = None  # rows along this axis come from a top-k, so their order may differ
    role: Role | None = None  # of an output. None where it is not known, or where `groups` hold several kinds
    role_is_stated: bool = False
    channel_axis: int | None = None  # of an output with several channels or classes, among the source's axes
    is_softmax: bool = False  # its probabilities add up to 1 along that axis

    @property
    def kind(self) -> str:
        """What a group of all its channels would hold."""
        return "probability" if self.role == Role.probabilities else "index" if self.role == Role.classes else "value"

    @property
    def class_count(self) -> int:
        """How many classes these scores choose among. A single score decides between two."""
        return 2 if self.channel_axis is None else self.source_shape[self.channel_axis]

    @property
    def varies(self) -> bool:
        """A size of -1 depends on the input, as the number of detections does."""
        return -1 in self.shape

    @property
    def source_shape(self) -> list[int]:
        return shape_in_source(self)


def shape_in_source(tensor: Tensor) -> list[int]:
    """Returns `Tensor.source_shape`. It is a function too, since the tensors in infer.py have only fields."""
    order = tensor.permutation or list(range(len(tensor.shape)))
    return [tensor.shape[order.index(axis)] for axis in range(len(order))]


@dataclass(slots=True)
class Preprocessing:
    """How a picture becomes the first input: resize, order the channels, then (pixel / divisor - mean) / std."""

    size: list[int]
    channels: int = 3
    layout: Layout = Layout.nchw
    resize: Resize = Resize.stretch
    interpolation: str = "bilinear"
    crop_fraction: float = 1.0
    pad_value: int = 114
    bgr: bool = False
    divisor: float = 255.0
    mean: list[float] = field(default_factory=lambda: [0.0])
    std: list[float] = field(default_factory=lambda: [1.0])
    folded: bool = False  # the file applies mean and std itself, and takes pixel / divisor
    as_transformers: bool = False  # it resizes and crops with that library's roundings, and not with Pillow's
    side_multiple: int | None = None  # with center_crop: the scaled sides are rounded, then raised to a multiple of it


@dataclass(slots=True)
class Text:
    """How a text becomes the inputs: put the prefix before it, and encode it with tokenizer.json, which also pads."""

    tokenizer_sha256: str
    vocabulary: int  # every token's id is below it
    prefix: str = ""


@dataclass(slots=True)
class Audio:
    """How a sound becomes the first input: mix its channels, resample it, and cut windows from it. Full scale is 1."""

    sample_rate: int
    length: int  # of a window, in frames
    hop: int  # from one window's start to the next one's
    channel_count: int = 1
    channels_last: bool = False
    as_int16: bool = False  # full scale is then 32768
    rate_input: str | None = None  # an input that is given the sample rate


@dataclass(slots=True)
class Piece:
    """One .tflite file of a model that was cut. Tensors pass between the files by name, just as they are."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    file: str = ""


class Exported(TypedDict):
    """How a PyTorch model became an ONNX graph."""

    exporter: str
    opset: int


class Conversion(TypedDict):
    """How a model was converted from ONNX."""

    method: str
    rewrites: list[str]
    fault: dict[str, str] | None  # where the first method went wrong


@dataclass(slots=True)
class Contract:
    inputs: list[Tensor]
    outputs: list[Tensor]
    source_outputs: list[Tensor]
    task: Task = Task.signal
    preprocessing: Preprocessing | None = None
    labels: list[str] | None = None
    head: HeadForm = HeadForm.original
    coordinates: str | None = None  # "pixels", "normalized" or "grid"
    restore: dict[str, Any] | None = None  # turns `outputs` into `source_outputs`; None where they are the same
    decoder: dict[str, Any] | None = None  # turns `source_outputs` into predictions
    metadata: dict[str, str] = field(default_factory=dict)
    conversion: Conversion | None = None
    state: dict[str, str] = field(default_factory=dict)  # an input, and the output that feeds it at the next step
    task_is_guess: bool = False  # only the outputs' shapes suggest it
    dynamic_axes: dict[str, dict[str, str]] = field(default_factory=dict)  # by input and axis, the name of its size
    random_weights: str | None = None  # if weights were never loaded: a message that says which, and how to load them
    wrong_node: str | None = None  # if the conversion is known to be wrong on some input: a message that says where
    exported: Exported | None = None
    # These run before and after the file. `inputs` and `outputs` are then those of the files together.
    front: Piece | None = None
    tail: Piece | None = None
    body: Piece | None = None  # and this is the file itself
    text: Text | None = None
    audio: Audio | None = None

    @property
    def pieces(self) -> list[Piece]:
        return [piece for piece in (self.front, self.tail) if piece]

    def of(self, piece: Piece | None) -> "Contract":
        """That file's alone."""
        if piece is None:
            return self
        return replace(self, inputs=piece.inputs, outputs=piece.outputs, front=None, tail=None, body=None)

    @property
    def results(self) -> list[int]:
        """The positions of the source's outputs that are more than state. If none is, they all are."""
        return result_positions(self)

    @property
    def class_rows(self) -> int:
        """How many classes a classifier gives for one sample. Arrays may hold a whole batch as one sample."""
        if (self.decoder or {}).get("name") != Task.classify:
            return 1
        scores = self.source_outputs[self.results[0]]
        rows = math.prod(side for axis, side in enumerate(scores.source_shape) if axis != scores.channel_axis)
        return max(rows // self.inputs[0].shape[0], 1) if self.preprocessing else rows

    def to_dict(self) -> dict[str, Any]:
        return plain(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), separators=(",", ":"))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Contract":
        return msgspec.convert(values, cls)

    @classmethod
    def read(cls, path: Path) -> "Contract":
        return read_record(path, cls)

    def write(self, folder: Path) -> None:
        write_json(folder / "contract.json", self)


def result_positions(contract: Contract) -> list[int]:
    """Returns `Contract.results`. It is a function too, since the contracts in infer.py have only fields."""
    positions, fed_back = range(len(contract.source_outputs)), (contract.state or {}).values()
    return [n for n in positions if contract.source_outputs[n].name not in fed_back] or list(positions)
