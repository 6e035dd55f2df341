"""TFLite metadata, as MediaPipe's metadata_schema.fbs lays it out. A table is its fields, by their position there."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import flatbuffers
import numpy as np

NAME = "TFLITE_METADATA"
LABELS = "labels.txt"
Activation = IntEnum("Activation", "none sigmoid softmax", start=0)
LabelKind = IntEnum("LabelKind", {"by_axis": 2, "by_value": 3})
_FEATURES, _IMAGE, _BOXES = 1, 2, 3  # ContentProperties
_NORMALIZATION = 1  # ProcessUnitOptions
_RGB, _GREY, _CORNERS = 1, 2, 1


@dataclass(frozen=True)
class _Byte:
    value: int


Table = dict[int, Any]


def picture(divisor: float) -> Table:
    normalization = {0: np.zeros(1, np.float32), 1: np.array([divisor], np.float32)}
    content = _content(_IMAGE, {0: _Byte(_RGB)})
    return {0: "image", 1: "The picture, as RGB.", 3: content, 4: [{0: _Byte(_NORMALIZATION), 1: normalization}]}


def values(name: str, description: str, labels: LabelKind | None = None, per_detection: bool = False) -> Table:
    table = {0: name, 1: description, 3: _content(_FEATURES, {}, per_detection)}
    return table | ({6: [{0: LABELS, 2: _Byte(labels)}]} if labels else {})


def boxes(description: str) -> Table:
    corners = {0: np.array([1, 0, 3, 2], np.uint32), 1: _Byte(_CORNERS)}
    return {0: "location", 1: description, 3: _content(_BOXES, corners, True)}


def masks(description: str) -> Table:
    content = _content(_IMAGE, {0: _Byte(_GREY)}) | {2: {0: 1, 1: 2}}
    return values("segmentation_masks", description, LabelKind.by_axis) | {3: content}


def serialize(task: str, source: Table, outputs: list[Table], activation: Activation | None = None) -> bytes:
    subgraph: Table = {2: [source], 3: outputs}
    if activation is not None:
        options = _finished({0: _Byte(activation), 1: "1.0.0"}, b"V001")
        subgraph[9] = [{0: "SEGMENTER_METADATA", 1: np.frombuffer(options, np.uint8)}]
    parser = "1.0.0" if activation is None else "1.5.0"
    return _finished({0: task, 1: "Built by edgebake.", 3: [subgraph], 7: parser}, b"M001")


def _content(kind: int, properties: Table, per_detection: bool = False) -> Table:
    return {0: _Byte(kind), 1: properties} | ({2: {0: 2, 1: 2}} if per_detection else {})


def _finished(root: Table, identifier: bytes) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_written(builder, root), identifier)
    return bytes(builder.Output())


def _written(builder: flatbuffers.Builder, value: Any) -> int:
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        builder.Prep(16, value.nbytes)
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_written(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {slot: _written(builder, v) for slot, v in value.items() if not isinstance(v, _Byte | int)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, field in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        elif isinstance(field, _Byte):
            builder.PrependInt8Slot(slot, field.value, 0)
        else:
            builder.PrependInt32Slot(slot, field, 0)
    return builder.EndObject()
