"""From YOLO's table of candidates to detections in the original picture."""

from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from PIL import Image

from ...data.preprocessing import Placement
from ...patches.heads.yolo_anatomy import Anatomy
from .overlap import box_iou, enclose, rotated_iou
from .suppression import suppress

_MOST_CANDIDATES = 3000


def anatomy_of(decoder: dict[str, Any]) -> Anatomy:
    """Only its fields, which is all that decoding reads."""
    return cast(Anatomy, SimpleNamespace(**decoder))


def from_yolo(
    outputs: list[np.ndarray],
    head: Anatomy,
    size: list[int],
    spot: Placement,
    min_score: float,
    iou: float,
    most: int,
) -> dict[str, np.ndarray]:
    rotated = head.task == "obb"
    if head.top_k:
        rows = outputs[0][0]
        scores, labels, extras = rows[:, 4], np.rint(rows[:, 5]).astype(np.int64), rows[:, 6:]
    else:
        rows = outputs[0][0].T
        by_class, extras = rows[:, 4 : 4 + head.classes], rows[:, 4 + head.classes :]
        scores, labels = by_class.max(1), by_class.argmax(1)
    chosen = np.flatnonzero(scores > min_score)
    chosen = chosen[np.argsort(-scores[chosen], kind="stable")][:_MOST_CANDIDATES]
    boxes = rows[chosen, :4]
    if rotated:
        boxes = np.column_stack([boxes, extras[chosen, 0]])
    elif not head.top_k:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    if head.top_k:
        kept = np.arange(min(most, len(chosen)))
    else:
        kept = suppress(boxes, labels[chosen], rotated_iou if rotated else box_iou, iou, most)
    chosen, boxes = chosen[kept], boxes[kept]

    found = {"pred_labels": labels[chosen], "pred_scores": scores[chosen]}
    corners = spot.to_original((enclose(boxes) if rotated else boxes).reshape(-1, 2, 2))
    limits = np.array([spot.original_width, spot.original_height], np.float32)
    found["pred_boxes"] = np.clip(corners, 0, limits).reshape(-1, 4)
    if rotated:
        sides = boxes[:, 2:4] / spot.scale.mean()
        found["pred_rotated_boxes"] = np.column_stack([spot.to_original(boxes[:, :2]), sides, boxes[:, 4]])
    if head.keypoints:
        points = extras[chosen].reshape(len(chosen), *head.keypoints)
        found["pred_keypoints"] = np.concatenate([spot.to_original(points[..., :2]), points[..., 2:]], axis=2)
    if head.masks:
        found["pred_masks"] = _instance_masks(extras[chosen], outputs[1][0], found["pred_boxes"], size, spot)
    return found


def _instance_masks(
    coefficients: np.ndarray, prototypes: np.ndarray, boxes: np.ndarray, size: list[int], spot: Placement
) -> np.ndarray:
    masks = np.zeros((len(boxes), spot.original_height, spot.original_width), bool)
    shrink = np.array(prototypes.shape[:0:-1]) / size[::-1]
    step = spot.scale * shrink
    for mask, logits, box in zip(masks, np.tensordot(coefficients, prototypes, 1), boxes, strict=True):
        left, top, right, bottom = np.rint(np.nan_to_num(box)).astype(int)
        if right > left and bottom > top:
            start = (left, top) * step + (spot.left, spot.top) * shrink
            mapping = (step[0], 0, start[0], 0, step[1], start[1])
            crop = (right - left, bottom - top)
            inside = Image.fromarray(logits).transform(crop, Image.Transform.AFFINE, mapping, Image.Resampling.BILINEAR)
            mask[top:bottom, left:right] = np.asarray(inside) > 0
    return masks
