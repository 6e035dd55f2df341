"""From the raw heads of torchvision's one-stage detectors (SSD, RetinaNet, FCOS) to detections."""

from typing import TypedDict

import numpy as np

from .activations import sigmoid, softmax
from .overlap import box_iou
from .suppression import suppress


class Level(TypedDict):
    grid: list[int]
    step: list[float]
    anchors: list[list[float]]


class AnchorHead(TypedDict):
    family: str
    levels: list[Level]
    box_weights: list[float]
    largest_log_scale: float
    candidates: int
    most: int


def from_anchors(
    outputs: list[np.ndarray], head: AnchorHead, size: list[int], min_score: float, iou: float, most: int
) -> dict[str, np.ndarray]:
    """Boxes are in the input's pixels."""
    offsets, logits, *centredness = (output[0] for output in outputs)
    levels = [_anchors(level) for level in head["levels"]]
    if head["family"] == "ssd":  # class 0 is the background, and each other class has its own quota of candidates
        scores = softmax(logits, axis=1)
        pools = [np.arange(label, scores.size, scores.shape[1]) for label in range(1, scores.shape[1])]
    else:  # each level has one
        scores = np.sqrt(sigmoid(logits) * sigmoid(centredness[0])) if centredness else sigmoid(logits)
        pools = np.split(np.arange(scores.size), np.cumsum([len(level) for level in levels[:-1]]) * scores.shape[1])
    flat = scores.ravel()
    best = [_best_first(pool[flat[pool] > min_score], flat)[: head["candidates"]] for pool in pools]
    rows, labels = np.divmod(_best_first(np.concatenate(best), flat), scores.shape[1])
    boxes = np.clip(_boxes(offsets[rows], np.concatenate(levels)[rows], head), 0, size[::-1] * 2).astype(np.float32)
    kept = suppress(boxes, labels, box_iou, iou, min(most, head["most"]))
    return {"pred_boxes": boxes[kept], "pred_labels": labels[kept], "pred_scores": scores[rows, labels][kept]}


def _best_first(indices: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return indices[np.argsort(-scores[indices], kind="stable")]


def _anchors(level: Level) -> np.ndarray:
    """The first cell's anchors, moved to every cell, row by row."""
    shifts = np.indices(level["grid"])[::-1].reshape(2, -1).T * level["step"]
    return (np.tile(shifts, 2)[:, None] + level["anchors"]).reshape(-1, 4)


def _boxes(offsets: np.ndarray, anchors: np.ndarray, head: AnchorHead) -> np.ndarray:
    centres, sides = (anchors[:, :2] + anchors[:, 2:]) / 2, anchors[:, 2:] - anchors[:, :2]
    if head["family"] == "fcos":
        return np.hstack([centres - offsets[:, :2] * sides, centres + offsets[:, 2:] * sides])
    offsets = offsets / head["box_weights"]
    centres = centres + offsets[:, :2] * sides
    reach = np.exp(np.minimum(offsets[:, 2:], head["largest_log_scale"])) * sides / 2
    return np.hstack([centres - reach, centres + reach])
