"""From the table of candidates that a ready-made YOLO file gives, to detections in the input's pixels."""

from typing import Any

import numpy as np

from .overlap import box_iou
from .suppression import suppress

_MOST_TABLE_ROWS = 3000


def from_table(
    table: np.ndarray, head: dict[str, Any], size: list[int], min_score: float, iou: float, most: int
) -> dict[str, np.ndarray]:
    """A candidate is a centre, a size, an objectness unless it is YOLOv8's, and a score for each class."""
    rows = table[0].T if head["name"] == "yolov8" else table[0]
    by_class = rows[:, 4:] if head["name"] == "yolov8" else rows[:, 4:5] * rows[:, 5:]
    scores = by_class.max(1)
    chosen = np.flatnonzero(scores > min_score)
    chosen = chosen[np.argsort(-scores[chosen], kind="stable")][:_MOST_TABLE_ROWS]
    centres, sides, labels = rows[chosen, :2], rows[chosen, 2:4], by_class[chosen].argmax(1)
    if head.get("grid_strides"):  # an offset from the cell and the logarithm of the size, both in strides
        cells = grid_cells(size, head["grid_strides"])[chosen]
        centres, sides = (centres + cells[:, :2]) * cells[:, 2:], np.exp(np.minimum(sides, 20)) * cells[:, 2:]
    boxes = np.hstack([centres - sides / 2, centres + sides / 2])
    kept = suppress(boxes, labels, box_iou, iou, most)
    return {"pred_boxes": boxes[kept], "pred_labels": labels[kept], "pred_scores": scores[chosen][kept]}


def grid_cells(size: list[int], strides: list[int]) -> np.ndarray:
    """The column, row and stride of every cell, stride after stride and row by row."""
    levels = [np.indices((-(-size[0] // stride), -(-size[1] // stride)))[::-1].reshape(2, -1).T for stride in strides]
    steps = np.repeat(strides, [len(level) for level in levels])
    return np.column_stack([np.concatenate(levels), steps]).astype(np.float32)
