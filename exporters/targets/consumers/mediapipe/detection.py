"""A YOLO table's decoding and suppression, as ops that end in the four outputs of a TFLite detector."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from ....compiler.tflite.rewriting import Chain
from ....inference.decoding.predict import usual_iou
from ....inference.decoding.tables import grid_cells
from ....records.contract import Contract
from . import MediaPipe

_CLASS_DISTANCE = 4.0  # in pictures


def class_count(contract: Contract) -> int:
    assert contract.decoder
    _, first, second = contract.source_outputs[0].shape
    return contract.decoder.get("classes") or (first - 4 if contract.decoder["name"] == "yolov8" else second - 5)


def detections(chain: Chain, table: int, contract: Contract, settings: MediaPipe) -> list[int]:
    """Boxes as top, left, bottom and right in 0..1, their classes, their scores, and how many there are."""
    head, how, classes = contract.decoder, contract.preprocessing, class_count(contract)
    assert head and how
    unit = np.ones(2) if contract.coordinates == "normalized" else 1 / np.array(how.size)
    if head.get("top_k"):
        return _best_rows(chain, table, unit, settings)
    if head["name"] in ("yolo", "yolov8"):
        table = chain.transpose(chain.slice(table, 1, 0, 4 + classes), [0, 2, 1])
        scores = chain.slice(table, 2, 4, classes)
    else:
        scores = chain.binary("MUL", chain.slice(table, 2, 5, classes), chain.slice(table, 2, 4, 1))
    centres, sides = (_columns(chain, table, columns) for columns in ([1, 0], [3, 2]))
    if strides := head.get("grid_strides"):
        cells = grid_cells(how.size, strides)
        centres, unit = chain.binary("ADD", centres, cells[:, 1::-1]), unit * cells[:, 2:]
        sides = chain.emit("EXP", [chain.binary("MINIMUM", sides, 20.0)], [chain.like(sides)])
    centres, sides = (chain.binary("MUL", part, unit) for part in (centres, sides))
    return _suppressed(
        chain, centres, sides, scores, usual_iou(head) if settings.iou is None else settings.iou, settings
    )


def _columns(chain: Chain, table: int, columns: list[int]) -> int:
    result = chain.plain([*chain.graph.shape(table)[:2], len(columns)])
    return chain.emit("GATHER", [table, chain.constant(columns)], [result], schema.GatherOptionsT(axis=2))


def _suppressed(chain: Chain, centres: int, sides: int, scores: int, iou: float, settings: MediaPipe) -> list[int]:
    """The op's own suppression by class skips a class when it has several threads. So each class is moved apart."""
    (_, rows, classes), most = chain.graph.shape(scores), settings.max_results
    as_int32 = schema.ArgMaxOptionsT(outputType=schema.TensorType.INT32)
    best = chain.emit("ARG_MAX", [scores, chain.constant(2)], [chain.plain([1, rows], "int32")], as_int32)
    sides = chain.binary("MAXIMUM", sides, 0.0)  # it raises for a box turned inside out, however low its score
    parts = [chain.binary("ADD", centres, _shifts(chain, chain.emit("CAST", [best], [chain.plain([1, rows])]))), sides]
    boxes = chain.emit("CONCATENATION", parts, [chain.plain([1, rows, 4])], schema.ConcatenationOptionsT(axis=2))
    # It moves anchors by offsets. Here the boxes are the anchors, and the offsets are zero.
    inputs = [chain.emit("ZEROS_LIKE", [boxes], [chain.like(boxes)]), scores]
    inputs.append(chain.reshape(boxes, chain.plain([rows, 4])))
    kept, *others = outputs = [chain.plain(shape) for shape in ([1, most, 4], [1, most], [1, most], [1])]
    options = {
        "max_detections": most,
        "max_classes_per_detection": 1,
        "num_classes": classes,
        "nms_score_threshold": settings.min_score,
        "nms_iou_threshold": max(iou, 1e-6),
        **dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale"), 1.0),
    }
    chain.emit("CUSTOM", inputs, outputs)
    chain.ops[-1].customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    chain.graph.model.operatorCodes[chain.ops[-1].opcodeIndex].customCode = b"TFLite_Detection_PostProcess"
    return _tidied(chain, chain.binary("SUB", kept, _shifts(chain, others[0])), *others)


def _shifts(chain: Chain, labels: int) -> int:
    return chain.binary("MUL", chain.reshape(labels, chain.plain([*chain.graph.shape(labels), 1])), _CLASS_DISTANCE)


def _best_rows(chain: Chain, table: int, unit: np.ndarray, settings: MediaPipe) -> list[int]:
    """A head that needs no suppression gives corners, a score and a class, the best first."""
    most = min(settings.max_results, chain.graph.shape(table)[1])
    table = chain.slice(table, 1, 0, most)
    boxes = chain.binary("MUL", _columns(chain, table, [1, 0, 3, 2]), np.tile(unit, 2))
    labels, scores = (chain.reshape(chain.slice(table, 2, column, 1), chain.plain([1, most])) for column in (5, 4))
    passing = chain.emit(
        "GREATER", [scores, chain.constant(settings.min_score, "float32")], [chain.plain([1, most], "bool")]
    )
    ones = chain.emit("CAST", [passing], [chain.like(scores)])
    count = chain.emit("SUM", [ones, chain.constant([1])], [chain.plain([1])], schema.ReducerOptionsT())
    return _tidied(chain, boxes, labels, scores, count)


def _tidied(chain: Chain, boxes: int, labels: int, scores: int, count: int) -> list[int]:
    """Rows beyond the count hold whatever was in memory. And MediaPipe would shift a box that leaves the picture."""
    rows = chain.graph.shape(scores)
    numbers = chain.constant(np.arange(rows[1]).reshape(rows), "float32")
    used = chain.emit("LESS", [numbers, count], [chain.plain(rows, "bool")])
    boxes, zero = chain.binary("MAXIMUM", chain.binary("MINIMUM", boxes, 1.0), 0.0), chain.constant(0, "float32")
    masks = chain.reshape(used, chain.plain([*rows, 1], "bool")), used, used
    chosen = zip(masks, (boxes, labels, scores), strict=True)
    return [*(chain.emit("SELECT_V2", [mask, values, zero], [chain.like(values)]) for mask, values in chosen), count]
