"""A YOLO table's decoding and suppression, as ops that end in the four outputs of a TFLite detector."""

import numpy as np
from flatbuffers import flexbuffers

from ....compiler.ir import ops
from ....compiler.ir.builder import Builder
from ....compiler.ir.values import Value
from ....inference.decoding.predict import usual_iou
from ....inference.decoding.tables import grid_cells
from ....records.contract import Contract
from . import MediaPipe

_CLASS_DISTANCE = 4.0  # in pictures


def class_count(contract: Contract) -> int:
    assert contract.decoder
    _, first, second = contract.source_outputs[0].shape
    return contract.decoder.get("classes") or (first - 4 if contract.decoder["name"] == "yolov8" else second - 5)


def detections(builder: Builder, table: Value, contract: Contract, settings: MediaPipe) -> list[Value]:
    """Boxes as top, left, bottom and right in 0..1, their classes, their scores, and how many there are."""
    head, how, classes = contract.decoder, contract.preprocessing, class_count(contract)
    assert head and how
    unit = np.ones(2) if contract.coordinates == "normalized" else 1 / np.array(how.size)
    if head.get("top_k"):
        return _best_rows(builder, table, unit, settings)
    if head["name"] in ("yolo", "yolov8"):
        table = builder.transpose(builder.slice(table, 1, 0, 4 + classes), [0, 2, 1])
        scores = builder.slice(table, 2, 4, classes)
    else:
        scores = builder.binary(ops.Mul, builder.slice(table, 2, 5, classes), builder.slice(table, 2, 4, 1))
    centres, sides = (_columns(builder, table, columns) for columns in ([1, 0], [3, 2]))
    if strides := head.get("grid_strides"):
        cells = grid_cells(how.size, strides)
        centres, unit = builder.binary(ops.Add, centres, cells[:, 1::-1]), unit * cells[:, 2:]
        sides = builder.add(ops.Exp([builder.binary(ops.Minimum, sides, 20)]))
    centres, sides = (builder.binary(ops.Mul, part, unit) for part in (centres, sides))
    iou = usual_iou(head) if settings.iou is None else settings.iou
    return _suppressed(builder, centres, sides, scores, iou, settings)


def _columns(builder: Builder, table: Value, columns: list[int]) -> Value:
    return builder.add(ops.Gather([table, builder.constant(columns)], axis=2))


def _suppressed(
    builder: Builder, centres: Value, sides: Value, scores: Value, iou: float, settings: MediaPipe
) -> list[Value]:
    """The op's own suppression by class skips a class when it has several threads. So each class is moved apart."""
    (_, rows, classes), most = scores.shape, settings.max_results
    best = builder.add(ops.Cast([builder.add(ops.ArgMax([scores, builder.constant(2)]))]), "float32")
    sides = builder.binary(ops.Maximum, sides, 0)  # it raises for a box turned inside out, however low its score
    boxes = builder.add(ops.Concatenation([builder.binary(ops.Add, centres, _shifts(builder, best)), sides], axis=2))
    # It moves anchors by offsets. Here the boxes are the anchors, and the offsets are zero.
    offsets = builder.add(ops.Opaque([boxes], code="ZEROS_LIKE"), builder.value(boxes.dims, "float32"))
    options = {
        "max_detections": most,
        "max_classes_per_detection": 1,
        "num_classes": classes,
        "nms_score_threshold": settings.min_score,
        "nms_iou_threshold": max(iou, 1e-6),
        **dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale"), 1.0),
    }
    suppression = ops.Opaque(
        [offsets, scores, builder.reshape(boxes, [rows, 4])],
        code="TFLite_Detection_PostProcess",
        is_custom=True,
        custom_options=bytes(flexbuffers.Dumps(options)),
    )
    results = [builder.value(shape, "float32") for shape in ([1, most, 4], [1, most], [1, most], [1])]
    kept, labels, kept_scores, count = builder.add_all(suppression, results)
    return _tidied(builder, builder.binary(ops.Sub, kept, _shifts(builder, labels)), labels, kept_scores, count)


def _shifts(builder: Builder, labels: Value) -> Value:
    return builder.binary(ops.Mul, builder.reshape(labels, [*labels.dims, 1]), _CLASS_DISTANCE)


def _best_rows(builder: Builder, table: Value, unit: np.ndarray, settings: MediaPipe) -> list[Value]:
    """A head that needs no suppression gives corners, a score and a class, the best first."""
    most = min(settings.max_results, table.shape[1])
    table = builder.slice(table, 1, 0, most)
    boxes = builder.binary(ops.Mul, _columns(builder, table, [1, 0, 3, 2]), np.tile(unit, 2))
    labels, scores = (builder.reshape(builder.slice(table, 2, column, 1), [1, most]) for column in (5, 4))
    passing = builder.add(ops.Cast([builder.binary(ops.Greater, scores, settings.min_score)]), "float32")
    return _tidied(builder, boxes, labels, scores, builder.add(ops.Sum([passing, builder.constant([1])])))


def _tidied(builder: Builder, boxes: Value, labels: Value, scores: Value, count: Value) -> list[Value]:
    """Rows beyond the count hold whatever was in memory. And MediaPipe would shift a box that leaves the picture."""
    numbers = builder.constant(np.arange(scores.size).reshape(scores.shape), "float32")
    used, zero = builder.binary(ops.Less, numbers, count), builder.constant(0, "float32")
    boxes = builder.binary(ops.Maximum, builder.binary(ops.Minimum, boxes, 1), 0)
    chosen = (builder.reshape(used, [*used.dims, 1]), boxes), (used, labels), (used, scores)
    return [*(builder.add(ops.SelectV2([mask, values, zero])) for mask, values in chosen), count]
