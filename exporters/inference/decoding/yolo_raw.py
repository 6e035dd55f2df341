"""The arithmetic that `head=raw` leaves to the host: from maps of logits to YOLO's table of candidates, in pixels."""

import numpy as np

from ...patches.heads.yolo_anatomy import Anatomy
from .activations import sigmoid, softmax


def decode_raw(outputs: dict[str, np.ndarray], head: Anatomy, size: list[int], per_stride: bool) -> list[np.ndarray]:
    def channels_by_cell(quantity: str) -> np.ndarray:
        if not per_stride:
            return outputs[quantity][0].T
        maps = [outputs[f"{quantity}_{stride}"][0] for stride in head.strides]
        return np.concatenate([level.reshape(len(level), -1) for level in maps], 1)

    cells, strides = _grid(size, head.strides)
    sides = channels_by_cell("boxes")
    if head.bins > 1:
        sides = np.arange(head.bins, dtype=np.float32) @ softmax(sides.reshape(4, head.bins, -1), axis=1)
    shift, extent = (sides[2:] - sides[:2]) / 2, sides[:2] + sides[2:]
    extras = []
    if head.task == "obb":
        angles = channels_by_cell("angles")
        extras = [(sigmoid(angles) - 0.25) * np.float32(np.pi) if head.bounded_angle else angles]
        cos, sin = np.cos(extras[0][0]), np.sin(extras[0][0])
        shift = np.stack([shift[0] * cos - shift[1] * sin, shift[0] * sin + shift[1] * cos])
    elif head.keypoints:
        count, values = head.keypoints
        offsets = channels_by_cell("keypoints").reshape(count, 2, -1) * head.keypoint_gain
        points = (offsets + cells + head.keypoint_offset) * strides
        if values == 3:
            points = np.concatenate([points, sigmoid(channels_by_cell("visibility"))[:, None]], 1)
        extras = [points.reshape(count * values, -1)]
    elif head.masks:
        extras = [channels_by_cell("mask_coefficients")]
    centres = cells + 0.5 + shift
    as_corners = head.top_k and head.task != "obb"
    boxes = np.concatenate([centres - extent / 2, centres + extent / 2] if as_corners else [centres, extent]) * strides
    scores = sigmoid(channels_by_cell("scores")[: head.classes])
    if head.top_k:
        best = np.argsort(-scores.T, axis=None, kind="stable")[: min(head.top_k, len(strides))]
        cell, label = np.divmod(best, head.classes)
        table = np.vstack([boxes[:, cell], scores[label, cell], label, *(extra[:, cell] for extra in extras)]).T
    else:
        table = np.concatenate([boxes, scores, *extras])
    table = table[None].astype(np.float32)
    return [table, outputs["prototypes"]] if head.masks else [table]


def _grid(size: list[int], strides: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The column and row of every cell, stride after stride and row-major, and each cell's stride."""
    cells = [np.indices((size[0] // stride, size[1] // stride), np.float32)[::-1].reshape(2, -1) for stride in strides]
    return np.concatenate(cells, 1), np.repeat(np.array(strides, np.float32), [level.shape[1] for level in cells])
