"""Detectors other than YOLO: their outputs to detections, and those to the original picture."""

import numpy as np
from PIL import Image

from ...data.preprocessing import Placement
from .activations import sigmoid, softmax

Detections = dict[str, np.ndarray]


def from_queries(
    outputs: list[np.ndarray], has_empty_class: bool, size: list[int], min_score: float, most: int
) -> Detections:
    """DETR: class logits and a box per query. An empty class, the last, means that there is no object."""
    by_class = softmax(outputs[0][0], axis=1)[:, :-1] if has_empty_class else sigmoid(outputs[0][0])
    found = {
        "pred_boxes": _corners(outputs[1][0], size),
        "pred_labels": by_class.argmax(1),
        "pred_scores": by_class.max(1),
    }
    return best(found, min_score, most)


def from_ranked_queries(outputs: list[np.ndarray], size: list[int], min_score: float, most: int) -> Detections:
    """RT-DETR: the graph picks the best queries, and gives each one's box, score and class."""
    rows = outputs[0][0]
    labels = np.rint(rows[:, 5]).astype(np.int64)
    return best(
        {"pred_boxes": _corners(rows[:, :4], size), "pred_labels": labels, "pred_scores": rows[:, 4]}, min_score, most
    )


def _corners(boxes: np.ndarray, size: list[int]) -> np.ndarray:
    """From centres and sides in 0..1, to corners in the input's pixels."""
    boxes = boxes * np.array(size[::-1] * 2, np.float32)
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def from_rows(outputs: dict[str, np.ndarray], min_score: float, most: int) -> Detections:
    """R-CNN: the graph has done all the work, and each output has a row per detection."""
    found = {f"pred_{key}": outputs[key] for key in ("boxes", "labels", "scores", "keypoints") if key in outputs}
    if "masks" in outputs:
        found["pred_masks"] = outputs["masks"][:, 0]
    return best(found, min_score, most)


def from_suppressed(outputs: list[np.ndarray], size: list[int], min_score: float, most: int) -> Detections:
    """TFLite's own layout: top, left, bottom and right in 0..1, classes, scores, and how many rows are used."""
    boxes, labels, scores = (output[0, : int(outputs[3][0])] for output in outputs[:3])
    corners = boxes[:, [1, 0, 3, 2]] * np.array(size[::-1] * 2, np.float32)
    return best({"pred_boxes": corners, "pred_labels": labels.astype(np.int64), "pred_scores": scores}, min_score, most)


def boxes_in_original(found: Detections, spot: Placement) -> Detections:
    corners = spot.to_original(found["pred_boxes"].reshape(-1, 2, 2))
    limits = np.array([spot.original_width, spot.original_height], np.float32)
    return dict(found, pred_boxes=np.clip(corners, 0, limits).reshape(-1, 4))


def in_original(found: Detections, spot: Placement) -> Detections:
    width, height, moved = spot.original_width, spot.original_height, boxes_in_original(found, spot)
    if "pred_keypoints" in found:
        points = found["pred_keypoints"]
        moved["pred_keypoints"] = np.concatenate([spot.to_original(points[..., :2]), points[..., 2:]], axis=2)
    if "pred_rotated_boxes" in found:
        rotated = found["pred_rotated_boxes"]
        centres, sides = spot.to_original(rotated[:, :2]), rotated[:, 2:4] / spot.scale.mean()
        moved["pred_rotated_boxes"] = np.column_stack([centres, sides, rotated[:, 4]])
    if "pred_masks" in found:
        mapping = (spot.scale[0], 0, spot.left, 0, spot.scale[1], spot.top)
        warp = ((width, height), Image.Transform.AFFINE, mapping, Image.Resampling.BILINEAR)
        resized = [np.asarray(Image.fromarray(mask).transform(*warp)) > 0.5 for mask in found["pred_masks"]]
        moved["pred_masks"] = np.array(resized, bool).reshape(-1, height, width)
    return moved


def best(found: Detections, min_score: float, most: int) -> Detections:
    order = np.argsort(-found["pred_scores"], kind="stable")
    order = order[found["pred_scores"][order] > min_score][:most]
    return {key: values[order] for key, values in found.items()}
